"""WebSockets that carry text: accepted on the HTTP listener, or dialled under the egress policy.

The opening handshake is an ordinary HTTP request in both directions, so it is routed, identified, marked and refused
like any other. After it the connection is handed to a `WebSocket`, whose framing is the `websockets` library's.
A socket has no task of its own. One timer pings it, and ends it if the peer is gone or has stopped reading.
"""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Self
from urllib.parse import urlsplit

from websockets.frames import Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key, generate_key
from yarl import URL

from sova.model import errors
from sova.model.errors import SovaError, Unreachable
from sova.model.json import MAX_REQUEST_BYTES
from sova.net.asgi import STALL_TIMEOUT, HttpRequest
from sova.net.client import Client, Response, Route

TICK = 15.0
"""Seconds. A peer that has been silent for two is pinged, and after three it is gone."""
CLOSE_PATIENCE = 2.0
MAX_UNREAD = 64 * 1024
"""Bytes of whole messages that may wait for their reader. Past that, the peer is made to wait."""
_OVERHEAD = 128
"""Counted for each message, so that empty ones are bounded too."""
NORMAL, GOING_AWAY, NOT_TEXT, NOT_UTF8, POLICY, TOO_BIG, UNAUTHENTICATED = 1000, 1001, 1003, 1007, 1008, 1009, 4001
_HTTP = {"ws": "http", "wss": "https"}


class Closed(Unreachable):
    """The message that was being sent has not left."""


class Refused(Unreachable):
    """The server answered the handshake with an HTTP error."""

    def __init__(self, message: str, *, status: int = 0, body: bytes = b"", task_id: str = "") -> None:
        super().__init__(message, task_id=task_id)
        self.status, self.body = status, body


class WebSocket(asyncio.Protocol):
    """`async for` gives each message as UTF-8, until the socket closes. It has one reader and any number of senders.

    Use it in a `with` block, which closes it. Between `hold` and `release` neither a drain nor `idle` does.
    """

    def __init__(self, transport: asyncio.Transport, side: Side, limit: int) -> None:
        self.transport = transport
        self.subprotocol = ""
        self.idle = float("inf")
        """Seconds with no message and no hold, after which it is closed."""
        self.confirm: Callable[[], Awaitable[None]] | None = None
        """Raises if the peer's credential no longer holds. It is asked for each message either way, and each tick."""
        self.lapse: SovaError | None = None
        """What that raised."""
        self.on_lost: Callable[[WebSocket], object] | None = None
        self.open = True
        self.draining = False
        self._loop = asyncio.get_running_loop()
        self._wire = Protocol(side, state=State.OPEN, max_size=limit)
        self._unread: deque[bytes] = deque()
        self._partial = bytearray()
        self._reader: asyncio.Future[None] | None = None
        self._writable: asyncio.Event | None = None
        """There is one only while the transport's buffer is full."""
        self._unread_size = self._holds = self._silent = self._unused = self._stalled = self._unsent = 0
        self._paused = self._mid_frame = False
        self._timer = self._loop.call_later(TICK, self._tick)

    @property
    def closed_by_peer(self) -> bool:
        return bool(self._wire.close_rcvd_then_sent)

    @property
    def farewell(self) -> tuple[int, str]:
        """The code and reason with which it was closed, by whichever side was first. 1006 if it just broke."""
        wire = self._wire
        first = wire.close_rcvd if wire.close_rcvd_then_sent else wire.close_sent
        return (int(first.code), first.reason) if first else (1006, "")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        while not self._unread:
            if not self.open:
                raise StopAsyncIteration
            self._reader = self._loop.create_future()
            await self._reader
            if not self._unread:
                await self._confirmed()
        message = self._unread.popleft()
        self._unread_size -= len(message) + _OVERHEAD
        if self._paused and not self._unread and self.open:
            self._paused = False
            self.transport.resume_reading()
        if not await self._confirmed():
            raise StopAsyncIteration
        return message

    async def send(self, *messages: bytes) -> None:
        """Each is UTF-8. Waits while the peer is behind, and then writes them all at once. Raises Closed."""
        await self.ready()
        self.post(*messages)

    async def writable(self) -> None:
        while self._writable is not None and self.open:
            await self._writable.wait()

    async def ready(self) -> None:
        """What `send` does before it posts."""
        await self.writable()
        if not (await self._confirmed() and self.open) or self.transport.is_closing():
            raise Closed("the connection has closed")

    def post(self, *messages: bytes) -> None:
        """Right after `ready`, or for a few bytes that cannot wait, such as a goodbye. A closed socket drops them."""
        if self.open:
            for message in messages:
                self._wire.send_text(message)
            self._unused = 0
            self._flush()

    def hold(self) -> None:
        self._holds += 1

    def release(self) -> None:
        self._holds -= 1
        if self.draining:
            self.drain()

    def drain(self) -> None:
        """Closes it as soon as nothing holds it."""
        self.draining = True
        if not self._holds:
            self.close(GOING_AWAY, "shutting down")

    def close(self, code: int = NORMAL, reason: str = "") -> None:
        if self.open:
            self._wire.send_close(code, reason.encode()[:120].decode(errors="ignore"))
            self._flush()
            self._end()

    async def _confirmed(self) -> bool:
        if self.confirm is not None and self.lapse is None:
            try:
                await self.confirm()
            except SovaError as error:
                self.lapse = error
                self.close(UNAUTHENTICATED if isinstance(error, errors.Unauthenticated) else POLICY, str(error))
        return self.lapse is None

    def data_received(self, data: bytes) -> None:
        self._silent = 0
        self._wire.receive_data(data)
        frames = self._wire.events_received()
        self._mid_frame = not frames
        for frame in frames:
            assert isinstance(frame, Frame)
            if self.open and frame.opcode in (Opcode.TEXT, Opcode.CONT, Opcode.BINARY):
                self._take(frame)
        if self._wire.state is not State.OPEN:
            self._flush()
            self._end()
            if self._wire.close_rcvd:
                self.transport.close()
        elif self._writable is None:
            self._flush()
        else:
            self._wire.data_to_send()  # Pongs would pile up for a peer that does not read.
        if self._unread_size > MAX_UNREAD and self.open and not self._paused:
            self._paused = True
            self.transport.pause_reading()

    def _take(self, frame: Frame) -> None:
        if frame.opcode is Opcode.BINARY:
            self._fail(NOT_TEXT, "only text messages are understood")
            return
        if not frame.fin:
            self._partial += frame.data
            return
        message = bytes(self._partial + frame.data if self._partial else frame.data)
        self._partial.clear()
        try:
            message.isascii() or message.decode()
        except UnicodeDecodeError:
            self._fail(NOT_UTF8, "a text message must be UTF-8")
            return
        self._unread.append(message)
        self._unread_size += len(message) + _OVERHEAD
        self._unused = 0
        self._wake()

    def _fail(self, code: int, reason: str) -> None:
        self._wire.fail(code, reason)
        self._end()

    def _flush(self) -> None:
        if (data := b"".join(self._wire.data_to_send())) and not self.transport.is_closing():
            self.transport.write(data)

    def _wake(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)

    def _end(self) -> None:
        """No more messages pass. What is still to be written, and the peer's goodbye, get a moment."""
        if not self.open:
            return
        self.open = False
        self._timer.cancel()
        self._timer = self._loop.call_later(CLOSE_PATIENCE, self._linger, -1)
        if self._paused and not self.transport.is_closing():
            self.transport.resume_reading()
        self.resume_writing()
        self._wake()

    def _linger(self, before: int) -> None:
        if (unsent := self.transport.get_write_buffer_size()) in (0, before):
            self.transport.abort()
        else:
            self._timer = self._loop.call_later(CLOSE_PATIENCE, self._linger, unsent)

    def _tick(self) -> None:
        self._timer = self._loop.call_later(TICK, self._tick)
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        moving = self._unsent < before  # A ping waits behind whatever a slow link has yet to carry.
        self._silent = 0 if moving or self._paused else self._silent + 1
        self._stalled = 0 if moving or self._writable is None else self._stalled + 1
        self._unused = 0 if self._holds else self._unused + 1
        if self._silent > 2 or self._stalled * TICK > STALL_TIMEOUT:
            self.transport.abort()
        elif self._unused * TICK > self.idle:
            self.close(NORMAL, "idle")
        elif self._silent == 2:
            self._wire.send_ping(b"")
        elif self._paused or self._mid_frame:
            self._wire.send_pong(b"")  # The peer's own ping cannot get through.
        self._flush()
        if self.confirm is not None:
            self._wake()

    def pause_writing(self) -> None:
        self._writable = asyncio.Event()

    def resume_writing(self) -> None:
        writable, self._writable, self._stalled = self._writable, None, 0
        if writable is not None:
            writable.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end()
        self._timer.cancel()
        if self.on_lost is not None:
            self.on_lost(self)


def offered(request: HttpRequest) -> list[str]:
    """The sub-protocols that the client can speak."""
    return [name for it in request.headers.get("sec-websocket-protocol", "").split(",") if (name := it.strip())]


def check(request: HttpRequest, subprotocol: str, public_url: str | None) -> None:
    """Raises what `accept` would."""
    headers = request.headers
    key = headers.get("sec-websocket-key", "")
    valid = request.method == "GET" and "upgrade" in headers.get("connection", "").lower()
    if not (valid and headers.get("sec-websocket-version") == "13" and re.fullmatch("[A-Za-z0-9+/]{22}==", key)):
        raise errors.InvalidRequest("this is not a WebSocket handshake of version 13 (RFC 6455)")
    # A browser lets any page open a socket to anywhere, and shows the user's client certificate for it.
    own = (headers.get("host", "").lower(), urlsplit(public_url or "").netloc.lower() or None)
    if "origin" in headers and headers["origin"].lower().partition("://")[2] not in own:
        raise errors.Forbidden("a web page from another origin may not open a WebSocket here")
    if subprotocol and subprotocol not in offered(request):
        raise errors.InvalidRequest(f"offer the sub-protocol {subprotocol} in Sec-WebSocket-Protocol")


def accept(request: HttpRequest, subprotocol: str, public_url: str | None, limit: int = MAX_REQUEST_BYTES) -> WebSocket:
    """Completes the handshake of a request that `Site.identify` has let in, or raises a CallerFault.

    The client must have offered `subprotocol`, unless that is empty. The socket ends if its credential lapses.
    """
    check(request, subprotocol, public_url)
    key = request.headers["sec-websocket-key"]
    transport = request.scope["transport"]
    if transport.is_closing():
        raise errors.InvalidRequest("the connection closed during the handshake")
    socket = WebSocket(transport, Side.SERVER, limit)
    socket.subprotocol, socket.confirm, request.status = subprotocol, request.confirm, 101
    lines = ["HTTP/1.1 101 Switching Protocols", "Upgrade: websocket", "Connection: Upgrade"]
    lines += [f"Sec-WebSocket-Accept: {accept_key(key)}"]
    lines += [f"Sec-WebSocket-Protocol: {subprotocol}"] if subprotocol else []
    transport.write("\r\n".join([*lines, "", ""]).encode())
    transport.get_protocol().hand_over(socket)
    return socket


def as_http(url: URL) -> URL:
    """Where the handshake goes, and what a Route's `trusts` is asked about."""
    return url.with_scheme(_HTTP.get(url.scheme, url.scheme))


async def dial(
    client: Client,
    url: URL,
    route: Route,
    subprotocol: str,
    headers: Mapping[str, str] | None = None,
    limit: int = MAX_REQUEST_BYTES,
) -> WebSocket:
    """Opens a socket in the current slice's lane. Raises only Unavailable, and Refused for an HTTP error.

    A socket may outlive the call that opened it, so the handshake does not say who is calling.
    """
    key = generate_key()
    asked = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13", "Sec-WebSocket-Key": key}
    asked |= {"Sec-WebSocket-Protocol": subprotocol} if subprotocol else {}
    try:
        async with asyncio.timeout(2 * route.connect_timeout):
            response = await client.request(
                "GET", as_http(url), replace(route, attestation=dict), asked | {**(headers or {})}
            )
            if response.status != 101:
                raise await _refusal(response)
    except TimeoutError:
        raise Unreachable("it does not answer the WebSocket handshake") from None
    except errors.AgentFault as error:
        raise Unreachable(f"the WebSocket handshake failed: {error}") from None
    transport, early = response.hand_over()
    agreed = response.headers.get("Sec-WebSocket-Accept"), response.headers.get("Sec-WebSocket-Protocol", "")
    if agreed != (accept_key(key), subprotocol):
        transport.abort()
        raise errors.NothingThere(f"it does not speak {subprotocol or 'WebSocket'}")
    socket = WebSocket(transport, Side.CLIENT, limit)
    socket.subprotocol = subprotocol
    transport.set_protocol(socket)
    transport.resume_reading()
    if early:
        socket.data_received(early)
    return socket


async def _refusal(response: Response) -> Refused:
    with response:
        body = await response.chunk()
    problem = f"it answered the WebSocket handshake with HTTP status {response.status}"
    return Refused(problem, status=response.status, body=body)
