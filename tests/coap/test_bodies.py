"""Bodies, with no I/O."""

import random
from decimal import Decimal

import cbor2
import pytest

from sova.model.content import Artifact, Message, Part, Request, Role
from sova.model.errors import CallerFault
from sova.model.lifecycle import State
from sova.model.task import Status, Task
from sova.net.coap import bodies
from sova.net.coap.shelf import Shelf
from sova.protocols.coap import wire

LEAVES = [None, True, "", "é\0", 0, -(2**64) - 1, 2**53 + 1, 0.1, -0.0, 1e300, Decimal("1E-400"), {"parts": 1}]


def some_value(chance, depth=2):
    items = [some_value(chance, depth - 1) for _ in range(chance.randrange(3))] if depth else []
    return chance.choice([chance.choice(LEAVES), items, {str(at): it for at, it in enumerate(items)}])


def some_object(chance):
    return chance.choice([None, {"k": some_value(chance)}])


def some_parts(chance):
    kinds = [{"text": ""}, {"text": "QQ=="}, {"raw": b""}, {"raw": chance.randbytes(9)}, {"url": "u"}]
    more = [{}, {}, {"media_type": "text/plain"}, {"filename": "f", "metadata": some_object(chance)}]
    contents = (chance.choice([*kinds, {"data": some_value(chance)}]) for _ in range(chance.randint(1, 3)))
    return [Part(**it, **chance.choice(more), unknown=some_object(chance)) for it in contents]


def some_message(chance, *ids):
    more = {"reference_task_ids": ["r"], "extensions": ["e"], "metadata": some_object(chance)}
    return Message("m", chance.choice(list(Role)), some_parts(chance), *ids, **more, unknown=some_object(chance))


def carried(value, form):
    return bodies.decode(bodies.encode(value, form), form, keep_bytes=True)


@pytest.mark.parametrize("form", [bodies.JSON, bodies.CBOR])
def test_requests_and_tasks_survive_a_round_trip(form):
    chance = random.Random(form)
    for _ in range(300):
        objects = [some_object(chance) for _ in range(3)]
        request = Request(some_message(chance, "c", "t"), ["o"], ["x"], {"traceparent": "p"}, *objects)
        assert wire.read_request(carried(wire.write_request(request), form)) == request
        status = Status(chance.choice(list(State)), some_message(chance), None, objects[0])
        artifact = Artifact("a", some_parts(chance), "n", "d", ["e"], *objects[:2])
        task = Task(status, "t", "c", {"a": artifact}, [some_message(chance)], *objects[1:])
        assert wire.read_answer(carried(wire.write_answer(task, full=True), form)) == task


@pytest.mark.parametrize(
    "body",
    [
        *map(cbor2.dumps, [float("nan"), {1: 2}, {b"k": 1}, cbor2.undefined, {1}, 2**20_000, cbor2.CBORTag(99, 1)]),
        cbor2.dumps(cbor2.CBORTag(35, "(a+)+")),
        cbor2.dumps(cbor2.CBORTag(4, [2**63, 1])),
        b"\xd8\x1c\x81\xd8\x1d\x00",  # A list that holds itself.
        b"\x81" * 200 + b"\0",
        b"\xa2\x61a\x01\x61a\x02",
        b"\x9b" + b"\x7f" * 8,
        b"\xff",
        b"",
    ],
    ids=lambda it: it[:8].hex(),
)
def test_cbor_that_json_cannot_hold_is_refused(body):
    with pytest.raises(CallerFault):
        bodies.decode(body, bodies.CBOR)


def test_cbor_is_limited_by_its_items_and_not_by_its_bytes(monkeypatch):
    monkeypatch.setattr(bodies, "MAX_ITEMS", 10)
    fits = [b"\x80" * 300, "a" * 23, 2**40, 0.1, {"k": b"\x80" * 70_000}, [], []]
    assert carried(fits, bodies.CBOR) == fits
    with pytest.raises(CallerFault, match="more than 10 items"):
        carried([*fits, []], bodies.CBOR)


def test_damaged_cbor_is_refused_or_can_be_written_as_json():
    chance, refused = random.Random(1), 0
    for _ in range(5000):
        body = bytearray(bodies.encode(wire.write_request(Request(some_message(chance))), bodies.CBOR))
        body[chance.randrange(len(body))] = chance.randrange(256)
        try:
            bodies.encode(wire.read_request(bodies.decode(bytes(body), bodies.CBOR, keep_bytes=True)), bodies.JSON)
        except CallerFault:
            refused += 1
    assert 0 < refused < 5000


def test_one_caller_cannot_take_all_the_room_and_gets_it_back_in_time():
    shelf = Shelf(room=100, life=10)
    assert [shelf.put(key, key, "greedy", 25, now=0) for key in "abc"] == [True, True, False]
    assert shelf.put("d", "d", "other", 25, now=5)
    shelf.sweep(now=10)
    assert (shelf.get("a"), shelf.get("d"), shelf.put("c", "c", "greedy", 25, now=10)) == (None, "d", True)
