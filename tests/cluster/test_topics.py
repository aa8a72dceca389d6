"""Topics, whichever node is asked."""

import asyncio
import threading
import time

import pytest

from sova.exchange.topics import feeding, topics
from sova.model.errors import CursorExpired, StoreUnavailable
from sova.net.mqtt import broker as brokers
from sova.protocols.wot.outbound import events
from sova.store import topics as stored
from tests.calls.harness import Caller, output, state, until
from tests.peers.mosquitto import Mosquitto
from tests.topics.harness import Party, Refused, serve, texts
from tests.topics.test_clients import PLAYER
from tests.topics.test_groups import attempts
from tests.topics.test_mqtt import CROSSING, DEVICES
from tests.topics.test_subscribers import completed
from tests.wot.conftest import new_thing, thing  # noqa: F401
from tests.wot.harness import at

WEEK_ON = time.time() + 8 * 86400


@pytest.fixture
def start(nodes, agent, session):
    async def start(count=2, **config):
        """Each node has `her`, who is Alice at that node, and its `topics`."""
        peers = [nodes.new() for _ in range(count)]
        for peer in peers:
            await serve(peer, agent, **config)
            peer.her, peer.topics = Party(peer, session, "alice"), peer.node.site.topics
        await nodes.settled()
        return peers

    return start


async def leading(duty, *peers):
    """The node that has the duty, and then the others."""
    await until(lambda: any(it.cluster.holds(duty) for it in peers))
    return sorted(peers, key=lambda it: not it.cluster.holds(duty))


def deafen(peer):
    """It learns of other nodes' events only when it asks."""
    peer.topics.log._following.poke = lambda: None


async def test_all_nodes_show_one_order_and_store_a_repeated_id_once(start):
    peers = await start()
    streams = [await it.her.stream("#") for it in peers]
    answers = await asyncio.gather(
        *(it.her.publish_all("own", map(str, range(15))) for it in peers),
        *(peer.her.publish(f"same?id={it}", str(it)) for it in range(15) for peer in peers),
    )
    assert len({(it["id"], it["position"]) for it in answers[2:]}) == 15
    first, second = [await it.take(45) for it in streams]
    assert [it["position"] for it in first] == list(range(1, 46))
    assert second == first
    with pytest.raises(Refused, match="different event"):
        await peers[1].her.publish("same?id=0", "another")


async def test_a_node_that_has_heard_nothing_goes_on_from_any_position(start):
    a, b = await start()
    deafen(b)
    first, _ = await a.her.publish_all("a", "12")
    resumed = await b.her.stream("a", {"Last-Event-ID": str(first)})
    await a.her.publish("a", "3")
    from_now = await b.her.stream("a")
    del b.topics.log._following.poke
    b.cluster._listeners.clear()  # From here on it only polls.
    await a.her.publish("a", bytes(range(256)))
    assert [it["position"] for it in await resumed.take(3)] == [2, 3, 4]
    assert [await from_now.next()] == await a.her.read("a", after=3)


async def test_a_paused_publisher_holds_up_nobody_and_is_not_skipped(start, monkeypatch):
    a, b = await start()
    stream, insert = await b.her.stream("a"), stored._insert_among_others
    paused, steps = [], threading.Semaphore(0)

    def pausing(connection, new):
        pauses = new[0].payload == b"slow"
        if pauses:
            paused.append("before")
            steps.acquire(timeout=10)
        insert(connection, new)
        if pauses:
            paused.append("after")
            steps.acquire(timeout=10)

    monkeypatch.setattr(stored, "_insert_among_others", pausing)
    slow = asyncio.ensure_future(a.her.publish("a", "slow"))
    for moment in ("before", "after"):
        await until(lambda: moment in paused)  # noqa: B023
        await b.her.publish("a", moment)
        assert not slow.done()
        steps.release()
    assert (await slow)["position"] == 2
    assert texts(await stream.take(3)) == ["before", "slow", "after"]


async def test_a_node_that_is_cut_off_sends_its_subscribers_away(start):
    a, b = await start()
    stream = await a.her.stream("a")
    await b.her.publish("a", "1")
    await stream.next()
    a.cut()
    await b.her.publish("a", "2")
    a.turn_unready()
    await a.topics.beat()
    for attempt in (stream.next(), a.her.publish("a")):
        with pytest.raises(Refused, match="STORE_UNAVAILABLE"):
            await attempt
    assert texts(await b.her.read("a", after=stream.last_id)) == ["2"]


async def test_what_another_node_has_purged_is_never_a_silent_gap(start):
    a, b = await start()
    await a.her.take()
    await a.her.publish_all("jobs/a", "12")
    await until(lambda: b.topics.log.head == 2)
    deafen(b)
    reading = await b.topics.subscribe(b.topics.named("alice"), ["#"], "oldest")
    await a.topics.sweep(now=WEEK_ON)
    with pytest.raises(CursorExpired):
        await reading.read()
    await a.her.publish("unseen")
    await a.topics.sweep(now=WEEK_ON)
    await a.her.publish("jobs/a", "kept")
    for attempt in (b.her.read("#", after=2), b.her.take()):
        with pytest.raises(Refused, match="410"):
            await attempt
    await a.her.group(resume=True)
    assert texts(await b.her.take()) == ["kept"]
    await a.topics.log.store.purge([4], 4, 1000, [], node="one that was taken for dead", now=0)
    assert texts(await b.her.read("#")) == ["kept"]
    assert b.topics.log.size == a.topics.log.size == (await a.topics.log.store.extent()).size > 0


async def test_the_size_is_kept_by_one_node_and_then_by_another(start):
    a, b = await start(topics={"size": "0.01MB"})
    await a.her.publish_all("a", ["x" * 3000] * 4)
    first, second = await leading(topics.PURGING, a, b)
    await until(lambda: second.topics.log.floor)
    await first.crash()
    await until(lambda: second.cluster.holder(topics.PURGING) is None)
    await second.her.publish_all("a", ["x" * 3000] * 4)
    await until(lambda: second.topics.log.floor >= 5)


async def test_members_on_three_nodes_share_events_and_acknowledge_anywhere(start):
    peers = await start(3)
    await asyncio.gather(*(it.her.take() for it in peers))
    handled = [[] for _ in peers]

    async def work(number):
        while sum(map(len, handled)) < 24:
            if taken := await peers[number].her.take("limit=2", wait=0.2):
                handled[number] += attempts(taken)
                await peers[number - 1].her.group(ack=[it["position"] for it in taken])

    await asyncio.gather(*map(work, range(3)), peers[0].her.publish_all("jobs/x", map(str, range(24))))
    assert sorted(it for its in handled for it in its) == sorted((str(it), 1) for it in range(24))
    assert sum(map(bool, handled)) > 1
    assert [(await it.her.group())["unacknowledged"] for it in peers] == [0, 0, 0]


async def test_what_a_member_holds_goes_to_one_other_when_it_or_its_node_goes(start):
    a, b, c = await start(3)
    stream = await a.her.stream("jobs/#?group=g&timeout=1h")
    first, _ = await b.her.publish_all("jobs/x", "12")
    await stream.next()
    await b.her.group(ack=[first])
    assert texts([await stream.next()]) == ["2"]
    stream.response.close()
    assert attempts(await b.her.take("timeout=300ms", wait=5)) == [("2", 2)]
    await b.crash()
    await a.her.take("timeout=1h&limit=0")
    taken = await asyncio.gather(a.her.take(wait=1), c.her.take(wait=1))
    assert sorted(map(attempts, taken)) == [[], [("2", 3)]]


async def test_a_lease_whose_answer_was_lost_comes_back(start, monkeypatch):
    a, b = await start()
    await a.her.take("timeout=100ms")
    await a.her.publish("jobs/x", "1")
    store = a.topics.groups._store
    lease = store.lease

    async def unanswered(*arguments):
        await lease(*arguments)
        raise StoreUnavailable("the connection broke")

    monkeypatch.setattr(store, "lease", unanswered)
    with pytest.raises(Refused, match="503"):
        await a.her.take()
    assert attempts(await b.her.take(wait=5)) == [("1", 2)]


async def test_a_group_is_removed_and_made_anew_for_all_nodes(start):
    a, b = await start()
    stream = await a.her.stream("jobs/#?group=g")
    assert [it["name"] for it in (await b.her.http("GET", "topics/_groups"))["groups"]] == ["g"]
    await b.her.http("DELETE", "topics/_groups/g")
    await b.her.http("GET", "topics/other?group=g&wait=0")
    with pytest.raises(Refused, match="stream NOT_FOUND"):
        await stream.next()
    assert (await a.her.group())["filters"] == ["other"]


async def test_a_subscribed_agent_gets_each_event_once_though_its_node_dies(start, agent, nodes):
    peers = await start(topics={"subscribers": {"work": {"agent": "agent", "topics": "jobs/#"}}})
    first, second = await leading(topics.FEEDING, *peers)
    await second.her.publish_all("jobs/a", "123")
    assert await completed(agent) == "1"
    under_way = (await agent.receive()).accept()
    await until(lambda: [it.record.position for it in second.topics.outlets] == [1])
    await until(lambda: nodes.sql("SELECT 1 FROM tasks WHERE state = 'working' AND remote_id != ''"))
    await first.crash()
    await leading(topics.FEEDING, second)
    under_way.complete()
    assert (under_way.text, await completed(agent)) == ("2", "3")


async def test_a_backlog_holds_back_publishers_and_retention_on_every_node(start, agent):
    subscribers = {"work": {"agent": "agent", "topics": "jobs/#", "caller": "bob"}}
    peers = await start(bob={"subscribe": ["jobs/a"]}, topics={"subscribers": subscribers, "backlog": "0.0003MB"})
    _, other = await leading(topics.FEEDING, *peers)
    await other.her.publish_all("jobs/a", "123")
    await other.topics.sweep(now=WEEK_ON)
    with pytest.raises(Refused, match="429"):
        await other.her.publish("jobs/a")
    assert [await completed(agent) for _ in range(3)] == ["1", "2", "3"]
    await until(lambda: [it.backlog for it in other.topics.outlets] == [0])
    await other.her.publish("jobs/not-for-bob", "x" * 400)
    await until(lambda: [it.backlog for it in other.topics.outlets] == [0])
    await other.her.publish("jobs/a", "4")
    assert await completed(agent) == "4"


async def test_a_loop_ends_though_it_runs_across_nodes(start, session, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "MAX_CHAIN", 4)
    (tmp_path / "player.py").write_text(PLAYER)
    subscribers = {
        "ping": {"agent": "ping", "topics": ["serve", "agents/pong/#"], "caller": "bob"},
        "pong": {"agent": "pong", "topics": "agents/ping/#"},
    }
    agents = {it: {"python": str(tmp_path / "player.py")} for it in subscribers}
    feeder, other = await leading(topics.FEEDING, *await start(agents=agents, topics={"subscribers": subscribers}))

    async def elsewhere(_):
        return other.cluster.id

    for peer in (feeder, other):
        peer.node.exchange.carriers.home_of = elsewhere
    owner = Caller(feeder, session, "bob", []).but(agent="ping")

    async def outputs():
        return [output(await owner.get(it)) for it in await owner.tasks() if state(it) == "completed"]

    async def refused():
        return any("in a loop" in it for it in await outputs())

    await other.her.publish("serve")
    await until(refused)
    assert len(await feeder.her.read("agents/#")) == 4


async def test_one_node_is_the_bridge_to_a_broker_and_then_another(start, tmp_path, monkeypatch):
    monkeypatch.setattr(brokers, "LONGEST_PAUSE", 0.05)
    (folder := tmp_path / "broker").mkdir()
    with Mosquitto(folder) as broker:
        peers = await start(more=DEVICES, mqtt=broker.url, topics={"mqtt": CROSSING})
        first, second = await leading("topics.mqtt", *peers)
        bridge = first.node._protocols["topics"]._bridge
        await bridge.broker.reached()
        await bridge._tidy()
        stream = await second.her.stream("sensors/#")
        async with broker.client("orders/#") as device:
            await device.publish("sensors/a", b"1", properties={"id": "1"})
            await second.her.publish("orders/open", "1")
            assert (texts([await stream.next()]), (await device.next()).payload) == (["1"], b"1")
            await until(lambda: [it.backlog for it in second.topics.outlets] == [0])
            await first.crash()
            await device.publish("sensors/a", b"2")
            await second.her.publish("orders/open", "2")
            assert (texts([await stream.next()]), (await device.next()).payload) == (["2"], b"2")


async def test_one_node_follows_a_things_event_for_a_group_and_then_another(start, thing, monkeypatch):  # noqa: F811
    monkeypatch.setattr(events, "REVIEW", 0.02)
    thing.describe(events={"hot": at("/hot", subprotocol="sse")})
    hot = thing.stream("GET /hot")
    a, b = await start(agents={"lamp": {"url": thing.url, "protocol": "wot"}})
    await a.her.http("GET", "topics/agents/lamp/#?group=g&wait=0")
    first, second = await leading(f"event/{a.node.directory.get('lamp').id}/events/hot", a, b)
    stream = await second.her.stream("agents/lamp/#")
    hot.put_nowait(1)
    assert ((await stream.next())["data"], len(thing.got("GET /hot"))) == (1, 1)
    await first.crash()
    await until(lambda: (len(thing.got("GET /hot")), hot.open) == (2, 1))
    hot.put_nowait(2)
    assert (await stream.next())["data"] == 2
