"""Any node answers for any task."""

import asyncio

import psycopg
import pytest

from tests.calls.harness import Refused, gist, message, output, state, until
from tests.peers.scripted import echo


def carrier(nodes, task):
    return nodes.sql("SELECT node FROM tasks WHERE id = %s", task["id"])[0][0]


async def test_a_task_is_got_listed_streamed_and_resumed_on_another_node(nodes, agent):
    a, b = await nodes.start(2, agent)
    task, turn = await a.alice.working(agent)
    own, other = await a.alice.subscribe(task), await b.alice.subscribe(task)
    assert [it["id"] for it in await b.alice.tasks()] == [task["id"]]
    with pytest.raises(Refused, match="TASK_NOT_FOUND"):
        await b.bob.get(task)
    for text in "abc":
        turn.chunk(text)
    assert await other.take(4) == ["task working", "+a", "+b", "+c"]
    turn.complete()
    assert await own.rest() == ["task working", "+a", "+b", "+c", "completed"]
    assert state(await b.alice.get(task)) == "completed"  # At once, though b has it in memory.
    assert await other.rest() == ["completed"]
    assert other.ids == own.ids
    assert await (await b.alice.subscribe(task, after=own.ids[1])).rest() == ["+b", "+c", "completed"]


async def test_a_stream_resumes_on_another_node_after_a_chunk_that_is_not_stored_yet(nodes, agent, monkeypatch):
    monkeypatch.setattr("sova.exchange.run.CHUNK_LAG", 0.3)
    a, b = await nodes.start(2, agent)
    task, turn = await a.alice.working(agent)
    first = await a.alice.subscribe(task)
    turn.chunk("a")
    await first.take(2)
    turn.chunk("b")
    await first.take(1)
    second = await b.alice.subscribe(task, after=first.ids[-1])
    turn.complete("c")
    assert await second.rest() == ["+c", "completed"]


async def test_a_stream_needs_no_signal(nodes, agent, monkeypatch):
    a, b = await nodes.start(2, agent)
    for it in a, b:
        monkeypatch.setattr(it.cluster, "signal", lambda *_: None)
    task, turn = await a.alice.working(agent)
    stream = await b.alice.subscribe(task)
    turn.complete("done")
    assert await stream.rest() == ["task working", "+done", "completed"]


async def test_the_common_call_makes_two_round_trips(nodes, agent, monkeypatch):
    a, _ = await nodes.start(2, agent)
    agent.on["send"] = lambda turn: turn.reply("hi")
    for _ in range(3):  # The first draw seats, and prepare the statements.
        await a.alice.send()
    a.wire.sent.clear()
    signals = []
    monkeypatch.setattr(a.cluster, "signal", lambda channel, key="": signals.append(channel))
    await a.alice.send()
    assert sum(b"journal_" in it for it in a.wire.sent) == 2
    assert not [it for it in signals if it.startswith("task")]


async def test_messages_sent_to_every_node_at_once_run_once(nodes, agent):
    peers = await nodes.start(3, agent)
    agent.on["send"] = echo
    messages = [message(str(it)) for it in range(20)]
    orders = messages, messages[::-1], messages[10:] + messages[:10]
    sending = [peer.alice.send(it) for each in zip(*orders, strict=True) for peer, it in zip(peers, each, strict=True)]
    answers = {(output(it), it["id"]) for it in await asyncio.gather(*sending)}
    assert sorted(text for text, _ in answers) == sorted(it.text for it in agent.turns) == sorted(map(str, range(20)))


async def test_retries_and_lookups_are_refused_while_reads_are_behind(nodes, agent, monkeypatch):
    monkeypatch.setattr("sova.exchange.runs.MAX_READ_DELAY", 0.01)
    [a] = await nodes.start(1, agent)
    sent = message()
    task, _ = await a.alice.completed(agent, sent)
    store, agent.on["send"] = a.node.store.tasks, echo
    with psycopg.connect(nodes.location) as blocker:
        blocker.execute("LOCK TABLE mail")
        slow = asyncio.ensure_future(store.waits_until("any"))
        await until(lambda: store.read_delay > 0.01)
        for refused in a.alice.send(sent), a.alice.tasks():
            with pytest.raises(Refused, match="too far behind"):
                await refused
        assert output(await a.alice.send("new")) == "new"
    await slow
    assert (await a.alice.send(sent))["id"] == task["id"]


async def test_an_alias_names_one_task_on_every_node(nodes, agent):
    a, b = await nodes.start(2, agent)
    agent.on["send"] = echo
    words = {"role": "user", "parts": [{"type": "text", "text": "hello"}]}
    first, second = await asyncio.gather(*(it.alice.call("tasks/send", id="mine", message=words) for it in (a, b)))
    assert first == second == await b.alice.call("tasks/get", id="mine")
    assert len(agent.turns) == 1


async def test_a_question_is_answered_without_its_old_node_which_then_shows_the_answer(nodes, agent):
    a, b = await nodes.start(2, agent)
    task, _ = await a.alice.paused(agent)
    stream = await a.alice.subscribe(task)
    a.cut(silently=True)
    assert output((await b.alice.completed(agent, task=task))[0]) == "done"
    a.mend()
    assert state(await a.alice.get(task)) == "completed"
    assert (await stream.rest())[-2:] == ["+done", "completed"]
    assert stream.ids == sorted(set(stream.ids))


async def test_an_answer_sent_to_every_node_at_once_runs_once(nodes, agent):
    peers = await nodes.start(3, agent)
    task, _ = await peers[0].alice.paused(agent)
    agent.on["send"], answer = echo, message("this one", task=task)
    answers = await asyncio.gather(*(it.alice.send(answer) for it in peers))
    assert list(map(output, answers)) == ["this one"] * 3
    assert len(agent.turns) == 2


async def test_a_task_at_work_is_added_to_and_canceled_through_its_carrier(nodes, agent):
    a, b = await nodes.start(2, agent)
    task, _ = await a.alice.working(agent)
    await b.alice.working(agent, "and this", task=task)
    with pytest.raises(Refused, match=r"INVALID_PARAMS.*context"):
        await b.alice.send(task=task, contextId="another")
    assert state(await b.alice.cancel(task)) == "canceled"
    with pytest.raises(Refused, match="TASK_NOT_CANCELABLE"):
        await b.alice.cancel(task)
    assert carrier(nodes, task) == a.cluster.id
    await a.holds(seats=0)


async def test_webhooks_are_set_and_removed_on_any_node(nodes, agent, webhook):
    a, b = await nodes.start(2, agent)
    task, turn = await a.alice.working(agent)
    made = await b.alice.call("CreateTaskPushNotificationConfig", taskId=task["id"], url=webhook.url)
    turn.chunk("a")
    await until(lambda: webhook.accepted)
    await b.alice.call("DeleteTaskPushNotificationConfig", taskId=task["id"], id=made["id"])
    turn.complete("b")
    await b.alice.sees(task, "completed")
    assert list(map(gist, webhook.accepted)) == ["+a"]


async def test_a_conversation_opened_on_several_nodes_at_once_stays_on_one_replica(nodes, agent, new_agent):
    replicas = agent, await new_agent()
    for it in replicas:
        it.on["send"] = echo
    peers = await nodes.start(2, *replicas)
    await asyncio.gather(*(it.alice.send(f"talk {n}", contextId=f"talk {n}") for n in range(8) for it in peers * 2))
    first, second = ({turn.text for turn in it.turns} for it in replicas)
    assert not first & second
    assert sum(len(it.turns) for it in replicas) == 32


async def test_a_call_is_handed_to_its_agents_home(nodes, agent):
    a, b = await nodes.start(2, agent, concurrency=1, queue=0)

    async def home_of(_):
        return a.cluster.id

    for it in a, b:
        it.node.exchange.carriers.home_of = home_of
    trace = "0af7651916cd43dd8448eb211c80319c"
    task, turn = await b.alice.but({"traceparent": f"00-{trace}-b7ad6b7169203331-01"}).working(agent)
    assert carrier(nodes, task) == a.cluster.id
    assert trace in turn.headers["traceparent"]
    with pytest.raises(Refused, match="OVERLOADED"):
        await b.alice.send()
    turn.ask("Which one?")
    await b.alice.sees(task, "input-required")
    assert output((await b.alice.completed(agent, task=task))[0]) == "done"
    assert carrier(nodes, task) == a.cluster.id
