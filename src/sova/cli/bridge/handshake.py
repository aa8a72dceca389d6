"""The era of `initialize`. A host shakes hands once, so the bridge restores whatever Sova forgets of the session."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sova.background import Background
from sova.cli.bridge import stdio
from sova.cli.bridge.link import Link, Message, messages
from sova.cli.output import say
from sova.model.errors import SovaError, Unreachable
from sova.model.json import Object
from sova.net.client import Response
from sova.protocols.mcp.wire.rpc import object_in

PATIENCE = 30.0
"""Seconds for a handshake or a notification, which other messages wait for."""
FAREWELL = 0.5
RECONNECT = 1.0
MAX_STANDING = 1024
_INITIALIZED = "notifications/initialized"


class Handshake:
    def __init__(self, link: Link, background: Background) -> None:
        self._link, self._background = link, background
        self._greeting: Message | None = None
        self._capabilities: Object = {}
        self._headers: dict[str, str] = {}
        self._standing: dict[str, Message] = {}
        """Requests whose effect lasts as long as the session."""
        self._turn = asyncio.Lock()
        self._listener: asyncio.Task[None] | None = None

    async def request(self, message: Message) -> Message:
        if message.method == "initialize":
            async with self._alone():
                answer, self._headers = await self._greet(message)
                self._greeting, self._standing = message, {}
                self._capabilities = object_in(answer.result, "capabilities")
            return answer
        answer = await self._link.answer(message, await self._send("POST", message.raw))
        if "result" in answer.body:
            self._remember(message)
        return answer

    async def notify(self, message: Message) -> None:
        """With no session there is nobody to tell: the stateless era has no notifications from clients."""
        try:
            await asyncio.sleep(0)  # An `initialize` on the line before takes its turn first.
            async with self._alone():
                if not self._headers:
                    return
                with await self._link.send("POST", self._headers, message.raw) as response:
                    if response.status >= 400:
                        raise SovaError(f"Sova answered with HTTP status {response.status}")
        except SovaError as error:
            say(f"sova: {message.method or 'an answer'} was not delivered: {error}")
        if message.method == _INITIALIZED and (self._listener is None or self._listener.done()):
            self._listener = self._background.spawn(self._listen())

    async def end(self) -> None:
        if "Mcp-Session-Id" in self._headers:
            with suppress(SovaError, TimeoutError):
                async with asyncio.timeout(FAREWELL):
                    with await self._link.send("DELETE", self._headers):
                        pass

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[None]:
        try:
            async with self._turn, asyncio.timeout(PATIENCE):
                yield
        except TimeoutError:
            raise Unreachable(f"Sova has not answered in {PATIENCE:g} seconds") from None

    async def _send(self, method: str, body: bytes | None = None) -> Response:
        """A 404 says that the session is unknown and nothing was done, so the message is safe to send again."""
        async with self._turn:
            headers = self._headers
        response = await self._link.send(method, headers, body)
        if response.status != 404 or "Mcp-Session-Id" not in headers:
            return response
        with response:
            await self._background.shielded(self._renew(headers))
        return await self._link.send(method, self._headers, body)

    async def _greet(self, greeting: Message) -> tuple[Message, dict[str, str]]:
        response = await self._link.send("POST", {}, greeting.raw)
        answer = await self._link.answer(greeting, response)
        headers = {
            "MCP-Protocol-Version": answer.result.get("protocolVersion"),
            "Mcp-Session-Id": response.headers.get("Mcp-Session-Id"),
        }
        return answer, {name: it for name, it in headers.items() if type(it) is str and it.isprintable()}

    async def _renew(self, lost: dict[str, str]) -> None:
        async with self._alone():
            if self._headers is not lost or self._greeting is None:
                return
            answer, headers = await self._greet(self._greeting)
            if "result" not in answer.body:
                raise Unreachable(f"Sova gives no new session: {object_in(answer.body, 'error').get('message')}")
            with await self._link.send("POST", headers, Message.of(method=_INITIALIZED).raw):
                pass
            await self._restore(headers)
            self._headers = headers

    async def _restore(self, headers: dict[str, str]) -> None:
        for request in list(self._standing.values()):
            await self._link.answer(request, await self._link.send("POST", headers, request.raw))
        for kind in ("tools", "resources", "prompts"):  # Notices of changes may have been missed.
            if object_in(self._capabilities, kind).get("listChanged"):
                stdio.write(Message.of(method=f"notifications/{kind}/list_changed").raw)

    def _remember(self, request: Message) -> None:
        subject = f"uri {request.params.get('uri')}"
        if request.method == "logging/setLevel":
            self._standing["level"] = request
        elif request.method == "resources/subscribe" and len(self._standing) < MAX_STANDING:
            self._standing[subject] = request
        elif request.method == "resources/unsubscribe":
            self._standing.pop(subject, None)

    async def _listen(self) -> None:
        """For what Sova says outside any request. A session outlasts a restart, but not what it had asked for."""
        restorer, is_first = None, True
        while True:
            with suppress(SovaError), await self._send("GET") as response:  # Requests report that Sova is away.
                if response.status in (400, 404, 405):
                    return
                if response.status == 200 and not is_first and (restorer is None or restorer.done()):
                    restorer = self._background.spawn(self._restore(self._headers))
                async for message in messages(response):
                    if message.method:
                        stdio.write(message.raw)
            is_first = False
            await asyncio.sleep(RECONNECT)
