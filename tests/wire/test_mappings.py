"""What becomes of a thing that a dialect cannot carry as it is, and the liberties that readers allow."""

import base64
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from sova.formats.a2a import JSONRPC
from sova.model import errors, json
from sova.model.content import Artifact, Message, Part
from sova.model.description import Interface
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task
from sova.protocols.a2a.wire import V01, V03, V03_PROTO, V10
from sova.protocols.a2a.wire import errors as wire_errors
from sova.protocols.a2a.wire.card import read_card, write_card
from sova.protocols.a2a.wire.operation import Options, Send
from sova.protocols.a2a.wire.protobuf import MAX_NESTING
from sova.protocols.a2a.wire.shape import Malformed
from tests.wire.bindings import GRPC_0_3, GRPC_1_0, JSONRPC_0_1, JSONRPC_0_3, REST_0_3
from tests.wire.values import task_around, wire


def sent(binding, **fields):
    return binding.write_send(Send(Message("m", **fields)))["message"]


def test_before_1_0_metadata_carries_what_a_part_cannot():
    assert V03.part.write(Part(data=[1], media_type="a/b", filename="f")) == {
        "kind": "data",
        "data": {"value": [1]},
        "metadata": {"data_part_compat": True, "sova.mediaType": "a/b", "sova.filename": "f"},
    }


def test_unknown_fields_of_a_file_stay_with_the_file():
    source = {"kind": "file", "file": {"uri": "urn:f", "size": 1}, "size": 2}
    part = V03.part.read(source)
    assert V03.part.write(part) == source
    assert V10.part.write(part) == {"url": "urn:f", "file.size": 1, "size": 2}


def test_an_unknown_field_whose_name_is_taken_moves_to_metadata():
    [part] = sent(JSONRPC_0_3, parts=[Part(text="", unknown={"type": 1, "new": None})])["parts"]
    assert part == {"kind": "text", "text": "", "new": None, "metadata": {"sova.unknown": {"type": 1}}}


def test_an_unknown_option_whose_name_is_taken_is_set_aside():
    options = Options(unknown={"blocking": False, "metadata": 1})
    written = JSONRPC_0_3.write_send(Send(Message("m"), options))["configuration"]
    assert written == {"acceptedOutputModes": [], "blocking": True, "metadata": 1, "sova.unknown": {"blocking": False}}


def test_a_caller_cannot_hand_a_0_1_agent_a_webhook_that_sova_has_not_seen():
    hook = {"url": "http://hook"}
    send = V10.read_send({"message": {"messageId": "m", "role": "ROLE_USER"}, "pushNotification": hook})
    written = JSONRPC_0_1.write_send(send)
    assert "pushNotification" not in written
    assert written["metadata"] == {"sova.unknown": {"pushNotification": hook}}


@pytest.mark.parametrize("binding", [REST_0_3, GRPC_0_3], ids=repr)
def test_0_3_protobuf_has_references_in_metadata_beside_earlier_notes(binding):
    message = sent(binding, reference_task_ids=["t"], metadata={"sova.unknown": {"old": 1}}, unknown={"content": 2})
    assert message["metadata"] == {"sova.unknown": {"old": 1, "content": 2, "referenceTaskIds": ["t"]}}


def test_protobuf_has_what_a_double_cannot_hold_as_text():
    [part] = sent(GRPC_1_0, parts=[Part(data=[2**53, 2**53 + 1, Decimal("1E+400"), 3.0, Decimal("0.5")])])["parts"]
    assert json.encode(part["data"]) == b'[9007199254740992,"9007199254740993","1E+400",3,0.5]'
    assert part["metadata"] == {"sova.asText": ["data.1", "data.2"]}


@pytest.mark.parametrize("binding", [GRPC_1_0, GRPC_0_3], ids=repr)
@pytest.mark.parametrize("depth", [MAX_NESTING, MAX_NESTING + 1, 120])
def test_protobuf_has_what_is_nested_too_deeply_as_text(binding, depth):
    deep = json.decode(b'{"a":' * depth + b"1" + b"}" * depth)
    [written] = binding.write_update(Task(Status(State.WORKING, Message("m", parts=[Part(data=deep)])), "t", "c"))
    [part] = binding.dialect.read_update(written).status.message.parts
    value = part.data
    for _ in range(MAX_NESTING):
        value = value["a"]
    rest = depth - MAX_NESTING
    assert value == ('{"a":' * rest + "1" + "}" * rest if rest else 1)
    assert bool(part.metadata) == bool(rest)


def test_0_3_protobuf_has_a_files_base64_text_as_the_python_sdk_does_and_reads_bare_bytes_too():
    assert wire(V03_PROTO.part.write(Part(raw=b"\xff"))) == {"file": {"fileWithBytes": "L3c9PQ=="}}
    assert base64.b64decode("L3c9PQ==") == b"/w=="
    assert V03_PROTO.part.read({"file": {"fileWithBytes": "/w=="}}).raw == b"\xff"


@pytest.mark.parametrize(("state", "nearest"), [(State.REJECTED, "failed"), (State.AUTH_REQUIRED, "input-required")])
def test_0_1_has_the_nearest_state_and_the_true_one_in_metadata(state, nearest):
    update = StatusUpdate(Status(state))
    task = task_around(update)
    for written in (*JSONRPC_0_1.write_update(update), V01.write_answer(task, task)):
        assert (written["status"], written["metadata"]) == ({"state": nearest}, {"sova.state": state})


def test_0_1_as_tutorials_write_it():
    send = V01.read_send({"taskId": 7, "message": {"role": "user", "contextId": "talk", "parts": [{"text": "hi"}]}})
    assert (send.alias, send.message.context_id, send.message.parts) == ("7", "talk", [Part(text="hi")])
    task = V01.read_update({"taskId": "7", "status": "completed", "artifacts": [{"parts": []}, {"index": 1}]})
    assert (task.id, task.status.state) == ("7", State.COMPLETED)
    assert [it.id for it in task.artifacts.values()] == ["", "index-1"]


def test_artifacts_that_share_an_id_are_all_kept():
    artifacts = [{"artifactId": it, "name": str(at)} for at, it in enumerate(["a-2", "a", "a", "a-2", "", ""])]
    task = V10.task.read({"status": {"state": "working"}, "artifacts": artifacts})
    assert [it.name for it in task.artifacts.values()] == list("012345")


def test_a_later_chunk_may_bring_an_artifacts_name():
    first = ArtifactUpdate(Artifact("a", [Part(text="1")]))
    task = task_around(first)
    task.apply(ArtifactUpdate(Artifact("a", [Part(text="2")], "name", "about", ["urn:x"]), append=True))
    assert task.artifacts == {"a": Artifact("a", [Part(text="1"), Part(text="2")], "name", "about", ["urn:x"])}
    assert first.artifact == Artifact("a", [Part(text="1")])


@pytest.mark.parametrize(
    ("text", "moment"),
    [
        ("2027-01-02T11:00:00.123456789+01:00", datetime(2027, 1, 2, 10, 0, 0, 123456, UTC)),
        ("2027-01-02T10:00:00", None),
        ("yesterday", None),
    ],
)
def test_a_time_is_read_to_the_microsecond_if_it_can_be_placed(text, moment):
    assert V10.status.read({"state": "working", "timestamp": text}).timestamp == moment


def test_snake_case_is_read_too():
    update = V10.read_update({"status_update": {"task_id": "t", "status": {"state": 3}}})
    assert update == StatusUpdate(Status(State.COMPLETED), "t")
    hook = {"task_id": "t", "push_notification_config": {"url": "https://a.example"}}
    assert V03.read_task_webhook(hook)[0] == V10.read_task_id(hook) == "t"
    send = V01.read_send({"id": "t", "session_id": "c", "history_length": 2, "message": {"role": "user"}})
    assert (send.message.context_id, send.options.history_length) == ("c", 2)
    task = V01.read_update({"task_id": "t", "session_id": "c", "status": "working"})
    assert (task.id, task.context_id) == ("t", "c")


@pytest.mark.parametrize("text", ["+/8=", "-_8", "+/\r\n8="])
def test_base64_in_any_usual_form(text):
    assert V10.part.read({"raw": text}).raw == b"\xfb\xff"


@pytest.mark.parametrize(
    ("message", "problem"),
    [
        ({}, "message.role is required"),
        ({"role": True}, "message.role must be one of ROLE_USER, ROLE_AGENT"),
        ({"role": "user", "messageId": 10**600}, "message.messageId must be a printable string"),
        ({"role": "user", "parts": [{"text": ""}, {"raw": "A"}]}, "message.parts[1].raw must be base64"),
        ({"role": "user", "parts": [{"text": "", "url": ""}]}, "message.parts[0] must hold exactly one of"),
    ],
)
def test_a_refusal_names_the_field(message, problem):
    with pytest.raises(Malformed, match=re.escape(problem)):
        V10.read_send({"message": message})


@pytest.mark.parametrize(
    "kind",
    [
        *(errors.InvalidParams, errors.TaskNotFound, errors.NotCancelable, errors.Unsupported, errors.AgentError),
        *(errors.PushNotSupported, errors.ContentTypeNotSupported, errors.InvalidAgentResponse),
        *(errors.NoExtendedDescription, errors.ExtensionRequired, errors.VersionNotSupported),
    ],
)
def test_an_error_keeps_its_kind_and_its_text(kind):
    for dialect in (V10, V03):
        status, body = wire_errors.write_rest(kind("why"), dialect)
        jsonrpc = wire_errors.write_jsonrpc(kind("why"), dialect)[1]
        for read in (wire_errors.read_rest(body, status), wire_errors.read_jsonrpc(jsonrpc)):
            assert (type(read), str(read)) == (kind, "why")


def test_a_card_keeps_no_address_or_security_of_the_agent():
    here = "see http://agent:9000/x"
    texts = {"name": here, "description": here}
    skill = {"id": "a", **texts, "tags": [here], "examples": [here], "link": here, "security_requirements": [{}]}
    source = {
        **texts,
        "iconUrl": here,
        "provider": {"organization": here, "url": here},
        "capabilities": {"extensions": [{"uri": "urn:x", "description": here, "params": {"at": here, "size": 1}}]},
        "skills": [skill],
        "supported_interfaces": [{"url": "http://agent-by-another-name"}],
        "security_schemes": {"theirs": {}},
        "links": {"self": here},
        "motto": "kept",
    }
    description = read_card(source)[0].shown(["http://agent:9000"])
    card = write_card(description, [Interface("http://sova", "a2a", JSONRPC, "1.0")], keyed=False)
    assert not re.search(rb"agent:9000|another-name|security", json.encode(card))
    assert (card["motto"], card["capabilities"]["extensions"][0]["params"]) == ("kept", {"size": 1})


def test_one_bad_skill_costs_a_card_no_other():
    description, _ = read_card({"name": "Echo", "skills": [None, {"id": "kept"}, "text"]})
    assert [skill.id for skill in description.skills] == ["kept"]


def test_0_1_numbers_the_artifacts_of_a_whole_task_without_searching_for_each():
    task = Task(Status(State.WORKING), "t", "c", {name: Artifact(name) for name in "abc"})
    *chunks, _ = V01.write_update(task, Task(task.status, "t", "c"), last=False)
    assert [chunk["artifact"]["index"] for chunk in chunks] == [0, 1, 2]


def test_0_1_numbers_the_artifacts_of_a_stream_without_looking_through_the_task():
    task = Task(Status(State.WORKING), "t", "c", {"a": Artifact("a")})
    write = V01.writer(task)
    chunks = [write(ArtifactUpdate(Artifact(name)), task, last=False)[0] for name in "bacb"]
    assert [chunk["artifact"]["index"] for chunk in chunks] == [1, 0, 2, 1]
