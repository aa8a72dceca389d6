"""`sova mcp`, between the official stdio clients and an HTTP endpoint."""

import asyncio
import json
import socket
import subprocess
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

import pytest
import uvicorn
from aiohttp import web
from aiohttp.test_utils import TestServer
from mcp import Client, MCPError, StdioServerParameters
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import ElicitResult
from pydantic import BaseModel, Field

from sova.home import Home
from tests.operations.calls import ALICE, SOVA, eventually
from tests.operations.conftest import serve  # noqa: F401
from tests.peers.processes import PATIENCE, ROOT, StockAgent, free_port_pair, require

META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class City(BaseModel):
    city: str


@asynccontextmanager
async def official(port=0):
    """A server on the official SDK, which checks what Sova's own may let pass. Yields its URL and what it has seen."""
    server, seen = MCPServer("Official", log_level=None), []

    @server.tool(name="région")
    def region(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]) -> str:
        return region

    @server.tool()
    async def wait(context: Context) -> str:
        await context.report_progress(1)
        try:
            await asyncio.Event().wait()
        finally:
            seen.append("cancelled")

    @server.tool()
    async def ask(context: Context) -> str:
        return (await context.elicit("Which city?", City)).data.city

    @server.tool()
    async def announce(context: Context) -> str:
        await context.session.send_tool_list_changed()
        return "sent"

    app = server.streamable_http_app()
    http = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=0.01))
    with socket.create_server(("127.0.0.1", port)) as listener:
        serving = asyncio.create_task(http._serve([listener]))  # `serve` would take over the signals.
        await eventually(lambda: http.started)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}", seen
        finally:
            http.should_exit = True
            await serving


def bridge(*arguments):
    return StdioServerParameters(command=SOVA, args=["mcp", *map(str, arguments)])


def text(result):
    return "".join(block.text for block in result.content)


@asynccontextmanager
async def raw(*arguments):
    """Yields a function that sends a line, and returns the next one."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(SOVA, "mcp", *map(str, arguments), **pipes)

    async def exchange(line):
        process.stdin.write(line + b"\n")
        return await asyncio.wait_for(process.stdout.readline(), PATIENCE)

    try:
        yield exchange
        process.stdin.close()
        assert (await process.stdout.read(), await process.wait()) == (b"", 0)
    finally:
        if process.returncode is None:
            process.kill()


def request(method="tools/list"):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"_meta": META}}).encode()


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
async def test_calls_overlap_report_progress_and_are_cancelled(mode, version):
    async with official() as (url, seen), Client(bridge("--url", url), mode=mode) as client:
        assert client.protocol_version == version
        progress = asyncio.Event()

        async def on_progress(*_):
            progress.set()

        waiting = asyncio.create_task(client.call_tool("wait", progress_callback=on_progress))
        await asyncio.wait_for(progress.wait(), PATIENCE)
        assert text(await client.call_tool("région", {"region": " Zürich\n"})) == " Zürich\n"
        waiting.cancel()
        await eventually(lambda: seen == ["cancelled"])


async def test_a_session_carries_questions_and_notices_and_outlasts_a_restart():
    port, notices = free_port_pair(), []

    async def answer(*_):
        return ElicitResult(action="accept", content={"city": "Oslo"})

    async def on_message(message):
        notices.append(message)

    async def converse():
        assert text(await client.call_tool("ask")) == "Oslo"
        notices.clear()
        async with asyncio.timeout(PATIENCE):
            while not notices:  # One that is sent before the stream is open is lost.
                await client.call_tool("announce")
                await asyncio.sleep(0.02)

    options = {"mode": "legacy", "elicitation_callback": answer, "message_handler": on_message}
    async with AsyncExitStack() as stack:
        async with official(port) as (url, _):
            client = await stack.enter_async_context(Client(bridge("--url", url), **options))
            await converse()
        with pytest.raises(MCPError, match="start it with `sova serve`"):
            await client.call_tool("ask")
        async with official(port):
            await converse()


async def test_bytes_pass_unchanged_and_every_failure_is_an_answer(tmp_path):
    seen, replies = [], []

    async def endpoint(request):
        seen.append((request.headers, await request.read()))
        return replies.pop()

    async def error(line, reply=None):
        replies.append(reply)
        answer = json.loads(await exchange(line))
        return f"{answer['id']} {answer['error']['code']} {answer['error']['message']}"

    app, home = web.Application(), Home(tmp_path)
    app.router.add_post("/agents/echo/mcp", endpoint)
    home.admin_key.write_text("the-admin-key")
    async with TestServer(app) as server, raw("echo", "--data", tmp_path) as exchange:
        assert (await error(request())).startswith("1 -32603 no Sova has run")
        assert (await error(b"{nonsense")).startswith("None -32700")
        assert (await error(b"[]")).startswith("None -32600")
        assert (await error(b" " * (17 << 20) + b"1")).startswith("None -32600")
        with home.serving(str(server.make_url("")), None):
            numbers = b'[9007199254740993, 1.10, 1e400, "\\u00e9"]'
            sent = request()[:-2] + b', "n": %b}}' % numbers
            replies.append(web.Response(body=b'{"jsonrpc": "2.0",\r\n"id": 1, "result": {"n": %b}}' % numbers))
            assert await exchange(sent) == b'{"jsonrpc": "2.0",  "id": 1, "result": {"n": %b}}\n' % numbers
            headers, body = seen.pop()
            assert (body.strip(), headers["Mcp-Method"]) == (sent, "tools/list")
            assert (headers["Authorization"], headers["Sova-On-Behalf-Of"]) == ("Bearer the-admin-key", "mcp-host")
            cut = web.Response(body=b": nothing\n\n", content_type="text/event-stream")
            assert "may have been carried out" in await error(request(), cut)
            assert "status 502, is not MCP" in await error(request(), web.Response(status=502, text="<html>"))
        seen.clear()
        assert ("Sova has stopped" in await error(request()), seen) == (True, [])


OLD_HOST = """
import asyncio, sys
from mcp import ClientSession, StdioServerParameters, types
from mcp.client.stdio import stdio_client

async def answer(context, question):
    return types.ElicitResult(action="accept", content=dict.fromkeys(question.requestedSchema["properties"], "Oslo"))

async def main():
    async with stdio_client(StdioServerParameters(command=sys.argv[1], args=sys.argv[2:])) as pipes:
        async with ClientSession(*pipes, elicitation_callback=answer) as session:
            await session.initialize()
            print((await session.call_tool("stock", {"message": "ask"})).model_dump_json())

asyncio.run(main())
"""


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    with StockAgent(tmp_path_factory.mktemp("stock")) as agent:
        yield agent


async def test_a_host_on_the_older_sdk_answers_an_agents_question(serve, agent):  # noqa: F811
    python = require(ROOT / ".venv-mcp-1/bin/python", "`make test` installs it")
    async with serve(agents={"stock": agent.url}) as door:
        command = [python, "-c", OLD_HOST, SOVA, "mcp", "stock", "--data", door.node.home.path]
        output = await asyncio.to_thread(subprocess.check_output, command, timeout=PATIENCE)
    result = json.loads(output)["structuredContent"]
    assert (result["state"], result["text"]) == ("completed", "Oslo")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_host_has_its_own_tasks_and_follows_the_node_to_another_port(serve, agent, mode):  # noqa: F811
    async with AsyncExitStack() as stack:
        async with serve(agents={"stock": agent.url}, callers=ALICE) as door:
            client = await stack.enter_async_context(Client(bridge("--data", door.node.home.path), mode=mode))
            asked = (await client.call_tool("call_agent", {"agent": "stock", "message": "ask"})).structured_content
            admins = (await door.send("stock", door.admin)).json()["task"]["id"]
            assert (await client.call_tool("get_task", {"task_id": admins})).is_error
        with pytest.raises(MCPError, match="Sova has stopped"):
            await client.call_tool("get_task", {"task_id": asked["task_id"]})
        async with serve(agents={"stock": agent.url}):
            answer = {"agent": "stock", "task_id": asked["task_id"], "message": "Oslo"}
            assert (await client.call_tool("call_agent", answer)).structured_content["text"] == "Oslo"


@pytest.mark.filterwarnings("ignore:resources.subscribe is removed")
async def test_a_subscription_to_a_server_behind_sova_outlasts_a_restart(serve):  # noqa: F811
    program = ROOT / "tests/peers/node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    agents = {"all": {"command": ["node", str(require(program, "`make test` installs it"))]}}
    updates = []

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/resources/updated":
            updates.append(message.params.uri)

    async with AsyncExitStack() as stack:
        async with serve(agents=agents) as door:
            host = Client(bridge("all", "--data", door.node.home.path), mode="legacy", message_handler=on_message)
            client = await stack.enter_async_context(host)
            uri = (await client.list_resources()).resources[0].uri
            await client.subscribe_resource(uri)
        async with serve(agents=agents), asyncio.timeout(PATIENCE):
            while uri not in updates:  # Each time that it is switched on, it sends one at once.
                await client.call_tool("toggle-subscriber-updates")
                await asyncio.sleep(0.05)
