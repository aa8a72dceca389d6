"""A stream ends with an error when its credential does, and its task goes on."""

import asyncio
import json

import grpc
import pytest
from a2a import types

from sova.exchange import exchange
from sova.protocols import hang_ups
from sova.protocols.mcp.wire import rpc as mcp
from tests.calls.harness import KEYS, message, state
from tests.identity.desk import bearer, rpc, trusting
from tests.identity.test_dids import Holder
from tests.peers.mcp_servers import StockMcpServer
from tests.peers.scripted import PATIENCE

USER = [{"id": "1", "role": "user", "content": "hello"}]
META = {mcp.VERSION: mcp.STATELESS, mcp.CAPABILITIES: {}}
MIRRORED = {"Mcp-Protocol-Version": mcp.STATELESS, "Mcp-Method": "tools/call", "Mcp-Name": "call_agent"}
STREAMS = {
    "/agents/agent": rpc("SendStreamingMessage", message=message()),
    "/agents/agent/message:stream": json.dumps({"message": message()}).encode(),
    "/v1/chat/completions": json.dumps({"model": "agent", "stream": True, "messages": USER}).encode(),
    "/agents/agent/agui": json.dumps({"threadId": "t", "runId": "r", "messages": USER}).encode(),
    "/mcp": rpc("tools/call", name="call_agent", arguments={"agent": "agent", "message": "hello"}, _meta=META),
}


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(exchange, "HEARTBEAT", 0.02)
    monkeypatch.setattr("sova.api.changes.HEARTBEAT", 0.02)
    monkeypatch.setattr("sova.protocols.mcp.inbound.ask.HEARTBEAT", 0.02)
    monkeypatch.setattr(hang_ups, "WATCH_AFTER", 0)


async def opened(desk, path, headers, body):
    headers = {"Accept": "application/json, text/event-stream", **MIRRORED, **headers}
    opening = asyncio.ensure_future(desk.session.post(desk.sova.url + path, headers=headers, data=body))
    turn = (await desk.agent.receive()).accept()
    return await opening, turn


async def last_event(response):
    assert response.content_type == "text/event-stream"
    return (await asyncio.wait_for(response.text(), PATIENCE)).strip().rpartition("\n\n")[2]


async def test_a_revoked_key_ends_every_kind_of_stream_and_no_task(desk):
    await desk.serve()
    await desk.knock(desk.admin, path="/api/keys", body='{"caller": "dan"}')
    key = bearer(desk.answer["key"])
    streams = [await opened(desk, path, key, body) for path, body in STREAMS.items()]
    changes = await desk.session.get(f"{desk.sova.url}/api/changes", headers=key | {"Accept": "text/event-stream"})
    await desk.knock(key, path="/api/tasks")
    watch = await desk.session.get(f"{desk.sova.url}/api/tasks/{desk.answer['tasks'][0]['id']}/events", headers=key)
    async with desk.channel() as channel:
        request = types.SendMessageRequest(
            tenant="agent", message={"message_id": "m", "role": "ROLE_USER", "parts": [{"text": "hello"}]}
        )
        call = channel.unary_stream("/lf.a2a.v1.A2AService/SendStreamingMessage")(
            request.SerializeToString(), metadata=[("authorization", key["Authorization"])], timeout=PATIENCE
        )
        turns = [(await desk.agent.receive()).accept(), *(turn for _, turn in streams)]
        await call.read()
        await desk.site.gate.keyring.revoke("dan")
        with pytest.raises(grpc.aio.AioRpcError, match="UNAUTHENTICATED"):
            while await call.read():
                pass
    for response in (changes, watch, *(response for response, _ in streams)):
        assert "unknown or revoked" in await last_event(response), response.url

    await desk.knock(desk.admin, path="/api/keys", body='{"caller": "dan"}')
    key = bearer(desk.answer["key"])
    await desk.knock(key, path="/agents/agent", body=rpc("ListTasks"))
    assert list(map(state, desk.answer["result"]["tasks"])) == ["working"] * len(turns)
    assert {it.job.state for it in turns} == {"working"}


async def test_a_stream_ends_when_its_agent_is_closed_to_its_caller(desk):
    key = bearer(KEYS["bob"])
    await desk.serve(callers={"bob": {"key": KEYS["bob"]}})
    streams = [(await opened(desk, path, key, body))[0] for path, body in STREAMS.items()]
    await desk.knock(key, path="/api/tasks")
    watch = await desk.session.get(f"{desk.sova.url}/api/tasks/{desk.answer['tasks'][0]['id']}/events", headers=key)
    await desk.serve(callers={"bob": {"key": KEYS["bob"], "allow": ["other"]}})
    for response in (watch, *streams):
        assert "may not get tasks of" in await last_event(response), response.url


async def test_an_mcp_listener_is_told_that_its_key_has_gone(desk, tmp_path):
    with StockMcpServer(tmp_path) as server:
        agents = {"tools": {"url": f"{server.url}/mcp", "protocol": "mcp"}}
        await desk.serve(agents=agents, callers={"bob": {"key": KEYS["bob"]}})
        headers = MIRRORED | bearer(KEYS["bob"]) | {"Mcp-Method": mcp.LISTEN, "Accept": "text/event-stream"}
        body = rpc(mcp.LISTEN, notifications={"toolsListChanged": True}, _meta=META)
        response = await desk.session.post(f"{desk.sova.url}/agents/tools/mcp", headers=headers, data=body)
        await desk.serve(agents=agents)
        assert "UNAUTHENTICATED" in await last_event(response)
        assert 'error="invalid_token", resource_metadata=' in await desk.knock(headers, path="/mcp", body=body)


@pytest.mark.parametrize("cause", ["expired", "removed or changed", "neither in"])
async def test_a_stream_outlasts_a_reload_but_not_its_token_or_its_entry(desk, issuer, cause):
    holder, path = Holder.new(), "/agents/agent"
    callers = {"carol": {"issuer": "corp", "subject": "carol"}, "holder": {"did": holder.did}}
    await desk.serve(identity=trusting(issuer), callers=callers)
    headers = holder.sign(desk.url, STREAMS[path]) if cause == "neither in" else bearer(issuer.token())
    response, turn = await opened(desk, path, headers, STREAMS[path])
    await desk.serve(identity=trusting(issuer), callers=callers | {"bob": {"key": KEYS["bob"]}})
    desk.skip(300)
    turn.chunk("public")
    while b"public" not in (line := await response.content.readline()):
        assert line

    if cause == "expired":
        desk.skip(700)
    else:
        await desk.serve(identity=trusting(issuer) | {"dids": ["did:web:*"]})
    turn.chunk("private")
    rest = await asyncio.wait_for(response.text(), PATIENCE)
    assert (cause in rest, "private" in rest) == (True, False)
    assert cause in (await desk.refusals())[-1]
