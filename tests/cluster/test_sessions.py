"""What a protocol keeps in one node's memory, behind a load balancer that never picks the same node twice."""

import asyncio
import sys
from uuid import uuid4

import pytest

from sova.net.asgi import HttpRequest
from sova.telemetry import Access
from tests.calls.harness import KEYS, output, state, until
from tests.cluster.balancer import Balancer
from tests.mcp.hosts import ASKABLE, ERAS, HANDSHAKE, Failed, Gateway, answering, messages, texts
from tests.peers.mcp_servers import StockMcpServer
from tests.peers.processes import ROOT
from tests.peers.scripted import hold
from tests.wot.conftest import new_thing, thing  # noqa: F401
from tests.wot.harness import Client, at

PROGRAM = [sys.executable, "-I", "-S", str(ROOT / "tests/peers/mcp_program.py"), "refuse"]
ASKING = """
import sova

@sova.agent
async def greet(text: str, ctx: sova.Context) -> str:
    return f"{text}, {await ctx.ask('Who?')}"
"""


class Front(Balancer):
    endpoint, client, wire = Gateway.endpoint, Gateway.host, Gateway.wire


@pytest.fixture
async def front(nodes, monkeypatch):
    monkeypatch.setattr("sova.protocols.handover.POLL", 0.1)
    front = await Front(nodes).start()
    yield front
    await front.close()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with StockMcpServer(tmp_path_factory.mktemp("mcp")) as it:
        yield it


async def test_an_answer_a_cancellation_and_the_end_of_a_session_reach_the_node_with_the_stream(nodes, agent, front):
    a, _ = await nodes.start(2, agent)
    wire = await front.wire(HANDSHAKE, "agent", ASKABLE)
    [tool] = (await wire.request("tools/list"))["tools"]
    posting = asyncio.ensure_future(
        wire.post("tools/call", {"name": tool["name"], "arguments": {"message": "hi"}}, request_id="it")
    )
    (await agent.receive()).ask("Which one?")
    stream = messages(await posting)
    question = await anext(stream)
    content = dict.fromkeys(question["params"]["requestedSchema"]["properties"], "this one")
    await wire.tell(id=question["id"], result={"action": "accept", "content": content})
    assert (await agent.receive()).accept().text == "this one"
    await wire.request("ping")
    await wire.tell(method="notifications/cancelled", params={"requestId": "it"})
    assert (await anext(stream))["error"]["code"] == -32800
    assert [state(it) for it in await a.alice.tasks()] == ["canceled"]
    async with wire.http("DELETE") as response:
        assert response.status == 200
    for _ in range(2):
        with pytest.raises(Failed, match="404"):
            await wire.request("ping")


async def test_a_servers_session_is_one_whichever_node_is_asked_and_is_made_anew_when_its_node_dies(
    nodes, front, server
):
    a, _, _ = await nodes.start(3, urls=[f"{server.url}/mcp"], protocol="mcp", options={"handshake": True})
    async with front.client(HANDSHAKE, "agent", elicitation_callback=answering("Lisbon")) as host:
        sessions = {texts(await host.call_tool("act", {"message": "who"}))[0] for _ in range(3)}
        assert texts(await host.call_tool("act", {"message": "ask"})) == ["Lisbon"]
        await a.crash()
        await nodes.settled()
        later = {texts(await host.call_tool("act", {"message": "who"}))[0] for _ in range(3)}
    assert len(sessions) == len(later) == len(sessions | later) - 1 == 1


@pytest.mark.parametrize("era", ERAS)
async def test_a_caller_has_one_process_of_a_program_in_the_whole_cluster(nodes, front, era):
    await nodes.start(2, urls=None, command=PROGRAM)
    wire = await front.wire(era, "agent")
    pids = {(await wire.call("act", message="who"))["structuredContent"]["pid"] for _ in range(3)}
    assert len(pids) == 1


async def test_an_answer_reaches_the_function_that_waits_on_another_node(nodes, tmp_path):
    (tmp_path / "asking.py").write_text(ASKING)
    a, b = await nodes.start(2, urls=None, python=str(tmp_path / "asking.py"))
    task = await a.alice.send("Hello")
    assert state(task) == "input-required"
    assert output(await b.alice.send("Ada", task=task)) == "Hello, Ada"


async def test_a_clients_own_retry_at_another_node_does_not_run_again(nodes, agent, session):
    a, b = await nodes.start(2, agent)
    body = {"model": "agent", "messages": [{"role": "user", "content": "pay"}]}

    def post(peer, retries):
        headers = {"Authorization": f"Bearer {KEYS['alice']}", "x-stainless-retry-count": str(retries)}
        return asyncio.ensure_future(session.post(f"{peer.url}/v1/chat/completions", json=body, headers=headers))

    first = post(a, 0)
    (await agent.receive()).accept()
    agent.on["send"] = hold
    first.cancel()
    await until(lambda: agent.requests and agent.requests[-1].kind == "cancel")
    async with await post(b, 1) as response:
        assert "it was not run again" in await response.text()
    assert len(agent.turns) == 1


async def test_of_runs_that_reach_a_thread_on_two_nodes_together_one_starts(nodes, agent):
    peers = await nodes.start(2, agent)
    agent.on["send"] = lambda turn: turn.accept()

    async def run(peer, thread):
        async with peer.alice.http("POST", f"/aconp/threads/{thread}/runs", json={"input": {"text": "hi"}}) as answer:
            return answer.status

    for thread in uuid4(), uuid4(), uuid4():
        assert sorted(await asyncio.gather(*(run(it, thread) for it in peers))) == [200, 409]


async def test_a_request_is_not_served_again_because_its_hang_up_cannot_be_passed_on(nodes, monkeypatch):
    monkeypatch.setattr("sova.protocols.handover.SEARCH_PATIENCE", 0.2)
    a, b = await nodes.start(2)
    served = []

    async def serve(request, _):
        served.append(request)
        await request.start_stream()
        await request.write(b"unread", more=True)
        await request.disconnected()

    async def stall(message):
        if "body" in message:
            raise TimeoutError

    b.node.site.handover.serve = serve
    del b.cluster._handlers["http.hang up"]
    scope = {"method": "POST", "raw_path": b"/", "query_string": b"", "headers": []}
    request, where = HttpRequest(scope, asyncio.Event().wait, stall), lambda: asyncio.sleep(0, b.cluster.id)
    assert await a.node.site.handover.passed(request, None, Access.start("", ""), b"", where)
    assert len(served) == 1


async def test_long_polls_miss_and_repeat_nothing(nodes, front, thing, session):  # noqa: F811
    thing.describe(events={"hot": at("/hot", subprotocol="sse")})
    hot, wot = thing.stream("GET /hot"), Client(front, session)
    await nodes.start(2, thing, protocol="wot")
    assert (await wot.ask("HEAD", "/events/hot/longpoll")).status == 204
    for value in (1, 2, 3):
        hot.put_nowait(value)
    assert [await wot.get("/events/hot/longpoll") for _ in range(3)] == [1, 2, 3]
    assert len(thing.got("GET /hot")) == 1


async def test_one_node_at_a_time_publishes_a_things_events(nodes, thing, session, monkeypatch):  # noqa: F811
    monkeypatch.setattr("sova.protocols.wot.outbound.events.REVIEW", 0.02)
    thing.describe(events={"hot": at("/hot", subprotocol="sse")})
    hot = thing.stream("GET /hot")
    a, b = await nodes.start(2, thing, protocol="wot", options={"events": ["*"]})
    async with Client(b, session).topic("agents/agent/%23") as read:
        hot.put_nowait(1)
        assert ((await read())["data"], len(thing.got("GET /hot"))) == (1, 1)
        await a.stop()
        await until(lambda: len(thing.got("GET /hot")) == 2)
