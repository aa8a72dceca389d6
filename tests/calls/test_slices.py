"""Slices through a node: who waits, what they are told, and what is stored."""

import asyncio
import random
import sqlite3
import threading
from contextlib import closing, suppress

import pytest

from sova.infrastructure.slices import footprint
from sova.store import tasks
from sova.store.database import READERS
from tests.calls.harness import KEYS, Refused, failure, message, output, state, until


def sliced(**settings):
    """Alice is in the slice "hers"; Bob is in the default one."""
    callers = {"alice": {"key": KEYS["alice"], "slice": "hers"}, "bob": {"key": KEYS["bob"]}}
    return {"callers": callers, "slices": {"hers": settings}}


def stored(sova):
    with closing(sqlite3.connect(sova.home.store)) as store:
        return dict(store.execute("SELECT id, state FROM tasks"))


async def test_a_reserved_seat_is_free_under_a_flood_and_a_header_cannot_claim_it(sova, agent, alice, bob):
    await sova.serve(agent, concurrency=2, config=sliced(profile="urllc", reserve="50%"))
    await bob.working(agent)
    for user in ("a", "b"):
        pushy = bob.but({"Sova-Slice": "hers", "Sova-On-Behalf-Of": user})
        assert state(await pushy.send(wait=False)) == "submitted"
    task, _ = await alice.completed(agent, "urgent")
    assert state(task) == "completed"
    await sova.holds(seats=1, queued=2)


async def test_a_queued_task_keeps_its_slice_across_a_restart(sova, agent, alice, bob):
    await sova.serve(agent, concurrency=1, config=sliced(weight=1))
    await bob.working(agent)
    await alice.send(wait=False)
    await sova.restart()
    await sova.holds(seats=1, queued=1)
    assert sova.node.site.slices["hers"].queued == 1


async def test_a_refusal_says_when_to_come_back_but_a_retry_still_finds_its_task(sova, agent, alice):
    await sova.serve(agent, config=sliced(rate="1/m"))
    first = message()
    task, _ = await alice.completed(agent, first)
    async with alice.post("SendMessage", {"message": message()}) as response:
        assert (response.status, response.headers["Retry-After"]) in ((429, "60"), (429, "59"))
    assert (await alice.send(first))["id"] == task["id"]


async def test_a_slice_waits_no_longer_than_it_says(sova, agent, alice, bob):
    await sova.serve(agent, concurrency=1, config=sliced(wait="50ms"))
    await bob.working(agent)
    with pytest.raises(Refused, match="OVERLOADED: no seat"):
        await alice.send()
    await sova.holds(seats=1)


async def test_each_slice_has_its_own_connections(sova, agent, alice, bob):
    await sova.serve(agent, config=sliced())
    ports = {caller: {(await caller.completed(agent))[1].connection for _ in range(3)} for caller in (alice, bob)}
    assert not ports[alice] & ports[bob]


async def test_a_lower_slices_reads_leave_a_reader_for_the_highest(sova, agent, alice, bob, monkeypatch):
    await sova.serve(agent, config=sliced(profile="urllc"))
    await bob.completed(agent)
    slow, reading, read_log = threading.Event(), [], tasks._log
    monkeypatch.setattr(tasks, "_log", lambda *it: reading.append(it) or (slow.wait(), read_log(*it))[1])
    listings = asyncio.gather(*(bob.tasks() for _ in range(READERS + 1)))
    try:
        await until(lambda: reading)
        for _ in range(3):
            assert state((await alice.completed(agent, contextId="hers"))[0]) == "completed"
    finally:
        slow.set()
    await listings


async def test_a_follow_up_to_a_task_at_work_needs_memory_too(sova, agent, alice):
    await sova.serve(agent, config={"memory": "1MB"})
    task, _ = await alice.working(agent)
    with pytest.raises(Refused, match="memory for tasks is full"):
        await alice.send("x" * 400_000, task=task, wait=False)


async def test_agents_that_join_together_share_the_look_for_their_tasks(sova, agent, monkeypatch):
    await sova.serve(agent)
    looks = []

    async def active(node):
        looks.append(None)
        return []

    monkeypatch.setattr(sova.node.store.tasks, "active", active)
    for expected in (1, 2):
        for _ in range(10):
            sova.node.exchange.on_join(sova.node.directory.get("agent"))
        await asyncio.sleep(0)
        assert len(looks) == expected


async def test_queue_depth_is_a_metric_by_agent_and_slice(sova, agent, alice, session):
    await sova.serve(agent, concurrency=1, config=sliced())
    await alice.working(agent)
    await alice.send(wait=False)
    async with session.get(f"{sova.url}/metrics", headers=alice.headers) as response:
        lines = (await response.text()).splitlines()
    assert 'sova_slice_queued{agent="agent",slice="hers"} 1.0' in lines
    assert 'sova_slice_queued{agent="agent",slice="default"} 0.0' in lines


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("seed", range(4))
async def test_every_seat_comes_back_however_calls_end(sova, agent, alice, bob, seed, durable):
    chance = random.Random(seed)
    await sova.serve(agent, concurrency=3, queue=6, config=sliced(reserve="25%", durable=durable))

    async def play():
        while turn := await agent.receive():
            match chance.choice(["complete", "ask", "drop", "work", "work"]):
                case "complete":
                    turn.complete("done")
                case "ask":
                    turn.ask("Which?")
                case "drop":
                    turn.hang_up()
                case "work":
                    turn.accept()

    async def call(caller):
        with suppress(Refused):
            task = await caller.send(wait=False, contextId=chance.choice(["", "shared"]))
            if chance.random() < 0.5:
                await caller.send(task=task, wait=False, contextId=task["contextId"])
            await caller.cancel(task)

    player = asyncio.ensure_future(play())
    await asyncio.gather(*(call(chance.choice([alice, bob])) for _ in range(24)))
    for caller in (alice, bob):
        for task in await caller.tasks():
            with suppress(Refused):
                await caller.cancel(task)
    await sova.holds(seats=0)
    player.cancel()
    assert sova.node.site.slices.held == 0


class TestWithoutDurability:
    @pytest.fixture(autouse=True)
    async def served(self, sova, agent):
        await sova.serve(agent, config=sliced(durable=False))

    @pytest.fixture
    def stall(self, sova):
        """Holds the store's write lock, so that no commit ends."""
        with closing(sqlite3.connect(sova.home.store)) as store:
            store.execute("BEGIN IMMEDIATE")
            yield store.rollback

    async def test_a_call_does_not_wait_for_the_store_and_is_stored_later(self, sova, agent, alice, stall, monkeypatch):
        monkeypatch.setattr("sova.exchange.run.CHUNK_LAG", 0.5)
        task, _ = await alice.completed(agent)
        assert stored(sova) == {}
        stall()
        await until(lambda: stored(sova) == {task["id"]: "completed"})
        await sova.restart()
        assert output(await alice.get(task)) == "done"

    async def test_retries_and_conversations_hold_before_anything_is_stored(self, agent, alice, monkeypatch):
        monkeypatch.setattr("sova.exchange.run.CHUNK_LAG", 60)
        first = message()
        task, turn = await alice.completed(agent, first)
        assert (await alice.send(first))["id"] == task["id"]
        _, second = await alice.completed(agent, contextId=task["contextId"])
        assert second.message["contextId"] == turn.job.context_id

    async def test_a_task_counts_against_the_memory_before_it_is_stored(self, sova, agent, alice, monkeypatch):
        monkeypatch.setattr("sova.exchange.run.CHUNK_LAG", 60)
        await alice.working(agent, "x" * 100_000)
        assert sova.node.site.slices.held >= footprint(100_000)

    async def test_a_crash_does_not_send_what_was_canceled_in_the_queue(self, sova, agent, alice, bob, monkeypatch):
        await sova.serve(agent, concurrency=1, config=sliced(durable=False))
        await bob.working(agent)
        task = await alice.send(wait=False)
        await until(lambda: task["id"] in stored(sova))
        monkeypatch.setattr("sova.exchange.run.CHUNK_LAG", 60)
        await alice.cancel(task)
        await sova.restart()
        assert state(await alice.get(task)) == "canceled"

    async def test_an_answer_with_another_owners_task_still_fails(self, agent, alice, bob):
        _, his = await bob.working(agent)
        sending = alice.send()
        (await agent.receive()).accept(his.job.id)
        assert failure(await sending) == "INVALID_AGENT_RESPONSE"
