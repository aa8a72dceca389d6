"""One inbound HTTP request, on bare ASGI: a framework would add a tenth to the cost of a call."""

import asyncio
import math
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, MutableMapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, cast
from urllib.parse import parse_qsl

from sova.model import errors, json
from sova.model.errors import InvalidRequest, SovaError, TooLarge
from sova.model.files import StorageFull
from sova.model.json import MAX_REQUEST_BYTES, Object
from sova.net import compression
from sova.net.lane import Marks
from sova.net.sse import KEEP_ALIVE

Scope: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send: TypeAlias = Callable[[MutableMapping[str, Any]], Awaitable[None]]
Headers: TypeAlias = Sequence[tuple[bytes, bytes]]

STALL_TIMEOUT = 60.0
"""Seconds for which a client may send or read nothing in the middle of a request, as in nginx."""
_SERVER_BUFFER = 64 * 1024
"""No write waits before this much has been written."""

_EVENT_STREAM = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-store"),
    (b"x-accel-buffering", b"no"),
)
_STATUS: dict[type[SovaError], int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.TaskNotFound: 404,
    errors.UnknownMethod: 404,
    errors.CursorExpired: 410,
    errors.TooLarge: 413,
    compression.UnknownCoding: 415,
    StorageFull: 507,
    errors.Misdirected: 421,
    errors.CallerFault: 400,
    errors.ConfigError: 400,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    SovaError: 500,
}


class BadCredential(errors.Unauthenticated):
    """One was shown, and is refused."""

    def __init__(
        self, message: str, challenge: str = 'Bearer realm="sova", error="invalid_token"', *, task_id: str = ""
    ) -> None:
        super().__init__(message, task_id=task_id)
        self.challenge = challenge


def status_of(error: SovaError) -> int:
    return next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)


def challenge_of(error: SovaError) -> str:
    return error.challenge if isinstance(error, BadCredential) else 'Bearer realm="sova"'


def headers_of(error: SovaError) -> Headers:
    if isinstance(error, errors.Unauthenticated):
        return [(b"www-authenticate", challenge_of(error).encode())]
    return (
        [(b"retry-after", b"%d" % max(1, math.ceil(error.retry_after)))]
        if isinstance(error, errors.Unavailable)
        else []
    )


class Last(bytes):
    """Frames after which a stream has no more. They go in one write with its end."""


class HttpRequest:
    __slots__ = (
        "__weakref__",
        "_kept",
        "_written",
        "confirm",
        "headers",
        "lapse",
        "method",
        "receive",
        "scope",
        "send",
        "status",
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.method: str = scope["method"]
        self.status = self._written = 0
        self._kept: bytes | None = None
        self.confirm: Callable[[], Awaitable[None]] | None = None
        """Raises if the credential with which it was let in no longer holds."""
        self.lapse: SovaError | None = None
        """What that raised."""
        self.headers: dict[str, str] = {name.decode("latin-1"): it.decode("latin-1") for name, it in scope["headers"]}
        if len(self.headers) < len(scope["headers"]):
            self.headers = _joined(scope["headers"])

    def mark(self, marks: Marks) -> None:
        """Marks the packets of the answer, and of whatever else is then sent on this connection."""
        with suppress(OSError):  # The client has gone.
            marks.apply(self.scope["transport"].get_extra_info("socket"))

    def compress(self) -> None:
        """For a slow link. A range counts the bytes as they are."""
        if self.method != "HEAD" and "range" not in self.headers and not isinstance(self.send, compression.Compressing):
            self.send = compression.Compressing(self.send, self.headers.get("accept-encoding", ""))

    def query(self) -> dict[str, str]:
        text = self.scope["query_string"]
        return dict(parse_qsl(text.decode("latin-1"))) if text else {}

    async def peek(self) -> bytes:
        """The body, which is kept for `body` to give."""
        self._kept = await self.raw_body()
        return self._kept

    def keep(self, body: bytes) -> None:
        """Gives back what `body` gave, for it to give again."""
        self._kept = body
        self.headers.pop("content-encoding", None)

    @property
    def peeked(self) -> bool:
        return self._kept is not None

    def body(self) -> Awaitable[bytes]:
        return self._expanded() if "content-encoding" in self.headers else self.raw_body()

    async def _expanded(self) -> bytes:
        return await compression.expanded(await self.raw_body(), self.headers["content-encoding"], MAX_REQUEST_BYTES)

    async def raw_body(self) -> bytes:
        if self._kept is not None:
            kept, self._kept = self._kept, None
            return kept
        if int(self.headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            raise _too_large()
        chunks: list[bytes] = []
        size = 0
        while True:
            try:
                # Most bodies come whole with their headers, and are spared the timer.
                message = await (asyncio.wait_for(self.receive(), STALL_TIMEOUT) if chunks else self.receive())
            except TimeoutError:
                raise InvalidRequest("the body stopped arriving") from None
            if message["type"] == "http.disconnect":
                raise InvalidRequest("the connection closed before the body was complete")
            chunks.append(message["body"])
            if (size := size + len(message["body"])) > MAX_REQUEST_BYTES:
                raise _too_large()
            if not message["more_body"]:
                return b"".join(chunks)

    async def json(self, empty: Object | None = None) -> Any:
        """JSON is taken under any content type, because `curl -d` and many scripts send the wrong one."""
        body = await self.body()
        try:
            return json.decode(body) if body or empty is None else empty
        except errors.MalformedJson:
            content_type = self.headers.get("content-type", "json")
            if "json" in content_type or body.lstrip()[:1] in b"{[":
                raise
            raise errors.ContentTypeNotSupported(f"the body must be JSON, not {content_type[:100]}") from None

    async def respond(
        self, status: int, body: bytes, content_type: bytes = b"application/json", headers: Headers = ()
    ) -> None:
        length = b"%d" % len(body)
        await self.start(status, [(b"content-type", content_type), (b"content-length", length), *headers])
        await self.send({"type": "http.response.body", "body": body})

    async def stream(self, frames: AsyncIterator[bytes], headers: Headers = ()) -> None:
        """Sends server-sent events until they end, or the client leaves or stops reading.

        An empty item is a heartbeat. Watching for a disconnect takes a task, so it starts at the first.
        If the credential lapses, the error is thrown into `frames`: a generator that then yields it in its own form.
        """
        await self.start_stream(headers)
        gone: asyncio.Future[None] | None = None
        more = True
        try:
            async for data in frames:
                if gone is None and not data:
                    gone = asyncio.ensure_future(self.disconnected())
                elif gone is not None and gone.done():
                    return
                try:
                    if not (more := type(data) is not Last) and self._written:
                        await self.check_credential()
                    await self.write(data or KEEP_ALIVE, more=more)
                except SovaError as lapse:
                    await self.write(await cast("AsyncGenerator[bytes, None]", frames).athrow(lapse), more=False)
                    return
            if more:
                await self.write(b"", more=False)
        except TimeoutError:
            return  # The server closes a connection whose response was left unfinished.
        finally:
            if gone is not None:
                gone.cancel()

    def start_stream(self, headers: Headers = ()) -> Awaitable[None]:
        return self.start(200, [*_EVENT_STREAM, *headers])

    async def write(self, data: bytes, *, more: bool) -> None:
        """To a stream that has started. Raises TimeoutError if the client has stopped reading.

        Every stream has a heartbeat, so this is also where one ends when its credential lapses.
        """
        if more and self._written:
            await self.check_credential()
        message = {"type": "http.response.body", "body": data, "more_body": more}
        if self._written < _SERVER_BUFFER:
            await self.send(message)
        else:
            async with asyncio.timeout(STALL_TIMEOUT):
                await self.send(message)
        self._written += len(data)

    async def check_credential(self) -> None:
        if self.lapse is None and self.confirm is not None:
            try:
                await self.confirm()
            except SovaError as error:
                self.lapse = error
        if self.lapse is not None:
            raise self.lapse

    def start(self, status: int, headers: Headers) -> Awaitable[None]:
        self.status = status
        return self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def disconnected(self) -> None:
        """Returns when the client has left, or the answer has ended. Call it once the body has been read.

        If Sova ended the answer because its credential lapsed, that is raised instead: the client has not hung up.
        """
        while (await self.receive())["type"] != "http.disconnect":
            pass
        if self.lapse is not None:
            raise self.lapse


def _joined(headers: Headers) -> dict[str, str]:
    """As a signature covers them (RFC 9421, 2.1)."""
    values: dict[str, list[bytes]] = {}
    for name, value in headers:
        values.setdefault(name.decode("latin-1"), []).append(value)
    return {name: b", ".join(it).decode("latin-1") for name, it in values.items()}


def _too_large() -> TooLarge:
    return TooLarge(f"the body is over {MAX_REQUEST_BYTES >> 20} MiB; send large files by URL")
