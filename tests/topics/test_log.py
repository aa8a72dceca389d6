"""Publishing and plain subscribers."""

import asyncio
import base64
import random
import time

import pytest

from sova.exchange.topics import log
from sova.model.errors import StoreUnavailable
from tests.calls.harness import until
from tests.peers.postgres import Postgres
from tests.topics.harness import Party, Refused, serve, texts

JSON = {"Content-Type": "application/json"}


async def test_a_first_try_needs_no_key_and_payloads_are_exact(sova, agent, session):
    await sova.serve(agent, config={"callers": {}})
    anyone = Party(sova, session, "")
    stream = await anyone.stream("a/+")
    numbers = b'{"n": 9007199254740993, "x": 0.10000000000000000001, "y": 3.0}'
    await anyone.publish("a/bytes", bytes(range(256)), {"Content-Type": "image/png"})
    await anyone.publish("b/other")
    await anyone.publish("a/K%C3%BCche", b"[\r\n 1\n]\n", JSON)
    await anyone.publish("a/empty", b"")
    raw, pretty, empty = await stream.take(3)
    assert (base64.b64decode(raw["base64"]), raw["content_type"]) == (bytes(range(256)), "image/png")
    assert (pretty["topic"], pretty["data"], pretty["text"]) == ("a/Küche", [1], "[\r\n 1\n]\n")
    assert (empty["text"], empty["publisher"], empty["position"]) == ("", "sova/local", 4)
    await anyone.publish("a/json", numbers, JSON)
    assert numbers in await stream.response.content.readuntil(b"}}")


async def test_bad_input_is_refused(sova, agent, alice):
    await serve(sova, agent)
    for topic, payload, headers, problem in [
        ("a/+", "", {}, "400 .*for filters"),
        ("$SYS/a", "", {}, "reserved"),
        ("a%00", "", {}, "printable"),
        ("a%ff", "", {}, "UTF-8"),
        ("", "", {}, "name one topic"),
        ("a", "{", JSON, "JSON_PARSE_ERROR"),
        ("a", "", {"Content-Encoding": "gzip"}, "Content-Encoding"),
        ("a", "x" * (2**20 + 1), {}, "413"),
    ]:
        with pytest.raises(Refused, match=problem):
            await alice.publish(topic, payload, headers)
    for what, problem in [
        ("a/", "write # as %23"),
        ("a/#/b", "comes last"),
        ("", "give from 1"),
        ("a?afer=1", "did you mean `after`"),
        ("a?after=-1", "position"),
        ("a?after=7", "410 .*another store"),
        ("a?wait=1h", "the most is 60"),
        ("a?limit=0", "from 1"),
        ("a?attempts=2", "for a `group`"),
    ]:
        with pytest.raises(Refused, match=problem):
            await alice.stream(what)
    assert await alice.read("#") == []


async def test_a_retry_is_one_event_for_its_owner_across_a_crash(sova, agent, alice, bob):
    await serve(sova, agent)
    keyed = {"Idempotency-Key": "one"}
    first, *repeats = await asyncio.gather(*(alice.publish("a", "x", keyed) for _ in range(5)))
    await sova.restart()
    assert [*repeats, await alice.publish("a?id=one", "x")] == [first] * 5
    with pytest.raises(Refused, match="different event"):
        await alice.publish("a", "y", keyed)
    await bob.publish("a", "x", keyed)
    assert [it["publisher"] for it in await alice.read("a")] == ["key/alice", "key/bob"]


async def test_readers_that_keep_resuming_miss_and_repeat_nothing(sova, agent, alice, monkeypatch):
    monkeypatch.setattr(log, "RECENT_BYTES", 2000)  # So that they move between memory and the store.
    monkeypatch.setattr(log, "PAGE", 7)
    await serve(sova, agent)
    chance = random.Random(2)

    async def read():
        got, last = [], 0
        while len(got) < 100:
            stream = await alice.stream("a/#?after=oldest", {"Last-Event-ID": str(last)})
            got += await stream.take(min(chance.randint(1, 60), 100 - len(got)))
            last = stream.last_id
            stream.response.close()
        return [it["position"] for it in got]

    readers = asyncio.gather(*(read() for _ in range(12)))
    *wanted, _ = await asyncio.gather(*(alice.publish_all(it, "x" * 50) for it in ("a", "a/b", "b")))
    assert await readers == [sorted(wanted[0] + wanted[1])] * 12
    await until(lambda: _beat(sova))


async def _beat(sova):
    """True once no subscriber is left."""
    await sova.node.site.topics.beat()
    return not sova.node.site.topics.log.places


async def test_retention_tells_only_those_that_it_has_passed(sova, agent, alice):
    await serve(sova, agent, topics={"retention": "1h"})
    topics, quiet = sova.node.site.topics, await alice.stream("quiet")
    await alice.publish_all("a", "12")
    await topics.sweep(now=time.time() + 3000)
    assert texts(await alice.read("a", after=0)) == ["1", "2"]
    await topics.sweep(now=time.time() + 3700)
    await topics.beat()
    await quiet.response.content.readuntil(b"id: 2\n\n")
    await sova.restart()
    with pytest.raises(Refused, match="410 CURSOR_EXPIRED"):
        await alice.stream("a", {"Last-Event-ID": "1"})
    assert (await alice.publish("a", "3"))["position"] == 3
    assert texts(await alice.read("a")) == texts(await alice.read("a", after=2)) == ["3"]


async def test_a_stalled_subscriber_holds_one_batch_and_is_told_when_the_size_passes_it(sova, agent, alice):
    await serve(sova, agent, topics={"size": "4MB"})
    topics, stalled = sova.node.site.topics, await alice.stream("a")
    [reading] = topics.log.places
    await alice.publish_all("a", ["x" * 500_000] * 50)
    await until(lambda: topics.log.size <= 4_000_000)
    await topics.sweep(now=0)
    assert reading.position < topics.log.floor
    assert (await topics.log.store.extent()).size == topics.log.size > 3_000_000
    positions = []
    with pytest.raises(Refused, match="stream CURSOR_EXPIRED"):
        while True:
            positions.append((await stalled.next())["position"])
    assert positions == list(range(1, reading.position + 1))


async def test_a_commit_that_only_seemed_to_fail_leaves_no_gap(sova, agent, alice, monkeypatch):
    await serve(sova, agent)
    store, stream = sova.node.site.topics.log.store, await alice.stream("a")
    append = store.append

    async def unanswered(batch):
        await append(batch)
        raise StoreUnavailable("the connection broke")

    with monkeypatch.context() as patch, pytest.raises(Refused, match="503"):
        patch.setattr(store, "append", unanswered)
        await alice.publish("a?id=1", "1")
    assert [(await alice.publish(f"a?id={it}", it))["position"] for it in "12"] == [1, 2]
    assert texts(await stream.take(2)) == ["1", "2"]


async def test_a_stream_says_when_sova_stops(sova, agent, alice):
    await serve(sova, agent)
    stream = await alice.stream("a")
    await sova.node.drain()
    with pytest.raises(Refused, match="SHUTTING_DOWN"):
        await stream.next()


async def test_on_postgresql(sova, agent, alice):
    with Postgres() as server:
        await serve(sova, agent, store=server.new_database())
        await alice.take("attempts=1")
        await asyncio.gather(*(alice.publish(f"jobs/a?id={it}", it) for it in "112"))
        await alice.publish("b", bytes(range(256)))
        first, second = await alice.take("limit=2")
        await alice.group(ack=[first["position"]], retry=[second["position"]])
        assert await alice.take() == []
        await sova.stop()
        await sova.start()
        assert (await alice.group())["dead"] == [second["position"]]
        assert base64.b64decode((await alice.read("#"))[2]["base64"]) == bytes(range(256))
        await alice.publish("jobs/a")
        await sova.node.site.topics.sweep(now=time.time() + 8 * 86400)
        await sova.stop()
        await sova.start()
        assert (await alice.group())["passed"]
        assert await alice.read("#") == []
        assert (await alice.publish("a"))["position"] == 5
        await alice.http("DELETE", "topics/_groups/g")
        await sova.stop()


async def test_a_topic_with_few_subscribers_does_not_wait_while_a_crowd_rests(sova, agent, alice, monkeypatch):
    monkeypatch.setattr(log, "FREE_WAKES", 1)
    monkeypatch.setattr(log.Log, "_rest", lambda *_: None)
    monkeypatch.setattr("sova.exchange.topics.topics.HEARTBEAT", 3600)
    await serve(sova, agent)
    *crowd, single = [await alice.stream(it) for it in ("busy", "busy", "quiet")]
    await until(lambda: all(it.idle for it in sova.node.site.topics.log.places))
    await alice.publish("busy")
    await asyncio.gather(*(it.next() for it in crowd))
    await alice.publish("quiet", "at once")
    assert (await single.next())["text"] == "at once"
