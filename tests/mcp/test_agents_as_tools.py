"""MCP callers of A2A agents."""

import asyncio
import base64
import json
from urllib.parse import urlsplit

import pytest
import toon_format
from mcp import MCPError

from sova.protocols.mcp.inbound import calls, sessions
from sova.protocols.mcp.wire import rpc
from tests.calls.harness import KEYS, until
from tests.infrastructure.showing import using
from tests.mcp.hosts import ASKABLE, ERAS, HANDSHAKE, META, STATELESS, TASKS, Failed, answering, messages, texts
from tests.peers.behaviour import CHALLENGE, FAILURE, QUESTION, REFUSAL
from tests.peers.processes import ROOT, require
from tests.peers.scripted import ScriptedAgent

both_eras = pytest.mark.parametrize("era", ERAS)
ASK = {"name": "echo", "arguments": {"message": "ask"}}
OSLO = {"action": "accept", "content": {"answer": "Oslo"}}


@pytest.fixture
async def sova(gateway, stock_agent):
    await gateway.serving(echo=stock_agent.url)
    return gateway


@both_eras
async def test_the_official_client_finds_an_agent_and_answers_its_questions_by_elicitation(sova, era):
    asked = []
    async with sova.host(era, elicitation_callback=answering("ask again", "Oslo", asked=asked)) as client:
        tools = (await client.list_tools()).tools
        assert [it.name for it in tools] == ["find_agents", "call_agent", "get_task", "cancel_task"]
        assert "$ref" not in json.dumps([it.input_schema for it in tools])
        await sova.node.directory.registry.indexer.loaded.wait()
        [found] = (await client.call_tool("find_agents", {"query": "repeat a message"})).structured_content["agents"]
        result = await client.call_tool("call_agent", {"agent": found["name"], "message": "ask"})
    assert (asked, texts(result), result.structured_content["state"]) == ([QUESTION] * 2, ["Oslo"], "completed")


@both_eras
async def test_the_official_client_answers_by_task_id_and_holds_a_conversation(sova, era):
    async with sova.host(era, "echo") as client:
        [tool] = (await client.list_tools()).tools
        assert (tool.name, "Repeats a message." in tool.description) == ("echo", True)
        paused = await client.call_tool("echo", {"message": "ask", "context_id": era})
        task_id = paused.structured_content["task_id"]
        assert (paused.structured_content["state"], paused.is_error) == ("input-required", False)
        assert texts(paused)[0] == QUESTION and task_id in texts(paused)[1]
        done = await client.call_tool("echo", {"message": "Oslo", "task_id": task_id})
        assert (texts(done), done.structured_content["task_id"]) == (["Oslo"], task_id)
        assert await client.call_tool("echo", {"task_id": task_id}) == done
        report = await client.call_tool("echo", {"message": "report", "context_id": era})
        assert len(json.loads(texts(report)[0])["conversation"]) == 3


async def test_the_official_1_x_client_answers_in_both_ways(sova):
    python = require(ROOT / ".venv-mcp-1/bin/python", "`make test` installs it")
    command = python, "-P", ROOT / "tests/mcp/client_1.py", sova.endpoint(), KEYS["alice"]
    output, _ = await (await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)).communicate()
    assert json.loads(output) == [[QUESTION, "Oslo", "completed"]] * 2


@both_eras
async def test_a_declined_question_cancels_the_task_and_one_that_is_put_off_leaves_it_waiting(sova, era):
    async with sova.host(era, "echo", elicitation_callback=answering("decline", "cancel")) as client:
        results = [await client.call_tool("echo", {"message": it}) for it in ("ask", "ask", "auth")]
    outcomes = [(it.structured_content["state"], it.is_error) for it in results]
    assert outcomes == [("canceled", True), ("input-required", False), ("auth-required", False)]
    assert texts(results[2])[0] == CHALLENGE


@both_eras
async def test_failures_are_results_that_say_so(sova, era):
    wire = await sova.wire(era)
    for word, state, why in ("fail", "failed", FAILURE), ("reject", "rejected", REFUSAL):
        result = await wire.call("call_agent", agent="echo", message=word)
        assert (result["isError"], result["structuredContent"]["state"], texts(result)) == (True, state, [why])
    for arguments, why in [
        ({"agent": "nobody", "message": "hi"}, "no agent 'nobody'"),
        ({"agent": "echo"}, "give a `message`"),
        ({"agent": "echo", "mesage": "hi"}, "`mesage`"),
        ({"agent": "echo", "files": [{"name": "empty"}]}, "either `base64` or `url`"),
        ({"agent": "echo", "message": "hi", "task_id": "none"}, "no task"),
    ]:
        result = await wire.call("call_agent", **arguments)
        assert result["isError"] and why in texts(result)[0]
    with pytest.raises(Failed, match="-32602 there is no tool"):
        await wire.call("nothing")


@both_eras
async def test_files_data_and_progress_reach_the_official_client(sova, era):
    content, steps = base64.b64encode(bytes(range(256))).decode(), []
    files = [{"base64": content, "media_type": it, "name": "a b"} for it in ("image/png", "application/pdf")]

    async def on_progress(progress, total, message):
        steps.append((progress, message))

    async with sova.host(era, "echo") as client:
        result = await client.call_tool("echo", {"data": {"a": "b"}, "files": [*files, {"url": "https://x.invalid/"}]})
        data, image, file, link = result.content
        assert (data.text, result.structured_content["data"]) == ('{"a":"b"}', [{"a": "b"}])
        assert (image.data, file.resource.blob, file.resource.uri) == (content, content, "sova://file/a%20b")
        assert link.uri == "https://x.invalid/"
        assert texts(await client.call_tool("echo", {"message": "chunks 3"}, progress_callback=on_progress)) == [
            "0 1 2 "
        ]
    assert steps == [(1, None), (2, "0 "), (3, "1 "), (4, "2 ")]


async def test_toon_is_given_on_request_and_a_long_text_only_once(sova):
    wire, rows = await sova.wire(STATELESS), [{"id": "a", "size": "big"}, {"id": "b", "size": "small"}]
    result = await wire.call("call_agent", agent="echo", data=rows, format="toon")
    assert toon_format.loads(texts(result)[0]) == rows and "data" not in result["structuredContent"]
    long = await wire.call("call_agent", agent="echo", message="x" * 70_000)
    assert json.dumps(long).count("x" * 70_000) == 1
    await sova.node.directory.registry.indexer.loaded.wait()
    plain, wire.query = await wire.call("find_agents", query="repeat"), "?format=toon"
    assert toon_format.loads(texts(await wire.call("find_agents", query="repeat"))[0]) == plain["structuredContent"]


@both_eras
async def test_a_call_is_canceled_in_its_eras_way_and_only_in_that(sova, stock_agent, a2a, era):
    wire = await sova.wire(era, "echo")
    params = {"name": "echo", "arguments": {"message": "work 60"}, "_meta": {"progressToken": 1}}
    async with wire.post("tools/call", params, request_id="it") as response:
        [task] = await a2a("echo").tasks()
        if era == HANDSHAKE:
            await wire.tell(method="notifications/cancelled", params={"requestId": "it"})
            assert "error" in [it async for it in messages(response)][-1]
    await a2a("echo").sees(task, "canceled")

    async with wire.post("tools/call", params, headers={"Idempotency-Key": "again"}):
        [message_id] = await until(stock_agent.working)
    await until(lambda: len(sova.node._server._server.server_state.tasks) == 0)
    stock_agent.release(message_id)
    assert texts(await wire.request("tools/call", {"Idempotency-Key": "again"}, **params)) == ["work 60"]


async def test_a_long_task_is_followed_and_canceled_by_its_owner_alone(sova):
    alice, bob = await sova.wire(STATELESS), await sova.wire(HANDSHAKE, name="bob")
    started = await alice.call("call_agent", agent="echo", message="work 60", wait=0)
    task_id = started["structuredContent"]["task_id"]
    for tool, more in ("get_task", {}), ("cancel_task", {}), ("call_agent", {"agent": "echo", "message": "hi"}):
        refused = await bob.call(tool, task_id=task_id, **more)
        assert (texts(refused), refused.keys()) == (
            [f"TASK_NOT_FOUND: there is no task {task_id!r}"],
            {"content", "isError"},
        )
    assert (await alice.call("get_task", task_id=task_id, wait=0.05))["structuredContent"]["state"] == "working"
    assert not (await alice.call("cancel_task", task_id=task_id))["isError"]
    result = await alice.call("get_task", task_id=task_id, wait=30)
    assert (result["structuredContent"]["state"], result["isError"]) == ("canceled", True)


async def test_a_request_state_serves_one_owner_one_request_and_one_answer_across_a_restart(sova, monkeypatch):
    alice, bob = [await sova.wire(STATELESS, "echo", ASKABLE, name=it) for it in KEYS]
    state = (await alice.request("tools/call", **ASK))["requestState"]
    retry = ASK | {"requestState": state, "inputResponses": {"answer": OSLO}}
    await sova.restart()
    for wire, params in (bob, {}), (alice, {"arguments": {"message": "ask!"}}), (alice, {"requestState": state[1:]}):
        with pytest.raises(Failed, match="400 -32602 the `requestState`"):
            await wire.request("tools/call", **retry | params)
    assert (await alice.request("tools/call", **retry | {"inputResponses": {}}))["resultType"] == "input_required"
    done = await alice.request("tools/call", **retry)
    assert texts(done) == ["Oslo"] and await alice.request("tools/call", **retry) == done
    other = await alice.request("tools/call", **retry | {"inputResponses": {"answer": {"action": "decline"}}})
    assert other["isError"] and "another answer" in texts(other)[0]

    monkeypatch.setattr(rpc, "QUESTION_LIFE", -1)
    expired = (await alice.request("tools/call", **ASK))["requestState"]
    with pytest.raises(Failed, match="has expired"):
        await alice.request("tools/call", **retry | {"requestState": expired})


async def test_an_agent_that_wants_authorization_at_a_page_gets_it_by_url_and_numbers_stay_exact(gateway, a2a):
    agent = await ScriptedAgent().start()
    await gateway.serving(echo=agent.url)
    wire = await gateway.wire(STATELESS, "echo", {"elicitation": {"url": {}}})
    params = {"name": "echo", "arguments": {"data": {"big": 2**53 + 1}}}
    calling = asyncio.ensure_future(wire.request("tools/call", **params))
    turn = await agent.receive()
    assert turn.message["parts"] == [{"data": {"big": 2**53 + 1}}]
    turn.status("auth-required", "Sign in at https://login.invalid/start?a=1.")
    asked = await calling
    assert asked["inputRequests"]["answer"]["params"]["url"] == "https://login.invalid/start?a=1"
    turn.complete("done")
    retry = {"requestState": asked["requestState"], "inputResponses": {"answer": {"action": "accept"}}}
    await until(lambda: a2a("echo").tasks(status="TASK_STATE_COMPLETED"))
    assert texts(await wire.request("tools/call", **params | retry)) == ["done"]
    await gateway.stop()
    await agent.close()


async def test_a_client_with_the_tasks_extension_is_given_a_durable_task(sova, a2a, monkeypatch):
    monkeypatch.setattr(calls, "TASK_PATIENCE", 0.05)
    wire = await sova.wire(STATELESS, "echo", TASKS | ASKABLE)
    assert f"{META}tasks" in (await wire.request("server/discover"))["capabilities"]["extensions"]

    async def reaches(task_id, status):
        async def look():
            return (task := await wire.request("tasks/get", taskId=task_id))["status"] == status and task

        return await until(look)

    task = await wire.call("echo", message="work 60")
    assert (task["resultType"], task["status"]) == ("task", "working")
    await a2a("echo").sees({"id": task["taskId"]}, "working")  # Before the agent has named it, a crash would fail it.
    await sova.restart()
    with pytest.raises(Failed, match="-32602 there is no task"):
        await (await sova.wire(STATELESS, "echo", TASKS, name="bob")).request("tasks/get", taskId=task["taskId"])
    with pytest.raises(Failed, match="400 -32021"):
        await (await sova.wire(STATELESS, "echo")).request("tasks/get", taskId=task["taskId"])
    await wire.request("tasks/cancel", taskId=task["taskId"])
    await reaches(task["taskId"], "cancelled")

    task_id = (await (await sova.wire(STATELESS, "echo")).call("echo", message="ask"))["structuredContent"]["task_id"]
    keys = []
    for reply in ("ask", "fail"):
        keys += (await reaches(task_id, "input_required"))["inputRequests"]
        answers = {key: {"action": "accept", "content": {"answer": reply}} for key in keys}
        await wire.request("tasks/update", taskId=task_id, inputResponses=answers)
    result = (await reaches(task_id, "completed"))["result"]
    assert (len(set(keys)), result["isError"], texts(result)) == (2, True, [FAILURE])


async def test_a_session_is_its_owners_and_outlasts_a_restart_and_a_full_table(sova, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSIONS", 2)
    alice = await sova.wire(HANDSHAKE, "echo", ASKABLE)
    await sova.restart()
    bob, *_ = [await sova.wire(HANDSHAKE, "echo", name="bob") for _ in range(3)]
    assert len(sova.node._protocols["mcp"]._http._sessions.known) == 2
    async with alice.post("tools/call", ASK) as response:
        question = await anext(stream := messages(response))
        await bob.tell(id=question["id"], result={"action": "decline"})
        await alice.tell(id=question["id"], result=OSLO)
        assert texts((await anext(stream))["result"]) == ["Oslo"]
    with pytest.raises(Failed, match=r"404 .* no such session"):
        await bob.request("ping", {"Mcp-Session-Id": alice.headers["Mcp-Session-Id"]})
    async with alice.http("DELETE"):
        with pytest.raises(Failed, match=r"404 .* no such session"):
            await alice.request("ping")


async def test_a_drain_turns_an_open_question_into_a_result(sova):
    async with (await sova.wire(HANDSHAKE, "echo", ASKABLE)).post("tools/call", ASK) as response:
        await anext(stream := messages(response))
        await sova.node.drain()
        assert (await anext(stream))["result"]["structuredContent"]["state"] == "input-required"


async def test_a_call_that_outlasts_a_drain_is_told_its_task_and_given_no_leave_to_retry(gateway, stock_agent):
    await gateway.serving({"drain": "10ms"}, echo=stock_agent.url)
    calling = asyncio.ensure_future((await gateway.wire(STATELESS, "echo")).call("echo", message="work 60"))
    [message_id] = await until(stock_agent.working)
    await gateway.node.drain()
    with pytest.raises(Failed, match=r"200 .* ask for task \S+ and do not call again"):
        await calling
    stock_agent.release(message_id)


async def test_strangers_learn_only_where_the_resource_metadata_is(sova):
    for path in ("/mcp", "/agents/echo/mcp", "/agents/absent/mcp"):
        async with sova.http.post(sova.url + path) as response:
            assert response.status == 401
            url = response.headers["WWW-Authenticate"].partition('resource_metadata="')[2].rstrip('"')
        async with sova.http.get(url) as response:
            assert (await response.json())["resource"] == sova.url + path
    async with sova.http.get(f"{sova.url}/.well-known/oauth-protected-resource") as response:
        assert (await response.json())["resource"] == sova.url


async def test_bad_requests_get_the_protocols_own_errors(sova):
    wire, port = await sova.wire(STATELESS), urlsplit(sova.url).port
    assert (await wire.request("tools/list", {"Origin": sova.url}))["cacheScope"] == "private"
    rebound = {"Origin": f"http://page.invalid:{port}", "Host": f"page.invalid:{port}"}
    future = {"_meta": {f"{META}protocolVersion": "2099-01-01"}}
    for method, headers, params, error in [
        ("tools/list", rebound, {}, "403 "),
        ("tools/list", {"Origin": "null"}, {}, "403 "),
        ("tools/list", {"Mcp-Method": "tools/call"}, {}, "400 -32020"),
        ("tools/call", {"Mcp-Name": "get_task"}, {"name": "cancel_task"}, "400 -32020"),
        ("tools/list", {"MCP-Protocol-Version": "2099-01-01"}, future, "400 -32022"),
        ("tools/list", {}, {"_meta": {f"{META}clientCapabilities": []}}, "400 -32602"),
        ("tools/call", {}, {"name": "get_task", "arguments": []}, "400 -32602"),
        ("ping", {}, {}, "404 -32601"),
    ]:
        with pytest.raises(Failed, match=error):
            await wire.request(method, headers, **params)
    for body, code in (b"{", -32700), (b"[]", -32600), (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600):
        async with wire.http("POST", data=body) as response:
            assert (response.status, (await response.json())["error"]["code"]) == (400, code)
    async with wire.http("GET") as response:
        assert response.status == 405


@both_eras
async def test_an_overloaded_agent_is_a_429(gateway, stock_agent, era):
    await gateway.serving(echo={"url": stock_agent.url, "concurrency": 1, "queue": 0})
    wire = await gateway.wire(era, "echo")
    await wire.call("echo", message="work 0.3", wait=0)
    async with wire.post("tools/call", ASK) as response:
        assert (response.status, "Retry-After" in response.headers) == (429, True)


async def test_each_message_of_a_batch_is_answered_in_the_version_that_has_them(sova):
    def request(number, method, **params):
        return {"jsonrpc": "2.0", "id": number, "method": method, "params": params}

    wire, notice = await sova.wire("2025-03-26", "echo"), {"jsonrpc": "2.0", "method": "notifications/initialized"}
    call = request(1, "tools/call", name="echo", arguments={"message": "work 0.2"})
    async with wire.http("POST", json=[call, notice, 7, request(2, "initialize"), request(3, "ping")]) as response:
        done, *refused, pong = [it async for it in messages(response)]
    assert (done["id"], texts(done["result"]), pong["id"], pong["result"]) == (1, ["work 0.2"], 3, {})
    assert [(it["id"], it["error"]["code"]) for it in refused] == [(None, -32600), (2, -32600)]
    newer = await sova.wire(HANDSHAKE, "echo")
    for sender, batch, status in (wire, [notice], 202), (wire, [notice] * 101, 400), (newer, [notice], 400):
        async with sender.http("POST", json=batch) as response:
            assert response.status == status


@both_eras
async def test_infrastructure_is_a_tool_only_for_those_to_whom_a_service_is_open(gateway, era):
    await gateway.serving(using({"driver": "dscp", "bandwidth": "1Mbit/s"}))
    async with gateway.host(era) as alice, gateway.host(era, name="bob") as bob:
        hers, his = [{tool.name for tool in (await it.list_tools()).tools} for it in (alice, bob)]
        assert hers - his == {"get_infrastructure"}
        view = (await alice.call_tool("get_infrastructure", {})).structured_content
        assert [[it["name"] for it in view[kind]] for kind in ("slices", "services")] == [["hers"], ["net"]]
        with pytest.raises(MCPError, match="there is no tool"):
            await bob.call_tool("get_infrastructure", {})
