"""Follow-ups, cancelling, and waiting for a seat."""

import asyncio

import pytest

from sova.exchange import cancel
from tests.calls.harness import Refused, failure, message, output, said, state, until, words
from tests.peers.scripted import echo, hold


async def test_an_answer_continues_the_agents_task_and_a_pause_holds_no_seat(served, sova, agent, alice):
    task, first = await alice.paused(agent)
    await sova.holds(seats=0)
    opening = alice.stream("that one", task=task)
    turn = await agent.receive()
    assert (turn.message["taskId"], turn.message["contextId"]) == (first.job.id, first.job.context_id)
    await sova.holds(seats=1)
    turn.complete("done")
    assert await (await opening).rest() == ["task working", "+done", "completed"]
    assert list(map(words, (await alice.get(task))["history"])) == ["hello", "Which one?", "that one"]


@pytest.mark.parametrize("streaming", [True, False])
async def test_the_same_question_may_be_asked_again(sova, new_agent, alice, streaming):
    agent = await new_agent(streaming=streaming)
    await sova.serve(agent)
    task, _ = await alice.paused(agent)
    task, _ = await alice.paused(agent, "eh?", task=task)
    assert (state(task), said(task)) == ("input-required", "Which one?")
    assert state((await alice.completed(agent, task=task))[0]) == "completed"


async def test_a_finished_task_or_the_wrong_context_takes_no_follow_up(served, agent, alice):
    task, _ = await alice.paused(agent)
    with pytest.raises(Refused, match="INVALID_PARAMS"):
        await alice.send(task=task, contextId="other")
    await alice.completed(agent, task=task)
    with pytest.raises(Refused, match="UNSUPPORTED_OPERATION"):
        await alice.send(task=task)
    assert len(agent.turns) == 2


async def test_a_refused_answer_leaves_the_question_open(served, sova, agent, alice):
    task, _ = await alice.paused(agent)
    sending = alice.send("nonsense", task=task)
    (await agent.receive()).refuse(-32602)
    with pytest.raises(Refused, match="INVALID_PARAMS"):
        await sending
    assert (await alice.get(task))["status"] == task["status"]
    await sova.holds(seats=0)
    assert state((await alice.completed(agent, task=task))[0]) == "completed"


async def test_a_refused_answer_shows_that_the_task_has_moved_on(served, agent, alice):
    task, first = await alice.paused(agent)
    first.complete("did not wait")
    agent.on["send"] = lambda turn: turn.refuse(-32004)
    with pytest.raises(Refused, match="UNSUPPORTED_OPERATION"):
        await alice.send(task=task)
    assert output(await alice.sees(task, "completed")) == "did not wait"


async def test_an_answer_that_cannot_be_delivered_may_be_sent_again(served, sova, agent, alice):
    task, _ = await alice.paused(agent)
    answer = message(task=task)
    await agent.stop()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.send(answer)
    assert (await alice.get(task))["status"] == task["status"]
    await sova.holds(seats=0)
    await agent.start()
    assert state((await alice.completed(agent, answer))[0]) == "completed"


async def test_an_answer_to_a_forgotten_task_fails_it(served, agent, alice):
    task, _ = await alice.paused(agent)
    agent.on["send"] = lambda turn: turn.refuse(-32001)
    assert failure(await alice.send(task=task)) == "AGENT_LOST"


@pytest.mark.parametrize("arrived", [True, False])
async def test_an_answer_whose_connection_broke_is_looked_for_in_the_agents_task(served, agent, alice, arrived):
    task, _ = await alice.paused(agent)
    sending = alice.send(task=task)
    turn = await agent.receive()
    turn.hang_up()
    if arrived:
        turn.complete("done")
        assert output(await sending) == "done"
    else:
        assert failure(await sending) == "OUTCOME_UNKNOWN"
    assert len(agent.turns) == 2


async def test_a_follow_up_to_a_working_task_shares_its_seat_and_loses_no_chunk(sova, agent, alice):
    await sova.serve(agent, concurrency=1, queue=0)
    task, first = await alice.working(agent)
    stream = await alice.subscribe(task)
    first.chunk("a")
    sending = alice.send("and also", task=task)
    turn = await agent.receive()
    first.chunk("b")
    turn.accept().chunk("c")
    await sova.holds(seats=1)
    turn.complete("d")
    assert output(await sending) == "abcd"
    assert "".join(it[1:] for it in await stream.rest() if it[0] == "+") == "abcd"
    await sova.holds(seats=0)


async def test_a_working_task_goes_on_after_refusing_a_follow_up(served, sova, agent, alice):
    task, first = await alice.working(agent)
    agent.on["send"] = lambda turn: turn.refuse(-32004, "busy")
    with pytest.raises(Refused, match="busy"):
        await alice.send(task=task)
    await sova.holds(seats=1)
    first.complete("done")
    assert output(await alice.sees(task, "completed")) == "done"
    await sova.holds(seats=0)


@pytest.mark.parametrize("streaming", [True, False])
async def test_authorization_may_reach_the_agent_another_way(sova, new_agent, alice, streaming):
    agent = await new_agent(streaming=streaming)
    await sova.serve(agent)
    sending = alice.send()
    turn = await agent.receive()
    turn.status("auth-required", "Sign in")
    task = await sending
    assert state(task) == "auth-required"
    await sova.holds(seats=0)
    await sova.restart()
    turn.status("working")
    await sova.holds(seats=1)
    turn.complete("done")
    assert output(await alice.sees(task, "completed")) == "done"


async def test_cancel_while_queued_sends_nothing(sova, agent, alice):
    await sova.serve(agent, concurrency=1)
    _, first = await alice.working(agent)
    queued = await alice.send(wait=False)
    await sova.holds(seats=1, queued=1)
    assert state(await alice.cancel(queued)) == "canceled"
    first.complete()
    await sova.holds(seats=0)
    assert agent.requests == [first]


async def test_cancel_while_dispatching_waits_for_the_agent_to_name_the_task(served, sova, agent, alice):
    sending = alice.send()
    turn = await agent.receive()
    canceling = alice.cancel((await alice.tasks())[0])
    await alice.tasks()
    turn.accept()
    assert state(await canceling) == state(await sending) == turn.job.state == "canceled"
    await sova.holds(seats=0)


async def test_cancel_while_the_agent_says_nothing_ends_the_task_in_sova(served, sova, agent, alice, monkeypatch):
    monkeypatch.setattr(cancel, "NAMING_PATIENCE", 0.05)
    sending = alice.send()
    turn = await agent.receive()
    task = await alice.cancel((await alice.tasks())[0])
    assert "could not be told" in said(task)
    assert state(await sending) == "canceled"
    await turn.closed.wait()
    await sova.holds(seats=0)


@pytest.mark.parametrize("phase", ["working", "paused"])
async def test_cancel_reaches_the_agent_and_every_stream(served, sova, agent, alice, phase):
    task, turn = await getattr(alice, phase)(agent)
    stream = await alice.subscribe(task)
    assert state(await alice.cancel(task)) == turn.job.state == "canceled"
    assert (await stream.rest())[1:] == ["canceled"]
    await sova.holds(seats=0)
    with pytest.raises(Refused, match="TASK_NOT_CANCELABLE"):
        await alice.cancel(task)


async def test_a_working_agent_may_agree_to_cancel_and_stop_later(served, agent, alice):
    task, turn = await alice.working(agent)
    agent.on["cancel"] = lambda request: request.say(turn.job.snapshot())
    assert state(await alice.cancel(task)) == "working"
    turn.status("canceled")
    await alice.sees(task, "canceled")


@pytest.mark.parametrize("answered", [False, True])
async def test_a_paused_task_is_canceled_once_its_agent_agrees(sova, agent, alice, answered):
    await sova.serve(agent, concurrency=1)
    task, turn = await alice.paused(agent)
    await alice.working(agent)
    if answered:
        await alice.send(task=task, wait=False)
        await sova.holds(seats=1, queued=1)
    agent.on["cancel"] = lambda request: request.say(turn.job.snapshot())
    assert state(await alice.cancel(task)) == "canceled"
    await sova.holds(seats=1)


async def test_a_task_goes_on_when_its_agent_will_not_cancel_it(served, agent, alice):
    task, turn = await alice.working(agent)
    agent.on["cancel"] = lambda request: request.refuse(-32002, f"{turn.job.id} cannot stop")
    with pytest.raises(Refused, match=f"TASK_NOT_CANCELABLE: {task['id']} cannot stop"):
        await alice.cancel(task)
    turn.complete("done")
    assert output(await alice.sees(task, "completed")) == "done"


async def test_a_cancel_whose_answer_was_lost_ends_a_paused_task_when_it_is_repeated(served, agent, alice):
    task, turn = await alice.paused(agent)
    agent.on["cancel"] = lambda request: request.refuse(-32002, "it cannot be canceled")
    with pytest.raises(Refused, match="TASK_NOT_CANCELABLE"):
        await alice.cancel(task)
    over = turn.job.snapshot() | {"status": {"state": "TASK_STATE_CANCELED"}}
    agent.on["subscribe"] = lambda request: request.refuse(-32004, "it has finished")
    agent.on["get"] = lambda request: request.say(over)
    assert state(await alice.cancel(task)) == "canceled"


async def test_a_task_that_completes_during_a_cancel_stays_completed(served, agent, alice):
    task, turn = await alice.working(agent)
    agent.on["cancel"] = hold
    canceling = alice.cancel(task)
    request = await agent.receive("cancel")
    turn.complete("done")
    await alice.sees(task, "completed")
    request.say(turn.job.snapshot() | {"status": {"state": "TASK_STATE_CANCELED"}})
    assert state(await canceling) == "completed"


async def test_cancel_needs_the_agent_to_answer_but_not_to_remember(served, agent, alice):
    task, _ = await alice.paused(agent)
    await agent.stop()
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await alice.cancel(task)
    agent.jobs.clear()
    await agent.start()
    assert state(await alice.cancel(task)) == "canceled"


async def test_the_queue_is_served_in_order_and_has_a_limit(sova, agent, alice):
    await sova.serve(agent, concurrency=1, queue=2)
    _, first = await alice.working(agent, "1")
    queued = [await alice.send(text, wait=False) for text in "23"]
    assert set(map(state, queued)) == {"submitted"}
    with pytest.raises(Refused, match="OVERLOADED") as refusal:
        await alice.send("4")
    assert refusal.value.status == 429

    agent.on["send"] = echo
    first.complete()
    await alice.sees(queued[1], "completed")
    assert [turn.text for turn in agent.turns] == ["1", "2", "3"]
    assert len(await alice.tasks()) == 3
    await sova.holds(seats=0)


async def test_the_queue_limit_counts_tasks_that_wait_for_their_conversation(sova, agent, alice):
    await sova.serve(agent, concurrency=1, queue=2)
    _, first = await alice.working(agent)
    queued = [await alice.send(text, contextId="talk", wait=False) for text in "12"]
    with pytest.raises(Refused, match="OVERLOADED"):
        await alice.send(contextId="talk", wait=False)
    agent.on["send"] = echo
    first.complete()
    assert [output(await alice.sees(task, "completed")) for task in queued] == ["1", "2"]
    await sova.holds(seats=0)


async def test_a_message_that_waited_too_long_for_a_seat_may_be_sent_again(sova, agent, alice):
    await sova.serve(agent, concurrency=1, timeouts={"queue": "100ms"})
    paused, _ = await alice.paused(agent)
    _, busy = await alice.working(agent)
    messages = message(), message(task=paused)
    for once in messages:
        with pytest.raises(Refused, match="OVERLOADED"):
            await alice.send(once)
        await sova.holds(seats=1)
    busy.complete()
    await sova.holds(seats=0)
    for once in messages:
        assert state((await alice.completed(agent, once))[0]) == "completed"


async def test_no_more_tasks_are_at_work_than_there_are_seats(sova, agent, alice):
    await sova.serve(agent, concurrency=3)
    sends = [alice.send() for _ in range(12)]
    for done in range(12):
        await until(lambda: len(agent.turns) == min(12, done + 3))  # noqa: B023
        (await agent.receive()).complete()
    assert set(map(state, await asyncio.gather(*sends))) == {"completed"}
    await sova.holds(seats=0)


async def test_a_sender_that_did_not_wait_can_see_that_its_answer_was_refused(served, agent, alice):
    task, _ = await alice.paused(agent)
    assert state(await alice.send("maybe", wait=False, task=task, messageId="answer")) == "working"
    (await agent.receive()).refuse(-32602, "yes or no, please")
    note = (await alice.sees(task, "input-required"))["metadata"]["sova.undelivered"]
    assert note == {"messageId": "answer", "reason": "INVALID_PARAMS", "message": "yes or no, please"}
