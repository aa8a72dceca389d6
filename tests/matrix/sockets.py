"""The sides that use a WebSocket. No SDK has the binding yet, so both of its ends are written here, on aiohttp.

Run with `--port PORT NAME=URL...`, this is the binding at /NAME in front of each JSON-RPC agent.
"""

import argparse
import asyncio
import sys
from pathlib import Path

import aiohttp
from a2a.utils.errors import A2AError
from aiohttp import web

from tests.matrix import agents
from tests.matrix.callers import Caller, a2a, error_of
from tests.matrix.talk import Message, decode, encode, new_id
from tests.peers.processes import Server

_VERSION = {"A2A-Version": "1.0"}


class SocketCaller(a2a.A2a):
    async def __aenter__(self):
        session = await self.stack.enter_async_context(aiohttp.ClientSession(headers=self.headers | _VERSION))
        connecting = session.ws_connect(f"{self.url}/agents/{self.agent}", protocols=["a2a.v1"])
        self._socket, self._answers = await self.stack.enter_async_context(connecting), {}
        self.stack.callback(asyncio.create_task(self._listen()).cancel)
        return await Caller.__aenter__(self)

    async def _listen(self):
        async for frame in self._socket:
            body = decode(frame.data)
            self._answers[body.get("params", body)["id"]].put_nowait(body)

    async def _results(self, method, **params):
        answers = self._answers[name := new_id()] = asyncio.Queue()
        await self._socket.send_str(encode({"jsonrpc": "2.0", "id": name, "method": method, "params": params}).decode())
        while (body := await answers.get()).get("method") != "ws/StreamEnd":
            if "error" in body:
                raise A2AError(f"{body['error']['code']} {body['error']['message']}")
            yield body["result"]

    async def _events(self, turn, message):
        if not turn.stream:
            yield (await anext(self._results("SendMessage", message=message)))["task"]
            return
        async for result in self._results("SendStreamingMessage", message=message):
            yield next(iter(result.values()))

    async def stop(self, calling, task_id):
        await anext(self._results("CancelTask", id=task_id))
        await calling

    async def reach(self, task_id, context):
        message = a2a._written(Message("Oslo"), messageId=new_id(), taskId=task_id)
        tries = [self._results("SendMessage", message=message)]
        tries += [self._results(it, id=task_id) for it in ("GetTask", "SubscribeToTask", "CancelTask")]
        return [await error_of(anext(it), A2AError) for it in tries]


class Bridge(Server):
    ready_path = "/ready"

    def __init__(self, folder, **urls):
        super().__init__(folder)
        routes = (f"{name}={url}" for name, url in urls.items())
        self.command = [sys.executable, "-m", "tests.matrix.sockets", "--port", str(self.port), *routes]


class SocketAgent(agents.A2a):
    def __init__(self, folder, mirror):
        super().__init__(folder, mirror)
        self._bridge = Bridge(folder, stock=self.server.url, mirror=mirror.url)
        base = f"ws://127.0.0.1:{self._bridge.port}"
        self.settings = {"url": f"{base}/stock"}
        self.exact = {"url": f"{base}/mirror", "description": {"name": "Mirror", "skills": [], "capabilities": {}}}

    def behind(self, sova):
        return [self._bridge]


class Connected(Server):
    """`sova connect`, which has no port."""

    ready_path = ""

    def __init__(self, folder, *arguments):
        super().__init__(folder)
        self.command = [Path(sys.executable).with_name("sova"), "connect", *arguments, "--folder", self.folder]

    def _ready(self):
        assert self.process.poll() is None
        return "Dialled in" in self.log.read_text()


class DialledIn(agents.A2a):
    def __init__(self, folder, mirror):
        super().__init__(folder, mirror)
        self._folder, self._local = folder, {"dial-in": self.server.url, "dial-in-exact": mirror.url}
        self.settings = self.exact = {"dial_in": "bob"}

    async def working(self, http):
        """An agent that deduplicates is sent each message id with a suffix."""
        return [it.rpartition("-")[0] for it in await super().working(http)]

    def behind(self, sova):
        from tests.matrix.pair import KEYS

        remote = "--url", sova.url, "--key", KEYS["bob"]
        return [Connected(self._folder, url, "--name", name, *remote) for name, url in self._local.items()]


async def _bridge(request):
    socket, calls = web.WebSocketResponse(protocols=["a2a.v1"]), {}
    await socket.prepare(request)
    async with aiohttp.ClientSession(headers=_VERSION | {"Content-Type": "application/json"}) as session:
        async with session.get(
            request.app["urls"][request.match_info["name"]] + "/.well-known/agent-card.json"
        ) as card:
            url = (await card.json())["supportedInterfaces"][0]["url"]
        async for frame in socket:
            body = decode(frame.data)
            if body["method"] == "ws/CancelStream":
                calls.pop(body["params"]["id"]).cancel()
            else:
                body.pop("serviceParams", None)
                calls[body["id"]] = asyncio.create_task(_pass_on(session, url, body, socket))
    return socket


async def _pass_on(session, url, body, socket):
    async with session.post(url, data=encode(body)) as response:
        if response.content_type != "text/event-stream":
            await socket.send_str(await response.text())
            return
        async for line in response.content:
            if line.startswith(b"data:"):
                await socket.send_str(line[5:].decode())
    await socket.send_json({"jsonrpc": "2.0", "method": "ws/StreamEnd", "params": {"id": body["id"]}})


async def _ready(request):
    return web.Response()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    parser.add_argument("routes", nargs="+")
    given, app = parser.parse_args(), web.Application()
    app["urls"] = dict(it.split("=", 1) for it in given.routes)
    app.add_routes([web.get(Bridge.ready_path, _ready), web.get("/{name}", _bridge)])
    web.run_app(app, host="127.0.0.1", port=given.port, access_log=None)
