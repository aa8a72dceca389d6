import pytest
from hypothesis import given
from hypothesis import strategies as st

from sova.model.content import Artifact, Message, Part
from sova.model.errors import InvalidAgentResponse, InvalidParams
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, Task
from sova.protocols import talk
from sova.protocols.aconp.reading import VALUES, Descriptor, Outcome, Output, Reading, Run
from sova.protocols.aconp.telling import Stream
from sova.protocols.aconp.values import Form, write_input
from tests.wire.values import documents, seeded, texts, wire

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def reading():
    return Reading(Descriptor(talk.FIELDS, talk.ANSWER, False, ["values"], []), str)


@pytest.mark.parametrize(
    ("schema", "field", "sent"),
    [
        ({"type": "object"}, "", {"text": "hi"}),
        (TEXT, "", "hi"),
        ({"properties": {"query": TEXT, "limit": NUMBER}, "required": ["query"]}, "", {"query": "hi"}),
        ({"properties": {"messages": {"type": "array"}}}, "", {"messages": [{"role": "user", "content": "hi"}]}),
        ({"properties": {"a": TEXT, "b": TEXT}}, "b", {"b": "hi"}),
    ],
)
def test_text_goes_where_the_schema_has_a_place_for_it(schema, field, sent):
    assert write_input(Message(parts=[Part("hi")]), schema, field) == sent


def test_text_with_no_place_is_refused_with_the_way_to_ask():
    with pytest.raises(InvalidParams, match=r"takes an object \(a, b\); send it as a data part"):
        write_input(Message(parts=[Part("hi")]), {"properties": {"a": TEXT, "b": TEXT}})


def test_an_agents_own_field_is_not_taken_for_plain_talk():
    assert Form().read({"text": "hi"}).parts == [Part("hi")]
    for form in (Form({"properties": {"text": TEXT}}), Form({"type": "object"}, native=True)):
        assert form.read({"text": "hi"}).parts == [Part(data={"text": "hi"})]


def test_chunks_that_arrive_together_are_one_piece_with_nothing_between_them():
    stream = Stream(Task(Status(State.WORKING), "run"), Form(), ["custom"])
    assert b'"text":"Oslo"' in stream.artifact(ArtifactUpdate(Artifact("a", [Part("Os"), Part("lo")])))


@seeded(60)
@given(texts, documents(), st.binary(max_size=5) | st.just(bytes(range(256))))
def test_plain_talk_comes_back_as_it_was(text, data, raw):
    parts = [Part(text), Part(data=data), Part(raw=raw, media_type="image/png", filename="a")]
    assert wire(Form().read(wire(write_input(Message(parts=parts), talk.FIELDS))).parts) == wire(parts)


@seeded(100)
@given(st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=5))
def test_values_replace_those_before_whether_or_not_they_only_grow(versions):
    it, task = reading(), Task(Status(State.WORKING))
    for text in versions[:-1]:
        for update in it.take(Output("values", "pending", {"text": text})):
            task.apply(update)
        assert "".join(part.text for part in task.artifacts[VALUES].parts) == text
    ended = it.ending("run", Outcome(None, Output("result", values={"text": versions[-1]})), canceled=False)
    assert "".join(part.text for part in ended.artifacts[VALUES].parts) == versions[-1]


@pytest.mark.parametrize("status", [None, "success", "error", "timeout", "interrupted"])
@pytest.mark.parametrize("kind", [None, "result", "error", "interrupt", "new"])
def test_a_run_is_a_success_only_if_nothing_says_otherwise(status, kind):
    outcome = Outcome(status and Run("run", status), kind and Output(kind))
    if status is None and kind in (None, "new"):
        with pytest.raises(InvalidAgentResponse):
            reading().ending("run", outcome, canceled=False)
    else:
        succeeded = reading().ending("run", outcome, canceled=False).status.state is State.COMPLETED
        assert succeeded == (status in (None, "success") and kind in (None, "result"))
