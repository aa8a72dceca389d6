"""The other ends of Sova's sockets. They are written from the binding's text on aiohttp, whose framing is its own."""

import asyncio
import itertools
import json

import aiohttp
from aiohttp import web

from tests.calls.harness import KEYS, message
from tests.peers.scripted import PATIENCE, Server

BINDING = "https://a2a-protocol.org/bindings/experimental-websocket/v1"
CARD = {"name": "Thermometer", "description": "Reads the temperature", "capabilities": {"streaming": False}}


def reasons(answer):
    return [it["reason"] for it in answer["error"]["data"] if "reason" in it]


class End:
    def __init__(self, socket):
        self.socket, self._ids = socket, itertools.count(1)

    async def say(self, **body):
        await self.socket.send_str(json.dumps({"jsonrpc": "2.0", **body}))

    async def ask(self, method, service_params=None, **params):
        extra = {"serviceParams": service_params} if service_params else {}
        await self.say(id=(name := f"r{next(self._ids)}"), method=method, params=params, **extra)
        return name

    async def hear(self):
        """The next message, or the close code."""
        frame = await self.socket.receive(PATIENCE)
        return json.loads(frame.data) if frame.type is aiohttp.WSMsgType.TEXT else self.socket.close_code

    async def call(self, method, service_params=None, **params):
        name = await self.ask(method, service_params, **params)
        answer = await self.hear()
        assert answer["id"] == name
        return answer

    async def send(self, text="hello", method="SendMessage"):
        return await self.ask(method, message=message(text))

    async def complete(self, request, text, task_id="t1"):
        status = {"state": "TASK_STATE_COMPLETED"}
        task = {
            "id": task_id,
            "contextId": "c",
            "status": status,
            "artifacts": [{"artifactId": "a", "parts": [{"text": text}]}],
        }
        await self.say(id=request["id"], result={"task": task})


async def open_socket(session, url, who="alice", *, protocol="a2a.v1", headers=None):
    given = {"Authorization": f"Bearer {KEYS.get(who, who)}"} if who else {}
    headers = {"A2A-Version": "1.0", **given, **(headers or {})}
    return End(await session.ws_connect(url, protocols=[protocol], headers=headers, max_msg_size=0))


async def dial_in(session, sova, name="device", who="bob", *, card=CARD, headers=None):
    """As docs/dial-in.md tells a device to."""
    url = f"{sova.url}/agents/{name}/dial-in"
    device = await open_socket(session, url, who, protocol="a2a.v1.dial-in", headers=headers)
    asked = await device.hear()
    assert asked["method"] == "sova/GetAgentCard"
    await device.say(id=asked["id"], result=card)
    device.greeting = await device.hear()
    return device


class SocketAgent(Server):
    """Its sockets are handed to the test, which plays the agent."""

    def __init__(self, *, has_card=True, limit=1 << 20):
        super().__init__()
        self.socket_url = f"ws://{self.address}/ws"
        interface = {"url": self.socket_url, "protocolBinding": BINDING, "protocolVersion": "1.0", "tenant": "ward"}
        self.card = has_card and CARD | {"supportedInterfaces": [interface], "capabilities": {"streaming": True}}
        self._limit, self._opened, self.handshakes = limit, asyncio.Queue(), []

    async def accept(self):
        async with asyncio.timeout(PATIENCE):
            return await self._opened.get()

    async def _handle(self, http):
        if "Upgrade" not in http.headers:
            found = self.card and http.path == "/.well-known/agent-card.json"
            return web.json_response(self.card) if found else web.Response(status=404)
        self.handshakes.append(http.headers)
        socket = web.WebSocketResponse(protocols=["a2a.v1"], max_msg_size=self._limit)
        await socket.prepare(http)
        self._opened.put_nowait(End(socket))
        return await asyncio.Future()
