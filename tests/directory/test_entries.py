"""Adding, listing, describing, calling and removing entries."""

import asyncio
import json

import pytest

from sova import formats
from sova.config import Config
from sova.directory import configured
from sova.directory.indexer import PAGE
from tests.directory.desk import LOOPBACK, MCP_SERVER, PEER, THING, TRANSLATOR, WEATHER, card
from tests.operations.calls import KEY, bearer, http, send, state
from tests.operations.mocks import CARD
from tests.peers.processes import Sova, StockAgent, wait_until


async def test_an_entry_is_findable_at_once_and_after_a_restart_until_it_is_removed(node):
    async with node() as desk:
        await desk.put("weather", WEATHER)
        assert await desk.find("forecast") == ["weather"]
        await desk.put("weather", TRANSLATOR)
        assert (await desk.find("forecast"), await desk.find("translate")) == ([], ["weather"])
        assert list(desk.directory) == []
    async with node() as desk:
        assert await desk.find("translate") == await desk.names() == ["weather"]
        assert (await desk.remove("weather")).status_code == 204
        assert await desk.find("translate") == await desk.names() == []
        assert (await desk.remove("weather")).status_code == 404


async def test_the_list_comes_in_pages_of_what_the_caller_may_see(node):
    async with node() as desk:
        for name in "edcba":
            await desk.put(name, WEATHER, visibility="private" if name == "b" else "federated")
        first = await desk.read("agents", PEER, limit=2)
        second = await desk.read("agents", PEER, limit=2, cursor=first["cursor"])
        assert [it["name"] for it in first["agents"] + second["agents"]] == list("acde")
        assert second["cursor"] == ""
        for path in ("/api/agents/b", "/api/agents/b/description", f"/agents/b{CARD}", "/agents/%00/tasks/1"):
            assert (await desk.get(path, PEER)).status_code == 404


@pytest.mark.parametrize("document", [WEATHER, THING], ids=["callable", "only listed"])
async def test_a_description_is_served_in_every_format_without_the_agents_address(desk, document):
    await desk.put("it", document)
    for name in formats.names():
        answer = await desk.get(f"/api/agents/it/description?format={name}", KEY)
        assert (answer.status_code, "backend.invalid" in answer.text) == (200, False), name
    for path in ("/api/agents", "/api/search", f"/agents/it{CARD}"):
        assert "backend.invalid" not in (await desk.get(path, KEY)).raise_for_status().text
    assert await desk.find("invalid") == []
    assert "choose from" in (await desk.get("/api/agents/it/description?format=xml", KEY)).text


async def test_only_an_admin_gets_the_original_and_gets_it_byte_for_byte(node, mock):
    spaced = json.dumps(WEATHER, indent=3).encode()
    text = "\ufeffname: Weather\r\nurl: http://backend.invalid\r\nskills: []\r\ncapabilities: {}\r\n"
    async with node() as desk:
        await desk.request("PUT", "/api/agents/object", desk.admin, content=b'{"description": %b}' % spaced)
        await desk.put("text", text)
        await desk.put("fetched", url=mock.url)
        for name, original in {
            "object": spaced,
            "text": text.encode(),
            "fetched": json.dumps(mock.card).encode(),
        }.items():
            path = f"/api/agents/{name}/description?format=original"
            assert (await desk.get(path, desk.admin)).content == original
            assert (await desk.get(path, KEY)).status_code == 403


BAD_ENTRIES = [
    ({"description": {"colour": "red"}}, "no format"),
    ({"description": "sova.yaml"}, "not a JSON or YAML object"),
    ({"description": ""}, "empty"),
    ({"description": 5}, "not a JSON or YAML object"),
    ({"description": [WEATHER, TRANSLATOR]}, "/api/imports"),
    ({"description": WEATHER, "ttl": 0}, "ttl: expected"),
    ({"description": WEATHER, "facts": {"load": 2}}, "facts.load: expected"),
    ({"description": WEATHER, "facts": 2}, "facts must be an object"),
    ({"description": WEATHER, "auth": {"bearer": "token"}}, "give `url` as well"),
    ({"url": "http://127.0.0.1:1", "protocol": "smtp"}, "choose from a2a"),
    ({"description": WEATHER, "origin": 1}, "origin: expected"),
    ({}, "or a `description`"),
]


async def test_a_bad_entry_is_refused_with_the_reason(desk):
    for body, told in BAD_ENTRIES:
        answer = await desk.request("PUT", "/api/agents/a", desk.admin, json=body)
        assert (answer.status_code, told in answer.json()["error"]["message"]) == (400, True), answer.text
    assert await desk.names() == []


async def test_a_described_agent_is_not_contacted_until_it_is_called(start, mock):
    async with start(egress=LOOPBACK) as desk:
        await desk.put("echo", mock.card)
        await desk.get(f"/agents/echo{CARD}", KEY)
        assert mock.seen == []
        task = (await desk.send("echo", KEY)).json()["task"]
        assert (await desk.read("agents/echo"))["availability"] == "up"
    async with start(egress=LOOPBACK) as desk:
        assert (await desk.read(f"tasks/{task['id']}"))["agent"] == "echo"
        assert (await desk.get(f"/agents/echo/tasks/{task['id']}", KEY)).json() == task
        assert state(await desk.send("echo", KEY)) == "COMPLETED"
    assert not [it for it in mock.seen if CARD in it.path]


async def test_an_address_in_a_description_passes_the_egress_policy_and_a_url_beside_it_is_trusted(desk, mock):
    await desk.put("echo", mock.card)
    assert "egress.allow" in (await desk.send("echo", KEY)).text
    assert mock.seen == []
    await desk.put("echo", mock.card, url=mock.url, auth={"bearer": "token"})
    assert state(await desk.send("echo", KEY)) == "COMPLETED"
    assert mock.posts[0].headers["Authorization"] == "Bearer token"


async def test_an_agent_in_another_protocol_is_found_and_a_call_to_it_is_explained(desk):
    assert (await desk.put("ledger", THING | {"sova:protocol": "modbus"}))["callable"] is False
    assert await desk.find("invoices", protocol="modbus") == ["ledger"]
    answer = await desk.send("ledger", KEY)
    assert (answer.status_code, "it speaks modbus, which Sova does not" in answer.text) == (400, True)
    assert await desk.find("invoices") == ["ledger"]


async def test_a_catalogue_gives_many_entries_and_the_same_ones_when_added_again(node):
    twins = [card("Twin", "One of many.", f"http://backend.invalid/{number}") for number in range(PAGE + 1)]
    async with node() as desk:
        added = []
        for agents in (twins, [*reversed(twins), twins[0]]):
            answer = await desk.request("POST", "/api/imports", desk.admin, json={"description": {"agents": agents}})
            added.append([it["name"] for it in answer.json()["agents"]])
        assert added[0] == added[1][::-1]
        assert added[0][:2] == ["twin", "twin-2"]
        assert [kind for kind, _ in await desk.changes()].count("added") == len(twins)
    async with node() as desk:
        assert len(await desk.find("twin", limit=1000)) == len(twins)


async def test_descriptions_that_share_only_a_title_do_not_replace_each_other(desk):
    one, other, third = ({**MCP_SERVER, "remotes": [], "description": it} for it in ("One.", "Another.", "A third."))
    for given in ({"description": one}, {"description": other}, {"description": [other, third, one], "origin": "a"}):
        (await desk.request("POST", "/api/imports", desk.admin, json=given)).raise_for_status()
    assert sorted(it["description"] for it in (await desk.read("agents"))["agents"]) == ["A third.", "Another.", "One."]


async def test_a_title_that_is_the_agents_address_does_not_become_its_name(desk):
    await desk.request("POST", "/api/imports", desk.admin, json={"description": card("backend.invalid", "Works.")})
    assert await desk.names() == ["the-agent"]


async def test_a_token_in_a_urls_query_is_a_credential(start, mock):
    url = f"{mock.url}/?code=hush-hush"
    async with start(url, callers={}) as desk:
        assert (await desk.send("mock")).status_code == 401
        await desk.put("added", url=url)
        for name in ("mock", "added"):
            assert state(await desk.send(name, desk.admin)) == "COMPLETED"
        assert "hush" not in (await desk.get("/api/agents", desk.admin)).text
        assert b"hush" not in desk.stored()
    assert all(request.path.endswith("?code=hush-hush") for request in mock.seen)


async def test_the_addresses_in_a_description_are_stored_sealed(start, mock):
    described = card("Echo", "Repeats.", f"{mock.card['supportedInterfaces'][0]['url']}?code=hush-hush")
    async with start(egress=LOOPBACK) as desk:
        await desk.put("echo", described)
        await desk.put("login", card("Login", "Repeats.", "http://me:hush@backend.invalid/"), review=True)
    async with start(egress=LOOPBACK) as desk:
        assert b"hush" not in desk.stored()
        assert state(await desk.send("echo", KEY)) == "COMPLETED"
        assert await desk.read("agents/echo/description", desk.admin, format="original") == described
    assert mock.posts[0].path.endswith("?code=hush-hush")


async def test_an_unchanged_entry_is_findable_once_it_is_put_though_the_index_has_not_reached_it(desk):
    await desk.put("weather", WEATHER)
    await desk.directory.registry.indexer.search.remove("weather")
    await desk.put("weather", WEATHER)
    assert await desk.find("forecast") == ["weather"]


def test_an_added_agents_unfinished_task_is_taken_up_after_a_crash(tmp_path):
    with StockAgent(tmp_path) as agent, Sova(tmp_path, {"egress": LOOPBACK}) as sova:
        admin, tasks = bearer(sova.admin_key), []
        ways = {"url": f"{agent.url}/?code=1", "description": http.get(agent.url + CARD).json()}
        for way, given in ways.items():
            http.put(f"{sova.url}/api/agents/{way}", json={way: given, "ttl": 60}, headers=admin).raise_for_status()
            tasks.append(send(sova, way, "work 60", key=sova.admin_key, wait=False, messageId=way))

        def reach(state):
            urls = [f"{sova.url}/api/tasks/{it['id']}" for it in tasks]  # An agent's own routes would wake it.
            wait_until(lambda: all(state in http.get(it, headers=admin).text.upper() for it in urls), state)

        reach("WORKING")
        sova.kill()
        sova.start()
        for way in ways:
            agent.release(way)
        reach("COMPLETED")
        assert agent.runs() == dict.fromkeys(ways, 1)


async def test_changes_at_once_leave_the_index_as_the_store(desk):
    for _ in range(5):
        await asyncio.gather(
            desk.put("a", WEATHER), desk.remove("a"), desk.put("a", TRANSLATOR), desk.put("a", WEATHER)
        )
        listed = [it["title"] for it in (await desk.read("agents"))["agents"]]
        assert listed == ["Weather"] * len(await desk.find("forecast")) + ["Translator"] * len(await desk.find("text"))


async def test_a_reload_reads_and_stores_only_the_agents_that_changed(start, monkeypatch):
    monkeypatch.setattr(configured, "BATCH", 2)
    agents = {f"a{it}": {"description": WEATHER} for it in range(5)}
    async with start(agents=agents) as desk:
        before = {it.name: it.definition for it in desk.directory}
        changed = Config.read({"agents": agents | {"a0": {"description": TRANSLATOR}}})
        await desk.directory.configured.configure(changed.entries)
        assert [it.name for it in desk.directory if it.definition is not before[it.name]] == ["a0"]
        assert (await desk.find("translate"), len(await desk.find("forecast"))) == (["a0"], 4)


async def test_the_config_may_describe_an_agent_and_takes_over_an_added_one(start, mock, tmp_path):
    (tmp_path / "ledger.json").write_text(json.dumps(MCP_SERVER))
    async with start() as desk:
        await desk.put("weather", WEATHER)
    agents = {"ledger": {"description": "ledger.json"}, "weather": {"description": TRANSLATOR}}
    async with start(agents=agents) as desk:
        assert (await desk.find("invoices"), await desk.find("translate")) == (["ledger"], ["weather"])
        assert "comes from the config" in (await desk.remove("weather")).text
    async with start() as desk:
        assert await desk.names() == await desk.find() == []
