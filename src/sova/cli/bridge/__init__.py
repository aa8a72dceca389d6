"""MCP between a host's pipes and a node's HTTP endpoint.

Messages pass as the bytes that they came in. They are read only for what HTTP says in other ways than stdio does:
headers, the session, and cancellation.
"""

import asyncio
from contextlib import suppress

from sova.background import Background
from sova.cli.bridge import stdio
from sova.cli.bridge.handshake import Handshake
from sova.cli.bridge.link import Link, Message, failure
from sova.cli.bridge.stateless import Stateless, version_of
from sova.cli.connect import Session
from sova.cli.output import say
from sova.model import json
from sova.model.errors import InvalidRequest, Overloaded, SovaError
from sova.net.client import Client
from sova.protocols.mcp.wire.rpc import CANCELLED

MAX_IN_FLIGHT = 512
LAST_ANSWERS = 1.0
"""Seconds for which answers are awaited once the input has ended. Hosts terminate a server after two."""
HEAD_START = 0.5
"""Seconds for which a cancellation waits for a sign that its request has reached Sova, so as not to overtake it."""


async def run(session: Session, path: str) -> None:
    client = Client()
    bridge = _Bridge(Link(session, path, client))
    try:
        async for line in stdio.lines():
            await bridge.on_line(line)
    finally:
        await bridge.close()
        await client.close()


class _Bridge:
    def __init__(self, link: Link) -> None:
        self._background = Background()
        self._handshake, self._stateless = Handshake(link, self._background), Stateless(link)
        self._requests: dict[str | int, tuple[Message, asyncio.Task[None]]] = {}

    async def on_line(self, line: bytes) -> None:
        message = None
        try:
            message = Message.read(line)
            if not message.is_request:
                await self._notify(message)
            elif message.id in self._requests:
                raise InvalidRequest("a request with this id is still under way")
            elif len(self._requests) >= MAX_IN_FLIGHT:
                raise Overloaded(f"{MAX_IN_FLIGHT} requests are under way; try again later")
            else:
                self._requests[message.id] = message, self._background.spawn(self._request(message))
        except SovaError as error:
            stdio.write(json.encode(failure(message.id if message else None, error)))

    async def _request(self, message: Message) -> None:
        era = self._stateless if version_of(message) else self._handshake
        try:
            answer = (await era.request(message)).raw
        except Exception as problem:  # noqa: BLE001 - the request ends here, and the host must not wait for ever
            error = problem if isinstance(problem, SovaError) else SovaError(f"`sova mcp` failed: {problem!r}")
            say(f"sova: {error}")
            answer = json.encode(failure(message.id, error))
        if self._requests.pop(message.id, None):
            stdio.write(answer)

    async def _notify(self, message: Message) -> None:
        """A notification, or the host's answer to a question. These keep their order."""
        if message.method != CANCELLED:
            await self._handshake.notify(message)
        elif type(named := message.params.get("requestId")) in (str, int) and named in self._requests:
            self._background.spawn(self._cancel(message, *self._requests.pop(named)))

    async def _cancel(self, notice: Message, request: Message, task: asyncio.Task[None]) -> None:
        """Closing the stream cancels a stateless request. One in a session needs the notice."""
        if not version_of(request):
            with suppress(TimeoutError):
                await asyncio.wait_for(request.arrived.wait(), HEAD_START)
            await self._handshake.notify(notice)
        task.cancel()

    async def close(self) -> None:
        if tasks := [task for _, task in self._requests.values()]:
            await asyncio.wait(tasks, timeout=LAST_ANSWERS)
        await self._background.close()
        await self._handshake.end()
