"""MCP servers as agents: for A2A callers, and for MCP callers in every pairing of eras."""

import base64
import json
import time

import pytest
from a2a.types import Message, TaskState
from aiohttp import web
from aiohttp.test_utils import TestServer as Mock
from google.protobuf.json_format import ParseDict
from mcp import Client, MCPError, types

from bench.cable import Cable
from tests.calls.harness import KEYS, Refused, failure, message, output, said, state, until
from tests.interop import client_1_0
from tests.mcp.hosts import ASKABLE, ERAS, HANDSHAKE, META, STATELESS, TASKS, Failed, answering, messages, texts
from tests.peers.agent_mcp import NOTE
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL
from tests.peers.mcp_servers import STOCK_COMMAND, everything_command
from tests.peers.processes import ROOT

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
both_eras = pytest.mark.parametrize("era", ERAS)
each_server = pytest.mark.parametrize("agent", ["old", "new"])


@pytest.fixture
async def sova(gateway, mcp_servers):
    both, new, everything = mcp_servers
    old = {"url": f"{both.url}/mcp", "protocol": "mcp", "options": {"handshake": True}}
    await gateway.serving(both=both.url, old=old, new=f"{new.url}/mcp", everything=everything.url)
    return gateway


def data(value):
    return message(parts=[{"data": value}])


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_a2a_client_calls_a_tool_of_server_everything(gateway, mcp_servers, transport):
    await gateway.serving(it={"command": everything_command()} if transport == "stdio" else mcp_servers[2].url)
    headers = {"Authorization": f"Bearer {KEYS['alice']}"}
    async with client_1_0.connect(f"{gateway.url}/agents/it", "JSONRPC", headers) as client:
        assert {"echo", "get-sum"} <= {it.id for it in client.card.skills}
        task = await client.send(ParseDict(data({"skill": "get-sum", "arguments": {"a": 2, "b": 3}}), Message()))
        assert task.artifacts[0].parts[0].text == "The sum of 2 and 3 is 5."
        task = await client.send(ParseDict(data({"skill": "trigger-elicitation-request"}), Message()))
        assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
        task = await client.send(ParseDict(message("Ada", taskId=task.id), Message()))
        assert "Name: Ada" in task.artifacts[0].parts[1].text


@each_server
async def test_a_tools_result_error_and_progress_reach_an_a2a_caller(sova, a2a, agent):
    alice, content = a2a(agent), base64.b64encode(bytes(range(256))).decode()
    arguments = {"message": "to ", "region": " Zürich", "data": {"big": 2**53 + 1}, "base64": content}
    text, file, structured = (await alice.send(data(arguments)))["artifacts"][0]["parts"]
    assert (text["text"], file["raw"], structured["data"]) == ("to  Zürich", content, {"big": 2**53 + 1})
    failed, rejected = await alice.send("fail"), await alice.send("reject")
    assert (state(failed), said(failed)) == ("failed", FAILURE)
    assert (state(rejected), rejected["status"]["message"]["parts"][0]["text"]) == ("rejected", REFUSAL)
    assert await (await alice.stream("chunks 2")).rest() == [
        "task submitted",
        "working",
        "working",
        "+0 1 ",
        "completed",
    ]


@each_server
async def test_an_a2a_caller_answers_an_elicitation_with_text_or_data(sova, a2a, agent):
    alice = a2a(agent)
    for answer, result in ({"text": "Oslo"}, "Oslo"), ({"data": {"city": "Rome"}}, "Rome"):
        task = await alice.send("ask")
        assert (state(task), task["status"]["message"]["parts"][0]["text"]) == ("input-required", QUESTION)
        with pytest.raises(Refused, match=r"INVALID_PARAMS: .* has city"):
            await alice.send(message(task=task, parts=[{"data": {"town": "Bonn"}}]))
        assert output(await alice.send(message(task=task, parts=[answer]))) == result


async def test_after_a_restart_only_a_stateless_server_can_still_be_answered(sova, a2a):
    new, old = await a2a("new").send("ask"), await a2a("old").send("ask")
    await sova.restart()
    assert output(await a2a("new").send("Oslo", task=new)) == "Oslo"
    assert failure(await a2a("old").send("Oslo", task=old)) == "AGENT_LOST"


@each_server
async def test_cancelling_a_task_stops_the_tool(sova, a2a, mcp_servers, agent):
    server = mcp_servers[agent == "new"]
    task = await a2a(agent).sees(await a2a(agent).send("work 60", wait=False), "working")
    assert server.working() == ["work 60"]
    assert state(await a2a(agent).cancel(task)) == "canceled"
    await until(lambda: not server.working())


async def exercise(client_of):
    """Uses all that the stock server offers."""
    logs, steps = [], []

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="Hi."), model="none")

    async def roots(context):
        return types.ListRootsResult(roots=[types.Root(uri="file:///home")])

    async def on_log(params):
        logs.append(params.data)

    async def on_progress(*step):
        steps.append(step)

    callbacks = {"sampling_callback": sample, "list_roots_callback": roots, "logging_callback": on_log}
    async with client_of(elicitation_callback=answering("Oslo", "Rome"), log_level="info", **callbacks) as client:
        if client.protocol_version == HANDSHAKE:
            await client.set_logging_level("info")
        assert (client.server_info.name, client.instructions[:4]) == ("stock-mcp", "Does")
        results = [await client.call_tool("act", {"message": it}) for it in ("ask", "sample", "roots", "log", "fail")]
        assert [texts(it)[0] for it in results] == ["Oslo", "Hi.", "file:///home", "log", FAILURE]
        assert [it.is_error for it in results] == [False] * 4 + [True]
        await client.call_tool("act", {"message": "chunks 2", "region": "north"}, progress_callback=on_progress)
        assert (logs, steps) == (["Routine.", "Alarm."], [(1, 2, "0 "), (2, 2, "1 ")])
        with pytest.raises(MCPError, match=REFUSAL) as refusal:
            await client.call_tool("act", {"message": "reject"})
        assert (refusal.value.code, refusal.value.data) == (-32602, {"why": "test"})
        assert (await client.read_resource(NOTE)).contents[0].text == "Buy milk."
        assert (await client.get_prompt("trip")).messages[0].content.text == "Plan a trip to Rome."
        completed = await client.complete(types.PromptReference(name="trip"), {"name": "city", "value": "Os"})
        assert completed.completion.values == ["Oslo"]


@both_eras
@each_server
async def test_the_official_client_has_all_of_a_server_in_any_pairing_of_eras(sova, a2a, agent, era):
    await exercise(lambda **options: sova.host(era, agent, **options))
    assert len(await a2a(agent).tasks()) == 7 and await a2a(agent, "bob").tasks() == []


async def test_a_stateless_program_is_served_too(gateway):
    await gateway.serving(it={"command": STOCK_COMMAND, "cwd": str(ROOT)})
    await exercise(lambda **options: gateway.host(STATELESS, "it", **options))


@both_eras
async def test_server_everything_looks_the_same_through_sova(sova, mcp_servers, era):
    calls = {
        "get-tiny-image": {},
        "get-annotated-message": {"messageType": "error", "includeImage": True},
        "get-resource-links": {"count": 2},
        "get-structured-content": {"location": "Chicago"},
        "get-sum": {"a": "no number"},
    }

    async def look(client):
        results = [await client.list_tools(), await client.list_prompts(), await client.list_resource_templates()]
        results += [await client.call_tool(*it) for it in calls.items()]
        return [it.model_dump(exclude={"meta", "ttl_ms", "cache_scope"}) for it in results]

    async with Client(f"{mcp_servers[2].url}/mcp", mode="legacy") as direct, sova.host(era, "everything") as client:
        assert await look(client) == await look(direct)


@both_eras
@each_server
async def test_a_subscription_brings_updates_and_ends_with_a_drain(sova, agent, era):
    wire = await sova.wire(era, agent)
    wanted = {"notifications": {"resourceSubscriptions": [NOTE]}}
    async with wire.http("GET") if era == HANDSHAKE else wire.post("subscriptions/listen", wanted) as response:
        stream = messages(response)
        if era == HANDSHAKE:
            await wire.request("resources/subscribe", uri=NOTE)
        else:
            assert (await anext(stream))["params"] == wanted | {"_meta": {f"{META}subscriptionId": 1}}
        await wire.call("act", message="touch")
        tag = {"_meta": {f"{META}subscriptionId": 1}} if era == STATELESS else {}
        assert (await anext(stream))["params"] == {"uri": NOTE, **tag}
        await sova.node.drain()
        assert ["result" in it async for it in stream] == ([True] if era == STATELESS else [])


async def test_callers_never_share_a_session_and_each_gets_its_own_era(sova, a2a):
    wires = [await sova.wire(HANDSHAKE, "both", name=it) for it in ("alice", "alice", "bob")]
    sessions = [texts(await it.call("act", message="who"))[0] for it in wires * 2]
    assert sessions[:3] == sessions[3:] and len({*sessions, "stateless"}) == 4
    assert output(await a2a("both").send("who")) == "stateless"
    alices, again, bobs = [output(await a2a("old", it).send("who")) for it in ("alice", "alice", "bob")]
    assert alices == again != bobs


async def test_a_session_that_the_server_has_ended_is_replaced_and_one_that_its_caller_ends_is_ended(sova, mcp_servers):
    wire, url = await sova.wire(HANDSHAKE, "old"), f"{mcp_servers[0].url}/mcp"
    [first] = texts(await wire.call("act", message="who"))
    await sova.http.delete(url, headers={"Mcp-Session-Id": first})
    [second] = texts(await wire.call("act", message="who"))
    assert second != first

    async def is_gone():
        ping = {"jsonrpc": "2.0", "id": 99, "method": "ping"}
        async with sova.http.post(url, json=ping, headers={"Mcp-Session-Id": second}) as response:
            return response.status == 404

    assert not await is_gone()
    async with wire.http("DELETE"):
        await until(is_gone)


async def test_a_servers_request_state_is_sealed_for_its_owner(sova):
    alice, bob = [await sova.wire(STATELESS, "new", {"elicitation": {}}, name=it) for it in KEYS]
    asked = await alice.request("prompts/get", name="trip")
    with pytest.raises(Failed, match="`requestState`"):
        await bob.request("prompts/get", name="trip", requestState=asked["requestState"], inputResponses={})


async def test_a_model_finds_a_tools_schema_and_calls_it_through_the_directory(sova):
    await sova.node.directory.registry.indexer.loaded.wait()
    async with sova.host(STATELESS, elicitation_callback=answering("Oslo")) as client:
        found = await client.call_tool("find_agents", {"query": "the sum of two numbers"})
        agent = found.structured_content["agents"][0]
        skill = agent["skills"][0]
        assert (skill["input_schema"]["required"], "get-env" in json.dumps(agent)) == (["a", "b"], True)
        arguments = {"agent": agent["name"], "skill": skill["skill"], "data": {"a": 1, "b": 2}}
        assert texts(await client.call_tool("call_agent", arguments)) == ["The sum of 1 and 2 is 3."]
        assert texts(await client.call_tool("call_agent", {"agent": "old", "message": "ask"})) == ["Oslo"]


async def test_metadata_cannot_choose_the_tool_or_a_header(sova, a2a):
    native = {"params": {"name": "other", "arguments": {"message": "fail"}}, "client": {"headers": {"Mcp-Name": "x"}}}
    answer = await a2a("new").call("SendMessage", message=message("hello"), metadata={"mcp": native})
    assert output(answer["task"]) == "hello"
    with pytest.raises(Refused, match=r"INVALID_PARAMS: .*metadata.mcp"):
        await a2a("new").call("SendMessage", message=message(), metadata={"mcp": {"client": 1}})


class Script:
    """A stateless server whose tool calls get the answers that a test queues."""

    def __init__(self):
        self.answers, self.calls = [], []

    async def serve(self, request):
        body = await request.json()
        if body["method"] != "tools/call":
            about = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}, "tools": [{"name": "act"}]}
            return web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": about})
        self.calls.append((request.headers, body["params"]))
        answer = self.answers.pop(0)
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], **answer}) if type(answer) is dict else answer


async def test_a_server_that_misbehaves_fails_the_task_and_is_shown_only_its_own_credential(gateway, a2a):
    script, app = Script(), web.Application()
    app.router.add_post("/mcp", script.serve)
    async with Mock(app, host="127.0.0.1") as server:
        url = str(server.make_url("/mcp?key=its-query-key"))
        await gateway.serving(it={"url": url, "auth": {"bearer": "its-own-token"}})
        cut_off = web.Response(text='data: {"method": "notifications/progress"}\n\n', content_type="text/event-stream")
        for answer, reason in [
            (cut_off, "OUTCOME_UNKNOWN"),
            (web.Response(text="<html>"), "INVALID_AGENT_RESPONSE"),
            ({"result": {}}, "INVALID_AGENT_RESPONSE"),
            ({"result": {"resultType": "input_required"}}, "INVALID_AGENT_RESPONSE"),
        ]:
            script.answers = [answer]
            assert failure(await a2a("it").send(data({}))) == reason
        script.answers = [{"error": {"code": 7, "message": f"{server.make_url('/mcp')} refuses its-own-token"}}]
        assert said(await a2a("it").send(data({}))) == "http://the-agent/mcp refuses ***"
        wire, slip = await gateway.wire(STATELESS, "it"), {"at": [url], "token": "its-own-token"}
        failed = {"isError": True, "content": [{"type": "text", "text": url}], "structuredContent": slip}
        for answer in {"error": {"code": 7, "message": "No.", "data": slip}}, {"result": failed}:
            script.answers = [answer, answer]
            async with wire.post("tools/call", {"name": "act"}) as response:
                for told in await response.text(), json.dumps(await a2a("it").send(data({})), separators=",:"):
                    assert '{"at":["http://the-agent/mcp?key=***"],"token":"***"}' in told
                    assert "127.0.0.1" not in told
        challenge = {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="read write"'}
        script.answers = [web.Response(status=403, headers=challenge)]
        with pytest.raises(Refused, match="the scope 'read write' too"):
            await a2a("it").send(data({}))

        script.answers = [
            {"result": {"resultType": "input_required", "requestState": "soon"}},
            {"result": {"content": []}},
        ]
        assert state(await a2a("it").send(data({}))) == "completed"
        assert script.calls[-1][1]["requestState"] == "soon"
        assert {headers["Authorization"] for headers, _ in script.calls} == {"Bearer its-own-token"}


async def test_a_server_that_wants_oauth_is_down_with_advice(gateway):
    async def challenge(request):
        return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer resource_metadata="/about"'})

    app = web.Application()
    app.router.add_post("/mcp", challenge)
    async with Mock(app, host="127.0.0.1") as server:
        await gateway.serving(it=str(server.make_url("/")))
        assert "sova login NAME" in await until(lambda: gateway.node.directory.get("it").problem)


async def test_a_tasks_questions_can_be_answered_one_at_a_time(sova, a2a):
    wire, task = await sova.wire(STATELESS, "new", ASKABLE | TASKS), await a2a("new").send("pair")

    async def open_questions():
        return list((await wire.request("tasks/get", taskId=task["id"]))["inputRequests"])

    async def answer(key, city):
        given = {key: {"action": "accept", "content": {"city": city}}}
        await wire.request("tasks/update", taskId=task["id"], inputResponses=given)

    first, second = await open_questions()
    with pytest.raises(Failed, match="too long to keep"):
        await answer(second, "Rome" * 20_000)
    await answer(second, "Rome")
    assert await open_questions() == [first]
    await answer(first, "Oslo")
    assert output(await a2a("new").sees(task, "completed")) == "Oslo Rome"


async def test_a_skills_arguments_may_come_as_json_text(sova):
    wire = await sova.wire(STATELESS)
    added = await wire.call("call_agent", agent="everything", skill="get-sum", data='{"a": 2, "b": 3}')
    assert texts(added) == ["The sum of 2 and 3 is 5."]
    assert "an object in `data`" in texts(await wire.call("call_agent", agent="everything", skill="echo", data="{"))[0]


async def test_a_call_that_waits_for_its_server_says_so_and_names_its_task(gateway, mcp_servers, a2a):
    async with Cable(mcp_servers[1].port) as cable:
        await gateway.serving(it={"url": f"{cable.url}/mcp", "protocol": "mcp", "offline": "queue"})
        wire, entry = await gateway.wire(STATELESS, "it"), gateway.node.directory.get("it")
        await until(lambda: entry.availability == "up")
        cable.unplug()
        await entry.probe()
        result = await wire.call("act", message="later")
        [task] = await a2a("it").tasks()
        assert result["isError"] and f"Task {task['id']} waits for it" in result["content"][0]["text"]
        cable.plugged = True
        await entry.probe()
        await a2a("it").sees(task, "completed")


async def test_a_response_that_its_server_closed_is_taken_up_after_the_pause_that_it_asked_for(gateway, a2a):
    closed, pauses = [], []

    async def serve(request):
        body, stream = await request.json() if request.method == "POST" else {}, {"content_type": "text/event-stream"}
        if request.headers.get("Last-Event-ID") == "1":
            pauses.append(time.monotonic() - closed[1])
            return web.Response(text=f"data: {json.dumps({'id': closed[0], 'result': {'content': []}})}\n\n", **stream)
        if body.get("method") == "tools/call":
            closed.extend((body["id"], time.monotonic()))
            return web.Response(text="id: 1\nretry: 400\ndata:\n\n", **stream)
        if "id" not in body:
            return web.Response(status=202 if body else 405)
        about = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "tools": [{"name": "act"}]}
        return web.json_response({"jsonrpc": "2.0", "id": body["id"], "result": about})

    app = web.Application()
    app.router.add_route("*", "/mcp", serve)
    async with Mock(app, host="127.0.0.1") as server:
        await gateway.serving(
            it={"url": str(server.make_url("/mcp")), "protocol": "mcp", "options": {"handshake": True}}
        )
        assert state(await a2a("it").send(data({}))) == "completed"
    assert pauses[0] >= 0.39


async def test_a_server_with_too_many_tools_is_up_with_the_first_of_them(gateway):
    async def serve(request):
        tools = [{"name": f"t{it}"} for it in range(10_001)]
        about = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}, "tools": tools}
        return web.json_response({"jsonrpc": "2.0", "id": (await request.json())["id"], "result": about})

    app = web.Application()
    app.router.add_post("/mcp", serve)
    async with Mock(app, host="127.0.0.1") as server:
        await gateway.serving(it={"url": str(server.make_url("/mcp")), "protocol": "mcp"})
        assert len((await gateway.node.directory.get("it").pool.replica().endpoint.describe()).skills) == 10_000
