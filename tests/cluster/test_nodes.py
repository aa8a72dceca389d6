"""Whole nodes: starting together, readiness, stopping, and what the security plane shares."""

import asyncio
import time

import psycopg
import pytest
import sqlalchemy as sql
from joserfc.jwk import ECKey

from sova.model.errors import ConfigError
from sova.offline import stored_audit
from tests.calls.harness import KEYS, Refused, output, until
from tests.calls.test_people import link_of
from tests.identity.desk import trusting
from tests.identity.test_tokens import proof
from tests.peers.oidc import ScriptedIssuer, jwk_of, new_key
from tests.peers.scripted import PATIENCE, echo


async def readiness(nodes, peer):
    async with nodes.session.get(f"{peer.url}/readyz") as answer:
        return (await answer.json())["status"]


async def becomes(nodes, peer, wanted):
    async def look():
        return await readiness(nodes, peer) == wanted

    await until(look)


async def as_admin(nodes, peer, path):
    headers = {"Authorization": f"Bearer {peer.home.admin_key.read_text().strip()}"}
    async with nodes.session.get(peer.url + path, headers=headers, raise_for_status=True) as answer:
        return await (answer.text() if path == "/metrics" else answer.json())


async def test_nodes_start_together_and_one_with_another_secret_is_told_so(nodes, agent, monkeypatch):
    nodes.location = nodes.postgres.new_database()
    await asyncio.gather(*(nodes.new().serve(agent) for _ in range(2)))
    await nodes.settled()
    monkeypatch.setenv("SOVA_SECRET", "not-the-secret-that-the-others-have")
    with pytest.raises(ConfigError, match=r"another secret.*every node"):
        await nodes.new().serve(agent)
    assert len(nodes.sql("SELECT id FROM nodes")) == 2


async def test_another_config_is_reported_until_it_is_the_same(nodes, agent, caplog):
    guards = {"schema": {"schema": {"type": "object"}}}
    rules = {"rules": {"open": {"allow": "true"}}, "guards": guards, "anonymous": True}
    [a] = await nodes.start(1, agent, config=rules)
    [b] = await nodes.start(1, agent, config=rules | {"anonymous": False, "drain": "5s"})
    await until(lambda: f"node {b.cluster.id}" in caplog.text)
    assert "has another config, in anonymous;" in caplog.text
    assert [it["config_differs"] for it in (await as_admin(nodes, a, "/api/nodes"))["nodes"]] == [[], ["anonymous"]]
    metrics = await as_admin(nodes, a, "/metrics")
    assert "sova_cluster_nodes 2.0" in metrics and "sova_cluster_configs_differing 1.0" in metrics
    await b.serve(agent, config=rules)

    async def agrees():
        return "sova_cluster_configs_differing 0.0" in await as_admin(nodes, a, "/metrics")

    await until(agrees)


async def test_a_node_without_its_lease_is_unready_refuses_work_and_recovers(nodes, agent):
    agent.on["send"] = echo
    [a] = await nodes.start(1, agent)
    a.lapse()
    await becomes(nodes, a, "store unavailable")
    with pytest.raises(Refused, match="STORE_UNAVAILABLE"):
        await a.alice.send("refused")
    a.expel()
    a.thaw()
    await until(lambda: nodes.sql("SELECT id FROM nodes") == [(a.cluster.id,)])
    await becomes(nodes, a, "ok")
    assert output(await a.alice.send("taken")) == "taken"
    assert [it.text for it in agent.turns] == ["taken"]


async def test_a_node_without_its_lease_waits_for_no_send_when_it_stops(nodes, agent):
    [a] = await nodes.start(1, agent)
    sending = a.alice.send()
    await agent.receive()
    a.lapse()
    await asyncio.wait_for(a.node.exchange.halt(), PATIENCE)
    with pytest.raises(Refused, match="SHUTTING_DOWN"):
        await sending


async def test_a_transaction_that_waits_for_a_paused_nodes_lock_holds_up_no_call(nodes, agent):
    agent.on["send"] = echo
    [a] = await nodes.start(1, agent)
    nodes.sql("INSERT INTO facts VALUES ('name', 'old')")
    change = "UPDATE facts SET value = 'new' WHERE name = 'name'"
    with psycopg.connect(nodes.location) as paused:
        paused.execute(change)
        waiting = asyncio.ensure_future(a.node.store.database.write(lambda it: it.execute(sql.text(change))))
        assert (output(await a.alice.send("served")), waiting.done()) == ("served", False)
    await waiting


async def test_an_agents_address_that_leads_to_another_node_is_a_loop(nodes, agent):
    [a] = await nodes.start(1, agent)
    agent.on["send"], twin = echo, nodes.new()
    await twin.serve(
        agent, config={"agents": {"loop": {"url": f"{a.url}/agents/agent", "auth": {"bearer": KEYS["bob"]}}}}
    )
    with pytest.raises(Refused, match="AGENT_UNREACHABLE"):
        await twin.alice.but(agent="loop").send()
    assert not agent.turns
    async with nodes.session.get(a.url, headers={"User-Agent": twin.node._client.user_agent}) as answer:
        assert answer.status == 421


async def test_a_stopping_node_is_unready_first_and_serves_while_there_is_another(nodes, agent):
    agent.on["send"] = echo
    a, b = await nodes.start(2, agent, config={"drain_notice": "10m"})
    stopping = asyncio.ensure_future(a.drain())
    await becomes(nodes, a, "draining")
    await until(lambda: b.cluster.serving == {b.cluster.id})
    async with nodes.session.get(f"{a.url}/healthz") as answer:
        assert answer.headers["Connection"] == "close"
    assert output(await a.alice.send("still served")) == "still served"
    await asyncio.gather(stopping, b.drain())
    assert not nodes.sql("SELECT id FROM nodes")


async def test_a_proof_is_good_for_one_request_in_the_whole_cluster(nodes, agent):
    issuer, key = await ScriptedIssuer().start(), new_key()
    config = {"identity": trusting(issuer), "public_url": "https://sova.test"}
    a, b = await nodes.start(2, agent, config=config)
    token = issuer.token(cnf={"jkt": ECKey.import_key(jwk_of(key)).thumbprint()})

    def new_proof(**claims):
        return {"Authorization": f"DPoP {token}"} | proof(key, "GET", "https://sova.test/api/agents", token, **claims)

    async def show(peer, headers):
        async with nodes.session.get(f"{peer.url}/api/agents", headers=headers) as answer:
            return answer.status

    async def show_both(headers):
        return sorted(await asyncio.gather(show(a, headers), show(b, headers)))

    nodes.sql("INSERT INTO proofs VALUES ('expired', 0)")
    assert await asyncio.gather(*(show_both(new_proof()) for _ in range(20))) == [[200, 401]] * 20
    assert nodes.sql("SELECT count(*) FROM proofs") == [(20,)]
    used, unused = new_proof(), new_proof(iat=int(time.time()) - 5)
    assert await show(b, used) == 200
    await b.crash()
    await b.start()
    assert (await show(b, used), await show(b, unused)) == (401, 200)
    b.cut()
    assert await show(b, new_proof()) == 503
    await issuer.close()


async def test_a_link_that_reaches_two_nodes_at_once_answers_once(nodes, agent, webhook):
    a, b = await nodes.start(2, agent, notify=webhook.url)
    task, _ = await a.alice.paused(agent)
    path = "/answer/" + (await link_of(webhook)).partition("/answer/")[2]
    agent.on["send"] = lambda turn: turn.ask("And then?")

    async def answer(peer):
        async with nodes.session.post(peer.url + path, data={"answer": "This one"}) as response:
            return response.status

    assert sorted(await asyncio.gather(*map(answer, (b, a, b, b)))) == [200, 410, 410, 410]
    await until(lambda: len(webhook.accepted) == 2)
    await b.alice.sees(task, "input-required")
    assert [it.text for it in agent.turns] == ["hello", "This one"]


async def test_nodes_write_one_audit_chain(nodes):
    a, b = await nodes.start(2)
    logs = [it.node.site.audit for it in (a, b)]

    async def write(log, name):
        for number in range(15):
            await log.commit("change", action=f"{name} {number}")

    a.wire.lose_answer(b"INSERT INTO audit")
    logs[0].note("change", action="a lost")
    await until(lambda: a.wire.lost)
    await logs[1].commit("change", action="b later")
    await asyncio.gather(*map(write, logs, "ab"))
    entries = (await as_admin(nodes, b, "/api/audit?event=change"))["entries"]
    written = [f"{name} {it}" for name in "ab" for it in range(15)]
    assert sorted(it["action"] for it in entries) == sorted([*written, "a lost", "b later"])
    assert [(await it.verify())["problem"] for it in logs] == ["", ""]

    await logs[1].purge(now=time.time() + 10**9)
    assert (await logs[0].verify())["problem"] == ""
    await write(logs[0], "after")
    await a.stop()
    async with stored_audit(a.home, nodes.location) as stored:
        assert (await stored.verify())["problem"] == ""
        nodes.sql("DELETE FROM audit WHERE number = (SELECT max(number) - 3 FROM audit)")
        assert "are missing" in (await stored.verify())["problem"]
