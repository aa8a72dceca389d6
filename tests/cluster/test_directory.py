"""One directory on several nodes."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from sova.cluster import Cluster
from sova.directory import health
from sova.directory.mirror import Mirror
from sova.model.errors import StoreUnavailable, Unasked
from sova.store import bulletins
from tests.calls.harness import Refused, output, until
from tests.cluster.counter import Counter, becomes, counters
from tests.directory.desk import TRANSLATOR, WEATHER, card
from tests.peers.scripted import echo
from tests.search.conftest import model  # noqa: F401
from tests.systems.conftest import Declined


@pytest.fixture
def quick_probes(monkeypatch):
    monkeypatch.setattr(health, "TICK", 0.02)
    monkeypatch.setattr(health, "PROBE_INTERVAL", 0.02)


async def test_what_is_added_changed_reviewed_or_removed_on_one_node_holds_on_the_other(nodes, agent, new_agent):
    a, b = await counters(nodes, 2)
    moved = await new_agent()
    agent.on["send"] = moved.on["send"] = echo
    waiting = asyncio.ensure_future(b.directory.registry.feed.read(0, 9, wait=60))
    await a.put("agent", url=agent.url)
    assert output(await b.peer.alice.send("at once")) == "at once"
    assert [it.kind for it in (await asyncio.wait_for(waiting, 15)).changes] == ["added"]
    await b.finds("q=scripted", "agent")

    await b.put("agent", url=moved.url, review=True)
    await until(lambda: a.directory.get("agent").settings.review)
    await a.peer.alice.send()
    assert (len(agent.turns), len(moved.turns)) == (1, 1)
    await a.api("POST", "trust/agent/reject", {})
    await until(lambda: b.directory.get("agent").target.visibility == "held")
    with pytest.raises(Refused, match="NOT_FOUND"):
        await b.peer.alice.send()

    await b.api("DELETE", "agents/agent")
    await until(lambda: a.directory.get("agent") is None)
    assert await a.find("q=scripted") == []


async def test_nodes_that_write_together_give_a_name_one_id_and_the_feed_no_gap(nodes):
    both = await counters(nodes, 2)
    names, ids = [f"n{it}" for it in range(8)], []
    for it in both:
        it.directory.registry.on_revised = lambda _, record: ids.append((record.name, record.id))
    puts = (it.put(name, description=card(name, f"From {n}.")) for name in names for n, it in enumerate(both))
    await asyncio.gather(*puts)
    assert sorted(set(ids)) == sorted(nodes.sql("SELECT name, id FROM agents"))
    assert sorted(await both[1].changes()) == [(kind, it) for kind in ("added", "updated") for it in names]
    assert nodes.sql("SELECT number FROM changes ORDER BY 1") == [(it,) for it in range(1, 17)]


async def test_a_write_whose_answer_is_lost_is_served_by_its_own_node_too(nodes, monkeypatch):
    [a] = await counters(nodes, 1)
    write = (database := a.peer.node.store.database).write

    async def unconfirmed(work):
        if (done := await write(work)) and await a.names():
            monkeypatch.setattr(database, "write", write)
            raise StoreUnavailable("the answer is lost")
        return done

    monkeypatch.setattr(database, "write", unconfirmed)
    with pytest.raises(Declined, match="STORE_UNAVAILABLE"):
        await a.put("weather", description=WEATHER)
    await a.finds("q=forecasts", "weather")


async def test_a_node_that_has_missed_too_much_reads_everything_again(nodes, agent, monkeypatch):
    monkeypatch.setattr(bulletins, "KEPT", 1)
    a, b = await counters(nodes, 2)
    await a.put("agent", url=agent.url)
    await until(lambda: b.directory.get("agent"))
    async with b.directory.registry.lock:
        await a.api("DELETE", "agents/agent")
        await a.put("weather", description=WEATHER)
        await a.put("translator", description=TRANSLATOR)
        await a.directory.registry.entries.bulletins.purge()
    await b.finds("q=forecasts", "weather")
    assert b.directory.get("agent") is None


async def test_nodes_that_start_together_agree_on_their_agents_and_on_one_lead(nodes, agent):
    peers = [nodes.new() for _ in range(3)]
    await asyncio.gather(*(it.serve(agent) for it in peers))
    assert len({it.node.directory.get("agent").id for it in peers}) == 1
    [lead] = await until(lambda: [it for it in peers if it.node.directory.lead.has()])
    earlier = lead.cluster.id
    lead.expel()
    await until(lambda: lead.cluster.id != earlier)
    await nodes.settled()
    await until(lambda: sum(it.node.directory.lead.has() for it in peers) == 1)
    await until(lambda: (lead.cluster.id,) in nodes.sql("SELECT node FROM configs"))
    assert [kind for kind, _ in await Counter(lead, nodes.session).changes()] == ["added", "updated"]


async def test_a_rolling_restart_changes_each_agent_once(nodes, agent, quick_probes):
    agent.on["send"] = echo
    old = {"agents": {"kept": agent.url, "dropped": agent.url}}
    new = {"agents": {"kept": {"url": agent.url, "visibility": "public"}, "fresh": agent.url}}
    a, b = await counters(nodes, 2, config=old)
    cursor = f"cursor={(await a.api('GET', 'agents'))['changes_cursor']}"
    await a.peer.drain()
    await a.peer.serve(config=new)
    [relapsed] = await counters(nodes, 1, config=old)
    assert await b.names() == ["dropped", "fresh", "kept"]
    assert output(await b.peer.alice.but(agent="dropped").send("still here")) == "still here"
    task = await a.peer.alice.but(agent="fresh").send()
    with pytest.raises(Refused, match="NODE_UNAVAILABLE"):
        await b.peer.alice.but(agent="fresh").send()
    with pytest.raises(Unasked):
        await b.peer.node.exchange.own_task(b.peer.node.site.gate.keyring.named("alice"), task["id"])
    with pytest.raises(Declined, match="comes from the config"):
        await b.put("fresh", description=WEATHER)
    for it in (relapsed, b):
        await it.peer.drain()
    await becomes(a.names, ["fresh", "kept"])
    changes = [it for it in await a.changes(cursor) if it != ("updated", "fresh")]
    assert changes == [("updated", "kept"), ("added", "fresh"), ("removed", "dropped")]


async def test_renewals_hold_on_all_nodes_without_a_write_each_and_an_entry_lapses_once(nodes):
    a, b = await counters(nodes, 2)
    await a.put("weather", description=WEATHER, ttl=600)
    first_end, [(before,)] = time.monotonic() + 600, nodes.sql("SELECT count(*) FROM bulletins")
    for _ in range(30):
        await b.api("POST", "agents/weather/renew")
    await a.directory.added.lapse(now=first_end)
    assert await a.names() == ["weather"]
    assert nodes.sql("SELECT count(*) FROM bulletins")[0][0] - before < 10

    await asyncio.gather(*(it.directory.added.lapse(now=first_end + 600) for it in (a, b)))
    await b.api("POST", "agents/weather/renew")
    assert await a.changes() == [("added", "weather"), ("expired", "weather"), ("added", "weather")]


async def test_a_renewal_outlasts_the_node_that_took_it(nodes):
    a, b = await counters(nodes, 2)
    await a.put("weather", description=WEATHER, ttl=600)
    first_end = time.monotonic() + 600
    await b.api("POST", "agents/weather/renew")
    async with b.directory.registry.lock:
        b.peer.cut()
    await b.peer.crash()
    await nodes.settled()
    await a.directory.added.lapse(now=first_end)
    assert await a.names() == ["weather"]


async def test_facts_that_are_patched_on_two_nodes_are_merged_and_outlast_their_node(nodes):
    a, b = await counters(nodes, 2)
    await a.put("weather", description=WEATHER, facts={"resources": {"gpu": 1, "battery": 9}})
    await b.api("POST", "agents/weather/renew")
    await asyncio.gather(
        a.api("PATCH", "agents/weather", {"facts": {"resources": {"gpu": 4}, "load": 0.5}}),
        b.api("PATCH", "agents/weather", {"facts": {"resources": {"battery": None, "memory": 8}}}),
    )
    for it in (a, b):
        await it.finds("resource=gpu:4&resource=memory:8", "weather")
        assert (await it.get("weather"))["facts"] == {"resources": {"gpu": 4, "memory": 8}, "load": 0.5}

    await b.api("PATCH", "agents/weather", {"facts": {"resources": {"gpu": 9}}})
    await b.peer.crash()
    await a.finds("resource=gpu:9", "weather")


async def test_one_node_probes_the_others_learn_from_it_and_another_takes_over(nodes, agent, quick_probes):
    a, b = await counters(nodes, 2, agent)
    probes, its = [], b.directory.get("agent")
    probe, its.probe = its.probe, lambda: probes.append(1) or probe()
    fetched = agent.card_fetches
    await until(lambda: agent.card_fetches > fetched + 5)
    assert not probes
    agent.card["description"] = "Forecasts rain."
    await b.finds("q=rain", "agent")
    await agent.stop()
    await until(lambda: its.availability == "down")
    assert await b.find("q=rain") == []

    await a.peer.crash()
    await agent.start()
    await b.finds("q=rain", "agent")
    await b.directory.registry.flush()
    assert [kind for kind, _ in await b.changes()][-3:] == ["updated", "down", "up"]


async def test_the_lead_probes_an_entry_that_is_called_on_another_node(nodes, agent, quick_probes):
    a, b = await counters(nodes, 2)
    agent.on["send"] = echo
    await a.put("agent", description=agent.card)
    await b.peer.alice.send()
    await agent.stop()
    await a.finds("q=scripted")
    await agent.start()
    await a.finds("q=scripted", "agent")


async def test_an_entry_is_embedded_by_one_node_and_found_by_meaning_on_all(nodes, model):  # noqa: F811
    both = a, b = await counters(nodes, 2, config={"search": {"model": "Xenova/all-MiniLM-L6-v2"}})
    embedded = []
    for it in both:
        await it.directory.registry.indexer.loaded.wait()
        it.directory.registry.indexer._on_embedded = embedded.append
    await b.put("weather", description=WEATHER)
    await a.finds("q=will+it+rain+tomorrow", "weather")
    assert embedded == [1]


@pytest.mark.parametrize("passes", range(3))
async def test_a_node_stops_following_though_news_comes_at_that_moment(passes):
    registry = SimpleNamespace(entries=SimpleNamespace(bulletins=None), lock=asyncio.Lock())
    (mirror := Mirror(registry, None, Cluster())).start()
    await asyncio.sleep(0.001)
    mirror._stirred.set()
    for _ in range(passes):
        await asyncio.sleep(0)
    async with asyncio.timeout(1):
        await mirror.close()
