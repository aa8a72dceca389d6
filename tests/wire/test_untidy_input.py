"""Whatever JSON arrives, a reader gives a value or a SovaError, and that value can be stored and passed on.

Random JSON would fail at the first field, so each input is a proper document with a few places spoiled.
"""

from contextlib import suppress
from datetime import UTC, datetime

from a2a.client.card_resolver import parse_agent_card
from a2a.compat.v0_3 import types as v03
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from sova.exchange.transcript import Transcript
from sova.formats.a2a import JSONRPC, with_old_fields
from sova.model import errors, json
from sova.model.call import Webhook
from sova.model.content import Artifact, Message, Part, Request, Role
from sova.model.description import Description, Interface
from sova.model.errors import SovaError
from sova.model.ids import is_id
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Entry, Status, StatusUpdate, Task, Turn
from sova.protocols.a2a.wire import V01, V03, V03_PROTO, V10, protobuf
from sova.protocols.a2a.wire import errors as wire_errors
from sova.protocols.a2a.wire.card import read_card, write_card
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from tests.wire.bindings import ALL, GRPC_0_3, GRPC_1_0
from tests.wire.values import NAMES, documents, plain, seeded, task_around, wire

DIALECTS = (V10, V03, V03_PROTO, V01)
NOW = datetime(2027, 1, 2, tzinfo=UTC)
WEBHOOK = Webhook("http://hook", "hook", "token", ["Bearer"], "secret")
PARTS = [Part(text="hello"), Part(raw=b"\xff", filename="f"), Part(data=[1], media_type="a/b")]
MESSAGE = Message("m", Role.AGENT, PARTS, "talk", "task", ["other"], ["urn:used"], {"a": 1})
STATUS = Status(State.WORKING, Message("s", parts=PARTS[:1]), NOW)
ARTIFACT = Artifact("a", PARTS[:1], "name")
TASK = Task(STATUS, "task", "talk", {"a": ARTIFACT, "b": Artifact("b")}, [Message("h")], {"a": 1})
UPDATES = [MESSAGE, TASK, StatusUpdate(STATUS), ArtifactUpdate(ARTIFACT, append=True)]
CARD = {
    "name": "Echo",
    "description": "Repeats.",
    "version": "1",
    "url": "http://agent:9000",
    "provider": {"organization": "Us"},
    "supportedInterfaces": [{"url": "agent:9001", "protocolBinding": "GRPC", "protocolVersion": "1.0"}],
    "endpoints": ["http://agent:9000/a"],
    "capabilities": {"streaming": True, "extensions": [{"uri": "urn:x", "required": True, "params": {"a": 1}}]},
    "defaultInputModes": ["text/plain"],
    "skills": [{"id": "echo", "name": "Echo", "tags": ["a"], "examples": ["b"]}],
}

AWKWARD = [
    *(None, True, 0, -1, 1.5, 10**600, "", "a\0", "a" * 600, "=", "é", [], {}, [None], [[]], [{}], {"": None}),
    *("0001-01-01T00:00:00", "0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "tasks/a\0"),
    json.decode(b"[" * 100 + b"]" * 100),
]
junk = st.sampled_from(AWKWARD) | documents()


def containers(value):
    if type(value) in (dict, list):
        yield value
        for child in value.values() if type(value) is dict else value:
            yield from containers(child)


@st.composite
def spoiled(draw, proper, names=NAMES):
    document = wire(draw(st.sampled_from(proper)))
    places = list(containers(document))
    for _ in range(draw(st.integers(1, 3))):
        place, value = draw(st.sampled_from(places)), wire(draw(junk))
        if type(place) is list:
            place.insert(0, value)
        elif place and draw(st.booleans()):
            place[draw(st.sampled_from(list(place)))] = value
        else:
            place[draw(st.sampled_from(names))] = value
    return document


def readings(document, reader):
    """What each dialect makes of it, leaving out refusals."""
    values = []
    for dialect in DIALECTS:
        with suppress(SovaError):
            values.append(reader(dialect)(wire(document)))
    return values


def assert_storable(value, kind):
    assert plain(json.decoder(kind).decode(json.encode(value))) == plain(value)


@seeded(250)
@given(spoiled([it.write_send(Send(MESSAGE, Options(["a/b"], 2, True, WEBHOOK), {"a": 1})) for it in DIALECTS]))
def test_sends(document):
    for send in readings(document, lambda dialect: dialect.read_send):
        message, options = send.message, send.options or Options()
        assert all(map(is_id, (send.alias, message.id, message.task_id, message.context_id)))
        request = Request(message, options.accepted_output_modes, (), None, send.metadata, send.unknown)
        assert_storable(Entry(1, Turn(request, 0.0, b"")), Entry)
        assert_storable(options, Options)
        assert all(binding.write_send(send) for binding in ALL)


@seeded(300)
@given(spoiled([item for it in DIALECTS for u in UPDATES for item in it.write_update(u, task_around(u), last=True)]))
def test_updates(document):
    for update in readings(document, lambda dialect: dialect.read_update):
        task = Task(Status(State.SUBMITTED), "task", "talk")
        for event in Transcript(task, {}).events(update, now=NOW):
            assert_storable(Entry(1, event), Entry)
            task.apply(event)
            if type(event) in (StatusUpdate, ArtifactUpdate):
                assert all(binding.write_update(event) for binding in ALL)
        assert all(binding.write_update(task) for binding in ALL)
        assert json.encode(V01.write_answer(task, task))


@seeded(150)
@given(spoiled([it.write_task_webhook("task", WEBHOOK) for it in DIALECTS], [*NAMES, "parent", "config", "configId"]))
def test_webhooks_and_ids(document):
    for task_id, webhook in readings(document, lambda dialect: dialect.read_task_webhook):
        assert is_id(task_id) and is_id(webhook.id)
        assert_storable(webhook, Webhook)
        for binding in (GRPC_1_0, GRPC_0_3):
            kind = binding.method(Operation.GET_WEBHOOK).response
            assert protobuf.encode(binding.dialect.write_task_webhook(task_id, webhook), kind)
    assert all(is_id(it) for pair in readings(document, lambda dialect: dialect.read_webhook_id) for it in pair)
    assert all(map(is_id, readings(document, lambda dialect: dialect.read_task_id)))


def test_listings():
    names = ("contextId", "status", "pageSize", "pageToken", "statusTimestampAfter", "includeArtifacts")
    listings = [it for name in names for value in AWKWARD for it in readings({name: value}, lambda d: d.listing.read)]
    assert listings
    for listing in listings:
        assert is_id(listing.context_id)
        assert listing.status_timestamp_after is None or listing.status_timestamp_after.tzinfo


CARD_NAMES = [*CARD, "security_schemes", "supported_interfaces", "icon_url", "params", "uri", "tenant", "security"]


@seeded(250)
@given(spoiled([CARD], CARD_NAMES), st.booleans())
def test_cards(document, keyed):
    try:
        description, interfaces = read_card(document)
    except SovaError:
        assert type(document["name"]) is not str or not document["name"]
        return
    assert all(type(field) is str for interface in interfaces for field in astuple(interface))
    description = description.shown()
    assert_storable(description, Description)
    card = write_card(description, [Interface("http://sova", "a2a", JSONRPC, "1.0")], keyed=keyed)
    for binding, written in ((GRPC_1_0, card), (GRPC_0_3, with_old_fields(card, proto=True))):
        kind = binding.method(Operation.EXTENDED_CARD).response
        assert kind.FromString(protobuf.encode(written, kind)).name == description.name
    assert v03.AgentCard.model_validate(wire(with_old_fields(card))).url == "http://sova"
    if not any(it.params for it in description.extensions):  # The SDK cannot hold every JSON value.
        assert [it.url for it in parse_agent_card(wire(with_old_fields(card))).supported_interfaces] == ["http://sova"]


ERROR = errors.TaskNotFound("gone", task_id="task")


@seeded(150)
@given(spoiled([wire_errors.write_jsonrpc(ERROR, V10)[1], wire_errors.write_rest(ERROR, V03)[1]]) | junk)
def test_errors(document):
    read = [wire_errors.read_jsonrpc(document)]
    if type(document) is dict:
        read += filter(None, (wire_errors.read_rest(document, status) for status in (404, 500, 503)))
    for error in read:
        assert isinstance(error, errors.CallerFault | errors.AgentFault)  # Never one that invites a second send.
        assert 0 < len(str(error)) <= 1000
        assert all(json.encode(wire_errors.write_rest(error, dialect)[1]) for dialect in DIALECTS)


@seeded(200)
@given(st.sampled_from([GRPC_1_0, GRPC_0_3]), st.integers(0), st.binary(min_size=1, max_size=3))
def test_damaged_protobuf(binding, at, damage):
    kind = binding.method().response
    [written] = binding.dialect.write_update(TASK, TASK, last=False)
    data = bytearray(kind.FromString(protobuf.encode(written, kind)).SerializeToString(deterministic=True))
    at %= len(data)
    data[at : at + len(damage)] = damage
    with suppress(SovaError):
        assert json.encode(binding.dialect.read_update(protobuf.decode(bytes(data), kind)))
