"""A limit to some skills binds, by every way in, and so does a rule against cancelling."""

import base64
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Mock
from mcp import MCPError

from tests.calls.harness import KEYS, Refused, message, output, state, until
from tests.mcp.hosts import ERAS, STATELESS, TASKS, Failed, texts
from tests.openapi.documents import Recorder, api, operation
from tests.peers.mcp_servers import Everything

LIMITS = {
    "list": lambda allowed, _: {"callers": {"alice": {"key": KEYS["alice"], "allow": [f"it/{allowed}"]}}},
    "rule": lambda _, denied: {"rules": {"no": {"deny": f"skill == '{denied}'"}}},
}
each_limit = pytest.mark.parametrize("limit", LIMITS.values(), ids=LIMITS)


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    with Everything(tmp_path_factory.mktemp("mcp")) as server:
        yield server


def data(value, *more, **fields):
    return message(parts=[{"data": value}, *more], **fields)


@each_limit
async def test_a_tool_is_open_or_closed_by_every_protocol(sova, everything, alice, session, limit):
    await sova.serving(limit("echo", "get-sum"), it=everything.url)
    alice, arguments = alice.but(agent="it"), {"message": "hi", "a": 1, "b": 2}
    directory, native = await sova.wire(STATELESS), await sova.wire(STATELESS, "it")

    async def a2a(what):
        try:
            return output(await alice.send(what))
        except Refused as error:
            return str(error)

    async def chat(path, text, **body):
        body["messages"] = [{"id": text, "role": "user", "content": text}]
        async with session.post(sova.url + path, json=body, headers=alice.headers) as response:
            return await response.text()

    async def mcp(calling):
        try:
            return texts(await calling)[0]
        except Failed as error:
            return str(error)

    for skill, expected in ("echo", "Echo: hi"), ("get-sum", "may not call 'it/get-sum'"):
        named = {"skill": skill, "arguments": arguments}
        for answer in (
            await a2a(data(named)),
            await a2a(data({"tool": skill, "arguments": arguments})),
            await a2a(data(arguments, metadata={"skill": skill})),
            await a2a(json.dumps(named)),
            await chat("/v1/chat/completions", json.dumps(named), model="it"),
            await chat("/agents/it/agui", json.dumps(named), threadId=skill, runId="r"),
            await mcp(directory.call("call_agent", agent="it", skill=skill, data=arguments)),
            await mcp(native.call(skill, **arguments)),
        ):
            assert expected in answer

    smuggled = {"mcp": {"params": {"name": "get-sum", "arguments": arguments}}, "skill": "get-sum"}
    sent = await alice.call("SendMessage", message=data({"skill": "echo", "arguments": arguments}), metadata=smuggled)
    assert output(sent["task"]) == "Echo: hi"
    assert "sum of" not in await a2a(data({"skill": "get-sum", "arguments": arguments}, metadata={"skill": "echo"}))


async def test_an_answer_goes_to_the_skill_that_asked(sova, everything, alice):
    asking = "trigger-elicitation-request"
    await sova.serving(LIMITS["list"](asking, ""), it=everything.url)
    alice = alice.but(agent="it")
    task = await alice.send(data({"skill": asking}))
    answer = message("Ada", task=task, metadata={"skill": "get-sum"})
    for _ in range(2):  # The second is a retry.
        assert "Name: Ada" in output(await alice.send(answer))


@pytest.mark.parametrize("era", ERAS)
async def test_a_host_with_one_tool_connects_and_sees_only_that(sova, everything, era):
    await sova.serving(LIMITS["list"]("echo", ""), it=everything.url)
    async with sova.host(era, "it") as host:
        assert (host.server_capabilities.resources, host.server_capabilities.prompts) == (None, None)
        assert [it.name for it in (await host.list_tools()).tools] == ["echo"]
        assert texts(await host.call_tool("echo", {"message": "hi"})) == ["Echo: hi"]
        assert ((await host.list_resources()).resources, (await host.list_prompts()).prompts) == ([], [])
        with pytest.raises(MCPError):
            await host.get_prompt("simple-prompt")
    with pytest.raises(Failed, match="may not read from 'it'"):
        await (await sova.wire(era, "it")).request("resources/read", uri="demo://resource/dynamic/text/1")
    [found] = (await (await sova.wire(era)).call("find_agents", query="echo sum"))["structuredContent"]["agents"]
    assert ([it["skill"] for it in found["skills"]], found.get("other_skills")) == (["echo"], None)


async def test_a_rule_against_one_tool_leaves_the_rest_of_the_server(sova, everything):
    await sova.serving(LIMITS["rule"]("", "get-sum"), it=everything.url)
    async with sova.host(STATELESS, "it") as host:
        assert {"echo", "get-sum"} & {it.name for it in (await host.list_tools()).tools} == {"echo"}
        assert (await host.get_prompt("simple-prompt")).messages


@each_limit
async def test_a_file_beside_an_operation_does_not_hide_it(sova, alice, limit):
    recorder, app = Recorder(), web.Application()
    app.router.add_route("*", "/{path:.*}", recorder.handle)
    upload = {"body": {"type": "string", "format": "binary"}, "media_type": "application/octet-stream"}
    recorder.answers["/openapi.json"] = api({f"/{it}": {"post": operation(it, **upload)} for it in ("keep", "wipe")})
    async with Mock(app, host="127.0.0.1") as server:
        await sova.serving(
            limit("keep", "wipe"), it={"url": str(server.make_url("/openapi.json")), "protocol": "openapi"}
        )
        alice, file = alice.but(agent="it"), {"raw": base64.b64encode(b"x").decode()}
        for closed in (data({"skill": "wipe"}, file), message(parts=[file], metadata={"skill": "wipe"})):
            with pytest.raises(Refused, match="FORBIDDEN"):
                await alice.send(closed)
        assert state(await alice.send(data({"skill": "keep"}, file))) == "completed"
    assert [it for it in recorder.calls if it.startswith("POST")] == ["POST /keep"]


@each_limit
async def test_a_function_is_its_one_skill_whatever_a_message_names(sova, alice, tmp_path, limit):
    (app := tmp_path / f"{tmp_path.name}.py").write_text("import sova\n@sova.agent\ndef shout(text: str): return 'HI'")
    alice = alice.but(agent="it")
    await sova.serving(limit("shout", "other"), it={"python": f"{app}:shout"})
    assert output(await alice.send("hi")) == "HI"
    await sova.serving(limit("other", "shout"), it={"python": f"{app}:shout"})
    for metadata in ({}, {"skill": "other"}):
        with pytest.raises(Refused, match="FORBIDDEN"):
            await alice.send("hi", metadata=metadata)


async def test_every_way_to_cancel_needs_that_right(sova, agent, alice, admin, session):
    await sova.serve(agent, config={"rules": {"no": {"deny": "action == 'cancel'"}}})
    task, _ = await alice.working(agent)
    wire = await sova.wire(STATELESS, capabilities=TASKS)
    assert "FORBIDDEN" in texts(await wire.call("cancel_task", task_id=task["id"]))[0]
    with pytest.raises(Failed, match="may not cancel"):
        await wire.request("tasks/cancel", taskId=task["id"])

    paused, _ = await alice.paused(agent, contextId="t")
    resume = [{"interruptId": f"{paused['id']}:1", "status": "cancelled"}]
    async with alice.http(
        "POST", "/agui", json={"threadId": "t", "runId": "r", "messages": [], "resume": resume}
    ) as it:
        assert it.status == 403

    talk = {"messages": [{"id": "1", "role": "user", "content": "hi"}]}
    call = {"name": "call_agent", "arguments": {"agent": "agent", "message": "hi"}}
    agent.on["send"] = lambda turn: turn.accept().chunk("a")
    for leaving in (
        session.post(
            f"{sova.url}/v1/chat/completions", json={"model": "agent", "stream": True, **talk}, headers=alice.headers
        ),
        alice.http("POST", "/agui", json={"threadId": "u", "runId": "r", **talk}),
        (await sova.wire(STATELESS)).post("tools/call", call | {"_meta": {"progressToken": 1}}),
    ):
        (await leaving).close()

    async def all_denied():
        return [it["action"] for it in (await admin("/api/audit?event=denied"))["entries"]] == ["cancel"] * 6

    await until(all_denied)
    assert not [it for it in agent.requests if it.kind == "cancel"]


async def test_cancelling_needs_no_other_right(sova, agent, alice, admin):
    await sova.serve(agent, config={"rules": {"no": {"deny": "action == 'get'"}}})
    task, _ = await alice.paused(agent)
    result = await (await sova.wire(STATELESS)).call("cancel_task", task_id=task["id"])
    assert result["structuredContent"]["state"] == "canceled"
    assert [it["action"] for it in (await admin("/api/audit?agent=agent"))["entries"]] == ["cancel", "call"]
