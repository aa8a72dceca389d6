"""Streams and lists, which Sova answers from its own log."""

import asyncio
import tracemalloc

import pytest

from sova.exchange import exchange, run
from tests.calls.harness import Refused, gist, message, output, state, until, words


async def opened(caller, agent, what="hello"):
    """A stream that has been read as far as "working", its task, and the agent's side of it."""
    opening = caller.stream(what)
    turn = (await agent.receive()).accept()
    stream = await opening
    task = (await stream.next())["task"]
    assert await stream.take(1) == ["working"]
    return stream, task, turn


async def test_a_dropped_stream_cancels_nothing_and_resumes_without_a_gap(served, agent, alice):
    stream, task, turn = await opened(alice, agent)
    turn.chunk("a")
    turn.chunk("b")
    assert await stream.take(1) == ["+a"]
    stream.drop()
    turn.chunk("c")

    resumed = await alice.subscribe(task, after=stream.ids[-1])
    assert await resumed.take(2) == ["+b", "+c"]
    turn.complete("d")
    assert await resumed.rest() == ["+d", "completed"]
    assert agent.requests == [turn]


async def test_a_finished_task_resumes_from_any_event(served, sova, agent, alice):
    once = message()
    stream, task, turn = await opened(alice, agent, once)
    for text in "abc":
        turn.chunk(text)
    turn.complete()
    events = ["task submitted", "working", *await stream.rest()]
    assert stream.ids == sorted(set(stream.ids))
    await sova.restart()

    for read, event_id in enumerate(stream.ids, 1):
        assert await (await alice.subscribe(task, after=event_id)).rest() == events[read:]
        assert await (await alice.but({"Last-Event-ID": str(event_id)}).stream(once)).rest() == events[read:]
    with pytest.raises(Refused, match="UNSUPPORTED_OPERATION"):
        await alice.subscribe(task)
    with pytest.raises(Refused, match="INVALID_PARAMS"):
        await alice.subscribe(task, after="yesterday")


async def test_a_resent_stream_still_ends_at_the_question(served, agent, alice):
    once = message()
    stream, _, turn = await opened(alice, agent, once)
    turn.ask("Which one?")
    assert await stream.rest() == ["input-required"]
    for after, rest in (stream.ids[-2], ["input-required"]), (stream.ids[-1], []), (999, ["task input-required"]):
        assert await (await alice.but({"Last-Event-ID": str(after)}).stream(once)).rest() == rest


async def test_after_a_crash_lost_chunks_a_reader_gets_the_whole_task_and_new_ids(
    served, sova, agent, alice, monkeypatch
):
    monkeypatch.setattr(run, "CHUNK_LAG", 3600)
    stream, task, turn = await opened(alice, agent)
    for text in "abc":
        turn.chunk(text)
        assert await stream.take(1) == [f"+{text}"]
    await sova.restart()
    await until(lambda: len(turn.job.listeners) == 2)
    turn.complete("d")
    await alice.sees(task, "completed")

    from_stored = await alice.subscribe(task, after=stream.ids[-3])
    assert await from_stored.rest() == ["+bc", "+d", "completed"]
    assert min(from_stored.ids) > max(stream.ids)
    [snapshot] = await (await alice.subscribe(task, after=stream.ids[-1])).items()
    assert output(snapshot["task"]) == "abcd"


async def test_subscribers_start_with_the_task_and_stay_through_a_question(served, agent, alice):
    task, turn = await alice.working(agent)
    streams = [await alice.subscribe(task) for _ in range(3)]
    turn.ask("Which one?")
    await alice.sees(task, "input-required")
    await alice.completed(agent, task=task)
    for stream in streams:
        assert await stream.rest() == ["task working", "input-required", "working", "+done", "completed"]


async def test_a_broken_upstream_stream_loses_and_repeats_nothing(served, agent, alice):
    stream, _, turn = await opened(alice, agent)
    turn.chunk("a")
    turn.hang_up()
    turn.chunk("b")
    assert await stream.take(2) == ["+a", "+b"]
    turn.complete("c")
    assert await stream.rest() == ["+c", "completed"]
    assert len(agent.turns) == 1


async def test_a_caller_that_hangs_up_leaves_its_task_running(served, agent, alice):
    sending = alice.send()
    turn = await agent.receive()
    sending.cancel()
    [task] = await alice.tasks()
    turn.complete("done")
    assert output(await alice.sees(task, "completed")) == "done"


async def test_a_silent_stream_has_keep_alives(sova, agent, alice, monkeypatch):
    monkeypatch.setattr(exchange, "HEARTBEAT", 0.02)
    await sova.serve(agent)
    stream, _, turn = await opened(alice, agent)
    assert stream.response.headers["X-Accel-Buffering"] == "no"
    lines = [await stream.response.content.readline() for _ in range(3)]
    assert lines == [b"\n", b": keep-alive\n", b": keep-alive\n"]
    turn.complete()
    assert await stream.rest() == ["completed"]


async def test_readers_that_stall_hold_little_and_delay_nobody(served, agent, alice):
    task, turn = await alice.working(agent)
    stream = await alice.subscribe(task)
    for _ in range(400):
        turn.chunk("x" * 50_000)
    await stream.take(401)

    tracemalloc.start()
    try:
        stalled = [await alice.subscribe(task, after=stream.ids[0]) for _ in range(4)]
        turn.complete()
        assert await stream.rest() == ["completed"]
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    ours = snapshot.filter_traces([tracemalloc.Filter(True, f"*/{name}/*") for name in ("sova", "uvicorn")])
    assert sum(trace.size for trace in ours.traces) < len(stalled) * 500_000  # Each is 20 MB behind.
    assert len(await stalled[0].rest()) == 401


async def test_an_agent_that_cannot_stream_is_streamed(sova, new_agent, alice):
    agent = await new_agent(streaming=False)
    await sova.serve(agent)
    stream, _, turn = await opened(alice, agent)
    assert turn.params["configuration"]["returnImmediately"]
    for text in "ab":
        turn.chunk(text)
        assert await stream.take(1) == [f"+{text}"]
    turn.complete()
    assert await stream.rest() == ["completed"]
    assert {request.kind for request in agent.requests} == {"send", "get"}


async def test_an_agent_whose_card_wrongly_promises_streams_is_asked_for_one_once(served, agent, alice):
    agent.on["send"] = lambda turn: turn.complete("done") if turn.method == "SendMessage" else turn.refuse(-32601)
    assert [gist(it) for it in await (await alice.stream()).items()] == ["task submitted", "+done", "completed"]
    tried = len(agent.turns)
    assert output(await alice.send()) == "done"
    assert len(agent.turns) == tried + 1


async def test_lists_come_in_pages_with_the_latest_status_first(served, agent, alice):
    oldest, _ = await alice.paused(agent)
    others = [(await alice.completed(agent))[0] for _ in range(4)]
    await alice.completed(agent, task=oldest)
    pages, token = [], ""
    while token or not pages:
        page = await alice.call("ListTasks", pageSize=2, pageToken=token)
        pages.append([task["id"] for task in page["tasks"]])
        token = page["nextPageToken"]
        assert page["totalSize"] == 5
    ids = [task["id"] for task in (oldest, *reversed(others))]
    assert pages == [ids[:2], ids[2:4], ids[4:]]


async def test_lists_are_filtered_and_trimmed(served, agent, alice):
    paused, _ = await alice.paused(agent)
    done, _ = await alice.paused(agent, "first", contextId="talk")
    done, _ = await alice.completed(agent, "second", task=done)
    await agent.stop()

    assert await alice.tasks(status="TASK_STATE_INPUT_REQUIRED") == [paused]
    assert await alice.tasks(contextId="talk", includeArtifacts=True) == [done]
    [task] = await alice.tasks(statusTimestampAfter=done["status"]["timestamp"], historyLength=1)
    assert (state(task), "artifacts" in task, list(map(words, task["history"]))) == ("completed", False, ["second"])
    for length, history in (0, []), (2, ["Which one?", "second"]), (9, ["first", "Which one?", "second"]):
        assert list(map(words, (await alice.get(done, historyLength=length)).get("history", []))) == history
    for bad in {"pageSize": 0}, {"pageSize": 101}, {"pageToken": "é"}, {"pageToken": "e30"}, {"historyLength": -1}:
        with pytest.raises(Refused, match="INVALID_PARAMS"):
            await alice.tasks(**bad)


async def test_many_streams_at_once_stay_apart(served, sova, agent, alice):
    def spell(turn):
        for letter in turn.text:
            turn.chunk(letter)
        turn.complete()

    agent.on["send"] = spell
    texts = [f"stream {number}" for number in range(40)]
    for text, stream in zip(texts, await asyncio.gather(*map(alice.stream, texts)), strict=True):
        assert await stream.rest() == ["task submitted", *(f"+{letter}" for letter in text), "completed"]
    await sova.holds(seats=0)
