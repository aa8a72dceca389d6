"""Directories that Sova only reads, as mocks that follow their servers' source."""

from decimal import Decimal

import pytest

from sova import formats
from sova.discovery.merging import merge
from sova.formats import oasf
from tests.directory.desk import KEY, LOOPBACK, THING, WEATHER
from tests.operations.calls import state
from tests.peers.directories import Api, a2a_registry, titles
from tests.peers.discovering import survey
from tests.peers.website import Answer


async def test_the_a2a_registry_is_paged_and_its_health_checks_are_left_out():
    with a2a_registry(120) as registry:
        findings = await survey(f"{registry.url}/api", via="a2a-registry")
        assert len(titles(findings)) == 120
        about = findings.seen[0].sighting.description
        assert (about.format, about.interfaces[0].url) == ("a2a", "https://agent-0.example/rpc")
        assert b"last_health_check" not in about.original
        options = {"a2a-registry": {"search": "Agent 119"}}
        assert titles(await survey(registry.url, via="a2a-registry", options=options)) == ["Agent 119"]


def record(name):
    return formats.write(formats.read_value(WEATHER | {"name": name})[0], "oasf").document


async def test_a_record_from_ads_must_have_the_cid_that_it_was_listed_by():
    records = {oasf.cid(it): it for it in map(record, ("One", "Two", "Three"))}
    one, two, three = [{"identifier": f"urn:ai:org.agntcy:cid:{it}"} for it in records]
    pages = {None: {"results": [one, two], "nextPageToken": "more"}, "more": {"results": [three], "nextPageToken": ""}}
    routes = {f"GET /v1/agents/{cid}/export": lambda *_, it=it: it for cid, it in records.items()}
    routes["GET /v1/agents"] = lambda query, _: pages[query.get("pageToken")]
    routes["POST /v1/search"] = lambda _, body: {"results": [three]} if body["query"] == "third" else {}
    with Api(routes) as ads:
        for query, expected in {"": ["One", "Three", "Two"], "third": ["Three"], "none": []}.items():
            findings = await survey(ads.url, via="ads", options={"ads": {"query": query}})
            assert titles(findings) == expected
            assert all(it.sighting.proofs == {"digest"} for it in findings.seen)
        next(iter(records.values()))["description"] = "Altered."
        findings = await survey(ads.url, via="ads")
    assert len(findings.seen) == 2
    assert "is not the one" in findings.problems[0].text


def test_a_record_is_hashed_as_go_writes_it():
    value = {"😀": [1.0, 1e21, 1e-7, -0.0, 2**53 + 1, Decimal("0.10")], "\uff5e": "<a&b>\u2028é\n\x01", "a": None}
    expected = (
        '{"a":null,"\uff5e":"\\u003ca\\u0026b\\u003e\\u2028é\\n\\u0001","😀":[1,1e+21,1e-7,-0,9007199254740992,0.1]}'
    )
    assert oasf.canonical(value) == expected.encode()
    with pytest.raises(formats.Unusable):
        oasf.cid({"a": 10**400})


async def test_an_exported_record_keeps_its_cid(start):
    async with start() as desk:
        await desk.put("weather", WEATHER, visibility="public")
        answer = await desk.get("/oasf/weather")
        assert answer.headers["etag"] == f'"{oasf.cid(answer.json())}"'
        assert answer.headers["etag"].startswith('"baearei')
        await desk.patch("weather", load=0.5)
        assert (await desk.get("/oasf/weather")).content == answer.content
        assert "." in answer.json()["created_at"]  # The entry's time, and not the request's.


async def test_an_agentdns_name_is_resolved_and_called_through_its_resolver(start):
    name = "agentdns://acme/search/papers"
    tool = {"name": "papers", "description": "Finds papers.", "organization": "Acme", "agentdns_url": name}
    routes = {
        "GET /api/v1/discovery/resolve/acme/search/papers": lambda *_: tool | {"protocol": "HTTP", "method": "POST"},
        "POST /api/v1/proxy/acme/search/papers": lambda _, body: {"asked": body},
    }
    with Api(routes) as resolver:
        options = {"agentdns": {"resolver": resolver.url, "key": "secret"}}
        [seen] = (await survey(name, options=options)).seen
        assert (seen.sighting.where, resolver.asked[0][1]["Authorization"]) == (name, "Bearer secret")
        assert titles(await survey(f"{name}-2", options=options)) == []
        assert "`resolver`" in (await survey(name)).problems[0].text
        async with start(egress=LOOPBACK) as desk:
            await desk.put("papers", seen.sighting.description.original.decode())
            assert state(await desk.send("papers", KEY, text='{"topic": "bees"}')) == "COMPLETED"
    assert resolver.calls[-1][3] == {"topic": "bees"}


async def test_an_ioa_server_is_listed_or_searched():
    agents = [{"name": it, "desc": "Helps.", "type": "Thing Assistant"} for it in ("Coder", "Web Surfer")]
    routes = {
        "POST /list_all_agents": lambda *_: agents,
        "POST /retrieve_assistant": lambda _, body: agents[: len(body["capabilities"])],
    }
    with Api(routes) as server:
        findings = await survey(server.url, via="ioa")
        assert (titles(findings), len(merge(findings.seen))) == (["Coder", "Web Surfer"], 2)
        assert titles(await survey(server.url, via="ioa", options={"ioa": {"capabilities": "code"}})) == ["Coder"]


async def test_a_thing_directory_is_found_by_its_well_known_description():
    things = {"forms": [{"href": "things{?offset,limit,format}"}]}
    directory = THING | {"@type": "ThingDirectory", "base": "/tdd/", "properties": {"things": things}}
    first = {"members": [THING | {"registration": {"retrieved": "now"}}], "next": "/tdd/things?offset=1"}
    routes = {
        "GET /.well-known/wot": lambda *_: directory,
        "GET /tdd/things": lambda query, _: [THING | {"title": "Lamp"}] if "offset" in query else first,
    }
    with Api(routes) as site:
        assert titles(await survey(site.url)) == ["Lamp", "Ledger"]


@pytest.mark.parametrize("answer", [Answer(status=500), "<html>", {"agents": 1, "servers": [1], "results": 1}, [{}]])
async def test_a_directory_that_answers_badly_is_a_problem_and_not_an_empty_one(website, answer):
    website.otherwise = answer
    for via in (
        "ard",
        "mcp-registry",
        "agent-directory",
        "wot-directory",
        "aidip",
        "capif",
        "ads",
        "a2a-registry",
        "ioa",
    ):
        findings = await survey(website.url, via=via)
        assert (findings.seen, len(findings.unfinished)) == ([], 1), via
        assert "Sova failed" not in findings.problems[0].text, via
