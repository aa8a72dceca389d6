"""A task outlives its node, and a node that has lost one does it no harm."""

import asyncio
import json

import psycopg
import pytest

from sova.exchange import push, run
from tests.calls.harness import Refused, failure, gist, message, output, until
from tests.peers.scripted import echo
from tests.sockets.ends import dial_in


def carriers(nodes):
    return nodes.sql("SELECT node, epoch FROM tasks ORDER BY id")


def listeners(agent):
    return [it for it in agent.requests if it.kind == "subscribe"]


async def test_a_dead_nodes_tasks_are_shared_among_the_living_that_name_their_agent(nodes, agent):
    [a] = await nodes.start(1, agent)
    sending = [a.alice.send(wait=False) for _ in range(24)]
    turns = [(await agent.receive()).accept() for _ in sending]
    tasks = [await a.alice.sees(await it, "working") for it in sending]
    b, c = await nodes.start(2, agent)
    await nodes.start(1)
    assert set(carriers(nodes)) == {(a.cluster.id, 0)}
    await a.crash()
    await until(lambda: len(listeners(agent)) == 24)
    assert {node for node, _ in carriers(nodes)} == {b.cluster.id, c.cluster.id}
    for turn in turns:
        turn.complete("done")
    assert [output(await b.alice.sees(it, "completed")) for it in tasks] == ["done"] * 24
    assert (len(agent.turns), len(listeners(agent))) == (24, 24)


async def test_an_agent_that_has_yet_to_dial_in_again_holds_up_no_others_task(nodes, agent, session, monkeypatch):
    monkeypatch.setattr("sova.directory.homes.REDIAL_PATIENCE", 600)
    monkeypatch.setattr("sova.directory.homes.MOVE_PATIENCE", 600)
    a, b = await nodes.start(2, agent, config={"agents": {"device": {"dial_in": "bob"}}})
    device = await dial_in(session, a)
    sending = a.alice.but(agent="device").send(wait=False)
    named = {"id": "its-own", "contextId": "c", "status": {"state": "TASK_STATE_WORKING"}}
    await device.say(id=(await device.hear())["id"], result={"task": named})
    await sending
    task, turn = await a.alice.working(agent)
    await a.crash()
    turn.complete("done")
    assert output(await b.alice.sees(task, "completed")) == "done"


async def test_a_task_that_was_first_stored_after_its_node_had_joined_anew_goes_on(nodes, agent):
    [a] = await nodes.start(1, agent)
    await a.alice.completed(agent)
    earlier = a.cluster.id
    async with a.node.exchange._adoption._looking:
        with psycopg.connect(nodes.location) as blocker:
            blocker.execute("LOCK TABLE claims")
            sending = a.alice.send()
            await until(lambda: nodes.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
            a.expel()
            await until(lambda: a.cluster.ready and a.cluster.id != earlier)
        turn = (await agent.receive()).accept()
        await until(lambda: nodes.sql("SELECT 1 FROM tasks WHERE delivery = 'accepted'"))
    await until(lambda: listeners(agent))
    assert carriers(nodes)[-1] == (a.cluster.id, 1)
    turn.complete("done")
    assert (output(await sending), len(agent.turns)) == ("done", 2)


async def test_a_node_that_stops_hands_over_what_is_at_work_and_what_is_queued(nodes, agent):
    a, b = await nodes.start(2, agent, concurrency=1, config={"drain": 0.01})
    _, turn = await a.alice.working(agent)
    queued = await a.alice.send("next", wait=False)
    stream, agent.on["send"] = await b.alice.subscribe(queued), echo
    await a.drain()
    turn.complete()
    assert (await stream.rest())[-2:] == ["+next", "completed"]


async def test_a_message_that_a_dead_node_may_have_sent_is_not_sent_again(nodes, agent):
    a, b = await nodes.start(2, agent)
    sent = message()
    first = a.alice.send(sent)
    await agent.receive()
    first.cancel()
    await a.crash()
    assert failure(await b.alice.send(sent)) == "OUTCOME_UNKNOWN"
    assert len(agent.turns) == 1


async def test_a_fenced_node_stops_its_courier_and_its_callers_follow(nodes, agent):
    a, b = await nodes.start(2, agent)
    sent = message()
    opening, waiting = a.alice.stream(sent), a.alice.send(sent)
    turn = (await agent.receive()).accept()
    stream = await opening
    assert (await stream.take(2))[-1] == "working"
    a.freeze()
    a.expel()
    await until(lambda: listeners(agent))
    turn.complete("done")
    assert output(await waiting) == "done"
    assert await stream.rest() == ["+done", "completed"]
    assert stream.ids[-2] > 2**32
    assert carriers(nodes) == [(b.cluster.id, 1)]
    await a.holds(seats=0)


async def test_a_chunk_that_only_a_fenced_node_showed_is_not_shown_twice(nodes, agent):
    a, b = await nodes.start(2, agent)
    task, turn = await a.alice.working(agent)
    stream = await a.alice.subscribe(task)
    turn.chunk("a")
    await stream.take(2)
    a.freeze()
    a.expel()
    await until(lambda: listeners(agent))
    turn.chunk("b")
    assert await stream.take(1) == ["+b"]
    with pytest.raises(Refused, match="moved to another node"):
        await stream.next()
    turn.complete()
    await b.alice.sees(task, "completed")
    [whole] = await (await a.alice.subscribe(task, after=stream.ids[-1])).items()
    assert output(whole["task"]) == "ab"


async def test_a_finished_tasks_webhook_and_notice_outlive_their_node(nodes, agent, webhook, monkeypatch):
    monkeypatch.setattr(push, "FIRST_PAUSE", 0.01)
    webhook.status, config = 503, {"notify": {"url": webhook.url}}
    a, *others = await nodes.start(3, agent, config=config)
    task, _ = await a.alice.completed(agent, webhook={"url": webhook.url})
    in_memory = [await it.node.exchange.run_of(task["id"]) for it in others]
    assert all(in_memory)
    await a.alice.paused(agent)
    await a.crash()
    webhook.status = 204
    await until(lambda: not nodes.sql("SELECT 1 FROM outbox WHERE open"))
    [notice] = [it for it in webhook.accepted if "text" in it]
    assert "Which one?" in json.dumps(notice)
    assert [gist(it) for it in webhook.accepted if it is not notice] == ["+done", "completed"]


async def test_a_commit_whose_answer_is_lost_is_found_out(nodes, agent):
    [a] = await nodes.start(1, agent)
    agent.on["send"] = echo
    a.wire.lose_answer(b"only once")
    assert output(await a.alice.send("only once")) == "only once"
    assert a.wire.lost
    assert len(agent.turns) == 1


async def test_a_commit_that_stays_in_doubt_is_not_called_refused(nodes, agent, monkeypatch):
    monkeypatch.setattr(run, "DOUBT_PATIENCE", 0)
    [a] = await nodes.start(1, agent, concurrency=1)
    _, turn = await a.alice.working(agent)
    agent.on["send"], sent = echo, message("in doubt")
    a.wire.lose_answer(b"in doubt", then_cut=True)
    with pytest.raises(Refused, match="OUTCOME_UNKNOWN"):
        await a.alice.send(sent)
    a.mend()
    turn.complete()
    await until(lambda: len(agent.turns) == 2)
    assert output(await a.alice.send(sent)) == "in doubt"
    assert len(agent.turns) == 2


async def test_a_commit_that_arrives_late_undoes_nothing(nodes, agent):
    a, b = await nodes.start(2, agent)
    task, turn = await a.alice.working(agent)
    a.cut(silently=True)
    turn.status("working", "stale")
    await asyncio.sleep(0.02)
    a.expel()
    await until(lambda: listeners(agent))
    turn.complete("done")
    done = await b.alice.sees(task, "completed")
    a.mend()
    await nodes.settled()
    await a.holds(seats=0)
    assert await a.alice.get(task) == await b.alice.get(task) == done
