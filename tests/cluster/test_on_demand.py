"""An agent that runs on demand is started once for the whole cluster."""

import json

import pytest

from tests.calls.harness import output, until
from tests.compute.conftest import Small, brisk  # noqa: F401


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
    await a.drain()
    assert await pid(b) == await pid(c)
    await until(lambda: len(small.running) == 1)


async def test_a_home_that_was_taken_for_dead_lets_go_of_its_process(nodes, small, tmp_path):
    a, b = await nodes.start(2, urls=None, **small(scale={"min": 1, "orphan": "2s"}))
    await pid(b)
    a.freeze()
    a.expel()
    await until(lambda: len(b.cluster.nodes) == 1)
    a.thaw()
    await nodes.settled()
    assert await pid(a) == await pid(b)
    await until(lambda: len(small.running) == 1)
