"""One node plans, and all serve the plan."""

import asyncio

import pytest

from tests.calls.harness import KEYS, Refused, until
from tests.cluster.counter import counters
from tests.peers.scripted import echo
from tests.systems.conftest import BEDS, Declined, hurry, member, sth  # noqa: F401

PEER = "the-key-of-the-peer"


@pytest.fixture
async def clinics(new_agent):
    clinics = {name: await new_agent() for name in ("north", "south")}
    for it in clinics.values():
        it.on["send"], it.card["description"] = echo, BEDS
    return clinics


def config(clinics, **more):
    return {"agents": {name: {"url": it.url, "concurrency": 4} for name, it in clinics.items()}, **more}


async def served_by(counter, name):
    async def look():
        return member(await counter.peer.alice.but(agent="sth.hospital").send()) == name

    await until(look)


async def test_a_system_is_applied_anywhere_and_outlasts_the_node_that_planned_it(nodes, clinics):
    a, b, c = await counters(nodes, 3, config=config(clinics))
    system = sth(agents=["north", "south"], seats=2) | {"intent": {"latency": "90ms"}}
    with pytest.raises(Declined, match=r"INVALID_SETTING: systems\.sth\.colour"):
        await b.apply(sth=system | {"colour": 1})
    await b.apply(sth=system)
    assert member(await c.peer.alice.but(agent="sth.hospital").send()) == "north"
    assert sorted(await c.slices()) == ["default", "sth.urllc"]
    await until(lambda: sum(c.directory.get("north").pool.booked.values()) == 2)

    await a.peer.crash()
    await clinics["north"].stop()
    await c.binds("south")
    for it in (b, c):
        await until(lambda it=it: "south" in it.directory.get("sth.hospital").members)
    await c.api("DELETE", "systems/sth")
    await until(lambda: b.directory.get("sth.hospital") is None)
    with pytest.raises(Refused, match="NOT_FOUND"):
        await b.peer.alice.but(agent="sth.hospital").send()
    assert await b.api("GET", "systems") == {"systems": []}


async def test_a_plan_is_judged_by_the_calls_of_a_node_that_does_not_lead(nodes, clinics):
    clinics["north"].on["send"] = lambda turn: asyncio.get_running_loop().call_later(0.25, echo, turn)
    system = sth(agents=["north", "south"]) | {"intent": {"latency": "200ms"}}
    a, b = await counters(nodes, 2, config=config(clinics, systems={"sth": system}))
    await served_by(b, "north")
    await served_by(b, "south")
    assert "north takes" in (report := await a.report())["history"][-1]["why"]
    assert report["calls"]["hospital"]["calls"] > 1


async def test_a_peers_seats_are_counted_once_and_kept_on_every_node(nodes, clinics):
    callers = {"city": {"key": PEER, "peer": True, "slice": "partners", "reserve": 2}, "alice": {"key": KEYS["alice"]}}
    shared = {"north": {"url": clinics["north"].url, "concurrency": 4, "visibility": "federated"}}
    a, b = await counters(nodes, 2, config={"agents": shared, "callers": callers, "slices": {"partners": "embb"}})

    async def ask(at, method, name, seats=1):
        url, headers = f"{at.peer.url}/api/reservations/{name}", {"Authorization": f"Bearer {PEER}"}
        async with nodes.session.request(method, url, json={"agent": "north", "seats": seats}, headers=headers) as it:
            return it.ok

    assert (await ask(b, "PUT", "first", 2), await ask(a, "PUT", "second")) == (True, False)
    await until(lambda: sum(b.directory.get("north").pool.booked.values()) == 2)
    await a.peer.crash()
    assert not await ask(b, "PUT", "second")
    assert (await ask(b, "DELETE", "first"), await ask(b, "PUT", "second")) == (True, True)
