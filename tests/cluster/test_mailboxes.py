"""A mailbox holds whichever node takes each message, and moves when its home goes."""

import pytest

from sova.directory import health
from tests.calls.harness import Refused, failure, output, said, state, until
from tests.peers.scripted import echo


@pytest.fixture(autouse=True)
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "TICK", 0.02)
    monkeypatch.setattr(health, "EAGER_PROBES", 10_000)


@pytest.fixture
def away(nodes, agent):
    """Nodes whose agent has stopped. The first to take a message becomes its home."""

    async def start(count, **settings):
        peers = await nodes.start(count, agent, offline="queue", **settings)
        await agent.stop()
        for peer in peers:
            await peer.node.directory.get("agent").probe()
        agent.on["send"] = echo
        return peers

    return start


def texts(agent):
    return [turn.text for turn in agent.turns]


async def test_order_limits_and_cancelling_hold_whichever_node_takes_each_message(away, agent):
    a, b = await away(2, mailbox={"messages": 4})
    tasks = [await (a, b)[n % 2].alice.send(str(n), contextId="talk") for n in range(4)]
    assert all("The agent is away" in said(it) for it in tasks)
    with pytest.raises(Refused, match=r"OVERLOADED.*mailbox is full"):
        await b.alice.send("too many")
    assert state(await b.alice.cancel(tasks[2])) == "canceled"
    tasks.append(await b.alice.send("4", contextId="talk"))
    await agent.start()
    assert output(await b.alice.sees(tasks[-1], "completed")) == "4"
    assert texts(agent) == ["0", "1", "3", "4"]


@pytest.mark.parametrize("going", ["crash", "drain"])
async def test_a_mailbox_moves_with_nothing_lost_reordered_or_run_twice(away, agent, going):
    a, b = await away(2)
    tasks = [await (a, b)[n % 2].alice.send(str(n), contextId="talk") for n in range(3)]
    await getattr(a, going)()
    tasks.append(await b.alice.send("3", contextId="talk"))
    await agent.start()
    assert [output(await b.alice.sees(it, "completed")) for it in tasks] == texts(agent) == ["0", "1", "2", "3"]


async def test_a_node_whose_config_lacks_the_agent_leaves_its_mailbox_to_one_that_has_it(away, agent, nodes):
    [a] = await away(1)
    await a.alice.send("0", contextId="talk")
    [b] = await nodes.start(1)
    await a.crash()
    await until(lambda: list(b.node.exchange.homes))
    await agent.start()
    [c] = await nodes.start(1, agent, offline="queue")
    last = await c.alice.send("1", contextId="talk")
    assert (output(await c.alice.sees(last, "completed")), texts(agent)) == ("1", ["0", "1"])


async def test_a_home_that_does_not_know_of_its_death_delivers_nothing(away, agent, nodes):
    a, b = await away(2)
    tasks = [await a.alice.send(str(n), contextId="talk") for n in range(2)]
    a.freeze()
    a.expel()
    await until(lambda: b.node.exchange.mailroom.has_box(b.node.directory.get("agent").id))
    await agent.start()
    await a.node.directory.get("agent").probe()
    assert [output(await b.alice.sees(it, "completed")) for it in tasks] == ["0", "1"]
    a.thaw()
    await nodes.settled()
    assert (output(await a.alice.send("2", contextId="talk")), texts(agent)) == ("2", ["0", "1", "2"])


async def test_mail_expires_after_its_home_has_died_and_is_replayed_from_any_node(away, agent, session):
    a, b, c = await away(3, mailbox={"expiry": "500ms"})
    task = await a.alice.send("late")
    await a.crash()
    assert failure(await b.alice.sees(task, "failed")) == "MESSAGE_EXPIRED"
    await agent.start()
    replays = set()
    for peer in (b, c):
        async with session.post(f"{peer.url}/api/tasks/{task['id']}/replay", headers=peer.alice.headers) as response:
            replays.add((await response.json()).get("id"))
    await until(lambda: agent.turns)
    [replay] = replays - {None}
    assert output(await c.alice.sees({"id": replay}, "completed")) == "late"
    assert texts(agent) == ["late"]


async def test_a_node_that_drains_keeps_the_mailbox_until_its_send_has_been_taken_up(nodes, agent):
    a, b = await nodes.start(2, agent, offline="queue")
    sending, first = a.alice.send("first"), await agent.receive()
    await a.cluster.resign()
    second = b.alice.send("second")
    (await agent.receive()).complete("two")
    assert output(await second) == "two"
    first.accept()
    home = f"home/{b.node.directory.get('agent').id}"
    await until(lambda: b.cluster.holder(home) != a.cluster.id)
    await until(lambda: agent.requests[-1].kind == "subscribe")
    first.complete("one")
    assert (output(await sending), texts(agent)) == ("one", ["first", "second"])
