"""OAuth access tokens: asking a token endpoint for one, and keeping one fresh. Any grant can be built on these."""

import asyncio
import base64
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

import msgspec
from yarl import URL

from sova.background import Background
from sova.model import json
from sova.model.errors import AgentFault, CallerFault, SovaError, Unreachable
from sova.model.json import Object
from sova.net.client import MAX_REDIRECTS, Client, Route

TIMEOUT = 15.0
MAX_ANSWER_BYTES = 1024 * 1024
RENEW_AHEAD = 60.0
"""Seconds before a token expires, or half its life if that is less."""
PAUSE = 5.0
"""Seconds before a renewal that did not help is tried again."""

_TOKEN = re.compile(r"[!-~]{1,16384}")


class OAuthError(Unreachable):
    """The authorization server has refused. Its own words are for an admin only, so they are not in the message."""

    def __init__(self, what: str, answer: Mapping[str, Any]) -> None:
        code = answer.get("error")
        self.code = code if type(code) is str and re.fullmatch(r"\w{1,60}", code, re.ASCII) else "no reason given"
        self.explanation = str(answer.get("error_description") or "")[:300]
        super().__init__(f"the authorization server refused {what} ({self.code})")


class Token(msgspec.Struct, frozen=True):
    access: str
    refresh: str = ""
    scope: str = ""
    renew_at: float | None = None
    expires_at: float | None = None

    @classmethod
    def read(cls, answer: Object, *, now: float) -> "Token":
        access, kind = answer.get("access_token"), str(answer.get("token_type") or "bearer")
        if type(access) is not str or not _TOKEN.fullmatch(access) or kind.lower() != "bearer":
            raise Unreachable("the authorization server gave no bearer token")
        refresh, scope = str(answer.get("refresh_token") or ""), str(answer.get("scope") or "")
        life = str(answer.get("expires_in"))  # Some servers write it as text.
        if not re.fullmatch(r"[1-9][0-9]{0,9}(\.[0-9]+)?", life):
            return cls(access, refresh, scope)
        end = now + float(life)
        return cls(access, refresh, scope, end - min(RENEW_AHEAD, float(life) / 2), end)


async def ask(
    client: Client, route: Route, url: str, headers: Mapping[str, str] | None = None, body: bytes | None = None
) -> tuple[int, Object]:
    """The status, and the answer if that is a JSON object. A body holds secrets, so it follows no redirect."""
    method, redirects = ("GET", MAX_REDIRECTS) if body is None else ("POST", 0)
    headers = {"Accept": "application/json", **(headers or {})}
    try:
        async with asyncio.timeout(TIMEOUT):
            with await client.request(method, URL(url), route, headers, body, redirects=redirects) as response:
                data = await response.read(MAX_ANSWER_BYTES)
    except (Unreachable, AgentFault, TimeoutError) as error:
        raise Unreachable(f"the authorization server cannot be reached: {str(error) or 'it does not answer'}") from None
    with suppress(CallerFault):
        if type(answer := json.decode(data)) is dict:
            return response.status, answer
    return response.status, {}


class TokenEndpoint(msgspec.Struct, frozen=True):
    """A token endpoint, and who Sova is to it."""

    url: str
    client_id: str
    client_secret: str = ""
    method: str = "client_secret_basic"
    """How a secret is shown: this, or `client_secret_post`."""

    async def grant(self, client: Client, route: Route, grant_type: str, **form: str) -> Token:
        now = time.time()
        return Token.read(await self.answer(client, route, grant_type, **form), now=now)

    async def answer(self, client: Client, route: Route, grant_type: str, **form: str) -> Object:
        """Raises OAuthError if the grant is refused, and Unreachable for any other failure."""
        status, answer = await self.post(client, route, self.url, grant_type=grant_type, **form)
        if status >= 500 or status == 429:
            raise Unreachable(f"the authorization server answered with HTTP status {status}")
        if status != 200 or answer.get("error"):
            raise OAuthError("a token", answer)
        return answer

    async def post(self, client: Client, route: Route, url: str, /, **form: str) -> tuple[int, Object]:
        """As this client. Empty fields are left out."""
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        name, secret = (it.strip("\r\n") for it in (self.client_id, self.client_secret))  # As when read from a file.
        if secret and self.method == "client_secret_basic":
            pair = ":".join(quote(it, safe="") for it in (name, secret))  # RFC 6749, 2.3.1.
            headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": name, "client_secret": secret}
        return await ask(client, route, url, headers, urlencode({name: it for name, it in form.items() if it}).encode())


class Bearer(ABC):
    """A Credential that renews its token ahead of expiry, and when it is refused.

    One renewal runs at a time, in a task of its own: were it cancelled with its caller, a rotated token would be lost.
    """

    def __init__(self, background: Background, token: Token | None = None) -> None:
        self.token = token or Token("", renew_at=0, expires_at=0)
        self._background = background
        self._former = ""
        self._renewal: asyncio.Task[None] | None = None
        self._problem = ""
        self._failed_at = self._refused_at = -PAUSE

    @abstractmethod
    async def renewed(self, route: Route) -> Token:
        """The next token for requests on that route."""

    async def headers(self, route: Route) -> Mapping[str, str]:
        token, now = self.token, time.time()
        if token.renew_at is not None and now >= token.renew_at:
            self._begin(route)
            if token.expires_at is not None and now >= token.expires_at:
                await self._replacement()
        return self._shown()

    async def on_refused(self, route: Route, shown: Mapping[str, str]) -> bool:
        if shown != self._shown():
            return True
        if self._renewal is None:
            if time.monotonic() < self._refused_at + PAUSE and not self._problem:
                return False
            self._refused_at = time.monotonic()
            self._begin(route)
        await self._replacement()
        return True

    def secrets(self) -> Iterable[str]:
        return filter(None, (self.token.access, self._former))

    async def settled(self) -> None:
        """Returns once no renewal is under way."""
        if self._renewal is not None:
            await asyncio.wait([self._renewal])

    def _shown(self) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {self.token.access}"}

    def _begin(self, route: Route) -> None:
        if self._renewal is None and time.monotonic() >= self._failed_at + PAUSE:
            self._renewal = self._background.spawn(self._renew(route))

    async def _replacement(self) -> None:
        await self.settled()
        if self._problem:
            raise Unreachable(f"Sova's access token cannot be renewed: {self._problem}")

    async def _renew(self, route: Route) -> None:
        try:
            self._former, self.token, self._problem = self.token.access, await self.renewed(route), ""
        except SovaError as error:
            self._problem, self._failed_at = str(error), time.monotonic()
        finally:
            self._renewal = None
