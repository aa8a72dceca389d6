"""Requests to a mobile operator's API. No error names its address or repeats its words, which may hold one."""

import asyncio
import re
import time
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from sova.infrastructure.driver import Declined, DriverError
from sova.infrastructure.service import NetworkDriver, ServiceSettings
from sova.model import json
from sova.model.errors import AgentFault, CallerFault, Unreachable
from sova.model.json import Object
from sova.model.settings import Settings
from sova.net.address import HttpUrl
from sova.net.client import Client, Route
from sova.net.tls import ClientTls
from sova.security.tokens import Token, TokenEndpoint

T = TypeVar("T")

TIMEOUT = 10.0
MAX_ANSWER_BYTES = 1024 * 1024


class OAuth(Settings, frozen=True, kw_only=True):
    token_url: HttpUrl
    """The operator's token endpoint."""
    client_id: str
    """Sova's id as an OAuth client."""
    client_secret: str
    """Sova's secret as an OAuth client, which is sent with HTTP Basic."""
    scope: str = ""
    """The scopes to ask for. By default, those of the operations that Sova uses."""


class OperatorSettings(ServiceSettings, frozen=True, kw_only=True):
    url: HttpUrl
    """The operator's API root, to which each API adds its own name and version."""
    oauth: OAuth | None = None
    """Client credentials, with which Sova gets its access tokens."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities, and `cert` and `key` for mutual TLS."""

    def stored(self, given: Object) -> Object:
        return given | {"tls": msgspec.structs.asdict(self.tls)} if self.tls else given


class Answer(NamedTuple):
    status: int
    body: Any
    location: str

    def read(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(self.body, kind, strict=False)
        except msgspec.ValidationError:
            raise DriverError("the operator's answer is not what its API defines") from None

    def failure(self, what: str) -> DriverError:
        fields = self.body if type(self.body) is dict else {}
        code = str(fields.get("code") or fields.get("cause") or fields.get("error"))
        cause = f" ({code})" if re.fullmatch(r"[A-Z_.]{3,80}|[a-z_]{3,40}", code) else ""
        kind = Declined if 400 <= self.status < 500 else DriverError
        return kind(f"the operator answered {what} with status {self.status}{cause}")


class Line:
    """To addresses from the config, which are trusted. Requests hold secrets, so they follow no redirect.

    Its token is by RFC 6749, 4.4. Its user takes one step at a time, so there is no race for that.
    """

    def __init__(
        self, client: Client, tls: ClientTls | None, oauth: OAuth | None, scope: str = "", limit: int = MAX_ANSWER_BYTES
    ) -> None:
        self._client, self._route, self._limit = client, Route(lambda _: True, tls=tls), limit
        self._endpoint = TokenEndpoint(oauth.token_url, oauth.client_id, oauth.client_secret) if oauth else None
        self._scope, self._token = (oauth and oauth.scope) or scope, Token("", renew_at=0)

    async def ask(self, method: str, url: URL, body: Object | None = None, *, bear: tuple[int, ...] = ()) -> Answer:
        """Raises DriverError unless it succeeds, or fails with a status in `bear`."""
        answer = await self._send(method, url, body)
        if answer.status == 401 and self._endpoint:
            self._token = Token("", renew_at=0)
            answer = await self._send(method, url, body)
        if not (200 <= answer.status < 300 or answer.status in bear):
            raise answer.failure(f"a {method}")
        return answer

    async def _credential(self) -> dict[str, str]:
        if self._endpoint is None:
            return {}
        if self._token.renew_at is not None and time.time() >= self._token.renew_at:
            try:
                self._token = await self._endpoint.grant(
                    self._client, self._route, "client_credentials", scope=self._scope
                )
            except Unreachable as error:
                raise Declined(str(error)) from None
        return {"Authorization": f"Bearer {self._token.access}"}

    async def _send(self, method: str, url: URL, body: Object | None) -> Answer:
        headers, sent = {"Accept": "application/json", **await self._credential()}, body and json.encode(body)
        headers |= {"Content-Type": "application/json"} if sent else {}
        try:
            async with asyncio.timeout(TIMEOUT):
                with await self._client.request(method, url, self._route, headers, sent or None, redirects=0) as answer:
                    data = await answer.read(self._limit)
        except Unreachable as error:
            raise Declined(f"the operator cannot be reached: {error}") from None
        except (AgentFault, TimeoutError) as error:
            raise DriverError(f"the operator did not answer: {str(error) or 'it took too long'}") from None
        content = None
        with suppress(CallerFault):
            content = await asyncio.to_thread(json.decode, data)
        return Answer(answer.status, content, answer.headers.get("location", ""))


S = TypeVar("S", bound=OperatorSettings)


class OperatorDriver(NetworkDriver[S]):
    scopes = ""
    exclusive = True
    incidental = (*NetworkDriver.incidental, "oauth", "tls", "duration")

    def __init__(self, settings: S, client: Client) -> None:
        super().__init__(settings, client)
        self._line = Line(client, settings.tls, settings.oauth, self.scopes)

    async def ask(self, method: str, path: str, body: Object | None = None, *, bear: tuple[int, ...] = ()) -> Answer:
        url = URL(f"{str(URL(self.settings.url).with_query(None)).rstrip('/')}/{path}", encoded=True)
        return await self._line.ask(method, url, body, bear=bear)


def segment(text: str) -> str:
    """An id as one segment of a path."""
    return quote(text, safe="") if text.strip(".") else "-"
