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
    client_id: str
    client_secret: str
    scope: str = ""
    """By default, the scopes of the operations that the driver uses."""


class OperatorSettings(ServiceSettings, frozen=True, kw_only=True):
    url: HttpUrl
    """The API root, to which each API adds its own name and version."""
    oauth: OAuth | None = None
    tls: ClientTls | None = None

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
    """To addresses from the config, which are trusted. Requests hold secrets, so they follow no redirect."""

    def __init__(self, client: Client, tls: ClientTls | None) -> None:
        self.client, self.route = client, Route(lambda _: True, tls=tls)

    async def send(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> Answer:
        headers = {"Accept": "application/json", **headers}
        try:
            async with asyncio.timeout(TIMEOUT):
                with await self.client.request(method, url, self.route, headers, body, redirects=0) as response:
                    data = await response.read(MAX_ANSWER_BYTES)
        except Unreachable as error:
            raise Declined(f"the operator cannot be reached: {error}") from None
        except (AgentFault, TimeoutError) as error:
            raise DriverError(f"the operator did not answer: {str(error) or 'it took too long'}") from None
        content = None
        with suppress(CallerFault):
            content = json.decode(data)
        return Answer(response.status, content, response.headers.get("location", ""))


class ClientCredentials:
    """An access token by RFC 6749, 4.4. A reservation takes one step at a time, so there is no race for it."""

    def __init__(self, line: Line, oauth: OAuth, scope: str) -> None:
        self._line, self._scope = line, oauth.scope or scope
        self._endpoint = TokenEndpoint(oauth.token_url, oauth.client_id, oauth.client_secret)
        self._token = Token("", renew_at=0)

    async def headers(self, *, refused: bool) -> dict[str, str]:
        if refused or (self._token.renew_at is not None and time.time() >= self._token.renew_at):
            line = self._line
            try:
                self._token = await self._endpoint.grant(
                    line.client, line.route, "client_credentials", scope=self._scope
                )
            except Unreachable as error:
                raise Declined(str(error)) from None
        return {"Authorization": f"Bearer {self._token.access}"}


S = TypeVar("S", bound=OperatorSettings)


class OperatorDriver(NetworkDriver[S]):
    scopes = ""
    exclusive = True
    incidental = (*NetworkDriver.incidental, "oauth", "tls", "duration")

    def __init__(self, settings: S, client: Client) -> None:
        super().__init__(settings, client)
        self._line = Line(client, settings.tls)
        self._credentials = settings.oauth and ClientCredentials(self._line, settings.oauth, self.scopes)

    async def ask(self, method: str, path: str, body: Object | None = None, *, bear: tuple[int, ...] = ()) -> Answer:
        """Raises DriverError unless it succeeds, or fails with a status in `bear`."""
        url = URL(f"{str(URL(self.settings.url).with_query(None)).rstrip('/')}/{path}", encoded=True)
        content = None if body is None else json.encode(body)
        for refused in (False, True):
            headers = await self._credentials.headers(refused=refused) if self._credentials else {}
            headers |= {"Content-Type": "application/json"} if content else {}
            answer = await self._line.send(method, url, headers, content)
            if answer.status != 401 or not self._credentials:
                break
        if not (200 <= answer.status < 300 or answer.status in bear):
            raise answer.failure(f"a {method}")
        return answer


def segment(text: str) -> str:
    """An id as one segment of a path."""
    return quote(text, safe="") if text.strip(".") else "-"
