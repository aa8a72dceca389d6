"""ARD's registry API: served to its own clients, and read as a source."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from sova.discovery.directories import serving
from sova.discovery.directories.ard import partners
from tests.calls.harness import until
from tests.directory.desk import KEY, LOOPBACK, PEER, THING, card
from tests.operations.calls import state
from tests.peers.directories import UNSEEN, Api, accept, discreet, held, populate, titles
from tests.peers.discovering import survey
from tests.peers.processes import ROOT, require
from tests.peers.website import HANG, Answer

A2A, MCP = "application/a2a-agent-card+json", "application/mcp-server-card+json"
URN = "urn:air:agent.localhost"


def search(desk, text="weather", key=None, *, filter=None, **fields):
    return desk.request("POST", "/ard/search", key, json={"query": {"text": text, "filter": filter}, **fields})


def short(entries):
    return [it["identifier"].removeprefix(f"{URN}:") for it in entries]


async def test_only_a_peer_is_shown_more_than_the_public_agents(start):
    async with start() as desk:
        await populate(desk)
        facets = {"resultType": {"facets": [{"field": "displayName"}]}}
        for key in (None, KEY, desk.admin):
            assert short(discreet(await search(desk, key=key))["results"]) == ["agent:weather", "server:weather"]
            assert len(discreet(await desk.get("/ard/agents", key))["items"]) == 4
            assert discreet(await desk.request("POST", "/ard/explore", key, json=facets))["facets"]["displayName"]
            for name in UNSEEN:
                assert (await desk.get(f"/ard/agents/{URN}:agent:{name}", key)).json()["errorCode"] == "NOT_FOUND"
        assert (await search(desk, key="revoked")).json()["errorCode"] == "UNAUTHENTICATED"

        await desk.put("ledger", THING, visibility="federated")
        assert set(short((await search(desk, key=PEER)).json()["results"])) == {
            "agent:weather",
            "server:weather",
            "agent:unseen-federated",
        }
        for entry in (await desk.get("/ard/agents", PEER)).json()["items"]:
            assert (await desk.get(entry["url"].removeprefix(desk.url), PEER)).status_code == 200


async def test_filters_facets_and_pages(start):
    async with start() as desk:
        await populate(desk)
        await desk.put("ledger", THING | {"@type": "money", "sova:protocol": "modbus"}, visibility="public")
        for text, only, expected in [
            ("weather", {"type": MCP}, ["server:weather"]),
            ("weather", {"type": [A2A, "text/x"], "capabilities": ["alerts"]}, ["agent:weather"]),
            ("weather", {"publisher": "elsewhere.example"}, []),
            ("weather", {"trustManifest.attestations.type": "SOC2"}, []),
            ("weather invoices", {"tags": "money"}, ["agent:ledger"]),
        ]:
            assert short(discreet(await search(desk, text, filter=only))["results"]) == expected

        whole = discreet(await search(desk, "weather translates invoices"))["results"]
        assert len(whole) == 5
        assert [it["score"] for it in whole] == sorted((it["score"] for it in whole), reverse=True)
        listed = discreet(await desk.get("/ard/agents"))["items"]
        for size in (1, 2, 3, 5):
            results, items, token = [], [], None
            while token != "":
                page = discreet(await search(desk, "weather translates invoices", pageSize=size, pageToken=token))
                results, token = results + page["results"], page.get("pageToken", "")
            while not items or token:
                page = discreet(await desk.get(f"/ard/agents?pageSize={size}&pageToken={token}"))
                assert len(page["items"]) <= size
                items, token = items + page["items"], page.get("pageToken")
            assert (results, items) == (whole, listed)

        expression = f"type = '{MCP}' AND displayName = 'WEATH' AND createdAfter > '2020-01-01'"
        assert short(discreet(await desk.get(f"/ard/agents?filter={expression}"))["items"]) == ["server:weather"]
        assert discreet(await desk.get("/ard/agents?filter=createdAfter>2999-01-01")) == {"items": []}
        assert discreet(await desk.get(f"/ard/agents/{listed[0]['identifier'].replace(':', '%3A')}")) == listed[0]

        facets = {"resultType": {"facets": [{"field": "type", "limit": 1}, {"field": "tags", "minCount": 2}]}}
        assert discreet(await desk.request("POST", "/ard/explore", json=facets))["facets"] == {
            "type": {"buckets": [{"value": A2A, "count": 3}], "otherCount": 2},
            "tags": {"buckets": [], "otherCount": 0},
        }
        narrowed = await desk.request("POST", "/ard/explore", json=facets | {"query": {"text": "invoices"}})
        assert discreet(narrowed)["facets"]["type"] == {"buckets": [{"value": A2A, "count": 1}], "otherCount": 0}


async def test_a_listing_gives_what_has_been_updated_since_a_time(start):
    async def since(time):
        return {it["displayName"] for it in (await desk.get(f"/ard/agents?filter=updatedAfter>{time}")).json()["items"]}

    async with start() as desk:
        for name in "ab":
            await desk.put(name, card(name, "Works."), visibility="public")
        then = datetime.now(UTC).replace(tzinfo=None).isoformat()
        assert await since(then) == set()
        await desk.put("a", card("a", "Works better."), visibility="public")
        await desk.put("c", card("c", "Works."), visibility="public")
        assert (await since(then), await since("2020-01-01")) == ({"a", "c"}, {"a", "b", "c"})
        await desk.node.directory.registry.entries.purge(lapsed_before=0, changes_kept=1)
        assert await since(then) == {"a", "b", "c"}  # It can no longer tell which.


async def test_bad_requests_are_refused_in_ards_form(start):
    async with start() as desk:
        refused = [
            await search(desk, " "),
            await search(desk, "x" * 3000),
            await search(desk, "x" * 30_000),
            await search(desk, pageSize=0),
            await search(desk, pageToken="-1"),
            await search(desk, federation="all"),
            await search(desk, filter={"tags": [1]}),
            await desk.request("POST", "/ard/search", content=b"[1"),
            await desk.request("POST", "/ard/explore", json={}),
            await desk.get("/ard/search"),
            *[await desk.get(f"/ard/agents?{it}") for it in ("filter=x", "filter=a=b", "orderBy=x", "pageToken=%00")],
        ]
        assert {(it.is_client_error, it.json()["errorCode"]) for it in refused} == {(True, "INVALID_ARGUMENT")}


async def test_a_read_looks_at_a_bounded_number_of_entries(start, monkeypatch):
    monkeypatch.setattr(serving, "MAX_SCANNED", 2)
    monkeypatch.setattr(serving, "PAGE", 2)
    async with start() as desk:
        for name in "abcde":
            await desk.put(name, card(f"agent {name}", "Works."), visibility="public")
        first = discreet(await desk.get("/ard/agents?filter=displayName='agent e'"))
        assert first == {"items": [], "pageToken": "b"}
        assert len(titles(await survey(f"{desk.url}/ard", via="ard"))) == 5
        uncounted = await desk.request("POST", "/ard/explore", json={"resultType": {"facets": [{"field": "type"}]}})
        assert "narrow it" in uncounted.json()["message"]


async def test_a_search_goes_on_to_partners_under_a_deadline(start, monkeypatch):
    monkeypatch.setattr(partners, "DEADLINE", 0.5)
    with Api({"POST /ard/search": lambda *_: HANG}) as slow, Api({"POST /ard/search": lambda *_: [1]}) as odd:
        async with start() as desk, start(data="hotel") as hotel:
            await populate(hotel)
            await desk.put("radar", card("Radar", "Shows the weather."), visibility="public")
            known = [partners.Partner("p", partners.URL(f"{it.url}/ard")) for it in (hotel, slow, odd, desk)]
            monkeypatch.setattr(partners, "of", lambda _: known)

            results = discreet(await search(desk, filter={"type": A2A}))["results"]
            assert {it["displayName"]: it["source"] for it in results} == {
                "Radar": f"{desk.url}/ard",
                "Weather": f"{hotel.url}/ard",
            }
            assert len(discreet(await search(desk, federation="none"))["results"]) == 2
            referred = discreet(await search(desk, federation="referrals"))
            assert (len(referred["results"]), referred["referrals"][0]["url"]) == (2, f"{hotel.url}/ard/search")
            assert [body["federation"] for *_, body in slow.calls] == ["none"]

            del known[1:]
            options = {"ard": {"query": "weather", "federation": "referrals"}}
            assert titles(await survey(f"{desk.url}/ard", via="ard", options=options)) == ["Radar", "Weather"]


async def test_hf_discover_searches_a_node(start, tmp_path):
    program = require(ROOT / ".venv-hf-discover/bin/hf-discover", "`make test` installs it")

    async def run(*arguments):
        environment = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "HOME": str(tmp_path)}
        process = await asyncio.create_subprocess_exec(program, *arguments, "--json", stdout=-1, env=environment)
        output, _ = await process.communicate()
        assert process.returncode == 0
        return json.loads(output)["results"]

    async with start() as desk:
        await populate(desk)
        found = await run("search", "--registry-url", f"{desk.url}/ard", "--kind", "mcp", "weather forecast")
        assert [(it["displayName"], it["type"]) for it in found] == [("Weather", MCP)]
        assert "Weather" in {it["displayName"] for it in await run("navigate", desk.url, "weather forecast")}


async def test_open_search_a_registry_is_found_from_a_domain_searched_and_an_agent_called(start, mock, website):
    async with start(data="open", anonymous=True) as remote:
        mock.card["description"] = "Repeats what it is told."
        await populate(remote)
        await remote.put("echo", url=mock.url, visibility="public")
        registry = {"displayName": "Finder", "type": "application/ai-registry+json", "url": f"{remote.url}/ard/search"}
        entry = {"identifier": "urn:air:example.com:registry:finder", **registry}
        website.pages["/.well-known/ai-catalog.json"] = {"specVersion": "1.0", "entries": [entry]}

        options = {"ard": {"query": "repeat what I say", "filter": {"type": A2A}}}
        source = {"target": website.url.removeprefix("http://"), "options": options}
        async with start(egress=LOOPBACK, sources={"open": source}) as desk:
            assert await until(lambda: held(desk)) == ["mock"]
            assert (await desk.send("mock", KEY)).status_code == 404
            await accept(desk, "mock")
            [name] = await desk.find("repeat")
            answer = await desk.send(name, KEY, text="Anyone there?")
        assert (state(answer), len(mock.posts)) == ("COMPLETED", 1)
        assert "Anyone there?" in answer.text


def results_of(*names, **fields):
    entries = [{"identifier": f"urn:air:a.example:agent:{it}", "data": card(it, "Works."), "score": 9} for it in names]
    return {"results": entries, "items": entries, **fields}


@pytest.mark.parametrize(
    ("route", "answer", "found", "problem"),
    [
        ("GET /agents", results_of("a", pageToken="again"), {"a"}, "go round in a circle"),
        ("GET /agents", Answer(status=503), set(), "HTTP status 503"),
        ("GET /agents", {"items": 7}, set(), "no list of items"),
        ("POST /search", results_of("a"), set(), "give `ard` a `query`"),
    ],
)
async def test_a_listing_that_may_be_incomplete_is_a_problem(route, answer, found, problem):
    with Api({route: lambda *_: answer}) as registry:
        findings = await survey(registry.url, via="ard")
    assert {it.sighting.description.name for it in findings.seen} == found
    assert problem in findings.problems[0].text
    assert findings.unfinished


async def test_a_search_stops_at_its_limit_and_completes_bare_identifiers():
    [whole] = results_of("c")["results"]
    pages = {None: results_of("a", "b", pageToken="2"), "2": {"results": [{"identifier": "c"}] * 2, "pageToken": "3"}}
    routes = {"POST /search": lambda _, body: pages[body.get("pageToken")], "GET /agents/c": lambda *_: whole}
    with Api(routes) as registry:
        findings = await survey(registry.url, via="ard", options={"ard": {"query": "work", "limit": 3}})
    assert (titles(findings), len(findings.seen)) == (["a", "b", "c"], 3)
    assert all(b"score" not in it.sighting.description.original for it in findings.seen)
