"""Outbound HTTP. Every failure says whether the request can have arrived, and none names an address.

Unreachable means that it certainly did not; OutcomeUnknown means that it may have.

This drives aiohttp's connection pool, writer and parser without its ClientSession. A gateway wants none of what
that adds (cookies, redirects, silent retries), and it makes a request cost more than twice as much.
"""

import asyncio
import functools
import os
import secrets
import socket
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage, StreamWriter
from multidict import CIMultiDict
from yarl import URL

from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, Unreachable
from sova.model.files import Upload
from sova.model.trace import onward
from sova.net import lane, sse
from sova.net.address import HttpUrl
from sova.net.egress import EgressSettings
from sova.net.tls import ClientTls

KEEP_ALIVE = 1.5
"""Seconds. A send that crosses the server's close has an unknown outcome, so Sova stops using an idle
connection before common servers close it: gunicorn after 2 seconds, uvicorn and Node after 5."""
LINGER = 0.5
MAX_REDIRECTS = 5
MAX_SERVERS = 1024
"""URLs whose connection details are kept at hand."""
MAX_JOINED = 64 * 1024
"""A body up to this size is copied behind its headers, to leave in one write."""
RESOLVE_TIMEOUT = 5.0
_NOT_PUBLIC = "its address is not public; to permit it, add it to `egress.allow`"


class EgressDenied(Unreachable): ...


class Credential(Protocol):
    """One that changes, such as an access token. Its methods raise only Unavailable: the request is not yet sent."""

    async def headers(self, route: "Route") -> Mapping[str, str]: ...

    async def on_refused(self, route: "Route", shown: Mapping[str, str]) -> bool:
        """Those headers were answered with a 401. Returns whether it now has others, which are worth one more try."""

    def secrets(self) -> Iterable[str]:
        """What it has shown of late, and no error may repeat."""


@dataclass(frozen=True, slots=True)
class Route:
    """How to reach one party."""

    trusts: Callable[[URL], bool] = lambda _: False
    """Picks the URLs that skip the egress policy and are shown credentials."""
    credentials: Mapping[str, str] = field(default_factory=dict)
    tls: ClientTls | None = None
    connect_timeout: float = 5.0
    credential: Callable[[], Credential | None] = lambda: None
    """Looked up for each request, because a route outlives a login."""
    attestation: Callable[[], Mapping[str, str]] = dict
    """Headers that say who is calling."""
    sign: Callable[[str, URL, bytes], Mapping[str, str]] | None = None
    """Headers that prove a request, given its method, URL and body. An upload is not signed."""


class Response:
    __slots__ = ("_body", "_connection", "headers", "status")

    def __init__(self, connection: Connection, head: RawResponseMessage, body: aiohttp.StreamReader) -> None:
        self._connection, self._body = connection, body
        self.status = head.code
        self.headers: Mapping[str, str] = head.headers

    @property
    def length(self) -> int | None:
        """Of the body as it is read, if the server has said."""
        length = self.headers.get("Content-Length")
        return None if length is None or "Content-Encoding" in self.headers else int(length)

    async def chunk(self) -> bytes:
        """What has arrived, or nothing at the end."""
        try:
            return await self._body.readany()
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise OutcomeUnknown("the connection broke during the answer") from error

    async def events(self, parser: sse.Parser) -> list[bytes] | None:
        """The data of the server-sent events that arrive next, or None at the end."""
        while chunk := await self.chunk():
            if arrived := parser.feed(chunk):
                return arrived
        return parser.finish() or None

    async def read(self, limit: int) -> bytes:
        chunks, size = [], 0
        while chunk := await self.chunk():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                most = f"{limit >> 20} MiB" if limit >> 20 else f"{limit >> 10} KiB"
                raise InvalidAgentResponse(f"the answer is longer than {most}")
        return b"".join(chunks)

    def hand_over(self) -> tuple[asyncio.Transport, bytes]:
        """After a 101: takes the connection out of the pool, with whatever has arrived behind the answer."""
        protocol = self._connection.protocol
        assert protocol is not None
        transport, protocol.transport = protocol.transport, None
        self._connection.close()
        if transport is None or transport.is_closing():
            raise Unreachable("it closed the connection at once")
        return transport, protocol._tail

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        """A reader that has what it came for may be just ahead of the body's end, which is worth a short wait."""
        if self._body.is_eof() or failure not in (None, GeneratorExit):
            self._release()
        else:
            timer = asyncio.get_running_loop().call_later(LINGER, self._release)
            self._body.on_eof(timer.cancel)
            self._body.on_eof(self._release)

    def _release(self) -> None:
        transport = self._connection.transport
        if transport is not None and transport.get_write_buffer_size():
            transport.abort()  # The server answered before it had read the request.
        self._connection.release()  # Closes it instead, unless the whole body has arrived.


class _Handler(ResponseHandler):
    """aiohttp resumes its parser after each chunk that is read. Until it has once paused, that does nothing, slowly."""

    _has_paused = False

    def pause_reading(self) -> None:
        self._has_paused = True
        super().pause_reading()

    def resume_reading(self, resume_parser: bool = True) -> None:
        if self._has_paused:
            super().resume_reading(resume_parser)


class Client:
    def __init__(
        self, egress: EgressSettings | None = None, resolver: AbstractResolver | None = None, mark: bytes = b""
    ) -> None:
        self.egress = egress or EgressSettings()
        self.user_agent = f"sova ({mark[:6].hex() or secrets.token_hex(6)})"
        """Its own, or its cluster's, so that a node can tell a request that has come back to it."""
        self._common_headers = CIMultiDict({"User-Agent": self.user_agent, "Accept-Encoding": "identity"})
        self._loop = asyncio.get_running_loop()
        self._resolver = resolver or aiohttp.ThreadedResolver()
        self._connectors: dict[tuple[bool, ClientTls | None, lane.Key], aiohttp.TCPConnector] = {}
        self._server = functools.lru_cache(MAX_SERVERS)(lambda url: aiohttp.ClientRequest("GET", url, loop=self._loop))

    async def request(
        self,
        method: str,
        url: URL,
        route: Route,
        headers: Mapping[str, str],
        body: bytes | Upload | None = None,
        *,
        redirects: int = MAX_REDIRECTS,
        renews: bool = True,
    ) -> Response:
        """Each redirect is judged anew: an untrusted URL passes the egress policy and gets no credentials."""
        trusted = route.trusts(url)
        sent = CIMultiDict(Host=url.host_port_subcomponent or "")
        sent.extend(self._common_headers)
        if trusted and (trace := onward.get().fields) and "Upgrade" not in headers:  # A socket outlives the call.
            sent.update(trace)
        sent.update(headers)
        if trusted:
            sent.update(route.credentials)
            sent.update(route.attestation())
            if route.sign and not isinstance(body, Upload):
                sent.update(route.sign(method, url, body or b""))
        if credential := route.credential() if trusted else None:
            sent.update(shown := await credential.headers(route))
        if method != "GET":
            sent["Content-Length"] = str(body.size if isinstance(body, Upload) else len(body or b""))
        connector = self._connector(trusted, route.tls if trusted else None)
        try:
            connection = await connector.connect(self._server(url), [], _timeout(route.connect_timeout))
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _unreachable(error) from error
        try:
            response = await self._exchange(connection, f"{method} {url.raw_path_qs} HTTP/1.1", sent, body or b"")
        except BaseException:
            if connection.transport is not None:
                connection.transport.abort()
            connection.close()
            raise
        if credential and renews and response.status == 401:
            with response:
                if not await credential.on_refused(route, shown):
                    raise Unreachable("it refuses Sova's access token; if that lasts, sign in again with `sova login`")
            return await self.request(method, url, route, headers, body, redirects=redirects, renews=False)
        if redirects and response.status in ((301, 302, 303, 307, 308) if method == "GET" else (307, 308)):
            with response:
                try:
                    target = URL(HttpUrl.parse(url.join(URL(response.headers["location"])).with_user(None)))
                except (LookupError, ValueError):
                    raise Unreachable("it redirects to no usable address") from None
            return await self.request(method, target, route, headers, body, redirects=redirects - 1, renews=renews)
        return response

    async def _exchange(
        self, connection: Connection, line: str, headers: CIMultiDict[str], body: bytes | Upload
    ) -> Response:
        protocol = connection.protocol
        assert protocol is not None
        protocol.set_response_params(read_until_eof=True)
        writer = StreamWriter(protocol, self._loop)
        try:
            await writer.write_headers(line, headers)
            if isinstance(body, Upload):
                return await _uploaded(connection, writer, body)
            if len(body) > MAX_JOINED:
                writer.send_headers()
            await writer.write(body, drain=False)  # A server may refuse before it has read it all.
            return await _answer(connection, upgrades="Upgrade" in headers)
        except HttpProcessingError as error:
            raise InvalidAgentResponse("the answer is not HTTP") from error
        except (aiohttp.ClientError, aiohttp.EofStream, OSError) as error:
            raise OutcomeUnknown("the connection broke before any answer") from error

    async def vetted_address(self, host: str, port: int) -> str:
        """An address of the host that the egress policy permits. Dial that, and not the name again."""
        try:
            async with asyncio.timeout(RESOLVE_TIMEOUT):
                found = await self._resolver.resolve(host, port, socket.AF_UNSPEC)
        except (OSError, UnicodeError) as error:
            raise Unreachable("its name does not resolve") from error
        for entry in found:
            if self.egress.permits(entry["host"]):
                return entry["host"]
        raise EgressDenied(_NOT_PUBLIC)

    def _connector(self, trusted: bool, tls: ClientTls | None) -> aiohttp.TCPConnector:
        _, marks = way = lane.key()
        connector = self._connectors.get((trusted, tls, way))
        if connector is None:
            connector = self._connectors[trusted, tls, way] = aiohttp.TCPConnector(
                limit=0,  # Seats are the limit.
                keepalive_timeout=KEEP_ALIVE,
                resolver=self._resolver,
                ssl=tls.context() if tls else True,
                socket_factory=functools.partial(self._socket, trusted, marks),
            )
            connector._factory = functools.partial(cast("type[ResponseHandler]", _Handler), loop=self._loop)
        return connector

    def _socket(self, trusted: bool, marks: lane.Marks | None, target: Any) -> socket.socket:
        """Judges the very address that is about to be dialled, so a name cannot change its answer."""
        family, kind, protocol, _, address = target
        if not (trusted or self.egress.permits(address[0])):
            raise PermissionError(_NOT_PUBLIC)
        made = socket.socket(family, kind, protocol)
        if marks is not None:
            marks.apply(made)
        return made

    async def close(self) -> None:
        for connector in self._connectors.values():
            await connector.close()


async def _answer(connection: Connection, *, upgrades: bool = False) -> Response:
    assert connection.protocol is not None
    while True:
        head, content = await connection.protocol.read()
        if head.code >= 200 or (head.code == 101 and upgrades):
            return Response(connection, head, content)


async def _uploaded(connection: Connection, writer: StreamWriter, body: Upload) -> Response:
    """It stops sending as soon as the server answers."""

    async def send() -> None:
        with suppress(aiohttp.ClientError, ConnectionError):  # The answer, or its absence, tells why.
            async for chunk in body.chunks():
                await writer.write(chunk)
            await writer.write_eof()

    sending, answer = asyncio.ensure_future(send()), asyncio.ensure_future(_answer(connection))
    try:
        await asyncio.wait((sending, answer), return_when=asyncio.FIRST_COMPLETED)
        if sending.done():
            sending.result()
        elif connection.protocol is not None:
            connection.protocol.force_close()
        return await answer
    finally:
        sending.cancel()
        answer.cancel()


@functools.cache
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect)


def _unreachable(error: Exception) -> Unreachable:
    if not isinstance(error, aiohttp.ClientConnectorError):
        return Unreachable("no connection could be made")
    if isinstance(error, aiohttp.ClientSSLError) or isinstance(error.os_error, ssl.SSLError):
        return Unreachable("the TLS handshake failed; check the certificates")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Unreachable("its name does not resolve")
    if _NOT_PUBLIC in str(error.os_error):
        return EgressDenied(_NOT_PUBLIC)
    return Unreachable(os.strerror(error.errno).lower() if error.errno else "no connection could be made")
