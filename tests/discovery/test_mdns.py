"""The local link, for real: two network namespaces with a cable between them. No multicast leaves them."""

import asyncio
import importlib.util
import os
from contextlib import ExitStack, aclosing, asynccontextmanager
from pathlib import Path

import pytest
from zeroconf import ServiceInfo, ServiceStateChange
from zeroconf.asyncio import AsyncServiceBrowser, AsyncZeroconf

from bench import Failure
from bench.namespaces import Namespace
from sova.config import Config
from sova.discovery import mdns
from sova.discovery.crawler import Crawler
from sova.discovery.survey import Limits, Survey
from sova.discovery.target import Target
from sova.model.errors import ConfigError
from sova.net.address import Address
from sova.net.client import Client, Route
from sova.net.egress import EgressSettings
from tests.calls.harness import Resolver, until
from tests.directory.desk import TRANSLATOR, WEATHER, card
from tests.operations.calls import KEY
from tests.peers.naming import add_held
from tests.peers.processes import Sova

NEAR, FAR = "10.9.1.1", "10.9.1.2"
CARD = "/.well-known/agent-card.json"
AGENTS = {
    "weather": {"description": WEATHER, "visibility": "public"},
    "secret": {"description": card("secret", "x")},
    "partner": {"description": card("partner", "x"), "visibility": "federated"},
}


@pytest.fixture
def far():
    """The test runs at the near end."""
    with ExitStack() as stack:
        try:
            near, far = stack.enter_context(Namespace()), stack.enter_context(Namespace())
            near.join("near", far, "far", "10.9.1")
        except Failure as failure:
            (pytest.fail if "CI" in os.environ else pytest.skip)(str(failure))
        stack.enter_context(near.entered())
        yield far


@asynccontextmanager
async def neighbour(far):
    """Another host's responder, and the names that it hears of."""
    with far.entered():
        link = AsyncZeroconf([FAR])
    heard = {}

    def hear(zeroconf, service_type, name, state_change):
        heard[name] = state_change is not ServiceStateChange.Removed

    async with link, AsyncServiceBrowser(link.zeroconf, list(mdns.TYPES), [hear]):
        yield link, heard


async def announce(link, kind, name, port, address=FAR, **text):
    info = ServiceInfo(
        kind, f"{name}.{kind}", port, properties=text, server=f"{name}.local.", parsed_addresses=[address]
    )
    await link.async_register_service(info, cooperating_responders=True)
    return info


def is_on_the_link():
    """Whether anything at the near end has mDNS's port."""
    return f":{5353:04X} " in Path("/proc/thread-self/net/udp").read_text()


async def test_a_local_network_is_found_followed_and_called(far, start, mocks, cli, tmp_path):
    with far.entered():
        agent = mocks("Printer")
        agents = AGENTS | {"weather": {"url": agent.url, "visibility": "public"}}
        lab = Sova(tmp_path, {"agents": agents, "anonymous": True, "grpc": False, "publish": {"mdns": True}})
        lab.command[lab.command.index("--listen") + 1] = f"0.0.0.0:{lab.port}"
        lab.start()
    source = {"target": "local", "accept": True, "options": {"mdns": {"wait": "1.3s"}}}
    try:
        async with start(sources={"lab": source}, egress={"allow": ["10.9.1.0/24"]}) as desk:
            assert await until(desk.names) == ["printer"]
            task = (await desk.send("printer", KEY, text="two copies")).json()["task"]
            assert task["artifacts"][0]["parts"] == [{"text": "two copies"}]

            command = "discover", "--local", "--via", "mdns", "--option", "wait=1.3s", "--json"
            [found] = (await asyncio.to_thread(cli, *command)).json["agents"]
            assert (found["title"], found["proofs"]) == ("Printer", [])
            assert found["endpoint"] == f"http://{FAR}:{lab.port}/agents/weather"
            assert "mdns" in found["seen"][0]["mechanisms"]

            async def is_gone():
                return not await desk.names()

            assert await asyncio.to_thread(lab.stop) == 0
            await until(is_gone)
    finally:
        lab.kill()


async def test_a_node_announces_its_public_agents_and_withdraws_them(far, start):
    settings = {"listen": "0.0.0.0:0", "agents": AGENTS}
    async with neighbour(far) as (link, heard), start(**settings) as desk:
        await add_held(desk)
        await desk.put("sth.hospital", TRANSLATOR, visibility="public")
        assert not is_on_the_link()
        await desk.node.reload(Config.read({**settings, "publish": {"mdns": True}}))
        await until(lambda: len(heard) == 2)
        assert is_on_the_link()
        hospital, weather = sorted(heard)
        assert hospital.startswith("sth-hospital-") and weather == f"weather.{mdns.A2A}"
        info = await link.async_get_service_info(mdns.A2A, hospital)
        assert (info.parsed_addresses(), info.port) == ([NEAR], desk.node.site.listen.port)
        assert info.decoded_properties == {"path": f"/agents/sth.hospital{CARD}", "scheme": "http"}

        await desk.put("sth.hospital", TRANSLATOR)
        await until(lambda: heard == {hospital: False, weather: True})
        await desk.node.reload(Config.read(settings))
        await until(lambda: heard == {hospital: False, weather: False})


async def test_a_node_on_loopback_announces_nothing_and_says_why(far, start, caplog):
    async with start(agents=AGENTS, publish={"mdns": True}):
        await until(lambda: "the link cannot reach Sova; set `listen`" in caplog.text)


async def test_a_watcher_is_told_of_each_arrival(far):
    watching = mdns.Mdns().changes(Target("local", "local"), None, mdns.Browsing())
    async with neighbour(far) as (link, _), aclosing(watching):
        await announce(link, mdns.A2A, "late", 1)
        await asyncio.wait_for(anext(watching), 30)


async def test_an_announcement_is_a_hint_that_the_egress_policy_still_judges(far):
    async with neighbour(far) as (link, _):
        await announce(link, mdns.A2A, "printer", 9001)
        await announce(link, mdns.A2A, "inward", 9001, "127.0.0.1")
        client = Client(EgressSettings(), Resolver())
        found = await Survey(Crawler(client, Route()), Limits()).run(Target("local", "local", "mdns"))
        await client.close()
    [it] = found.seen
    assert (it.stands_in, it.sighting.proofs) == (True, frozenset())
    assert [way.url for way in it.sighting.description.interfaces] == [f"http://{FAR}:9001"]
    assert found.problems and all("`egress.allow`" in it.text for it in found.problems)


@pytest.mark.parametrize(
    ("kind", "text", "url", "protocol"),
    [
        ("_a2a", {}, f"http://{FAR}:81{CARD}", "a2a"),
        ("_a2a", {"card": "/c.json", "tls": "1"}, f"https://{FAR}:81/c.json", "a2a"),
        ("_agents", {"proto": "mcp", "path": "/mcp"}, f"https://{FAR}:81/mcp", "mcp"),
        ("_agents", {"proto": "mcp", "path": "/mcp", "desc-ref": "/card"}, f"https://{FAR}:81/card", "mcp"),
        ("_agent", {"proto": "a2a", "desc-ref": "http://elsewhere.test/"}, f"http://{FAR}:81{CARD}", "a2a"),
        ("_wot", {"td": "/td", "type": "Thing"}, f"http://{FAR}:81/td", None),
        ("_a2a", {"path": "@elsewhere.test/"}, None, None),
        ("_a2a", {"path": "/a\r\nHost: b"}, None, None),
    ],
)
def test_an_announcement_leads_only_to_the_host_that_it_names(kind, text, url, protocol):
    lead = mdns.told(f"{kind}._tcp.local.", f"x.{kind}._tcp.local.", Address(FAR, 81), text)
    assert (lead and lead.target.text) == url
    assert (lead and lead.about and lead.about.description.interfaces[0].protocol) == protocol


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"publish.mdns: .*pip install '.\[mdns\]'"):
        Config.read({"publish": {"mdns": True}})
