"""MCP callers of a node in the test's own process: the official client, and one that shows the wire."""

import contextlib
import itertools
import json

import httpx2
from mcp import Client, types
from mcp.client.streamable_http import streamable_http_client

from tests.calls import harness
from tests.calls.harness import KEYS

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
ERAS = (STATELESS, HANDSHAKE)
META = "io.modelcontextprotocol/"
ASKABLE = {"elicitation": {}}
TASKS = {"extensions": {f"{META}tasks": {}}}


class Gateway(harness.Gateway):
    def __init__(self, folder, http):
        super().__init__(folder)
        self.http = http

    async def serving(self, config=None, **agents):
        """`agent` is always there, if only as an address that nothing calls."""
        unused = {"description": {"name": "Unused", "url": "http://backend.invalid", "skills": [], "capabilities": {}}}
        await self.serve(config={"agents": {"agent": unused, **agents}, **(config or {})})

    def endpoint(self, agent=None):
        return f"{self.url}/agents/{agent}/mcp" if agent else f"{self.url}/mcp"

    @contextlib.asynccontextmanager
    async def host(self, era, agent=None, *, name="alice", **options):
        headers = {"Authorization": f"Bearer {KEYS[name]}"}
        async with httpx2.AsyncClient(headers=headers, trust_env=False, verify=False, timeout=30) as http:
            transport = streamable_http_client(self.endpoint(agent), http_client=http)
            async with Client(transport, mode="auto" if era == STATELESS else "legacy", **options) as client:
                assert client.protocol_version == era
                yield client

    async def wire(self, era, agent=None, capabilities=None, *, name="alice"):
        wire = Wire(self, era, agent, capabilities or {}, name)
        if era != STATELESS:
            hello = {"protocolVersion": era, "capabilities": wire.capabilities, "clientInfo": {}}
            async with wire.post("initialize", hello) as response:
                assert "result" in await response.json(), await response.text()
                wire.headers["Mcp-Session-Id"] = response.headers["Mcp-Session-Id"]
        return wire


class Failed(Exception):
    def __init__(self, status, error):
        super().__init__(f"{status} {error['code']} {error['message']}")


class Wire:
    def __init__(self, gateway, era, agent, capabilities, name):
        self._gateway, self._era, self._agent, self.capabilities = gateway, era, agent, capabilities
        self.headers = {"Authorization": f"Bearer {KEYS[name]}", "Accept": "application/json, text/event-stream"}
        self.query, self._ids = "", itertools.count(1)

    def http(self, method, headers=None, **options):
        url = self._gateway.endpoint(self._agent) + self.query
        return self._gateway.http.request(method, url, headers=self.headers | (headers or {}), **options)

    def post(self, method, params, *, headers=None, request_id=None):
        mirrored = {}
        if self._era == STATELESS:
            meta = {f"{META}protocolVersion": STATELESS, f"{META}clientCapabilities": self.capabilities}
            params = params | {"_meta": meta | params.get("_meta", {})}
            name = params.get("name") or params.get("uri") or params.get("taskId") or ""
            mirrored = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": method, "Mcp-Name": name}
        message = {"jsonrpc": "2.0", "id": request_id or next(self._ids), "method": method, "params": params}
        return self.http("POST", mirrored | (headers or {}), json=message)

    async def tell(self, **message):
        async with self.http("POST", json={"jsonrpc": "2.0", **message}) as response:
            assert response.status == 202

    async def request(self, method, headers=None, **params):
        async with self.post(method, params, headers=headers) as response:
            answer = [it async for it in messages(response)][-1]
        if "error" in answer:
            raise Failed(response.status, answer["error"])
        return answer["result"]

    def call(self, tool, /, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)


async def messages(response):
    if response.content_type == "application/json":
        yield await response.json()
        return
    async for line in response.content:
        if line.startswith(b"data:"):
            yield json.loads(line[5:])


def answering(*replies, asked=None):
    """An elicitation callback that fills a form's only field with each reply in turn."""
    replies = iter(replies)

    async def callback(context, params):
        if asked is not None:
            asked.append(params.message)
        if (reply := next(replies)) in ("decline", "cancel"):
            return types.ElicitResult(action=reply)
        return types.ElicitResult(action="accept", content=dict.fromkeys(params.requested_schema["properties"], reply))

    return callback


def texts(result):
    blocks = result["content"] if type(result) is dict else [it.model_dump() for it in result.content]
    return [it["text"] for it in blocks if it["type"] == "text"]
