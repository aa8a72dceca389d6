"""The inbound HTTP server: uvicorn, with its signals left to the node."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from sova.model.errors import ConfigError
from sova.net.address import Address
from sova.net.asgi import Receive, Scope, Send
from sova.net.tls import ServerTls

if TYPE_CHECKING:
    from sova.net.websocket import WebSocket

KEEP_ALIVE = 75
"""Seconds. Longer than the 60 for which load balancers commonly reuse an idle connection."""
BACKLOG = 4096
CLOSE_PATIENCE = 0.5
MAX_HEAD = 256 * 1024
"""Bytes of a request's line and headers, past the read in which they began. uvicorn sets no limit."""


def bind(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or "").partition(" (")[0]
        raise ConfigError(f"cannot listen on {address}: {cause}; choose another with --listen") from None
    # Connections inherit it. uvloop would set it, but on asyncio's own loop each answer would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def local_url(listen: Address, tls: ServerTls | None) -> str:
    """Where this machine reaches the listener."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen.host, listen.host)
    return f"{'https' if tls else 'http'}://{Address(host, listen.port)}"


class _Connection(HttpToolsProtocol):
    _held = 0
    _has_body = False

    @property
    def waits_for_client(self) -> bool:
        """Once a body has begun, its reader keeps the time."""
        cycle = self.cycle
        return cycle is None or cycle.response_complete or (cycle.more_body and not self._has_body)

    def data_received(self, data: bytes) -> None:
        self._held += len(data)
        super().data_received(data)
        if self._held > MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are over {MAX_HEAD >> 10} KiB.")

    def on_body(self, body: bytes) -> None:
        self._held, self._has_body = 0, True
        super().on_body(body)

    def on_message_begin(self) -> None:
        """ASGI has no way to the socket, which a slice marks, nor to the client's certificate."""
        super().on_message_begin()
        self._held, self._has_body = 0, False
        self.scope["transport"] = self.transport  # type: ignore[typeddict-unknown-key]

    def _unsupported_upgrade_warning(self) -> None:
        """A WebSocket's handshake is served as the request that it is."""

    def hand_over(self, to: "WebSocket") -> None:
        """uvicorn is done with the connection, and still waits for the request's handler."""
        self.cycle.response_started = self.cycle.response_complete = True
        self.connections.discard(self)
        self.transport.set_protocol(to)
        self.flow.resume_reading()
        self.app_state["adopt"](to)


def _following(tls: ServerTls) -> ssl.SSLContext:
    """OpenSSL asks at each handshake, whether or not the client names a server."""

    def choose(connection: Any, *_: object) -> None:
        connection.context = tls.renewals.current().context

    tls.context.sni_callback = choose
    return tls.context


class HttpServer:
    def __init__(self, app: Callable[[Scope, Receive, Send], Awaitable[None]], tls: ServerTls | None) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            backlog=BACKLOG,
        )
        config.load()
        config.ssl = _following(tls) if tls else None
        self._server = uvicorn.Server(config)
        self._server.lifespan = config.lifespan_class(config)
        self._server.lifespan.state["adopt"] = self._adopt
        self._sockets: set[WebSocket] = set()
        self._draining = False
        self._chores: list[asyncio.Task[None]] = []
        self._server.servers = []  # A connector's is never started.

    def _adopt(self, opened: "WebSocket") -> None:
        self._sockets.add(opened)
        opened.on_lost = self._sockets.discard
        if self._draining:
            opened.drain()

    async def start(self, listener: socket.socket) -> None:
        await self._server.startup([listener])
        self._chores = [asyncio.create_task(self._server.main_loop()), asyncio.create_task(self._drop_stalled())]

    async def _drop_stalled(self) -> None:
        """uvicorn waits for ever for the rest of a head, the start of a body, and a finished answer to be read."""
        seen: dict[Any, object] = {}
        while True:
            await asyncio.sleep(KEEP_ALIVE)
            connections: set[Any] = self._server.server_state.connections
            waiting = (it for it in connections if it.waits_for_client)
            before, seen = seen, {it: (it.cycle, it.transport.get_write_buffer_size()) for it in waiting}
            for connection, progress in seen.items():
                if before.get(connection) == progress:
                    connection.transport.abort()

    async def drain(self) -> None:
        """Stops listening at once, and returns when the requests in progress have ended."""
        self._chores.append(asyncio.create_task(self._drop_closed()))
        self._draining = True
        for opened in list(self._sockets):
            opened.drain()
        await self._server.shutdown()

    async def _drop_closed(self) -> None:
        """TLS waits half a minute for the client to close too, which an idle one in a pool never does."""
        closed: set[Any] = set()
        while True:
            await asyncio.sleep(CLOSE_PATIENCE)
            transports = (it.transport for it in self._server.server_state.connections)
            before, closed = closed, {it for it in transports if it.is_closing() and not it.get_write_buffer_size()}
            for transport in before & closed:
                transport.abort()

    def abort(self) -> None:
        for server in self._server.servers:
            server.close()
        for connection in (*self._server.server_state.connections, *self._sockets):
            connection.transport.abort()
        for task in (*self._chores, *self._server.server_state.tasks):
            task.cancel()
