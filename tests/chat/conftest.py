"""Each test has a node of its own, and a module shares its peers."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.calls.conftest import agent, alice, bob, new_agent, seen, served, session, sova  # noqa: F401
from tests.calls.harness import KEYS
from tests.interop import client_1_0
from tests.peers.processes import free_port_pair
from tests.peers.scripted import Server


class Canned(Server):
    """Answers every chat or run with the same stream or error, and lists `models`."""

    def __init__(self):
        super().__init__()
        self.models, self.events, self.error, self.bodies, self.headers = ["canned"], [], None, [], []

    async def _handle(self, request):
        if request.method != "POST" or request.path not in ("/v1/chat/completions", "/agui"):
            listed = request.path == "/v1/models"
            return web.json_response({"data": [{"id": it} for it in self.models]}, status=200 if listed else 404)
        self.bodies.append(await request.json())
        self.headers.append(request.headers)
        if self.error:
            return web.json_response(self.error[1], status=self.error[0])
        lines = (it if isinstance(it, str) else json.dumps(it) for it in self.events)
        return web.Response(text="".join(f"data: {it}\r\n\r\n" for it in lines), content_type="text/event-stream")


@pytest.fixture
async def canned():
    server = await Canned().start()
    yield server
    await server.close()


@pytest.fixture
def serve(sova):  # noqa: F811
    """Serves a peer as "agent", at an address that outlasts a restart."""

    async def serving(peer, **settings):
        settings = {**getattr(peer, "settings", {"url": peer.url}), **settings}
        await sova.serve(config={"agents": {"agent": settings}, "listen": f"127.0.0.1:{free_port_pair()}"})
        await asyncio.wait_for(sova.node.directory.roster.refresh(sova.node.directory.get("agent")), 30)

    return serving


@pytest.fixture
def a2a(sova):  # noqa: F811
    """Connects the official A2A client."""

    def connect(name="alice"):
        return client_1_0.connect(f"{sova.url}/agents/agent", "JSONRPC", {"authorization": f"Bearer {KEYS[name]}"})

    return connect
