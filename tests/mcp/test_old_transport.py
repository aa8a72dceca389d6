"""Servers on the HTTP+SSE transport of 2024."""

import asyncio

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Mock

from sova.protocols.mcp.outbound import sse
from tests.calls.harness import Refused, failure, message, output, until
from tests.mcp.hosts import ERAS
from tests.mcp.test_servers import exercise
from tests.peers.mcp_servers import Everything, StockMcpServer

pytestmark = pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with StockMcpServer(tmp_path_factory.mktemp("sse")) as server:
        yield server


@pytest.mark.parametrize("era", ERAS)
async def test_the_official_client_has_all_of_such_a_server(gateway, server, era):
    await gateway.serving(it={"url": f"{server.url}/sse"})
    await exercise(lambda **options: gateway.host(era, "it", **options))


async def test_cancelling_a_task_stops_the_tool(gateway, a2a, server):
    await gateway.serving(it={"url": f"{server.url}/sse"})
    alice = a2a("it")
    task = await alice.sees(await alice.send("work 60", wait=False), "working")
    assert server.working() == ["work 60"]
    await alice.cancel(task)
    await until(lambda: not server.working())


async def test_it_is_found_beneath_its_origin_and_a_crash_fails_only_calls_in_flight(gateway, a2a, tmp_path):
    def call(skill, **arguments):
        return message(parts=[{"data": {"skill": skill, "arguments": arguments}}])

    with Everything(tmp_path, "sse") as everything:
        await gateway.serving(it=everything.url)
        alice, long = a2a("it"), call("trigger-long-running-operation", duration=60, steps=600)
        task = await alice.sees(await alice.send(long, wait=False), "working")
        everything.kill()
        assert failure(await alice.sees(task, "failed")) == "OUTCOME_UNKNOWN"
        await asyncio.to_thread(everything.start)
        assert output(await alice.send(call("get-sum", a=2, b=3))) == "The sum of 2 and 3 is 5."


@pytest.mark.parametrize(
    ("status", "opening", "told"),
    [
        (200, "event: endpoint\ndata: http://localhost:{port}/messages\n\n", "another origin"),
        (200, "data: /messages\n\n", "does not answer in MCP"),
        (200, ": nothing yet\n\n", "does not answer in MCP"),
        (401, "", "sign in with `sova login NAME`"),
    ],
)
async def test_nothing_is_posted_without_an_endpoint_of_its_own(gateway, a2a, monkeypatch, status, opening, told):
    monkeypatch.setattr(sse, "ENDPOINT_PATIENCE", 0.1)
    posted = []

    async def stream(request):
        headers = {"Content-Type": "text/event-stream", "WWW-Authenticate": "Bearer"}
        response = web.StreamResponse(status=status, headers=headers)
        await response.prepare(request)
        await response.write(opening.format(port=request.url.port).encode())
        await asyncio.Future()

    async def take(request):
        posted.append(await request.read())
        return web.Response(status=202)

    app = web.Application()
    app.add_routes([web.get("/sse", stream), web.post("/messages", take)])
    async with Mock(app) as mock:
        await gateway.serving(it={"url": str(mock.make_url("/sse")), "protocol": "mcp"})
        with pytest.raises(Refused, match=told):
            await a2a("it").send()
    assert not posted
