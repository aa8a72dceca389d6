"""Nodes that follow each other. Each link can be cut, and made to change what a peer says."""

import asyncio
import json
import random
import time
from contextlib import AsyncExitStack, suppress

import aiohttp
import msgspec
import pytest
from aiohttp import web
from msgspec.structs import replace

from sova.config import Config, load
from sova.discovery.federation import wire
from sova.discovery.federation.federation import Federation
from sova.discovery.federation.offers import Offers, Stale
from sova.model.description import Description, Facts
from sova.model.errors import ConfigError
from tests.calls.harness import until
from tests.directory.desk import KEY, NOWHERE, TRANSLATOR, WEATHER, card
from tests.operations.calls import ALICE, message
from tests.peers.processes import StockAgent, free_port_pair

CALLERS = {
    **ALICE,
    "bob": {"key": "the-key-of-bob"},
    **{it: {"key": f"key-of-peer-{it}", "peer": True} for it in "abcd"},
}
PASSED_ON = {"federation": {"hops": 2}}


class Member:
    """A node that keeps its port and its data when it is started again."""

    def __init__(self, start, name, **settings):
        self.name, self.port, self.settings = name, free_port_pair(), {"callers": CALLERS, "peers": {}, **settings}
        self.url, self._start, self._stack = f"http://127.0.0.1:{self.port}", start, AsyncExitStack()

    def __getattr__(self, name):
        return getattr(self.__dict__["desk"], name)

    async def start(self, data=None):
        running = self._start(data=data or self.name, listen=f"127.0.0.1:{self.port}", **self.settings)
        self.desk = await self._stack.enter_async_context(running)

    async def stop(self):
        await self._stack.aclose()

    async def configure(self, **settings):
        self.settings |= settings
        fixed = {"listen": f"127.0.0.1:{self.port}", "grpc": False, "search": {"model": "none"}}
        await self.node.reload(Config.read(fixed | self.settings))

    async def follow(self, other, **settings):
        peer = {"url": other.url, "key": f"key-of-peer-{self.name}", **settings}
        await self.configure(peers=self.settings["peers"] | {other.name: peer})

    async def peer(self, name):
        return next(it for it in (await self.read("peers", self.admin))["peers"] if it["name"] == name)

    async def says(self, peer, **wanted):
        async def look():
            found = await self.peer(peer)
            return all(it in found[key] if type(it) is str else found[key] == it for key, it in wanted.items())

        await until(look)

    async def lists(self, *names):
        async def look():
            return await self.names() == sorted(names) == sorted(await self.find())

        await until(look)

    def share(self, name, description=WEATHER, **settings):
        return self.put(name, description, **{"visibility": "federated", **settings})


class Link:
    """Stands between a follower and its peer. It has the peer's identity, so it can play that peer turned bad."""

    def __init__(self, member, session):
        self.name, self.member, self.cut, self.seen, self.extra = member.name, member, False, [], []
        self._session, self.answers_to_lose = session, 0

    async def call(self, request):
        headers = {name: it for name, it in request.headers.items() if name != "Host"}
        async with self._session.post(self.member.url + request.path, data=await request.read(), headers=headers) as it:
            answer = web.Response(status=it.status, body=await it.read(), content_type=it.content_type)
        if self.answers_to_lose:
            self.answers_to_lose -= 1
            request.transport.abort()
        return answer

    async def carry(self, request):
        ask, credential = await request.read(), request.headers["Authorization"]
        brief = json.dumps(json.loads(ask) | {"wait": 0})
        if self.cut:
            return web.Response(status=502)
        url = self.member.url + wire.PATH
        async with self._session.post(url, data=brief, headers={"Authorization": credential}) as answer:
            page = wire.read(wire.Page, await answer.read())
        self.seen += page.items
        body, self.extra = msgspec.json.encode(replace(page, items=[*page.items, *self.extra])), []
        proof = Federation.of(self.member.directory).identity.prove(ask, credential, body)
        return web.Response(body=body, headers={wire.PROOF: proof})


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def members(start, stack):
    async def members(names, **settings):
        made = [Member(start, it, **settings) for it in names]
        for it in made:
            stack.push_async_callback(it.stop)
            await it.start()
        return made

    return members


@pytest.fixture
def link_to(stack):
    async def link_to(member):
        link, app = Link(member, await stack.enter_async_context(aiohttp.ClientSession())), web.Application()
        app.router.add_post(wire.PATH, link.carry)
        app.router.add_post("/agents/{name}", link.call)
        await (runner := web.AppRunner(app)).setup()
        stack.push_async_callback(runner.cleanup)
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        link.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        return link

    return link_to


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with StockAgent(tmp_path_factory.mktemp("stock")) as agent:
        yield agent


async def test_a_ring_shows_each_change_everywhere_and_converges_after_a_partition(members, link_to):
    a, b, c = await members("abc", publish=PASSED_ON)
    link = await link_to(a)
    for follower, peer in (b, link), (c, b), (a, c):
        await follower.follow(peer)
    await a.share("weather")
    await b.share("words", TRANSLATOR)
    await a.lists("weather", "words@b@c")
    await b.lists("weather@a", "words")
    await c.lists("weather@a@b", "words@b")

    await a.patch("weather", resources={"gpu": 2})
    await until(lambda: c.find(resource="gpu:2"))

    link.cut = True
    await b.says("a", state="down", problem="502")
    await a.remove("weather")
    await a.share("tides", card("Tides", "High and low water."))
    assert await c.find("forecasts") == ["weather@a@b"]
    link.cut = False
    await c.lists("tides@a@b", "words@b")
    await b.says("a", state="up", entries=1, full_listings=1, refused=0)


async def test_by_default_an_agent_reaches_only_those_whom_its_origin_gave_a_key(members):
    a, b, c = await members("abc")
    await a.share("weather")
    await b.follow(a)
    await b.lists("weather@a")
    await b.share("words", TRANSLATOR)
    await c.follow(b)
    await c.says("b", state="up")
    assert await c.names() == ["words@b"]
    assert (await b.send("weather@a", "key-of-peer-c")).status_code == 404

    for follower, peer in (a, b), (a, c), (b, c), (c, a):
        await follower.follow(peer)
    await c.share("tides", card("Tides", "High and low water."))
    await a.lists("tides@c", "weather", "words@b")
    await b.lists("tides@c", "weather@a", "words")
    await c.lists("tides", "weather@a", "words@b")
    await a.configure(callers=CALLERS | {"c": CALLERS["c"] | {"allow": []}})
    await c.lists("tides", "words@b")


async def test_peers_get_only_what_is_shared_and_shown_to_them(members, link_to):
    a, b = await members("ab", publish=PASSED_ON)
    for name, visibility in ("mine", "private"), ("ours", "federated"), ("open", "public"), ("denied", "federated"):
        await a.share(name, visibility=visibility)
    await a.share("held", verify=True)
    await a.configure(rules={"no": {"deny": "caller.name == 'b'", "agents": ["denied"]}})
    await b.follow(link := await link_to(a))
    await b.lists("open@a", "ours@a")
    await a.patch("denied", resources={"gpu": 1})
    await a.share("ours", visibility="private")
    await b.lists("open@a")
    said = msgspec.json.encode(link.seen).decode()
    assert not [it for it in ("mine", "held", "denied", NOWHERE.split("/")[2]) if it in said]

    for key in None, "key-of-peer-c":
        assert (await b.get("/ard/agents", key)).json()["items"] == []
    await b.follow(link, visibility="public")
    await a.configure(rules={})
    await b.lists("denied@a", "open@a")
    assert [it.record.name async for it in b.node.federation._window.public()] == ["open@a"]
    await a.share("open", verify=True)
    await b.lists("denied@a")
    assert list(b.directory) == []
    for key, status in (None, 401), (KEY, 403), (a.admin, 403), ("key-of-peer-b", 400):
        assert (await a.request("POST", wire.PATH, key, json={"cursor": 1})).status_code == status


async def test_an_entry_goes_only_as_far_as_its_origin_allows(members, link_to):
    a, b, c, d = await members("abcd", publish=PASSED_ON)
    link = await link_to(c)
    for follower, peer in (b, a), (c, b), (d, link):
        await follower.follow(peer)
    await a.share("weather")
    await c.lists("weather@a@b")
    await c.share("own")
    await d.lists("own@c")
    assert (await c.send("weather@a@b", "key-of-peer-d")).status_code == 404

    await a.configure(publish={"federation": {"hops": 3}})
    await d.lists("own@c", "weather@a@b@c")
    await a.configure(publish={"federation": {"hops": 1}})
    await c.lists("own")
    await d.lists("own@c")
    assert await b.names() == ["weather@a"]


async def test_an_entry_that_comes_two_ways_is_listed_once_and_outlasts_either(members):
    a, b, c, d = await members("abcd", publish=PASSED_ON)
    await a.share("weather")
    for follower, peer in (b, a), (c, a), (d, b):
        await follower.follow(peer)
    await d.lists("weather@a@b")
    await c.lists("weather@a")
    await d.follow(c)
    await d.says("c", state="up")
    assert await d.names() == ["weather@a@b"]
    await b.configure(peers={})
    await d.lists("weather@a@c")

    await a.configure(callers=CALLERS | {"d": CALLERS["d"] | {"allow": ["words"]}})
    await a.share("words", TRANSLATOR)
    await d.follow(a)
    await d.lists("words@a")


async def test_forged_and_replayed_entries_are_refused(members, link_to):
    a, b, c = await members("abc", publish=PASSED_ON)
    await b.follow(a)
    await c.follow(link := await link_to(b))
    await c.put("local@b", TRANSLATOR)
    await a.share("weather")
    await c.lists("local@b", "weather@a@b")
    old = next(it for it in link.seen if it.name)
    statement = wire.read(wire.Statement, old.statement.body)
    lie = replace(statement, version=statement.version * 2, entry=replace(statement.entry, hops=8))

    async def refuses(item, why):
        count = (await c.peer("b"))["refused"]
        link.extra = [item]
        await c.says("b", refused=count + 1, last_refusal=why)

    altered = replace(old.statement, body=msgspec.Raw(msgspec.json.encode(lie)))
    await refuses(replace(old, statement=altered), "signature")
    await refuses(replace(old, statement=wire.sign(lie, b.node.site.signer)), "signature")
    await refuses(replace(old, name="weather"), "another's name")
    await refuses(replace(old, name="bank@a"), "another's name")
    await refuses(replace(old, name="weather@a@x"), "further than")
    await b.share("local")
    await c.says("b", last_refusal="is taken")
    assert await c.find("translates") == ["local@b"]

    await a.share("weather", card("Weather", "Warns of storms."))
    await until(lambda: c.find("storms"))
    link.extra = [old]
    await b.share("marker", TRANSLATOR)
    await c.lists("local@b", "marker@b", "weather@a@b")
    assert await c.find("storms") == ["weather@a@b"]

    await a.remove("weather")
    await c.lists("local@b", "marker@b")
    await c.stop()
    await c.start()
    await refuses(old, "has gone")
    assert await c.names() == ["local@b", "marker@b"]


async def test_a_cursor_outlasts_restarts_and_an_origin_outlasts_its_keys(members, monkeypatch):
    monkeypatch.setattr(wire, "PAGE", 2)
    monkeypatch.setattr(wire, "PAGE_BYTES", 1)
    a, b = await members("ab")
    for name in "one", "two", "three":
        await a.share(name)
    await b.follow(a)
    await b.says("a", state="up", entries=3)
    await b.stop()
    await a.remove("one")
    await a.share("four")
    await a.stop()
    await b.start()
    assert await b.names() == ["one@a", "three@a", "two@a"]
    await a.start()
    await b.lists("four@a", "three@a", "two@a")
    await b.says("a", state="up", full_listings=0)

    await b.stop()
    await a.remove("two")
    await a.share("five")
    await a.directory.registry.entries.purge(lapsed_before=0, changes_kept=1)
    await b.start()
    await b.lists("five@a", "four@a", "three@a")
    await b.says("a", state="up", full_listings=1)

    await a.node.site.signer.rotate(revoke=True)
    await a.share("six")
    await b.says("a", state="up", entries=4, refused=0)

    await a.stop()
    await a.start(data="another")
    await a.share("seven")
    await b.says("a", state="down", problem="not the node that it was", entries=4)
    await b.follow(a, origin=(await a.read("peers", a.admin))["origin"])
    await b.lists("seven@a")


async def test_entries_end_with_their_leases_and_come_back(members, link_to):
    a, b = await members("ab")
    await a.share("brief", ttl=600)
    await a.share("lasting")
    await b.follow(link := await link_to(a))
    await b.lists("brief@a", "lasting@a")
    link.cut = True
    await b.says("a", state="down")
    follower = b.node.federation.followers["a"]
    for seconds, left in (500, ["brief@a", "lasting@a"]), (700, ["lasting@a"]), (80_000, ["lasting@a"]), (90_000, []):
        await follower.lapse(now=time.time() + seconds)
        assert await b.names() == left
    link.cut = False
    await b.lists("brief@a", "lasting@a")
    await a.pass_time(700)
    await b.lists("lasting@a")


async def test_a_lease_is_renewed_along_a_chain_with_no_entry_sent_again(members, link_to, monkeypatch):
    monkeypatch.setattr("sova.discovery.federation.exports.RENEWALS", 1e9)
    a, b, c = await members("abc", publish=PASSED_ON)
    await a.share("weather")
    await b.follow(await link_to(a))
    await c.follow(link := await link_to(b))
    await c.lists("weather@a@b")
    charters, origin = c.node.federation.followers["b"].charters, a.node.federation.identity.origin
    ends_at = charters[origin].terms.expires_at
    await until(lambda: charters[origin].terms.expires_at > ends_at)
    assert len([it for it in link.seen if it.name]) == 1


@pytest.mark.parametrize("seed", range(3))
def test_paths_that_lag_and_replay_leave_the_latest_word(seed):
    chance = random.Random(seed)
    entry, signed = wire.Entry("x", Description("X"), Facts(), 2), wire.Signed(msgspec.Raw(b"{}"), "")
    for _ in range(200):
        history = [
            wire.Statement("o", "x", "k", it, entry if it == 0 or chance.random() < 0.6 else None) for it in range(6)
        ]
        offers = Offers(history[0], signed)
        heard = [(peer, it) for peer in "bc" for it in chance.choices(history, k=6)] + [("b", history[-1])]
        for peer, statement in chance.sample(heard, len(heard)):
            before = offers.statement.version
            with suppress(Stale):
                offers.hear(statement, signed, lambda _: True)
                if statement.entry:
                    offers.offer(f"x@a@{peer}")
            offers.served = offers.choose()
            assert offers.statement.version == max(before, statement.version)
        assert bool(offers.served) == bool(history[-1].entry)


async def test_an_agent_that_is_down_at_its_origin_is_not_found(members):
    a, b = await members("ab")
    await a.share("weather", url=f"http://127.0.0.1:{free_port_pair()}")
    await a.share("words", TRANSLATOR)
    await b.follow(a)
    await b.says("a", state="up", entries=2)
    assert (await b.get("/agents/weather@a/.well-known/agent-card.json", KEY)).status_code == 200
    assert await b.find() == ["words@a"]
    await b.stop()
    await b.start()
    await b.says("a", state="up", full_listings=0)
    assert await b.find() == ["words@a"]


async def test_an_agent_that_recovers_while_its_origin_is_stopped_is_found_again(members):
    a, b = await members("ab")
    await a.share("weather")
    await b.follow(a)
    await b.lists("weather@a")
    a.directory.registry.set_down("weather", "federated", True)
    await until(lambda: "weather@a" in b.directory.registry.indexer.down)
    await a.stop()
    await a.start()
    await b.lists("weather@a")


async def test_an_origin_whose_store_is_wiped_just_after_a_restart_is_followed_again(members, tmp_path):
    a, b = await members("ab")
    await a.share("old")
    await b.follow(a)
    await b.lists("old@a")
    await a.stop()
    await a.start()
    await a.share("newer")
    await b.lists("newer@a", "old@a")
    await a.stop()
    assert [it.unlink() for it in (tmp_path / "a").glob("sova.db*")]
    await a.start()
    await a.share("newest")
    await b.lists("newest@a")
    await b.says("a", refused=0)


async def test_an_entry_goes_when_a_change_of_trust_hides_it_from_the_peer(members):
    a, b = await members("ab", rules={"no": {"deny": "agent.trust == 'verified'"}})
    await a.share("weather")
    await b.follow(a)
    await b.lists("weather@a")
    record = await a.directory.registry.record("weather", whole=True)
    await a.directory.registry.save([(record, replace(record, trust="verified"))])
    await b.lists()


async def test_a_listing_without_end_is_given_up(members, link_to):
    a, b = await members("ab")
    await a.share("weather")
    await b.follow(link := await link_to(a), quota=2)
    await b.lists("weather@a")
    item = next(it for it in link.seen if it.name)
    statement = wire.read(wire.Statement, item.statement.body)
    follower, signer = b.node.federation.followers["a"], a.node.site.signer
    await follower.close()
    with pytest.raises(wire.Refused, match="quota"):
        for count in range(10):
            again = replace(item, id=str(count), statement=wire.sign(replace(statement, id=str(count)), signer))
            await follower._absorb(wire.Page(item.origin, "on", [again], begins=not count, more=True))


async def test_a_peer_cannot_flood_and_its_state_is_shown(members, cli):
    a, b = await members("ab")
    for name in "one", "two", "three":
        await a.share(name)
    await b.follow(a, quota=2)
    await b.says("a", state="up", entries=2, refused=1, last_refusal="quota")
    await b.follow(a, key="not-a-known-key")
    await b.says("a", state="down")
    shown = await asyncio.to_thread(cli, "peers", "--url", b.url, "--key", b.admin)
    assert "does not know this node's `key`" in " ".join(shown.out.split())
    assert (await b.get("/api/peers", KEY)).status_code == 403
    await b.follow(a)
    await b.lists("one@a", "three@a", "two@a")


def test_a_bad_name_for_a_peer_is_refused_with_its_line(tmp_path):
    (path := tmp_path / "sova.yaml").write_text("peers:\n  a@b: {url: https://a.example, key: k}\n")
    with pytest.raises(ConfigError, match=r"sova.yaml:2: .*peer's name"):
        load(path)


async def test_a_node_with_peers_needs_keys(start):
    async with start(callers={}, peers={"a": {"url": f"http://127.0.0.1:{free_port_pair()}", "key": "k"}}) as desk:
        assert (await desk.get("/api/agents")).status_code == 401


async def test_a_search_goes_on_to_peers_that_have_public_agents(members):
    a, b = await members("ab")
    await a.share("ours")
    await b.follow(a)
    await b.lists("ours@a")

    async def search(federation):
        body = {"query": {"text": "forecasts"}, "federation": federation}
        return (await b.request("POST", "/ard/search", json=body)).json()

    assert (await search("referrals"))["referrals"] == []
    await a.share("open", visibility="public")
    await b.lists("open@a", "ours@a")
    await a.follow(b, refer=True)
    assert {it["identifier"].split(":")[-1][:4] for it in (await search("auto"))["results"]} == {"open"}
    assert [it["url"] for it in (await search("referrals"))["referrals"]] == [f"{a.url}/ard/search"]
    await a.stop()
    assert (await search("auto"))["results"] == []


async def test_a_consortium_finds_and_calls_a_members_agent(members, stock):
    a, b, c = await members("abc", publish=PASSED_ON)
    await a.configure(agents={"booking": {"url": stock.url, "visibility": "federated"}})
    await b.follow(a)
    await c.follow(b)
    await c.lists("booking@a@b")
    assert stock.url not in (await c.get("/agents/booking@a@b/.well-known/agent-card.json", KEY)).text

    async def call(method, key=KEY, at=c, agent="booking@a@b", **params):
        return (await at.rpc(agent, method, params, key)).json()["result"]

    def state(task):
        return task["status"]["state"].removeprefix("TASK_STATE_")

    asked = (await call("SendMessage", message=message("ask")))["task"]
    assert state(asked) == "INPUT_REQUIRED"
    done = (await call("SendMessage", message=message("Oslo", taskId=asked["id"])))["task"]
    assert (state(done), done["artifacts"][0]["parts"]) == ("COMPLETED", [{"text": "Oslo"}])

    streamed = await c.rpc("booking@a@b", "SendStreamingMessage", {"message": message("chunks 3 0.05")}, KEY)
    assert all(f'"text":"{it} "' in streamed.text for it in range(3))
    chat = {"model": "booking@a@b", "messages": [{"role": "user", "content": "hello"}]}
    answer = await c.request("POST", "/v1/chat/completions", KEY, json=chat)
    assert answer.json()["choices"][0]["message"]["content"].startswith("hello\n")
    tool = {"name": "call_agent", "arguments": {"agent": "booking@a@b", "message": "by MCP"}}
    rpc = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": tool}
    accept = {"accept": "application/json, text/event-stream"}
    assert "by MCP" in (await c.request("POST", "/mcp", KEY, accept, json=rpc)).text

    async def at_origin():
        return (await a.read("tasks", a.admin))["tasks"]

    async def origin_has(wanted):
        return wanted in json.dumps(await at_origin()).lower()

    at_once = {"returnImmediately": True}
    working = (await call("SendMessage", message=message("work 60"), configuration=at_once))["task"]
    await until(lambda: origin_has("working"))
    await c.stop()
    await c.start()
    await until(lambda: c.directory.get("booking@a@b"))
    assert state(await call("CancelTask", id=working["id"])) == "CANCELED"
    await until(lambda: origin_has("canceled"))

    same = message("hello")
    for key in KEY, KEY, "the-key-of-bob":
        await call("SendMessage", key, message=same)
    owners = [it["owner"] for it in await at_origin()]
    assert (len(owners), len(set(owners))) == (7, 2)
    assert not [it for it in owners if "alice" in it or "bob" in it]

    looping = await c.send("booking@a@b", KEY, {"sova-on-behalf-of": f"sova-{'0' * 32}-7"})
    assert "in a loop" in looping.text
    assert looping.status_code == 403
    assert (await c.read("agents/booking@a@b"))["availability"] == "up"
    await a.configure(rules={"no": {"deny": "caller.on_behalf_of != ''"}})
    assert (await c.send("booking@a@b", KEY)).status_code == 404
    assert len(await at_origin()) == 7


async def test_an_agent_that_has_been_called_is_still_found_in_a_partition(members, link_to, stock):
    a, b = await members("ab")
    await a.configure(agents={"booking": {"url": stock.url, "visibility": "federated"}})
    await b.follow(link := await link_to(a))
    await b.lists("booking@a")
    assert "TASK_STATE_COMPLETED" in (await b.send("booking@a", KEY)).text
    link.cut = True
    await b.says("a", state="down")
    await b.directory.roster.refresh(b.directory.get("booking@a"))
    assert await b.find() == ["booking@a"]


async def test_a_call_whose_answer_is_lost_is_sent_again_and_run_once(members, link_to, stock):
    a, b = await members("ab")
    await a.configure(agents={"booking": {"url": stock.url, "visibility": "federated"}})
    await b.follow(link := await link_to(a))
    await b.lists("booking@a")
    link.answers_to_lose = 1
    assert "TASK_STATE_COMPLETED" in (await b.send("booking@a", KEY)).text
    assert (link.answers_to_lose, len((await a.read("tasks", a.admin))["tasks"])) == (0, 1)
