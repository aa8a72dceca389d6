"""A message runs once, however often it is sent; and finished tasks are kept for as long as promised."""

import asyncio

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf.json_format import ParseDict

from tests.calls.harness import Refused, failure, message, output, state, until, words
from tests.peers.scripted import echo


@pytest.mark.parametrize("fields", [{}, {"contextId": "talk"}])
async def test_concurrent_tries_share_one_task(served, sova, agent, alice, fields):
    once = message(**fields)
    tries = [alice.send(once) for _ in range(20)]
    (await agent.receive()).complete("done")
    tasks = await asyncio.gather(*tries)
    assert {(task["id"], output(task)) for task in tasks} == {(tasks[0]["id"], "done")}
    assert len(agent.turns) == len(await alice.tasks()) == 1
    assert agent.turns[0].message["messageId"] == once["messageId"]
    await sova.holds(seats=0)


async def test_a_retry_after_a_restart_yields_the_same_task(served, sova, agent, alice):
    once = message()
    task, _ = await alice.completed(agent, once)
    await sova.restart()
    assert await alice.send(once) == task
    assert len(agent.turns) == 1


async def test_a_retry_over_any_binding_yields_the_same_task(sova, agent, alice):
    await sova.serve(agent, config={"grpc": "127.0.0.1:0"})
    once = message(metadata={"b": 1, "a": 2})
    task, _ = await alice.completed(agent, once)

    async with alice.http("POST", "/message:send", json={"message": once | {"metadata": {"a": 2, "b": 1}}}) as response:
        assert (await response.json())["task"] == task
    old = once | {"kind": "message", "role": "user", "parts": [{"kind": "text", "text": "hello"}]}
    assert (await alice.call("message/send", message=old))["id"] == task["id"]
    async with grpc.aio.insecure_channel(str(sova.node.site.grpc)) as channel:
        request = ParseDict({"message": once}, a2a_pb2.SendMessageRequest())
        metadata = [("authorization", alice.headers["Authorization"])]
        assert (await a2a_pb2_grpc.A2AServiceStub(channel).SendMessage(request, metadata=metadata)).task.id == task[
            "id"
        ]
    assert await (await alice.stream(once)).rest() == ["task submitted", "+done", "completed"]
    assert len(agent.turns) == 1


async def test_other_content_or_another_owner_is_no_retry(served, agent, alice, bob):
    agent.on["send"] = echo
    sends = [(alice, "one"), (alice, "two"), (bob, "one")]
    tasks = [await caller.send(text, messageId="same") for caller, text in sends]
    assert len({task["id"] for task in tasks}) == 3
    assert [turn.message["messageId"] for turn in agent.turns] == ["same"] * 3


async def test_a_retry_gets_the_same_bare_message(served, agent, alice):
    agent.on["send"] = lambda turn: turn.reply("hi")
    once = message()
    reply = await alice.send(once)
    assert words(reply) == "hi"
    assert await alice.send(once) == reply
    assert await (await alice.stream(once)).rest() == ["message hi"]
    assert len(agent.turns) == 1


async def test_a_follow_up_runs_once(served, sova, agent, alice):
    task, _ = await alice.paused(agent)
    answer = message("that one", task=task)
    tries = [alice.send(answer) for _ in range(5)]
    (await agent.receive()).complete("done")
    assert set(map(output, await asyncio.gather(*tries))) == {"done"}
    await sova.restart()
    assert output(await alice.send(answer)) == "done"
    assert len(agent.turns) == 2


async def test_a_retry_finds_its_task_when_the_queue_is_full(sova, agent, alice):
    await sova.serve(agent, concurrency=1, queue=0)
    once = message()
    task, _ = await alice.working(agent, once)
    assert (await alice.send(once, wait=False))["id"] == task["id"]


@pytest.mark.parametrize("status", [429, 404, 401])
async def test_a_try_that_never_reached_the_agent_does_not_count(served, agent, alice, status):
    once = message()
    agent.on["send"] = lambda turn: turn.http(status)
    with pytest.raises(Refused, match="OVERLOADED" if status == 429 else "AGENT_UNREACHABLE") as refusal:
        await alice.send(once)
    assert refusal.value.status == (429 if status == 429 else 503)
    agent.on["send"] = echo
    assert output(await alice.send(once)) == "hello"


async def test_a_message_that_may_have_arrived_is_never_sent_again(served, agent, alice):
    once = message()
    agent.on["send"] = lambda turn: turn.hang_up()
    task = await alice.send(once)
    assert failure(task) == "OUTCOME_UNKNOWN"
    assert await alice.send(once) == task
    assert len(agent.turns) == 1


async def test_an_agent_that_deduplicates_is_sent_it_again_under_an_id_for_the_owner(sova, agent, alice, bob):
    await sova.serve(agent, deduplicates=True)
    sending = alice.send(messageId="mine")
    (await agent.receive()).hang_up()
    (await agent.receive()).complete("done")
    assert output(await sending) == "done"
    await bob.completed(agent, messageId="mine")
    first, again, bobs = (turn.message["messageId"] for turn in agent.turns)
    assert first == again != bobs
    assert first.startswith("mine-")


async def test_an_idempotency_key_stands_in_for_a_message_id(served, agent, alice, bob):
    agent.on["send"] = echo
    nameless = {"role": "ROLE_USER", "parts": [{"text": "hello"}]}
    sends = [(alice, "one"), (alice, "one"), (alice, "two"), (bob, "one")]
    ids = [(await caller.but({"Idempotency-Key": key}).send(nameless))["id"] for caller, key in sends]
    assert ids[0] == ids[1]
    assert len(set(ids)) == len(agent.turns) == 3
    with pytest.raises(Refused, match=r"INVALID_PARAMS.*messageId"):
        await alice.send(nameless)


async def test_only_finished_tasks_are_purged_and_their_messages_still_do_not_run_again(sova, agent, alice):
    await sova.serve(agent, config={"retention": "100ms"})
    paused, _ = await alice.paused(agent)
    working, _ = await alice.working(agent)
    once = message()
    finished, _ = await alice.completed(agent, once)

    async def purged():
        return len(await alice.tasks()) == 2

    await until(purged)
    await sova.restart()
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await alice.get(finished)
    assert [state(await alice.get(task)) for task in (paused, working)] == ["input-required", "working"]
    with pytest.raises(Refused, match="purged"):
        await alice.send(once)
    assert len(agent.turns) == 3
