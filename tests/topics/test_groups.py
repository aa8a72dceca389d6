"""Consumer groups."""

import asyncio
import time

import pytest

from sova.exchange.topics import group
from tests.topics.harness import Party, Refused, serve, texts


@pytest.fixture(autouse=True)
async def served(sova, agent, alice):
    await serve(sova, agent)
    await alice.take()


def attempts(events):
    return [(it["text"], it["attempt"]) for it in events]


async def test_members_share_events_and_each_is_handled_once(alice):
    handled = {name: [] for name in "abc"}

    async def work(name):
        while sum(map(len, handled.values())) < 60:
            if events := await alice.take("limit=3", wait=0.2):
                handled[name] += texts(events)
                await alice.group(ack=[it["position"] for it in events])

    await asyncio.gather(*map(work, handled), alice.publish_all("jobs/x", map(str, range(60))))
    assert sorted(int(it) for its in handled.values() for it in its) == list(range(60))
    assert sum(map(bool, handled.values())) > 1
    assert (await alice.group())["unacknowledged"] == 0


async def test_what_is_not_acknowledged_comes_back_after_a_crash_and_its_timeout(sova, alice):
    first, *_ = await alice.publish_all("jobs/x", "123")
    assert texts(await alice.take("limit=2&timeout=300ms")) == ["1", "2"]
    await alice.group(ack=[first])
    await sova.restart()
    got = await alice.take(wait=5) + await alice.take(wait=5)
    assert sorted(attempts(got)) == [("2", 2), ("3", 1)]


async def test_a_poison_event_is_given_up_on_alone_and_can_be_revived(alice):
    poison, sound = await alice.publish_all("jobs/x", ["poison", "sound"])
    await alice.take("limit=2&attempts=3")
    await alice.group(retry=[poison, sound])
    for attempt in (2, 3):
        assert attempts(await alice.take("limit=2")) == [("poison", attempt)]
        await alice.group(retry=[poison])
    assert attempts(await alice.take("limit=2")) == [("sound", 2)]
    assert (await alice.group())["dead"] == [poison]
    await alice.group(ack=[sound], retry=[poison])
    assert attempts(await alice.take()) == [("poison", 1)]
    with pytest.raises(Refused, match="has not been given"):
        await alice.group(ack=[99])


async def test_a_stream_holds_a_window_which_goes_back_when_it_breaks(alice):
    stream = await alice.stream("?group=g&limit=2&timeout=1h")
    first, *_ = await alice.publish_all("jobs/x", "1234")
    assert texts(await stream.take(2)) == ["1", "2"]
    assert (await alice.group())["unacknowledged"] == 2
    await alice.group(ack=[first])
    assert texts(await stream.take(1)) == ["3"]
    assert texts(await alice.take()) == ["4"]
    stream.response.close()
    assert attempts(await alice.take(wait=5) + await alice.take(wait=5)) == [("2", 2), ("3", 2)]


async def test_a_group_holds_a_bounded_number_of_events(alice, monkeypatch):
    monkeypatch.setattr(group, "MAX_LEASES", 2)
    first, *_ = await alice.publish_all("jobs/x", "123")
    assert (texts(await alice.take("limit=9")), await alice.take()) == (["1", "2"], [])
    waiting = asyncio.ensure_future(alice.take(wait=5))
    await alice.group(ack=[first])
    assert texts(await waiting) == ["3"]


async def test_a_group_belongs_to_its_owner(sova, session, alice, bob):
    [position] = await alice.publish_all("jobs/x", "1")
    await alice.take()
    with pytest.raises(Refused, match="404"):
        await bob.group(ack=[position])
    with pytest.raises(Refused, match="403"):
        await bob.http("DELETE", "topics/_groups/g?owner=key/alice")
    assert await bob.http("GET", "topics/_groups") == {"groups": []}
    assert attempts(await bob.take("after=oldest")) == [("1", 1)]
    with pytest.raises(Refused, match="reads jobs/#"):
        await alice.stream("other?group=g")
    admin = Party(sova, session, "admin", sova.home.admin_key.read_text().strip())
    stream = await alice.stream("?group=g")
    await admin.http("DELETE", "topics/_groups/g?owner=key/alice")
    with pytest.raises(Refused, match="stream NOT_FOUND"):
        await stream.next()
    assert [it["owner"] for it in (await admin.http("GET", "topics/_groups"))["groups"]] == ["key/bob"]


async def test_a_group_that_retention_has_passed_stops_until_it_is_resumed(sova, alice):
    later = time.time() + 8 * 86400
    await alice.publish("other")
    await sova.node.site.topics.sweep(now=later)
    assert await alice.take() == []
    await alice.publish("jobs/x", "lost")
    await sova.node.site.topics.sweep(now=later)
    await alice.publish("jobs/x", "kept")
    await sova.restart()
    with pytest.raises(Refused, match="410"):
        await alice.take()
    await alice.group(resume=True)
    assert texts(await alice.take()) == ["kept"]
