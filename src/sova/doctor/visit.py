"""Requests as a stock client makes them: to the very address that it was given, and following no redirect."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from yarl import URL

from sova.doctor.findings import Finding, problem
from sova.model import json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.address import is_loopback
from sova.net.client import Client, Response, Route
from sova.net.tls import ClientTls
from sova.protocols.upstream import is_stream, read_object

MAX_ANSWER = 1024 * 1024
JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class Answer:
    status: int
    headers: Mapping[str, str]
    body: bytes

    @cached_property
    def object(self) -> Object:
        """Empty if the body is none."""
        with suppress(SovaError):
            return read_object(self.body)
        return {}

    @property
    def gist(self) -> str:
        is_page = self.body.lstrip()[:1] == b"<"
        return "a web page" if is_page and self.status == 200 else f"HTTP status {self.status}"

    @property
    def wants_credential(self) -> bool:
        return self.status in (401, 403)

    def redirection(self, what: str) -> Finding | None:
        if self.status not in (301, 302, 303, 307, 308):
            return None
        target = self.headers.get("Location", "").partition("?")[0]
        text = f"{what} redirects to {target!r}, and not every client follows"
        return problem(text, "give clients the final address, or serve it here; a trailing slash is the usual cause")


@dataclass(frozen=True)
class Visitor:
    client: Client
    url: URL
    """The one that the operator named."""
    credentials: Mapping[str, str]
    tls: ClientTls | None

    @property
    def route(self) -> Route:
        """As in Sova itself, any other host passes the egress policy, and credentials never step down from TLS."""

        def trusts(url: URL) -> bool:
            is_own = url.host == self.url.host or all(is_loopback(it.host or "") for it in (url, self.url))
            return is_own and url.scheme in (self.url.scheme, "https")

        return Route(trusts, self.credentials, self.tls)

    @property
    def stranger(self) -> "Visitor":
        return replace(self, credentials={})

    def beneath(self, path: str) -> URL:
        return self.url.with_path(self.url.raw_path.rstrip("/") + path, encoded=True, keep_query=True)

    async def open(
        self, method: str, url: URL, headers: Mapping[str, str] | None = None, body: Object | None = None
    ) -> Response:
        sent = {**({} if body is None else JSON), **(headers or {})}
        data = None if body is None else json.encode(body)
        return await self.client.request(method, url, self.route, sent, data, redirects=0)

    async def ask(
        self, method: str, url: URL, headers: Mapping[str, str] | None = None, body: Object | None = None
    ) -> Answer:
        """A stream is left unread, since it may never end."""
        with await self.open(method, url, headers, body) as response:
            content = b"" if is_stream(response) else await response.read(MAX_ANSWER)
            return Answer(response.status, response.headers, content)
