"""Keys, signing keys, logins and findings hold on every node."""

import asyncio
import time
from functools import partial
from types import SimpleNamespace

import pytest
from yarl import URL

from sova.model.call import Voucher
from sova.model.errors import StoreUnavailable
from tests.calls.harness import KEYS, Refused, state, until
from tests.guards.test_conduct import flood, member
from tests.mcp.test_login import LOGIN, knock
from tests.peers.oauth_server import OAuthServer
from tests.peers.scripted import echo
from tests.security.browsing import Tab

PUBLIC_URL = "https://sova.example"
WATCHING = {"conduct": {"window": "1h", "warm_up": 1, "quarantine": {"callers": ["rate"]}}}


@pytest.fixture
def ask(session):
    async def ask(peer, method, path, key=None, **body):
        headers = {"Authorization": f"Bearer {key or peer.home.admin_key.read_text().strip()}"}
        async with session.request(method, peer.url + path, headers=headers, json=body or None) as response:
            return {**await response.json(), "status": response.status}

    return ask


def holding(peer, key):
    return peer.alice.but({"Authorization": f"Bearer {key}"})


async def refused(caller):
    [answer] = await asyncio.gather(caller.tasks(), return_exceptions=True)
    return isinstance(answer, Refused)


async def test_a_key_works_everywhere_at_once_and_its_revocation_ends_a_stream_elsewhere(nodes, agent, ask):
    first, second, third = await nodes.start(3, agent)
    key = (await ask(first, "POST", "/api/keys", caller="carol"))["key"]
    streaming = holding(second, key).stream()
    turn = (await agent.receive()).accept()
    stream = await streaming
    await stream.next()
    assert len((await ask(third, "DELETE", "/api/keys/carol"))["keys"]) == 1
    for peer in (first, second):
        await until(lambda peer=peer: refused(holding(peer, key)))
    turn.complete("secret")
    with pytest.raises(Refused, match="revoked"):
        await stream.rest()


async def test_a_revocation_whose_answer_was_lost_holds_on_the_node_that_made_it(nodes, agent, ask):
    [peer] = await nodes.start(1, agent)
    key, grant = (await ask(peer, "POST", "/api/keys", caller="carol"))["key"], await ask(peer, "POST", "/api/grants")
    for statement, request, asked, credential in (
        (b"DELETE FROM keys", ("DELETE", "/api/keys/carol"), {}, key),
        (b"UPDATE facts", ("POST", "/api/signing-keys"), {"revoke": True}, grant["token"]),
    ):
        caller = holding(peer, credential)
        assert not await refused(caller)
        peer.wire.lose_answer(statement)
        assert (await ask(peer, *request, **asked))["status"] == 503
        await until(partial(refused, caller))


async def test_a_node_that_could_not_hear_of_a_revocation_shows_and_relays_nothing(nodes, agent, ask, session):
    [peer] = await nodes.start(1, agent)
    key, grant = (await ask(peer, "POST", "/api/keys", caller="carol"))["key"], await ask(peer, "POST", "/api/grants")
    task, turn = await holding(peer, key).working(agent)
    stream = await holding(peer, key).subscribe(task)
    await stream.next()
    peer.lapse()
    turn.chunk("secret")
    for attempt in (stream.next(), holding(peer, key).get(task)):
        with pytest.raises(Refused, match="STORE_UNAVAILABLE"):
            await attempt
    shown = [await ask(peer, "GET", "/api/infrastructure", it) for it in (key, grant["token"], KEYS["alice"], None)]
    assert [it["status"] for it in shown] == [503, 503, 200, 200]
    async with session.get(f"{peer.url}/metrics", headers=holding(peer, key).headers) as metrics:
        assert "sova_cluster_lease_held 0" in await metrics.text()
    with pytest.raises(StoreUnavailable):
        async with peer.node.exchange.relay(peer.node.site.gate.keyring.named("alice"), "agent", seated=False):
            pass


async def test_keys_issued_at_once_all_stay_limited_when_their_entry_goes(nodes, agent, ask):
    peers = await nodes.start(2, agent, config={"callers": {"carol": {"allow": ["agent"]}}})
    issued = await asyncio.gather(*(ask(it, "POST", "/api/keys", caller="carol") for it in peers * 3))
    [fresh] = await nodes.start(1, agent)
    assert all([await refused(holding(fresh, it["key"])) for it in issued])
    assert not any([await refused(holding(peers[0], it["key"])) for it in issued])


async def test_a_nodes_admin_key_and_its_sessions_count_on_the_others_while_it_lives(nodes, ask, session):
    first, second = await nodes.start(2, config={"public_url": PUBLIC_URL})
    key = first.home.admin_key.read_text().strip()
    link = (await ask(second, "POST", "/api/session/links", key))["url"].partition("#link=")[2]
    tab = Tab(SimpleNamespace(sova=first, session=session), PUBLIC_URL)
    assert await tab.sign_in(link=link) == 200
    tab.desk.sova = second
    assert (await tab.who(), await tab.copy().sign_in(link=link)) == ("sova/admin", 401)
    await first.drain()
    await nodes.settled()
    assert ((await ask(second, "GET", "/api/keys", key))["status"], await tab.who()) == (401, 401)


async def test_nodes_that_start_together_sign_with_one_key_and_rotations_lose_none(nodes, agent, ask):
    agent.on["send"], peers = echo, [nodes.new() for _ in range(3)]
    await asyncio.gather(*(it.serve(agent) for it in peers))
    first, second, third = peers

    async def published():
        found = [await ask(it, "GET", "/.well-known/jwks.json") for it in peers]
        assert found[0] == found[1] == found[2]
        return len(found[0]["keys"])

    assert await published() == 1
    await asyncio.gather(*(ask(it, "POST", "/api/signing-keys") for it in peers))
    assert await published() == 4
    due = first.node.site.signer.key_id
    assert sum(await asyncio.gather(*(it.node.site.signer.rotate(only=due) for it in peers))) == 1
    grant = (await ask(first, "POST", "/api/grants"))["token"]
    assert state(await holding(second, grant).send()) == "completed"
    await ask(third, "POST", "/api/signing-keys", revoke=True)
    await until(lambda: refused(holding(second, grant)))


async def test_a_login_is_begun_finished_renewed_once_and_ended_on_different_nodes(nodes, ask, tmp_path):
    with OAuthServer(tmp_path) as server:
        peers = first, second, third = await nodes.start(3, config={"agents": {"guarded": server.mcp_url}})
        doors = [SimpleNamespace(node=it.node) for it in peers]
        query = dict(URL(server.consent((await ask(first, "POST", LOGIN, port=1))["url"])).query)
        assert [(await ask(it, "PUT", LOGIN, query=query))["status"] for it in (second, third)] == [200, 400]
        await until(lambda: all(it.node.logins.held for it in peers))
        server.control(forget=["access"])
        assert await asyncio.gather(*map(knock, doors * 2)) == [200] * 6
        assert server.control()["refresh"] == 1
        assert (await ask(third, "DELETE", LOGIN))["revoked"]
        await until(lambda: not any(it.node.logins.held for it in peers))
        assert server.control()["tokens"] == []


async def test_findings_and_reputation_hold_everywhere_and_any_node_lifts_a_quarantine(nodes, agent, ask):
    agent.on["send"] = echo
    peers = first, _, third = await nodes.start(3, agent, config=WATCHING)
    watchers = [it.node.exchange.warden.conduct for it in peers]
    await asyncio.gather(flood(watchers[0], member("alice")), flood(watchers[1], member("alice"), member("bob")))
    await until(lambda: all(len(it.quarantines) == len(it.alerts) == 2 for it in watchers))
    with pytest.raises(Refused, match="QUARANTINED"):
        await third.alice.send()
    await ask(third, "POST", "/api/conduct/releases", kind="caller", name="key/alice")
    await until(lambda: all(list(it.quarantines) == [("caller", "key/bob")] for it in watchers))
    assert state(await first.alice.send()) == "completed"

    del watchers[2]  # A reporter has one voice however many nodes hear it.
    for conduct, names in zip(watchers, (("ann", "ben"), ("ann", "cat")), strict=True):
        for name in names * 5:
            conduct.on_turn(Voucher.of(member(name), claims=False), "id", "agent", 0, failed=True, reached=True)
        await conduct.reputations.save()
    await watchers[0].reputations.load()
    assert [it.reputations.of("id").repute(now=time.time()) for it in watchers] == [(0.75, 3)] * 2
