"""An agent that misbehaves fails its own task, with a cause, and nothing else."""

import asyncio

import pytest

from sova.exchange import recorder
from tests.calls.harness import Refused, failure, message, output, said, state, until
from tests.peers.scripted import ScriptedAgent, echo, hold

MISDEEDS = {
    "hangs up": (lambda turn: turn.hang_up(), "OUTCOME_UNKNOWN"),
    "hangs": (lambda turn: None, "OUTCOME_UNKNOWN"),
    "500": (lambda turn: turn.http(500, b"Traceback"), "OUTCOME_UNKNOWN"),
    "502": (lambda turn: turn.http(502), "OUTCOME_UNKNOWN"),
    "a web page": (lambda turn: turn.http(200, b"<html>"), "INVALID_AGENT_RESPONSE"),
    "no body": (lambda turn: turn.http(200), "INVALID_AGENT_RESPONSE"),
    "no events": (lambda turn: turn.end(), "INVALID_AGENT_RESPONSE"),
    "not UTF-8": (lambda turn: turn.write(b'"\xff"'), "INVALID_AGENT_RESPONSE"),
    "a list": (lambda turn: turn.write(b"[]"), "INVALID_AGENT_RESPONSE"),
    "too deep": (lambda turn: turn.write(b"[" * 5000 + b"]" * 5000), "INVALID_AGENT_RESPONSE"),
    "not A2A": (lambda turn: turn.say({"answer": 42}), "INVALID_AGENT_RESPONSE"),
    "no such state": (lambda turn: turn.say({"task": {"id": "t", "status": {"state": "?"}}}), "INVALID_AGENT_RESPONSE"),
    "no task id": (lambda turn: turn.say({"task": {"status": {"state": "working"}}}), "INVALID_AGENT_RESPONSE"),
}


@pytest.mark.parametrize("misdeed", MISDEEDS)
async def test_a_bad_answer_fails_its_own_task_only(sova, agent, alice, bob, misdeed):
    await sova.serve(agent)
    bystander, other = await bob.working(agent)
    if misdeed == "hangs":
        await sova.serve(agent, timeouts={"answer": "300ms"})
    agent.on["send"], reason = MISDEEDS[misdeed]
    assert failure(await alice.send()) == reason
    assert len(agent.turns) == 2

    await sova.holds(seats=1)
    other.complete("fine")
    assert output(await bob.sees(bystander, "completed")) == "fine"


@pytest.mark.parametrize(
    ("code", "reason", "ending"),
    [(-32602, "INVALID_PARAMS", "rejected"), (-32005, "CONTENT_TYPE", "rejected"), (-32603, "AGENT_ERROR", "failed")],
)
async def test_a_refusal_reaches_the_caller_as_an_error(served, sova, agent, alice, code, reason, ending):
    agent.on["send"] = lambda turn: turn.refuse(code, "not today")
    for start in alice.send, alice.stream:
        with pytest.raises(Refused, match=f"{reason}.*not today") as refusal:
            await start()
        assert refusal.value.code == code
        assert state(await alice.get({"id": refusal.value.task_id})) == ending
    await sova.holds(seats=0)


@pytest.mark.parametrize("garbage", [b"<html>", b'{"result": {"answer": 42}}'])
async def test_garbage_midway_keeps_what_came_before_and_stops_the_agent(served, agent, alice, garbage):
    sending = alice.send()
    turn = (await agent.receive()).accept()
    turn.chunk("so far")
    turn.write(garbage)
    task = await sending
    assert (failure(task), output(task)) == ("INVALID_AGENT_RESPONSE", "so far")
    await until(lambda: turn.job.state == "canceled")


async def test_an_agent_that_dies_fails_its_unfinished_tasks_only(sova, agent, alice):
    await sova.serve(agent, timeouts={"reconnect": "200ms"})
    finished, _ = await alice.completed(agent)
    paused, _ = await alice.paused(agent)
    task, _ = await alice.working(agent)
    stream = await alice.subscribe(task)
    await agent.stop()
    assert await stream.rest() == ["task working", "failed"]
    assert failure(await alice.get(task)) == "AGENT_LOST"
    assert [await alice.get(it) for it in (finished, paused)] == [finished, paused]
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send()
    await sova.holds(seats=0)


async def test_an_agent_that_comes_back_with_its_tasks_loses_none(served, agent, alice):
    task, turn = await alice.working(agent)
    await agent.stop()
    turn.complete("done")
    await agent.start()
    assert output(await alice.sees(task, "completed")) == "done"


async def test_an_agent_that_forgets_its_task_fails_it(served, agent, alice):
    task, turn = await alice.working(agent)
    agent.jobs.clear()
    turn.hang_up()
    assert failure(await alice.sees(task, "failed")) == "AGENT_LOST"


async def test_silence_is_no_failure_while_the_agent_still_answers_for_the_task(sova, agent, alice):
    await sova.serve(agent, timeouts={"idle": "30ms"})
    task, turn = await alice.working(agent)
    await until(lambda: len(turn.job.listeners) > 3)
    turn.complete("done")
    assert output(await alice.sees(task, "completed")) == "done"


async def test_an_agent_that_hangs_midway_is_lost(sova, agent, alice):
    await sova.serve(agent, timeouts={"idle": "50ms", "reconnect": "200ms"})
    agent.on["subscribe"] = agent.on["get"] = hold
    sending = alice.send()
    (await agent.receive()).accept()
    assert failure(await sending) == "AGENT_LOST"
    await sova.holds(seats=0)


@pytest.mark.parametrize("status", [404, 500, 501, None])
async def test_an_agent_whose_subscriptions_fail_is_polled(sova, agent, alice, status):
    await sova.serve(agent, timeouts={"reconnect": "1s"})
    agent.on["subscribe"] = (lambda request: request.http(status)) if status else hold
    task, turn = await alice.working(agent)
    turn.hang_up()
    turn.complete("done")
    assert output(await alice.sees(task, "completed")) == "done"


async def chatter(turn, speak):
    while not turn.closed.is_set() and turn.job.state != "canceled":
        speak()
        await asyncio.sleep(0)


async def test_a_stream_without_end_meets_the_deadline(sova, agent, alice):
    await sova.serve(agent, timeouts={"task": "300ms"})
    sending = alice.send()
    turn = (await agent.receive()).accept()
    async with asyncio.timeout(10):
        await chatter(turn, lambda: turn.status("working"))
    assert failure(await sending) == "DEADLINE_EXCEEDED"
    await until(lambda: turn.job.state == "canceled")
    await sova.holds(seats=0)


@pytest.mark.parametrize(("limit", "value"), [("MAX_TASK_EVENTS", 200), ("MAX_TASK_BYTES", 2**18)])
async def test_a_stream_without_end_meets_the_size_limits(served, agent, alice, monkeypatch, limit, value):
    monkeypatch.setattr(recorder, limit, value)
    sending = alice.send()
    turn = (await agent.receive()).accept()
    await chatter(turn, lambda: turn.chunk("x" * 100))
    assert failure(await sending) == "INVALID_AGENT_RESPONSE"


async def test_what_an_agent_says_after_the_end_is_ignored(served, agent, alice):
    sending = alice.send()
    turn = (await agent.receive()).accept()
    turn.job.tell("statusUpdate", {"status": {"state": "TASK_STATE_COMPLETED"}})
    turn.chunk("late")
    turn.status("working")
    task = await sending
    await turn.closed.wait()
    assert await alice.get(task) == task
    assert (state(task), output(task)) == ("completed", "")


async def test_an_agents_own_failure_passes_as_it_is(served, agent, alice):
    agent.on["send"] = lambda turn: turn.status("failed", "Out of stock")
    task = await alice.send()
    assert (state(task), said(task), "metadata" in task) == ("failed", "Out of stock", False)


async def test_a_card_that_cannot_be_fetched_means_that_the_message_never_left(sova, agent, alice):
    working, once = agent.on_card, message()
    agent.on_card = lambda http: http.transport.close() or working(http)
    await sova.serve(agent)
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send(once)
    agent.on_card, agent.on["send"] = working, echo
    assert output(await alice.send(once)) == "hello"


@pytest.mark.parametrize(("ending", "streaming"), [("failed", True), ("rejected", False)])
@pytest.mark.parametrize("own_veil", [True, False])
async def test_a_failure_shows_neither_the_agents_address_nor_its_key(
    sova, alice, monkeypatch, ending, streaming, own_veil
):
    if not own_veil:  # As with most protocols.
        monkeypatch.delattr("sova.protocols.a2a.outbound.endpoint.A2AEndpoint.veil")

    def fail(turn):
        slip = f"{agent.url} refused its-own-key"
        turn.status(ending, slip, metadata={"trace": slip}, parts=[{"text": slip}, {"data": {"at": [slip]}}])

    agent = await ScriptedAgent(streaming=streaming).start()
    agent.on["send"] = fail
    await sova.serve(agent, auth={"bearer": "its-own-key"})
    task = await alice.send()
    await agent.close()
    hidden, told = "http://the-agent refused ***", task["status"]["message"]
    assert (told["parts"], told["metadata"]) == ([{"text": hidden}, {"data": {"at": [hidden]}}], {"trace": hidden})
