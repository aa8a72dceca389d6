"""An agent that runs on demand is started once for the whole cluster."""

import asyncio
import json
from uuid import uuid4

import pytest

from tests.calls.harness import output, until
from tests.compute.conftest import Small, brisk  # noqa: F401
from tests.compute.test_processes import DESCRIBED
from tests.peers.kubernetes import ApiServer


@pytest.fixture
async def small(tmp_path, nodes):
    small = Small(tmp_path)
    yield small
    for peer in nodes.all:
        await peer.stop()
    await until(lambda: not small.running)


async def pid(peer):
    return json.loads(output(await peer.alice.send("whoami")))["pid"]


async def test_one_process_serves_every_node_and_its_successor_starts_when_its_home_has_gone(nodes, small):
    a, b, c = await nodes.start(3, urls=None, **small(scale={"min": 1}))
    async with c.alice.http("GET", "/.well-known/agent-card.json") as card:
        assert (await card.json())["name"] == "Small"
    assert [await pid(it) for it in (c, b, a)] == small.started * 3
    await a.crash()
    assert await pid(b) == await pid(c)
    await until(lambda: len(small.running) == 1)


async def test_a_call_during_its_homes_drain_waits_for_the_next_home(nodes, small, tmp_path):
    a, b = await nodes.start(2, urls=None, **small(scale={"min": 1}))
    working = await b.alice.sees(await b.alice.send(f"work {tmp_path / 'gate'}", wait=False), "working")
    draining = asyncio.ensure_future(a.drain())
    await until(lambda: a.node.exchange._runs.draining)
    calling = asyncio.ensure_future(pid(b))
    (tmp_path / "gate").touch()
    await b.alice.sees(working, "completed")
    await draining
    assert await calling != small.started[0]


async def test_a_home_that_was_taken_for_dead_lets_go_of_its_process(nodes, small):
    a, b = await nodes.start(2, urls=None, **small(scale={"min": 1, "orphan": "1s"}))
    await pid(b)
    a.freeze()
    a.expel()
    await until(lambda: len(b.cluster.nodes) == 1)
    a.thaw()
    await nodes.settled()
    assert await pid(a) == await pid(b)
    await until(lambda: len(small.running) == 1)


async def test_a_deployment_is_sized_for_all_nodes_work_and_keeps_its_pods_when_its_home_dies(nodes, agent, tmp_path):
    api = await ApiServer(tmp_path).start()
    settings = {"kubernetes": api.settings, "description": DESCRIBED, "scale": {"idle": "100ms", "max": 2}}
    a, b = await nodes.start(2, urls=None, url=agent.url, concurrency=1, **settings)
    sending = [it.alice.send(wait=False) for it in (a, b)]
    turns = [(await agent.receive()).accept(str(uuid4())) for _ in range(2)]
    tasks = [await b.alice.sees(await it, "working") for it in sending]
    await a.crash()
    await b.holds(seats=2)
    assert api.sizes[-1] == 2
    for turn in turns:
        turn.complete("done")
    assert [output(await b.alice.sees(it, "completed")) for it in tasks] == ["done"] * 2
    await until(lambda: api.size == 0)
    await b.stop()
    await api.close()
    assert not api.faults
