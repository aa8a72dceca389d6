"""A value crosses every binding exactly, or changed in a way that the metadata shows."""

from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sova.model import json
from sova.model.content import Message
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task
from sova.protocols.a2a.wire import V01, V03, V03_PROTO, V10
from sova.protocols.a2a.wire.v01 import V01_TUTORIAL
from tests.wire.bindings import ALL, CURRENT, JSONRPC_0_1
from tests.wire.values import NAMES, Values, documents, plain, seeded, task_around, webhooks, wire

KNOWN = Values(documents())
# Each unknown field has a value of its own, which shows where it went.
EXTENDED = Values(st.just(1), st.dictionaries(st.sampled_from(NAMES), st.uuids().map(str), min_size=1, max_size=4))


def restored(written):
    """Does as the notes in metadata say, the way a peer that has read Sova's documentation would."""
    if type(written) is list:
        return list(map(restored, written))
    if type(written) is not dict:
        return written
    written = {key: restored(value) for key, value in written.items()}
    if type(metadata := written.get("metadata")) is dict and metadata:
        written |= metadata.pop("sova.unknown", {})
        for path in metadata.pop("sova.asText", ()):
            assert _parse_at(written, path)
        if state := metadata.pop("sova.state", None):
            written["status"]["state"] = state
        written["metadata"] = metadata or None
    return written


def _parse_at(parent, path):
    for key, child in parent.items() if type(parent) is dict else enumerate(parent):
        if str(key) == path and type(child) is str:
            parent[key] = json.decode(child.encode())
            return True
        if path.startswith(f"{key}.") and type(child) in (dict, list) and _parse_at(child, path[len(str(key)) + 1 :]):
            return True
    return False


def as_0_1_has_it(update):
    """Its streams hold only updates, and those do not name their session."""
    if type(update) is Task:
        status = StatusUpdate(update.status, metadata=update.metadata, unknown=update.unknown)
        updates = [*map(ArtifactUpdate, update.artifacts.values()), status]
    elif type(update) is Message:
        updates = [StatusUpdate(Status(State.WORKING, update))]
    else:
        updates = [update]
    return [replace(it, task_id="task", context_id="") for it in updates]


@seeded(200)
@given(KNOWN.updates)
def test_updates(update):
    for binding in ALL:
        expected = as_0_1_has_it(update) if binding is JSONRPC_0_1 else [update]
        read = [binding.dialect.read_update(restored(item)) for item in binding.write_update(update)]
        assert plain(read) == plain(expected), binding


@seeded(60)
@given(KNOWN.tasks)
def test_a_task_as_an_answer(task):
    for dialect in (V10, V03, V03_PROTO, V01, V01_TUTORIAL):
        assert plain(dialect.read_update(restored(wire(dialect.write_answer(task, task))))) == plain(task)


@seeded(100)
@given(KNOWN.sends)
def test_sends(send):
    for binding in CURRENT:
        assert plain(binding.dialect.read_send(restored(binding.write_send(send)))) == plain(send), binding


@seeded(40)
@given(KNOWN.sends)
def test_a_send_in_0_1_names_its_task_by_alias_and_always_waits(send):
    read = V01.read_send(JSONRPC_0_1.write_send(send))
    assert (read.alias, read.metadata) == ("task", send.metadata)
    assert plain(read.message) == plain(replace(send.message, task_id=""))
    modes = read.options.accepted_output_modes if read.options else ()
    assert list(modes) == send.options.accepted_output_modes


@seeded(40)
@given(webhooks)
def test_webhooks(webhook):
    for dialect in (V10, V03, V03_PROTO, V01):
        task_id, read = dialect.read_task_webhook(wire(dialect.write_task_webhook("task", webhook)))
        schemes = webhook.schemes[:1] if dialect is V10 else webhook.schemes  # Only the first is ever used.
        assert task_id == "task"
        assert plain(read) == plain(replace(webhook, schemes=schemes, format=f"a2a/{dialect.version}"))


def unknown_values(value):
    if type(value) is dict:
        return [*value.get("unknown", {}).values(), *unknown_values(list(value.values()))]
    return [found for item in value for found in unknown_values(item)] if type(value) is list else []


def known(value):
    """Without unknown fields, and without the notes that hold them."""
    if type(value) is not dict:
        return list(map(known, value)) if type(value) is list else value
    kept = {key: known(item) for key, item in value.items() if key not in ("unknown", "sova.unknown", "sova.state")}
    kept.pop("reference_task_ids", None)  # Unknown to 0.3's protobuf.
    if kept.get("state") in ("rejected", "auth-required"):
        kept["state"] = {"rejected": "failed", "auth-required": "input-required"}[kept["state"]]
    return {key: item for key, item in kept.items() if item != {}}


def assert_all_there(value, written, binding):
    text = json.encode(written).decode()
    assert [it for it in unknown_values(wire(value)) if it not in text] == [], binding


@seeded(200)
@given(EXTENDED.updates)
def test_unknown_fields_of_updates_arrive_and_pass_for_nothing_else(update):
    for binding in ALL:
        expected = as_0_1_has_it(update) if binding is JSONRPC_0_1 else [update]
        written = binding.write_update(update)
        assert_all_there(expected, written, binding)
        assert known(plain(list(map(binding.dialect.read_update, written)))) == known(plain(expected)), binding
    if type(update) in (Task, Message):
        task = task_around(update)
        written = wire(V01.write_answer(update, task))
        assert_all_there(update, written, "0.1")
        read = V01.read_update(written)
        assert (read.id, read.context_id) == (task.id, task.context_id)


@seeded(150)
@given(EXTENDED.sends)
def test_unknown_fields_of_sends_arrive_and_pass_for_nothing_else(send):
    for binding in ALL:
        written = binding.write_send(send)
        assert_all_there(send, written, binding)
        read = binding.dialect.read_send(written)
        if binding is JSONRPC_0_1:
            assert (read.alias, read.message.context_id) == ("task", "talk")
        else:
            assert known(plain(read)) == known(plain(send)), binding
