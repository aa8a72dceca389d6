"""Seats and rate limits over several nodes."""

import asyncio
from collections import Counter

import pytest

from sova.cluster import Timing
from sova.infrastructure.sharing import commons
from sova.store.sheets import Sheets
from tests.calls.harness import KEYS, Refused, state, until, words
from tests.peers.scripted import echo

CALLERS = {"alice": {"key": KEYS["alice"], "slice": "hers"}, "bob": {"key": KEYS["bob"]}}


def sliced(**hers):
    return {"callers": CALLERS, "slices": {"hers": hers}}


async def served(caller, count):
    answers = await asyncio.gather(*(caller.send() for _ in range(count)), return_exceptions=True)
    assert all("rate limit" in str(it) for it in answers if isinstance(it, Exception))
    return sum(not isinstance(it, Exception) for it in answers)


async def test_three_nodes_take_turns_at_one_seat(nodes, agent):
    peers = await nodes.start(3, agent, concurrency=1)
    calls = [it.alice.send(str(number)) for number, it in enumerate(peers) for _ in range(8)]
    order = []
    for done in range(len(calls)):
        turn = await agent.receive()
        await asyncio.sleep(0.02)  # Time for a second message to come, if the seat were given twice.
        assert len(agent.turns) == done + 1
        order.append(words(turn.message))
        turn.complete()
    assert {state(it) for it in await asyncio.gather(*calls)} == {"completed"}
    assert min(Counter(order[:15])[it] for it in "012") >= 2


async def test_each_node_in_turn_can_have_all_the_seats_with_no_queue_allowed(nodes, agent):
    for peer in await nodes.start(3, agent, concurrency=6, queue=0):
        calls = [peer.alice.send() for _ in range(6)]
        turns = [await agent.receive() for _ in calls]
        with pytest.raises(Refused, match="queue is full"):
            await peer.alice.send()
        for turn in turns:
            turn.complete()
        await asyncio.gather(*calls)


async def test_calls_draw_seats_once_and_an_agent_that_nobody_calls_has_no_sheet(nodes, agent, monkeypatch):
    agent.on["send"], writes, replace = echo, [], Sheets.replace
    nodes.timing = Timing(tick=5, lease=60)  # A node that has no call for a tick gives seats back.
    first, _ = await nodes.start(2, agent, config={"agents": {"idle": agent.url}})
    assert nodes.sql("SELECT key FROM sheets") == []
    monkeypatch.setattr(Sheets, "replace", lambda self, records: writes.append(records) or replace(self, records))
    for _ in range(4):
        await asyncio.gather(*(first.alice.send() for _ in range(10)))
    assert len(writes) == len(nodes.sql("SELECT key FROM sheets")) == 1


async def test_a_reserved_seat_is_had_on_any_node_under_a_flood_on_the_others(nodes, agent):
    peers = await nodes.start(3, agent, concurrency=4, config=sliced(reserve="25%"))
    await asyncio.gather(*(it.bob.send("flood", wait=False) for it in peers[:2] for _ in range(10)))
    for _ in range(3):
        (await agent.receive()).accept()
    for peer in reversed(peers):
        task, turn = await peer.alice.completed(agent, "help")
        assert (state(task), words(turn.message)) == ("completed", "help")
    assert len(agent.turns) == 6


@pytest.mark.parametrize("fate", ["is paused", "stops"])
async def test_the_seats_of_a_node_that_goes_are_freed_only_as_its_tasks_end(nodes, agent, fate):
    first, second, third = await nodes.start(3, agent, concurrency=2)
    held, turn = await first.alice.working(agent)
    if fate == "is paused":
        first.cut(silently=True)
        first.expel()
    else:
        await first.drain()
    calls = [it.alice.send() for it in (second, third, second, third)]
    other = await agent.receive()
    await until(lambda: second.pool.busy + third.pool.busy == 2)
    first.mend()
    await asyncio.sleep(6 * nodes.timing.tick)  # Time for its seats to be given away, were they taken for free.
    assert len(agent.turns) == 2
    agent.on["send"] = echo
    turn.complete()
    await second.alice.sees(held, "completed")
    await until(lambda: len(agent.turns) == 5)
    other.complete()
    await asyncio.gather(*calls)


async def test_rate_limits_are_spent_exactly_wherever_the_calls_come(nodes, agent, monkeypatch):
    monkeypatch.setattr(commons, "BLOCK_PATIENCE", 0.9)
    agent.on["send"] = echo
    first, second, third = await nodes.start(3, agent, config=sliced(rate="30/d", caller_rate="20/d"))
    assert [await served(it.alice, 1) for it in (first, second, third)] == [1, 1, 1]
    await third.drain()
    assert await served(first.alice, 12) == 12

    async def spent():
        await asyncio.gather(served(first.alice, 6), served(second.alice, 6))
        return len(agent.turns) >= 20

    await until(spent)
    await spent()
    assert (len(agent.turns), await served(second.bob, 3)) == (20, 3)
