"""The well-known documents, read from other servers and served by a node."""

import json

import httpx
import pytest
from a2a.client import A2ACardResolver

from sova import formats
from sova.discovery import mechanism
from sova.discovery.documents import catalogs
from sova.discovery.merging import merge
from sova.discovery.pacing import Turns
from sova.protocols.site import Site
from tests.directory.desk import MCP_SERVER, NOWHERE, PEER, THING, TRANSLATOR, WEATHER, card
from tests.peers.discovering import survey
from tests.peers.website import Answer

A2A = "application/a2a-agent-card+json"
OF_ONE = ("agent-card.json", "agent.json", "mcp/server-card.json", "wot", "agents.json")
OF_MANY = ("ard.json", "ai-catalog.json", "api-catalog", "agent-descriptions", "agent-discovery.json")


def entry(name, url, kind=A2A):
    return {"identifier": f"urn:air:example.com:agent:{name}", "displayName": name, "type": kind, "url": url}


def catalog(*entries):
    return {"specVersion": "1.0", "entries": list(entries)}


def collection(*urls, **fields):
    items = [{"@type": "ad:AgentDescription", "name": "listed", "@id": it} for it in urls]
    return {"@type": "CollectionPage", "items": items, **fields}


def names(findings):
    return sorted(it.sighting.description.name for it in findings.seen)


SERVICE = {"name": "Weather", "description": "Forecasts.", "endpoint": NOWHERE, "auth": "x-key", "governance": "none"}
FLOWS = {"agentsJson": "0.1.0", "info": {"title": "Weather"}, "sources": [], "flows": []}


@pytest.mark.parametrize(
    ("via", "path", "document"),
    [
        ("a2a-card", "/.well-known/agent-card.json", WEATHER),
        ("a2a-card", "/.well-known/agent.json", WEATHER),
        ("a2a-card", "/.well-known/agent.json", catalog(entry("w", "/card"))),
        ("ai-catalog", "/.well-known/ard.json", {"entries": [entry("w", "../card")]}),
        ("ai-catalog", "/.well-known/ai-catalog.json", catalog({"identifier": "urn:air:a.b:w", "data": WEATHER})),
        ("api-catalog", "/.well-known/api-catalog", {"linkset": [{"anchor": "/", "item": [{"href": "/card"}]}]}),
        ("api-catalog", "/.well-known/api-catalog", {"linkset": [{"anchor": NOWHERE, "service-desc": "/card"}]}),
        ("mcp-card", "/.well-known/mcp/server-card.json", MCP_SERVER | {"title": "Weather"}),
        ("agent-descriptions", "/.well-known/agent-descriptions", collection("/card")),
        ("adp", "/.well-known/agent-discovery.json", {"agent_discovery_version": "0.1", "services": [SERVICE]}),
        ("wot", "/.well-known/wot", THING | {"title": "Weather"}),
        ("agents-json", "/.well-known/agents.json", FLOWS),
        ("robots", "/robots.txt", "User-agent: *\nDisallow:\nAgentmap: /card # The catalogue\n"),
        ("document", "/", '<html><head><link href="card" rel="nofollow ARD"><link rel="icon" href="/x"></head>'),
        ("document", "/", Answer("<p>", headers=[("Link", "</x>; rel=icon"), ("Link", '</card>; rel="api-catalog"')])),
    ],
)
async def test_a_domain_is_read_through_each_document(website, via, path, document):
    website.pages = {path: document, "/card": WEATHER}
    found = await survey(website.url.removeprefix("http://"), via=via)
    assert ([it.mechanism for it in found.seen], names(found), found.problems) == ([via], ["Weather"], [])
    about = found.seen[0].sighting.description
    assert [it.name for it in formats.read(about.original)] == ["Weather"]
    assert "/x" not in website.paths


async def test_nested_catalogues_and_pages_are_followed(website):
    website.pages = {
        "/top.json": catalog(entry("more", "/inner", "application/ai-catalog+json"), entry("w", "/weather")),
        "/inner": catalog(entry("pages", "/page0", "application/json")),
        "/weather": WEATHER,
        "/translator": TRANSLATOR,
        **{f"/page{n}": collection(next=f"/page{n + 1}") for n in range(9)},
        "/page9": collection("/translator"),
    }
    found = await survey(f"{website.url}/top.json", via="document")
    assert (names(found), found.problems) == (["Translator", "Weather"], [])


async def test_pages_that_go_round_are_read_once(website):
    website.pages = {"/a": collection("/card", next="/b"), "/b": collection(next="/a"), "/card": WEATHER}
    found = await survey(f"{website.url}/a", via="document")
    assert (names(found), website.paths.count("/a")) == (["Weather"], 1)
    assert "circle" in found.problems[0].text


async def test_an_entry_stands_in_for_a_document_that_cannot_be_had(website):
    gone, skill = entry("Gone", "/gone"), entry("Skill", "/skill.md", "application/ai-skill+md")
    website.pages["/c.json"] = catalog(gone, skill, entry("Local", "file:///nowhere/card.json"))
    found = await survey(f"{website.url}/c.json", via="document")
    assert (names(found), website.paths) == (["Gone", "Local", "Skill"], ["/c.json", "/gone"])
    assert [(it.where, it.text) for it in found.problems] == [(f"{website.url}/gone", "there is no such document")]


async def test_a_card_that_says_localhost_means_where_it_was_fetched(website):
    website.pages["/.well-known/agent-card.json"] = card("Boxed", "In a container.", "http://0.0.0.0:9999/rpc")
    [seen] = (await survey(website.url, via="a2a-card")).seen
    assert [it.url for it in seen.sighting.description.interfaces] == [f"{website.url}/rpc"]


async def test_cards_are_looked_for_beneath_an_agents_address(website):
    website.pages = {"/a/.well-known/agent-card.json": WEATHER, "/m/mcp/server-card": MCP_SERVER}
    assert names(await survey(f"{website.url}/a")) == ["Weather"]
    assert names(await survey(f"{website.url}/m/mcp")) == ["com.example/ledger"]


@pytest.mark.parametrize("otherwise", [Answer(status=403), Answer("<html>One page for every path</html>")])
async def test_an_unclear_answer_is_a_problem_only_if_nothing_was_found(website, otherwise):
    website.otherwise = otherwise
    assert (await survey(website.url, via="a2a-card")).problems
    website.pages["/.well-known/agent.json"] = WEATHER
    found = await survey(website.url)
    assert (names(found), found.problems) == (["Weather"], [])


@pytest.fixture
async def desk(start):
    async with start() as desk:
        await desk.put("weather", WEATHER, visibility="public")
        await desk.put("secret", card("Secret", "Private."))
        await desk.put("shared", card("Shared", "For peers."), visibility="federated")
        await desk.put("waiting", card("Waiting", "Held."), visibility="public", verify=True)
        yield desk


async def test_only_public_agents_are_published_and_never_their_addresses(desk):
    paths = [f"/.well-known/{it}" for it in (*OF_ONE, *OF_MANY)] + ["/agents/weather/mcp/server-card"]
    for path in [*paths, *(f"/descriptions/weather/{it}" for it in formats.names())]:
        for key in (None, PEER, desk.admin) if path in paths else [None]:
            text = (await desk.get(path, key)).raise_for_status().text.lower()
            assert "weather" in text, path
            assert [
                it for it in ('secret"', "shared", "waiting", "backend.invalid") if it in text.replace("issecret", "")
            ] == []
    for name in ("secret", "shared", "waiting", "absent"):
        for path in (f"/descriptions/{name}/a2a", f"/agents/{name}/mcp/server-card"):
            answer = await desk.get(path, desk.admin)
            assert (answer.status_code, f"there is no agent '{name}'" in answer.text) == (404, True)


async def test_each_document_leads_a_stranger_to_the_same_agent(desk):
    own = [name for name, it in mechanism.installed().items() if ".documents." in it.value]
    looks = {via: await survey(desk.url, via=via) for via in own if via not in ("descriptions", "document", "file")}
    assert {via: (set(names(it)), it.problems) for via, it in looks.items()} == dict.fromkeys(looks, ({"Weather"}, []))
    [agent] = merge(seen for it in looks.values() for seen in it.seen)
    assert (agent.endpoint.url, agent.description.format) == (f"{desk.url}/agents/weather", "a2a")


async def test_the_official_resolver_reads_the_card_at_the_root(desk):
    async with httpx.AsyncClient(trust_env=False) as http:
        found = await A2ACardResolver(http, desk.url).get_agent_card()
    assert (found.name, found.supported_interfaces[0].url) == ("Weather", f"{desk.url}/agents/weather")


async def test_of_several_agents_only_a_chosen_public_one_stands_for_the_node(start):
    publish = {"a2a-card": {"agent": "translator"}, "agents-json": {"agent": "secret"}, "adp": False}
    async with start(publish=publish) as desk:
        await desk.put("weather", WEATHER, visibility="public")
        await desk.put("translator", TRANSLATOR, visibility="public")
        await desk.put("secret", card("Secret", "Private."))
        assert (await desk.get("/.well-known/agent.json")).json()["name"] == "Translator"
        for path in ("mcp/server-card.json", "agents.json", "agent-discovery.json"):
            assert (await desk.get(f"/.well-known/{path}", desk.admin)).status_code == 404


async def test_documents_have_the_headers_that_their_texts_require(desk):
    head = await desk.request("HEAD", "/.well-known/api-catalog")
    assert head.links["api-catalog"]["url"] == f"{desk.url}/.well-known/api-catalog"
    assert head.headers["content-type"] == 'application/linkset+json; profile="https://www.rfc-editor.org/info/rfc9727"'
    answer = await desk.get("/mcp/server-card")
    assert answer.json()["remotes"][0]["url"] == f"{desk.url}/mcp"
    assert answer.headers["content-type"] == "application/mcp-server-card+json"
    assert answer.headers["access-control-allow-origin"] == "*"
    assert (await desk.get("/mcp/server-card", headers={"If-None-Match": answer.headers["etag"]})).status_code == 304
    assert (
        "If-None-Match" in (await desk.request("OPTIONS", "/mcp/server-card")).headers["access-control-allow-headers"]
    )
    assert (await desk.request("POST", "/mcp/server-card")).status_code == 404
    assert (await desk.get("/descriptions/weather/nonsense")).status_code == 400


async def test_each_catalogue_leads_on_to_all_the_public_agents(start, monkeypatch):
    monkeypatch.setattr(catalogs, "PAGE", 1)
    async with start(publish={"ard": False}) as desk:
        for number in range(7):
            await desk.put(f"a{number}", card(f"A{number}", "More pages than links in a row."), visibility="public")
        await desk.put("a0-secret", card("Secret", "Private."))
        for via in ("ai-catalog", "api-catalog", "agent-descriptions", "adp"):
            found = await survey(desk.url, via=via)
            assert (set(names(found)), found.problems) == ({f"A{it}" for it in range(7)}, []), via
        for path in (f"/.well-known/{it}" for it in OF_MANY):
            first = await desk.get(path)
            assert (first.links["next"]["url"] in first.text, "A1" in first.text) == (True, False), path
            assert "next" not in (await desk.get(f"{path}?after=a5")).links
            assert (await desk.get(f"{path}?after=%00")).status_code == 400


async def test_a_document_waits_as_a_stranger_does_and_a_flood_is_refused(desk, monkeypatch):
    waits = []

    async def hold_back(site):
        waits.append(site)

    monkeypatch.setattr(Site, "hold_back_stranger", hold_back)
    paths = [*(f"/.well-known/{it}" for it in OF_MANY), "/descriptions/weather/a2a", "/mcp/server-card"]
    for count, path in enumerate(paths, 1):
        assert ((await desk.get(path)).status_code, len(waits)) == (200, count)
    monkeypatch.setattr(Turns, "opened", Turns(most=0).opened)
    for path in paths:
        assert "too many requests" in (await desk.get(path)).text


async def test_a_node_with_nothing_public_serves_empty_lists_at_its_public_address(start):
    async with start(public_url="https://agents.example.com/sova") as desk:
        found = await survey(desk.url, via="api-catalog")
        assert (found.seen, found.problems, found.unfinished) == ([], [], set())
        await desk.put("weather", WEATHER, visibility="public")
        first = json.loads((await desk.get("/.well-known/ard.json")).text)["entries"][0]
    assert first["identifier"] == "urn:air:agents.example.com:agent:weather"
    assert first["url"] == "https://agents.example.com/sova/agents/weather/.well-known/agent-card.json"
