"""The MCP Registry, Agent Directory, WoT and AIDIP as a node serves them, each read back as a source."""

import asyncio
import time

import pytest

from sova import formats
from sova.discovery.directories import agent_directory, mcp_registry, serving, wot_directory
from sova.formats import mcp
from tests.directory.desk import KEY, LOOPBACK, MCP_SERVER, PEER, WEATHER, card
from tests.operations.calls import state
from tests.operations.mocks import task
from tests.peers.directories import SKILLS, UNSEEN, Api, discreet, populate, titles
from tests.peers.discovering import survey

SERVERS = "/registry/v0.1/servers"


@pytest.mark.parametrize(
    ("via", "source", "listing", "one"),
    [
        ("mcp-registry", "/registry", SERVERS, f"{SERVERS}/1.0.0.127%2F{{}}/versions/latest"),
        ("agent-directory", "", "/ad/l", "/ad/r/{}"),
        ("wot-directory", "/wot", "/wot/things", "/wot/things/urn:sova:agent:{}"),
        ("aidip", "/aidip", None, "/aidip/agents/{}"),
        ("capif", "/capif", "/capif/service-apis/v1/allServiceAPIs?api-invoker-id=x", "/oasf/{}"),
    ],
)
async def test_each_api_shows_the_public_agents_only_and_is_read_back(start, monkeypatch, via, source, listing, one):
    for module, name in ((mcp_registry, "MAX_PAGE"), (agent_directory, "MAX_COUNT"), (wot_directory, "MAX_PAGE")):
        monkeypatch.setattr(module, name, 1)
    async with start() as desk:
        await populate(desk)
        for key in (None, KEY, PEER, desk.admin):
            asking = desk.get(listing, key) if listing else desk.request("POST", "/aidip/agents/search", key, json={})
            assert discreet(await asking)
            assert discreet(await desk.get(one.format("weather"), key))
            for name in (*UNSEEN, "missing", "%00"):
                assert (await desk.get(one.format(name), key)).status_code == 404
        findings = await survey(desk.url + source, via=via)
    assert [it.lower() for it in titles(findings)] == ["translator", "weather"]
    for about in (it.sighting.description for it in findings.seen):
        assert about.interfaces[0].url.startswith(desk.url)
        assert formats.read(about.original)[0].interfaces == about.interfaces


async def test_a_mirror_of_the_registry_learns_of_changes_and_deletions(start, monkeypatch):
    async def changed(since, **more):
        found, cursor = {}, None
        while cursor != "":
            query = {"updated_since": serving.timestamp(since), "cursor": cursor or "", **more}
            page = discreet(await desk.request("GET", SERVERS, params=query))
            assert page["metadata"]["count"] == len(page["servers"]) <= more.get("limit", 30)
            for it in page["servers"]:
                found[it["server"]["name"].partition("/")[2], it["server"]["version"]] = it["_meta"][mcp.STATUS][
                    "status"
                ]
            cursor = page["metadata"].get("nextCursor", "")
        return {name: status for (name, _), status in found.items()}, {version for _, version in found}

    async with start() as desk:
        await populate(desk)
        await desk.put("steady", WEATHER, visibility="public")
        await desk.put("leased", WEATHER, visibility="public", ttl=60)
        since = time.time() + 0.001
        await asyncio.sleep(0.002)
        assert await changed(since) == ({}, set())

        await desk.remove("weather")
        await desk.remove("unseen-private")
        await desk.put("translator", card("unseen", "Now private."))
        await desk.put("new", WEATHER | {"version": "7"}, visibility="public")
        await desk.pass_time(61)
        expected = {"weather": "deleted", "translator": "deleted", "new": "active", "leased": "deleted"}
        assert await changed(since) == await changed(since, limit=1) == (expected, {"1.0.0"})
        assert (await changed(0))[0] == expected | {"steady": "active"}
        assert (await changed(0, search="WEA"))[0] == {"weather": "deleted"}
        assert len(discreet(await desk.get(f"{SERVERS}?search=stead"))["servers"]) == 1
        assert discreet(await desk.get(f"{SERVERS}?version=2"))["servers"] == []
        assert len(discreet(await desk.get(f"{SERVERS}/1.0.0.127%2Fnew/versions"))["servers"]) == 1

        await desk.directory.registry.entries.purge(lapsed_before=0, changes_kept=2)
        assert (await desk.get(f"{SERVERS}?updated_since=2020-01-01T00:00:00Z")).status_code == 410
        for query in ("updated_since=soon", "limit=0", "cursor=%00", "updated_since=2999-01-01&cursor=x"):
            assert "error" in (answer := await desk.get(f"{SERVERS}?{query}")).json()
            assert answer.status_code == 400
        assert (await desk.request("POST", "/registry/v0.1/publish", json={})).status_code == 501
        for method in ("PUT", "DELETE"):
            assert (await desk.request(method, f"{SERVERS}/a%2Fb/versions/1.0.0", json={})).status_code == 501


async def test_a_server_that_its_registry_has_deleted_is_not_seen():
    def listed(name, status):
        return {"server": MCP_SERVER | {"name": f"com.example/{name}"}, "_meta": {mcp.STATUS: {"status": status}}}

    servers = [listed("kept", "active"), listed("old", "deprecated"), listed("malware", "deleted")]
    with Api({"GET /v0.1/servers": lambda *_: {"servers": servers, "metadata": {"nextCursor": None}}}) as registry:
        findings = await survey(f"{registry.url}/v0.1/servers", via="mcp-registry")
    assert (titles(findings), findings.unfinished) == (["com.example/kept", "com.example/old"], set())
    assert registry.calls[0][2]["version"] == "latest"
    with pytest.raises(formats.Unusable, match="deleted"):
        formats.read_value(servers[2])


async def test_lookups_in_the_agent_directory(start):
    async with start() as desk:
        await populate(desk)
        for query, expected in {
            "agent=weather": ["weather"],
            "agent=weathe": [],
            "agent=t*": ["translator"],
            "agent=*&page=1&count=1": ["weather"],
            "cap_name=fore*&tag=outdoor&cap_type=skill": ["weather"],
            "cap_name=forecast&tag=safety": [],
            "cap_type=prompt": [],
            "protocol=grpc": [],
            "colour=red&count=9999": ["translator", "weather"],
        }.items():
            assert [it["agent"] for it in discreet(await desk.get(f"/ad/l?{query}"))["agents"]] == expected, query
        [summary] = discreet(await desk.get("/ad/l?protocol=mcp&cap_type=tool"))["agents"]
        assert (summary["base"], summary["protocols"]) == (f"{desk.url}/agents/weather/mcp", ["mcp"])
        assert discreet(await desk.get(summary["href"]))["capabilities"][0]["tags"] == ["outdoor"]
        assert "link" not in (await desk.get("/ad/l?count=2")).headers
        refused = await desk.get("/ad/l?cap_name=a*b")
        assert (refused.json()["status"], refused.headers["content-type"]) == (400, "application/problem+json")


async def test_the_thing_directory_pages_tells_of_changes_and_says_what_it_lacks(start):
    async def events(path, count, **headers):
        async with desk.http.stream("GET", f"{desk.url}/wot/events{path}", headers=headers) as stream:
            listening.set()
            lines = []
            async for line in stream.aiter_lines():
                lines += [line.partition(":")[2].strip()] if line.startswith(("event", "data")) else []
                if len(lines) == 2 * count:
                    break
        return lines

    async with start() as desk:
        listening = asyncio.Event()
        live = asyncio.create_task(events("", 3))
        await listening.wait()
        await populate(desk)
        first = await desk.get("/wot/things?limit=1")
        assert "etag" in first.links["canonical"]
        second = discreet(await desk.http.get(first.links["next"]["url"]))
        assert second == discreet(await desk.get("/wot/things?offset=1"))
        for path in ("/wot/things", "/wot/events"):
            assert (await desk.request("HEAD", path)).status_code == 200
        assert (await desk.request("PUT", "/wot/things")).headers["allow"] == "GET, POST"

        await desk.remove("unseen-private")
        await desk.put("weather", WEATHER)
        ids = [f'{{"id":"urn:sova:agent:{it}"}}' for it in ("weather", "translator")]
        assert await live == ["thing_created", ids[0], "thing_created", ids[1], "thing_deleted", ids[0]]
        assert await events("/thing_deleted", 1, **{"Last-Event-ID": "0"}) == ["thing_deleted", ids[0]]
        for path in ("search/sparql?query=x", "search/jsonpath?query=$", "things?sort_by=title", "events?diff=true"):
            assert (await desk.get(f"/wot/{path}")).json()["status"] == 501


async def test_aidip_searches_by_text_and_by_capability(start):
    async with start() as desk:
        await populate(desk)
        for body, expected in [
            ({"query": "translate this"}, ["translator"]),
            ({"filters": {"capabilities": ["alerts", "forecast"]}, "top": 1}, ["weather"]),
            ({"filters": {"tags": ["outdoor"]}}, ["weather"]),
            ({"filters": {"capabilities": ["alerts", "juggling"]}}, []),
        ]:
            found = discreet(await desk.request("POST", "/aidip/agents/search", json=body))
            assert [it["id"] for it in found] == expected
        [found] = discreet(await desk.get("/aidip/agents?capabilities=alerts,forecast&tags=outdoor&language=zh"))
        assert (found["id"], {"alerts", "forecast"} - set(found["capabilities"])) == ("weather", set())
        assert discreet(await desk.get("/aidip/agents?capabilities=alerts&capabilities=juggling")) == []
        for body in ({"top": 0}, {"filters": {"colour": []}}):
            refused = await desk.request("POST", "/aidip/agents/search", json=body)
            assert refused.json()["error"]["code"] == "InvalidInput"
        cut = await survey(f"{desk.url}/aidip", via="aidip", options={"aidip": {"top": 1}})
        assert (len(cut.seen), bool(cut.unfinished)) == (1, True)


async def test_an_aidip_invocation_is_a_call_like_any_other(start, mock):
    def invoke(body, key=KEY, **headers):
        return desk.request("POST", "/aidip/agents/echo/invoke", key, headers, json=body)

    mock.card["skills"], received = SKILLS, []
    async with start(agents={"echo": mock.url}) as desk:
        assert (await invoke({}, None)).json()["error"]["code"] == "Unauthenticated"
        assert (await invoke({}, PEER)).status_code == 404
        assert (await invoke({"operation": "juggle"})).json()["error"]["code"] == "InvalidInput"
        assert mock.posts == []

        mock.answer = lambda message: received.append(message) or task(parts=message["parts"])
        for _ in range(2):
            answer = await invoke({"operation": "alerts", "n": 2**53 + 1}, **{"Idempotency-Key": "once"})
            assert answer.json() == {"n": 2**53 + 1}
        assert [it["metadata"]["skill"] for it in received] == ["alerts"]
        assert (await desk.get(f"/agents/echo/tasks/{answer.headers['sova-task-id']}", KEY)).status_code == 200
        assert (await invoke({"text": "hello"})).json() == {"text": "hello"}

        mock.answer = lambda _: task("FAILED", says=[{"text": "Out of clouds."}])
        failed = await invoke({})
        assert (failed.status_code, failed.json()["error"]["message"]) == (502, "Out of clouds.")

        question = task("INPUT_REQUIRED", says=[{"text": "Where?"}])
        mock.answer = lambda _: question
        asked = await invoke({"text": "Rain?"})
        assert (asked.status_code, asked.json()["error"]) == (409, {"code": "InputRequired", "message": "Where?"})
        mock.answer = lambda _: {"task": question["task"] | {"status": task(says=[{"text": "No."}])["task"]["status"]}}
        answered = await invoke({"text": "Oslo"}, **{"Sova-Task-Id": asked.headers["sova-task-id"]})
        assert (answered.json(), answered.headers["sova-task-id"]) == ({"text": "No."}, asked.headers["sova-task-id"])


@pytest.mark.parametrize(("via", "path"), [("aidip", "/aidip"), ("capif", "/capif")])
async def test_what_is_found_as_plain_http_can_be_called_over_a2a(start, mock, via, path):
    mock.card["skills"] = SKILLS
    agents = {"echo": {"url": mock.url, "visibility": "public"}}
    async with start(data="far", agents=agents, anonymous=True) as far, start(egress=LOOPBACK) as desk:
        [seen] = (await survey(far.url + path, via=via)).seen
        await desk.put("found", seen.sighting.description.original.decode())
        selector = '"operation": "alerts", ' * (via == "aidip")
        answer = await desk.send(
            "found", KEY, text=f'{{"skill": "alerts", "arguments": {{{selector}"text": "Storm?"}}}}'
        )
        assert state(answer) == "COMPLETED", answer.text
        assert answer.json()["task"]["artifacts"][0]["parts"][0]["data"] == {"text": "Storm?"}
