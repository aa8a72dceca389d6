"""Outbound HTTP. Every failure says whether the request can have arrived, and none names an address.

Unreachable means that it certainly did not; OutcomeUnknown means that it may have.
"""

import asyncio
import functools
import os
import socket
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, Unreachable
from sova.net.egress import EgressSettings
from sova.net.tls import ClientTls

KEEP_ALIVE = 1.5
"""Seconds. A send that crosses the server's close has an unknown outcome, so Sova stops using an idle
connection before common servers close it: gunicorn after 2 seconds, uvicorn and Node after 5."""
MAX_REDIRECTS = 5
RESOLVE_TIMEOUT = 5.0
_NOT_PUBLIC = "its address is not public; to permit it, add it to `egress.allow`"


class EgressDenied(Unreachable): ...


@dataclass(frozen=True, slots=True)
class Route:
    """How to reach one party."""

    trusts: Callable[[URL], bool] = lambda _: False
    """Picks the URLs that skip the egress policy and are shown credentials."""
    credentials: Mapping[str, str] = field(default_factory=dict)
    tls: ClientTls | None = None
    connect_timeout: float = 5.0


class Response:
    __slots__ = ("_response", "headers", "status")

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    @property
    def url(self) -> URL:
        return self._response.url

    async def chunk(self) -> bytes:
        """What has arrived, or nothing at the end."""
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise OutcomeUnknown("the connection broke during the answer") from error

    async def read(self, limit: int) -> bytes:
        chunks, size = [], 0
        while chunk := await self.chunk():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise InvalidAgentResponse(f"the answer is longer than {limit >> 20} MiB")
        return b"".join(chunks)

    def __enter__(self) -> "Response":
        return self

    def __exit__(self, *_: object) -> None:
        self._response.release()  # Closes the connection instead, unless the body was read to its end.


class Client:
    def __init__(self, egress: EgressSettings | None = None, resolver: AbstractResolver | None = None) -> None:
        self.egress = egress or EgressSettings()
        self._resolver = resolver or aiohttp.ThreadedResolver()
        self._sessions: dict[tuple[bool, ClientTls | None], aiohttp.ClientSession] = {}

    async def request(
        self,
        method: str,
        url: URL,
        route: Route,
        headers: Mapping[str, str],
        body: bytes | None = None,
        *,
        redirects: int = MAX_REDIRECTS,
    ) -> Response:
        """Each redirect is judged anew: an untrusted URL passes the egress policy and gets no credentials."""
        trusted = route.trusts(url)
        sent = {**headers, **route.credentials} if trusted and route.credentials else headers
        try:
            response = await self._session(trusted, route.tls if trusted else None).request(
                method,
                url,
                headers=sent,
                data=body,
                allow_redirects=False,
                timeout=_timeout(route.connect_timeout),
            )
        except aiohttp.ClientConnectorError as error:
            raise _unreachable(error) from error
        except (aiohttp.ConnectionTimeoutError, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError) as error:
            raise Unreachable("no connection could be made") from error
        except aiohttp.ClientResponseError as error:
            raise InvalidAgentResponse("the answer is not HTTP") from error
        except (aiohttp.ClientError, OSError) as error:
            raise OutcomeUnknown("the connection broke before any answer") from error
        if redirects and response.status in ((301, 302, 303, 307, 308) if method == "GET" else (307, 308)):
            response.release()
            try:
                target = url.join(URL(response.headers["location"])).with_user(None)
            except (KeyError, ValueError):
                raise Unreachable("it redirects to no usable address") from None
            return await self.request(method, target, route, headers, body, redirects=redirects - 1)
        return Response(response)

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

    def _session(self, trusted: bool, tls: ClientTls | None) -> aiohttp.ClientSession:
        session = self._sessions.get((trusted, tls))
        if session is None:
            connector = aiohttp.TCPConnector(
                limit=0,  # Seats are the limit.
                keepalive_timeout=KEEP_ALIVE,
                resolver=self._resolver,
                ssl=tls.context() if tls else True,
                socket_factory=None if trusted else self._vetted_socket,
            )
            session = self._sessions[trusted, tls] = aiohttp.ClientSession(
                connector=connector,
                cookie_jar=aiohttp.DummyCookieJar(),  # One caller's cookie must not travel with another's call.
                headers={"User-Agent": "sova", "Accept-Encoding": "identity"},
            )
        return session

    def _vetted_socket(self, target: Any) -> socket.socket:
        """Judges the very address that is about to be dialled, so a name cannot change its answer."""
        family, kind, protocol, _, address = target
        if not self.egress.permits(address[0]):
            raise PermissionError(_NOT_PUBLIC)
        return socket.socket(family, kind, protocol)

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


@functools.cache
def _timeout(connect: float) -> aiohttp.ClientTimeout:
    return aiohttp.ClientTimeout(connect=connect)


def _unreachable(error: aiohttp.ClientConnectorError) -> Unreachable:
    if isinstance(error, aiohttp.ClientSSLError) or isinstance(error.os_error, ssl.SSLError):
        return Unreachable("the TLS handshake failed; check the certificates")
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return Unreachable("its name does not resolve")
    if _NOT_PUBLIC in str(error.os_error):
        return EgressDenied(_NOT_PUBLIC)
    return Unreachable(os.strerror(error.errno).lower() if error.errno else "no connection could be made")
