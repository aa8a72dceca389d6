"""Crashes, drains and a full disk."""

import asyncio
import resource
import signal

import pytest

from bench.sections import crash
from tests.calls.harness import KEYS, Caller, Refused, failure, message, output, state, until
from tests.peers.processes import Sova
from tests.peers.scripted import echo


async def test_after_a_crash_each_task_goes_on_from_where_it_was(sova, agent, alice):
    await sova.serve(agent, concurrency=2)
    paused, _ = await alice.paused(agent)
    accepted, at_work = await alice.working(agent)
    unsure = message()
    dispatching = await alice.send(unsure, wait=False)
    await agent.receive()
    queued = await alice.send("queued", wait=False)

    await sova.crash()
    at_work.chunk("while Sova was away")
    agent.on["send"] = echo
    await sova.start()

    assert failure(await alice.send(unsure)) == "OUTCOME_UNKNOWN"
    assert state(await alice.get(dispatching)) == "failed"
    assert output(await alice.sees(queued, "completed")) == "queued"
    await sova.holds(seats=1)
    at_work.complete()
    assert output(await alice.sees(accepted, "completed")) == "while Sova was away"
    assert output(await alice.send("answer", task=paused)) == "answer"
    assert len(agent.turns) == 5
    await sova.holds(seats=0)


async def test_after_a_crash_tasks_at_work_get_their_seats_before_the_queue(sova, agent, alice):
    await sova.serve(agent, concurrency=1)
    _, first = await alice.working(agent)
    queued = [await alice.send(text, wait=False) for text in "abc"]
    await sova.restart()
    await sova.holds(seats=1, queued=3)
    agent.on["send"] = echo
    first.complete()
    await alice.sees(queued[-1], "completed")
    assert [turn.text for turn in agent.turns] == ["hello", "a", "b", "c"]


async def test_after_a_crash_a_queued_message_past_its_deadline_is_not_sent(sova, agent, alice):
    await sova.serve(agent, concurrency=1)
    _, first = await alice.working(agent)
    await sova.serve(agent, concurrency=1, timeouts={"task": "300ms"})
    queued = await alice.send(wait=False)
    await sova.crash()
    await asyncio.sleep(0.3)  # The deadline is by the wall clock.
    await sova.serve(agent, concurrency=2)
    assert failure(await alice.sees(queued, "failed")) == "OVERLOADED"
    assert agent.turns == [first]


async def test_after_a_crash_an_agent_that_deduplicates_is_sent_the_message_again(sova, agent, alice):
    await sova.serve(agent, deduplicates=True)
    task = await alice.send(wait=False)
    first = await agent.receive()
    await sova.restart()
    again = await agent.receive()
    again.complete("done")
    assert again.message == first.message
    assert output(await alice.sees(task, "completed")) == "done"


async def test_after_a_crash_an_answer_that_arrived_is_found_in_the_agents_task(sova, new_agent, alice):
    agent = await new_agent(streaming=False)
    await sova.serve(agent)
    task, _ = await alice.paused(agent)
    await alice.send(task=task, wait=False)
    turn = await agent.receive()
    await sova.crash()
    turn.complete("done")
    await sova.start()
    assert output(await alice.sees(task, "completed")) == "done"
    assert len(agent.turns) == 2


async def test_a_drain_waits_for_sends_in_progress_and_leaves_the_rest_for_the_next_start(sova, agent, alice):
    await sova.serve(agent, concurrency=1, config={"drain": "50ms"})
    once = message()
    sending = alice.send(once)
    turn = await agent.receive()
    queued = await alice.send("queued", wait=False)
    draining = asyncio.ensure_future(sova.node.drain())
    with pytest.raises(Refused, match="SHUTTING_DOWN"):
        await sending
    assert not draining.done()
    turn.complete("done")
    await draining
    await sova.stop()
    assert agent.turns == [turn]

    agent.on["send"] = echo
    await sova.start()
    assert output(await alice.send(once)) == "done"
    assert output(await alice.sees(queued, "completed")) == "queued"


async def test_a_drain_does_not_wait_for_a_message_that_may_be_sent_again(sova, agent, alice):
    await sova.serve(agent, deduplicates=True, config={"drain": "10ms"})
    task = await alice.send(wait=False)
    agent.on["send"] = lambda turn: turn.hang_up()
    (await agent.receive()).hang_up()
    async with asyncio.timeout(10):
        await sova.node.drain()
    await sova.stop()
    agent.on["send"] = echo
    await sova.start()
    assert output(await alice.sees(task, "completed")) == "hello"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=lambda it: it.name)
async def test_a_signal_under_load_breaks_no_promise(tmp_path, how):
    tally = await crash.trial(tmp_path, how, load_seconds=1, task_seconds=3)
    assert not tally.violations


class Disk:
    """A Sova process whose files can be kept from being written."""

    def __init__(self, process):
        self.process = process
        self._limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def fill(self):
        resource.prlimit(self.process.process.pid, resource.RLIMIT_FSIZE, (1, self._limits[1]))

    def clear(self):
        resource.prlimit(self.process.process.pid, resource.RLIMIT_FSIZE, self._limits)


@pytest.fixture
async def disk(tmp_path, agent):
    if not hasattr(resource, "prlimit"):
        pytest.skip("Only Linux can limit another process's files.")
    process = Sova(tmp_path, {"agents": {"agent": agent.url}, "callers": {"alice": {"key": KEYS["alice"]}}})
    await asyncio.to_thread(process.start)
    yield Disk(process)
    process.kill()


async def test_a_full_disk_refuses_new_work_loses_none_and_recovers(disk, agent, session, seen):
    alice = Caller(disk.process, session, "alice", seen)

    async def ready():
        async with session.get(f"{disk.process.url}/readyz") as response:
            return response.status == 200

    paused, _ = await alice.paused(agent)
    working, turn = await alice.working(agent)
    disk.fill()
    turn.complete("not lost")
    refused = message("new"), message("answer", task=paused), message("more", task=working)
    for once in refused:
        with pytest.raises(Refused, match="STORE_UNAVAILABLE") as refusal:
            await alice.send(once)
        assert refusal.value.status == 503
    with pytest.raises(Refused, match="STORE_UNAVAILABLE"):
        await alice.cancel(working)
    assert not await ready()
    assert await alice.get(working) == working
    assert len(agent.turns) == 2

    disk.clear()
    await until(ready)
    await alice.sees(working, "completed")
    agent.on["send"] = echo
    assert [output(await alice.send(once)) for once in refused[:2]] == ["new", "answer"]
    disk.process.kill()
    await asyncio.to_thread(disk.process.start)
    assert output(await alice.get(working)) == "not lost"
    assert len(await alice.tasks()) == 3


async def test_stored_tasks_can_be_read_on_a_full_disk(disk, agent, session, seen):
    alice = Caller(disk.process, session, "alice", seen)
    finished, _ = await alice.completed(agent)
    disk.fill()
    for _ in range(3):
        with pytest.raises(Refused, match="STORE_UNAVAILABLE"):
            await alice.send()
    assert await alice.tasks(includeArtifacts=True) == [finished]


async def test_a_result_is_fetched_even_if_the_deadline_passed_while_sova_was_down(sova, agent, alice):
    await sova.serve(agent, timeouts={"task": 0.5, "reconnect": 0.5})
    done, turn = await alice.working(agent)
    late, _ = await alice.working(agent)
    await sova.crash()
    turn.complete("in time")
    await asyncio.sleep(0.5)
    await sova.start()
    assert output(await alice.sees(done, "completed")) == "in time"
    assert failure(await alice.sees(late, "failed")) == "DEADLINE_EXCEEDED"


async def test_after_a_crash_a_second_question_like_the_first_still_pauses_the_task(served, sova, agent, alice):
    sending = alice.send()
    (await agent.receive()).status("input-required")
    task = await sending
    answering = alice.stream(task=task)
    turn = (await agent.receive()).accept()
    assert await (await answering).take(2) == ["task working", "working"]
    await sova.crash()
    turn.status("input-required")
    await sova.start()
    await alice.sees(task, "input-required")
