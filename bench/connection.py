"""One keep-alive HTTP/1.1 connection to loopback.

A general client costs several times what nginx does for a call. It could not keep nginx busy, and an idle
nginx spends more CPU on each call, which would flatter Sova. This one does the least that will work.
"""

import asyncio
from dataclasses import dataclass
from time import perf_counter
from typing import Self

import httptools

from bench import Failure

HOST = "127.0.0.1"


class Disconnected(Failure):
    """The connection was refused, or closed before the response was whole."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes
    seconds: float  # From the first byte sent to the last received.


class Connection(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, port: int) -> None:
        self._port = port
        self._parser = httptools.HttpResponseParser(self)
        self._response: asyncio.Future[Response] | None = None
        self._sent_at = 0.0
        self.received: list[bytes] = []  # The body so far, for watching a stream that is still open.

    @classmethod
    async def open(cls, port: int) -> Self:
        try:
            _, connection = await asyncio.get_running_loop().create_connection(lambda: cls(port), HOST, port)
        except OSError as error:
            raise Disconnected(f"cannot connect to port {port}: {error}") from error
        return connection

    async def request(self, method: str, path: str, headers: str = "", body: bytes = b"") -> Response:
        if self._transport.is_closing():
            raise Disconnected(f"port {self._port} closed the connection")
        head = f"{method} {path} HTTP/1.1\r\nHost: {HOST}:{self._port}\r\n{headers}Content-Length: {len(body)}\r\n\r\n"
        self.received = []
        self._response = asyncio.get_running_loop().create_future()
        self._sent_at = perf_counter()
        self._transport.writelines((head.encode(), body))
        return await self._response

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def connection_lost(self, error: Exception | None) -> None:
        if self._response and not self._response.done():
            cause = f": {error}" if error else ""
            self._response.set_exception(Disconnected(f"port {self._port} hung up during a call{cause}"))

    def on_body(self, data: bytes) -> None:
        self.received.append(data)

    def on_message_complete(self) -> None:
        seconds = perf_counter() - self._sent_at
        if not self._response.done():
            status = self._parser.get_status_code()
            self._response.set_result(Response(status, b"".join(self.received), seconds))


async def fetch(port: int, method: str, path: str) -> Response:
    """One request on a connection of its own."""
    connection = await Connection.open(port)
    try:
        return await connection.request(method, path)
    finally:
        connection.close()
