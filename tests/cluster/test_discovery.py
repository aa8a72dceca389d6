"""Sources, peers and publishing are seen to by one node at a time."""

import json

import pytest
from joserfc import jws
from joserfc.jwk import ECKey

from tests.calls.harness import KEYS, Gateway, output, until
from tests.cluster.counter import Counter, becomes, counters
from tests.directory.desk import TRANSLATOR, WEATHER, card
from tests.peers.capif import Core
from tests.peers.scripted import echo

KEY = "the-key-of-the-peer"
WITH_PEER = {"callers": {"peer": {"key": KEY, "peer": True}, **{name: {"key": it} for name, it in KEYS.items()}}}


@pytest.fixture
async def partner(nodes, tmp_path):
    """Another gateway, which must be started without the cluster's secret."""
    yield (gateway := Gateway(tmp_path / "partner"))
    await gateway.stop()


async def test_a_source_is_read_by_one_node_and_lasts_while_any_names_it(nodes, tmp_path):
    (folder := tmp_path / "agents").mkdir()
    (folder / "weather.json").write_text(json.dumps(WEATHER))
    a, b = await counters(nodes, 2, config={"sources": {"set": {"target": str(folder), "accept": True}}})
    assert (await b.api("POST", "sources/set/refresh"))["agents"] == 1
    assert [it["state"] for it in (await b.api("GET", "sources"))["sources"]] == ["ok"]
    assert b.peer.node.sources._sources["set"].state["looked_at"] is None

    [without] = await counters(nodes, 1)
    (folder / "translator.json").write_text(json.dumps(card("Translator", "", "http://other.invalid")))
    await a.peer.crash()
    await becomes(without.names, ["translator", "weather"])
    assert await without.changes() == [("added", "weather"), ("added", "translator")]
    await b.peer.drain()
    await becomes(without.names, [])


async def test_a_peer_is_followed_by_one_node_and_the_next_goes_on_from_its_cursor(nodes, partner, agent, monkeypatch):
    agent.on["send"] = echo
    with monkeypatch.context() as own_secret:
        own_secret.delenv("SOVA_SECRET")
        await partner.serve(agent, visibility="federated", config=WITH_PEER)
    a, b = await counters(nodes, 2, config={"peers": {"hotel": {"url": partner.url, "key": KEY}}})

    async def status():
        [it] = (await b.api("GET", "peers"))["peers"]
        return it["state"], it["entries"], it["full_listings"]

    await becomes(status, ("up", 1, 1))
    assert output(await b.peer.alice.but(agent="agent@hotel").send("across")) == "across"
    assert b.peer.node.federation.followers["hotel"].received == 0
    await a.peer.crash()
    await Counter(partner, nodes.session).put("weather", description=WEATHER, visibility="federated")
    await becomes(status, ("up", 2, 0))


async def test_a_follower_may_ask_any_node_next(nodes, partner, monkeypatch):
    a, b = await counters(nodes, 2, config=WITH_PEER)
    monkeypatch.delenv("SOVA_SECRET")
    follower = Counter(partner, nodes.session)
    for turn, (asked, written) in enumerate([(a, b), (b, a), (a, a)]):
        await written.put("weather", description=WEATHER | {"description": f"Edition{turn}"}, visibility="federated")
        await partner.serve(config={"peers": {"city": {"url": asked.peer.url, "key": KEY}}})
        await follower.finds(f"q=edition{turn}", "weather@city")
    assert (await follower.api("GET", "peers"))["peers"][0]["full_listings"] == 0


async def test_what_is_announced_stays_when_its_node_goes_and_is_withdrawn_by_the_last(nodes):
    async with Core() as core:
        oauth = {"token_url": f"{core.url}/token", "client_id": "sova", "client_secret": "secret"}
        capif = {"url": core.url, "apf": "apf-1", "aef": "aef-1", "oauth": oauth}
        a, b = await counters(nodes, 2, config={"publish": {"capif": capif}, "public_url": "https://agents.example"})
        await b.put("weather", description=WEATHER, visibility="public")
        await until(lambda: core.names == ["weather"])
        await a.peer.drain()
        await b.put("translator", description=TRANSLATOR, visibility="public")
        await until(lambda: core.names == ["translator", "weather"])
        assert [it for it in core.writes if it[0] != "PUT"] == [("POST", "weather"), ("POST", "translator")]
        await b.peer.drain()
        assert core.names == []


async def test_a_nonce_from_one_node_is_good_once_on_any(nodes):
    a, b = await nodes.start(2, config={"trust": {"registration": {"callers": ["alice"]}}})

    def post(at, path, body=None):
        return nodes.session.post(f"{at.url}/registrations{path}", data=body, headers=at.alice.headers)

    async with post(a, "/nonce") as answer:
        claims = {"nonce": (await answer.json())["nonce"], "name": "weather", "settings": {"description": WEATHER}}
    key = ECKey.generate_key("P-256")
    proof = jws.serialize_compact({"alg": "ES256", "jwk": key.as_dict(private=False)}, json.dumps(claims), key)
    for at, status in ((b, 201), (a, 403), (b, 403)):
        async with post(at, "", proof) as answer:
            assert answer.status == status
