"""A plain consumer of Sova's Things, and a Thing whose every answer a test writes."""

import asyncio
import contextlib
import inspect
import json
from typing import Any, NamedTuple
from uuid import uuid4

from aiohttp import web

from tests.calls.harness import KEYS
from tests.peers.scripted import PATIENCE

NOTHING = object()


def td(**fields):
    security = {"securityDefinitions": {"none": {"scheme": "nosec"}}, "security": "none"}
    return {"@context": "https://www.w3.org/2022/wot/td/v1.1", "title": "Thing", **security, **fields}


def at(href, **form):
    return {"forms": [{"href": href, **form}]}


def invocation(skill, **arguments):
    return {"parts": [{"data": {"skill": skill, "arguments": arguments}}]}


def result(task):
    [part] = task["artifacts"][0]["parts"]
    return part.get("text", part.get("data", part.get("raw")))


class Answer(NamedTuple):
    status: int
    value: Any
    headers: Any


class Client:
    def __init__(self, gateway, session, agent="agent", key=KEYS["alice"]):
        self._gateway, self._session, self._agent, self._key = gateway, session, agent, key
        self.headers = {"Authorization": f"Bearer {key}"} if key else {}

    def but(self, agent=None, *, key=NOTHING):
        return Client(self._gateway, self._session, agent or self._agent, self._key if key is NOTHING else key)

    def request(self, method, path, headers=None, **options):
        url = path if "://" in path else f"{self._gateway.url}/agents/{self._agent}/wot{path}"
        return self._session.request(method, url, headers=self.headers | (headers or {}), **options)

    def ask(self, method, path="", value=NOTHING, **options):
        """Starts at once, so that the test can play the agent before it awaits."""
        if value is not NOTHING:
            options |= {
                "data": json.dumps(value),
                "headers": {"Content-Type": "application/json", **options.get("headers", {})},
            }

        async def asking():
            async with asyncio.timeout(PATIENCE), self.request(method, path, **options) as response:
                body = await response.read()
            return Answer(
                response.status,
                json.loads(body) if body and "json" in response.content_type else body,
                response.headers,
            )

        return asyncio.ensure_future(asking())

    def invoke(self, action, value=NOTHING, **options):
        return self.ask("POST", f"/actions/{action}", value, **options)

    async def get(self, path=""):
        answer = await self.ask("GET", path)
        assert answer.status == 200, answer
        return answer.value

    @contextlib.asynccontextmanager
    async def events(self, path):
        """Gives a function that reads the next event's data."""
        async with self.request("GET", path) as response:
            assert response.status == 200, await response.text()

            async def read():
                async with asyncio.timeout(PATIENCE):
                    while not (line := await response.content.readline()).startswith(b"data:"):
                        assert line, "the stream has ended"
                return json.loads(line[5:])

            yield read

    def topic(self, pattern):
        return self.events(f"{self._gateway.url}/topics/{pattern}")

    @contextlib.asynccontextmanager
    async def socket(self, protocols=("lmosprotocol",)):
        url = f"{self._gateway.url}/agents/{self._agent}/wot"
        async with self._session.ws_connect(url, protocols=protocols, headers=self.headers) as it:
            yield Socket(it, f"urn:sova:agent:{self._agent}")


class Socket:
    def __init__(self, socket, thing):
        self.socket, self._thing = socket, thing

    async def send(self, kind, **fields):
        """Returns the message's id."""
        message = {"thingId": self._thing, "messageId": str(uuid4()), "messageType": kind} | fields
        await self.socket.send_json(message)
        return message["messageId"]

    async def next(self):
        return await self.socket.receive_json(timeout=PATIENCE)

    async def ask(self, kind, **fields):
        asked = await self.send(kind, **fields)
        return await self.answer_to(fields.get("correlationId", asked))

    async def answer_to(self, asked):
        """The first that is not `pending`."""
        while (it := await self.next()).get("correlationId") != asked or it.get("status") == "pending":
            pass
        return it


class ScriptedThing:
    """`routes` has for each "METHOD /path" a JSON value, or a function of the request that gives one or a response."""

    def __init__(self):
        self.url, self.routes, self.requests = "", {}, []

    def describe(self, **fields):
        self.routes["GET /"] = td(**fields)
        return self

    def got(self, route):
        return [it for it in self.requests if it.route == route]

    async def handle(self, request):
        route = f"{request.method} {request.path}"
        self.requests.append(Seen(route, request.raw_path, request.headers, await request.read()))
        if route not in self.routes:
            return web.Response(status=404)
        answer = self.routes[route](request) if callable(self.routes[route]) else self.routes[route]
        answer = await answer if inspect.isawaitable(answer) else answer
        return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)

    def stream(self, route):
        """Serves server-sent events there. What is put in the queue is sent, and None ends one stream."""
        queue = Stream()

        async def serve(request):
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            queue.open += 1
            try:
                while (value := await queue.get()) is not None:
                    await response.write(f"id: {value}\ndata: {json.dumps(value)}\n\n".encode())
            finally:
                queue.open -= 1
            return response

        self.routes[route] = serve
        return queue


class Stream(asyncio.Queue):
    open = 0


class Seen(NamedTuple):
    route: str
    target: str
    headers: Any
    body: bytes
