"""What a node publishes in DNS, as BIND holds it and as the reference clients find it."""

# ruff: noqa: F811 - fixtures are imported

import asyncio
from contextlib import asynccontextmanager

import aid_py
import pytest

from sova.config import Config
from sova.discovery.dns import update, zone
from sova.discovery.dns.zone import label_of
from sova.model.errors import ConfigError
from tests.calls.harness import until
from tests.directory.desk import LOOPBACK, THING, TRANSLATOR, WEATHER, card
from tests.operations.calls import KEY as ALICE
from tests.peers.bind import KEY, OTHER_KEY, Primary, Validator
from tests.peers.naming import add_held, clients, domain, look, primary, seen, validator  # noqa: F401
from tests.peers.processes import free_port_pair

HOSTILE = 'a "quote"; k=x\\\n@ 1 IN A 192.0.2.1\n$INCLUDE keys ) ( \x00\x1b' + "é" * 400
ODD_NAME = "Odd.name_@" + "x" * 90
UNLISTED = ("secret", "partner", "held", "backend.invalid")


def public(description):
    return {"description": description, "visibility": "public"}


AGENTS = {
    "weather": public(WEATHER | {"skills": [{"id": "forecast", "name": "Forecast", "description": "x", "tags": []}]}),
    "thing": public(THING | {"sova:protocol": "modbus"}),
    "secret": {"description": card("secret", "x")},
    "partner": {"description": card("partner", "x"), "visibility": "federated"},
}


@pytest.fixture
def node(start, authority, primary, domain):
    """At https://localhost, on one port however often it is started."""
    port, tls = free_port_pair(), authority.issue("localhost")

    def settings(agents=AGENTS, **dns):
        dns = {"zone": "signed.test", "domain": domain, "server": primary.address, "key": KEY, "ttl": 1, **dns}
        reached = {"listen": f"127.0.0.1:{port}", "public_url": f"https://localhost:{port}", "tls": tls}
        return {"agents": agents, "publish": {"dns": dns}, **reached}

    @asynccontextmanager
    async def node(*arguments, data="data", **dns):
        async with start(data=data, **settings(*arguments, **dns)) as desk:
            await add_held(desk)
            yield desk

    node.url, node.settings = f"https://localhost:{port}", settings
    return node


async def stop(desk):
    """As on SIGTERM."""
    await desk.http.aclose()
    await desk.node.drain()


def listed(primary, domain):
    answer = primary.ask(f"_index._agents.{domain}", "TXT").answer
    return b"".join(answer[0][0].strings).decode().removeprefix("agents=").split(",") if answer else []


async def settled(primary, domain, *labels):
    """The last pointer is written after the index."""
    await until(lambda: listed(primary, domain) == sorted(f"{it}:a2a" for it in labels))
    await until(lambda: bool(primary.ask(f"_entries._agents.{domain}", "SVCB").answer) == bool(labels))


async def check_clients(clients, domain, url):
    agents = await clients.dns_aid(domain)
    weather = agents["weather"]
    assert agents.keys() == {"weather", label_of(ODD_NAME)}
    assert (weather.endpoint_url, weather.protocol.value, weather.capabilities) == (url, "a2a", ["forecast"])
    assert weather.agent_card.name == "Weather"
    for name, uri in {domain: "mcp", f"weather.{domain}": "agents/weather"}.items():
        record = await clients.aid(name)
        assert (record["uri"], record["domain_bound"]) == (f"{url}/{uri}", True)
    odd = await clients.aid(f"{label_of(ODD_NAME)}.{domain}")
    assert (odd["uri"], odd["domain_bound"]) == (f"{url}/agents/{ODD_NAME}", True)
    assert odd["desc"].startswith('a "quote", k=x\\ @ 1 IN A')


ODD = {ODD_NAME: public(card(HOSTILE, HOSTILE, version=HOSTILE, skills=[{"id": HOSTILE, "name": "n", "tags": []}]))}


async def test_the_reference_clients_find_what_was_published_by_update(node, primary, validator, domain, clients, look):
    async with node(AGENTS | ODD, legacy=True, digests=True):
        await settled(primary, domain, "weather", label_of(ODD_NAME))
        await check_clients(clients.use(validator), domain, node.url)
        assert (await clients.dns_aid(domain))["weather"].cap_sha256_verified
        assert not [it for it in primary.dump(domain) if any(word in it for word in (*UNLISTED, "thing"))]

        assert seen(await look(domain, schemes="dns-aid"))["Weather"] == {"tls", "dnssec", "digest"}
        assert seen(await look(domain, schemes="ard"))["Weather"] >= {"tls"}
        proofs = seen(await look(f"weather.{domain}"))
        assert proofs == {"Weather": {"tls", "dnssec", "digest", "endpoint-proof", "signed-record"}}

        primary.delete(f"weather.{domain}")
        assert (await clients.use(primary).dns_aid(domain, allow_legacy=True))["weather"].legacy_resolved


async def test_the_reference_clients_find_what_was_published_by_zone_file(
    node, domain, clients, cli, tmp_path, authority
):
    async with node(AGENTS | ODD, server=None, key=None) as desk:
        reach = "--url", node.url, "--key", desk.admin, "--ca", authority.file
        code, text, _ = await asyncio.to_thread(cli, "dns", "zone", *reach)
        assert code == 0
        assert text.isascii() and all(it.split()[0].endswith(f".{domain}.") for it in text.splitlines())
        assert not [word for word in UNLISTED if word in text]
        with Primary(tmp_path, {"signed.test": text}) as server, Validator(tmp_path, server) as resolver:
            assert server.dump(domain) == sorted(text.splitlines())
            await check_clients(clients.use(resolver), domain, node.url)

        elsewhere = (await asyncio.to_thread(cli, "dns", "zone", "Bücher.test", *reach)).out
        assert f'_agent.xn--bcher-kva.test. 1 IN TXT "v=aid2;u={node.url}/mcp;' in elsewhere
        assert ";k=" not in elsewhere  # Sova would refuse to prove it for that domain.
        assert "expected a domain" in (await asyncio.to_thread(cli, "dns", "zone", "a b", *reach)).err
        assert [(await desk.get("/api/dns/zone", key)).status_code for key in (None, ALICE)] == [401, 403]


async def test_the_command_and_a_source_find_what_another_node_publishes(
    node, start, primary, validator, domain, cli, authority, monkeypatch
):
    monkeypatch.setenv("SOVA_NAME_SERVER", validator.address)
    # An origin that the operator did not name is checked against the system's authorities, which aiohttp reads once.
    monkeypatch.setattr("aiohttp.connector._SSL_CONTEXT_VERIFIED", authority.client())
    async with node() as publisher:
        await settled(primary, domain, "weather")
        how = "--via", "dns", "--option", "fallback=false", "--allow", "127.0.0.1", "--json"
        [found] = (await asyncio.to_thread(cli, "discover", f"weather.{domain}", *how)).json["agents"]
        assert (found["endpoint"], "dnssec" in found["proofs"]) == (f"{node.url}/agents/weather", True)

        source = {"target": domain, "via": "dns", "accept": True}
        source["options"] = {"schemes": "dns-aid", "server": primary.address}  # Which caches nothing.
        async with start(data="finder", sources={"dns": source}, egress=LOOPBACK) as finder:
            assert await until(finder.names) == ["weather"]
            await publisher.node.reload(Config.read(node.settings({})))
            await settled(primary, domain)
            await finder.request("POST", "/api/sources/dns/refresh", finder.admin)
            assert await finder.names() == []


async def test_records_follow_the_directory_and_go_with_the_setting(node, primary, domain):
    async with node({}) as desk:
        await desk.put("one", WEATHER, visibility="public")
        await desk.put("two", TRANSLATOR, visibility="public", ttl=60)
        await settled(primary, domain, "one", "two")
        await desk.put("one", WEATHER | {"version": "2.0.0"}, visibility="public")
        await until(lambda: "version=2.0.0" in str(primary.ask(f"one.{domain}", "TXT")))
        assert len(primary.ask(f"one.{domain}", "TXT").answer[0]) == 1
        await desk.pass_time(100)
        await settled(primary, domain, "one")
        await desk.put("one", WEATHER, visibility="federated")
        await until(lambda: not primary.dump(domain))

        await desk.put("one", WEATHER, visibility="public")
        await settled(primary, domain, "one")
        await desk.node.reload(Config.read(node.settings({}) | {"publish": {}}))
        assert primary.dump(domain) == []


async def test_a_restart_removes_what_is_left_over_and_nothing_of_anyone_elses(node, primary, domain, caplog):
    primary.add(f"www.{domain}", "A", "192.0.2.1")
    primary.add(f"_agent.{domain}", "TXT", '"v=aid2;u=https://own.test/mcp;p=mcp"')
    async with node({"partners": public(WEATHER)}, key=OTHER_KEY, data="other") as desk:
        await settled(primary, domain, "partners")
        await stop(desk)
    theirs = primary.dump(domain)
    async with node({"old": public(WEATHER), "www": public(WEATHER), "partners": public(TRANSLATOR)}) as desk:
        await until(lambda: "'_entries' is not published" in caplog.text.rpartition("'www' is not")[2])
        await stop(desk)
    assert primary.ask(f"old.{domain}", "SVCB").answer
    primary.add(f"old.{domain}", "TXT", '"a note"')

    async with node({"new": public(TRANSLATOR)}, data="lost"):
        await until(lambda: primary.ask(f"new.{domain}", "SVCB").answer)
        assert not primary.ask(f"old.{domain}", "SVCB").answer
    assert primary.dump(domain) == sorted([*theirs, f'old.{domain}. 0 IN TXT "a note"'])


async def test_a_refused_key_is_reported_without_its_secret(node, primary, domain, caplog):
    async with node(key=KEY | {"secret": OTHER_KEY["secret"]}):
        await until(lambda: "it refuses the key" in caplog.text)
    assert OTHER_KEY["secret"] not in caplog.text
    assert primary.dump(domain) == []


async def test_a_server_that_was_down_is_caught_up_within_the_limit(node, domain, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(update, "RETRY", 0.05)
    monkeypatch.setattr(zone, "MAX_AGENTS", 30)
    server, names = Primary(tmp_path, {"plain.test": ""}), [f"agent-number-{it:02}" for it in range(32)]
    where = {"zone": "plain.test", "domain": "a.plain.test", "server": server.address}
    async with node(dict.fromkeys(names, public(WEATHER)), **where) as desk:
        await until(lambda: "does not answer" in caplog.text)
        with server:
            await settled(server, "a.plain.test", *names[:30])
            await stop(desk)


async def test_the_mirrors_serve_clients_that_find_nothing_in_dns(node, domain, clients, look, tmp_path):
    async with node(server=None, key=None, agent="weather") as desk:
        host = node.url.removeprefix("https://")
        with Primary(tmp_path, {".": ""}) as empty:
            record = await clients.use(empty).aid(host, fallback=True)
        assert (record["uri"], record["domain_bound"]) == (f"{node.url}/agents/weather", True)
        proofs = seen(await look(node.url, fallback=True))
        assert proofs == {"Weather": {"tls", "endpoint-proof", "signed-record"}}

        for path in ("/.well-known/agent", "/.well-known/agent-dns.json"):
            for label in ("weather", "secret", "partner", "held", "thing", "absent"):
                answer = await desk.http.get(node.url + path, headers={"Host": f"{label}.{domain}"})
                assert answer.status_code == (200 if label == "weather" else 404)
                assert "backend.invalid" not in answer.text
    async with node(server=None, key=None, agent="secret") as desk:
        assert (await desk.http.get(f"{node.url}/.well-known/agent")).status_code == 404


async def test_a_node_vouches_only_for_its_own_names_and_public_agents(node, primary, domain, clients):
    async with node() as desk:
        await settled(primary, domain, "weather")
        [[copied]] = primary.ask(f"_agent.weather.{domain}", "TXT").answer
        primary.add("_agent.copy.plain.test", "TXT", copied.to_text())
        with pytest.raises(aid_py.AidError, match="PKA response"):
            await clients.use(primary).aid("copy.plain.test")

        async def ask(path, name=None, asked='aid-pka=();nonce="n"'):
            headers = {"Accept-Signature": asked} | ({"AID-Domain": name} if name else {})
            answer = await desk.http.get(node.url + path, headers=headers)
            assert ("signature" in answer.headers) == (answer.status_code == 200)
            return answer.status_code

        assert [await ask("/agents/weather"), await ask("/mcp"), await ask("/mcp", domain)] == [200] * 3
        for name in ("secret", "partner", "held", "absent"):
            assert [await ask(f"/agents/{name}"), await ask(f"/agents/{name}", f"{name}.{domain}")] == [403, 403]
        assert [await ask("/agents/weather", domain), await ask("/api/keys"), await ask("/mcp?x", domain)] == [403] * 3
        assert await ask("/mcp", asked="aid-pka=(") == 400


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"server": "192.0.2.1", "key": KEY}, "`zone` is missing"),
        ({"zone": "a.test", "server": "192.0.2.1"}, "both `server` and `key`"),
        ({"zone": "a.test", "domain": "ba.test"}, "dns.domain: it must be the zone"),
        ({"zone": "a test"}, "dns.zone: expected a domain"),
        ({"zone": "a.test", "server": "a b", "key": KEY}, "dns.server: expected a name server"),
        ({"zone": "a.test", "server": "ns.a.test", "key": KEY | {"secret": "hunter2!"}}, "key.secret: expected base64"),
    ],
)
def test_a_wrong_setting_is_named(given, complaint):
    with pytest.raises(ConfigError, match=complaint) as refusal:
        Config.read({"publish": {"dns": given}})
    assert "hunter2" not in str(refusal.value)
