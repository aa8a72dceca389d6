from hypothesis import given
from hypothesis import strategies as st

from sova.model.content import Artifact, Part
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Entry, Status, StatusUpdate, Task
from sova.protocols.acp.parts import Said, read_input, read_part, write_input, write_part
from sova.protocols.acp.reading import Event, Reading
from sova.protocols.acp.telling import replay
from sova.protocols.chat.content import shaped
from tests.wire.values import documents, seeded, texts, wire

RUN = "01900000-0000-7000-a000-000000000000"
_own = st.sampled_from([{"metadata": {"kind": "citation"}}, {"metadata": {"kind": "new"}}, {"content": "x"}, {}, 1])
metadata = st.none() | st.dictionaries(texts | st.just("acp"), documents() | _own, min_size=1, max_size=2)
_file = {"media_type": st.sampled_from(["image/png", "application/json"]), "filename": texts, "metadata": metadata}
parts = st.one_of(
    st.builds(Part, texts, media_type=st.sampled_from(["", "text/html"]), filename=texts, metadata=metadata),
    st.builds(Part, raw=st.binary(max_size=5) | st.just(bytes(range(256))), **_file),
    st.builds(Part, url=texts, **_file),
    st.builds(Part, data=documents(), media_type=st.sampled_from(["", "application/geo+json"]), metadata=metadata),
)


@seeded(200)
@given(parts)
def test_a_part_comes_back_as_it_was(part):
    written = wire(write_part(part))
    assert wire(read_part(written)) == wire(part)
    assert written.get("metadata", {"kind": "citation"})["kind"] == "citation"


@seeded(30)
@given(st.lists(st.tuples(st.sampled_from(["user", "agent/b"]), st.lists(texts, max_size=2)), min_size=1, max_size=3))
def test_an_input_keeps_who_said_what(conversation):
    said = [Said([{"content_type": "text/plain", "content": it} for it in its], role) for role, its in conversation]
    assert write_input(read_input(said)) == wire(said)


@seeded(100)
@given(st.lists(st.lists(texts, min_size=1, max_size=3), max_size=3), st.sampled_from(range(4)), st.booleans())
def test_each_part_is_read_once_whichever_events_a_server_sends(artifacts, detail, at_once):
    log = [
        ArtifactUpdate(Artifact(str(at), [Part(text)]), append=number > 0)
        for at, chunks in enumerate(artifacts)
        for number, text in enumerate(chunks)
    ]
    log.append(StatusUpdate(Status(State.COMPLETED)))
    events = replay(Task(Status(State.COMPLETED), RUN), [Entry(*it) for it in enumerate(log)], "agent")
    left_out = [(), ("message.part",), ("message.created",), ("message.created", "message.part", "message.completed")]
    reading, task, reports = Reading("", str), Task(Status(State.SUBMITTED)), []
    for event in (it for it in wire(events) if it["type"] not in left_out[detail]):
        reading.take(shaped(event, Event, "an event"))
        reports += [] if at_once else reading.reports()
    for report in [*reports, *reading.reports()]:
        if type(report) is Task:
            task = report
        else:
            task.apply(report)
    assert task.status.state is State.COMPLETED
    assert ["".join(part.text for part in it.parts) for it in task.artifacts.values()] == list(map("".join, artifacts))
