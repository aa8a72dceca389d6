"""An issuer's signing keys: found by discovery, followed as they rotate, and kept for when it cannot be reached."""

import asyncio
import hashlib
import logging
from collections.abc import Callable
from typing import Any

from joserfc import jwk
from yarl import URL

from sova.background import Background
from sova.model import json
from sova.model.errors import InvalidAgentResponse, SovaError, StoreUnavailable, Unreachable
from sova.model.json import Object
from sova.net.address import HttpUrl
from sova.net.client import Client, Route
from sova.security.identity.jose import Jwt, public_key
from sova.security.identity.settings import IssuerSettings
from sova.security.plane import Plane

log = logging.getLogger(__name__)

REFRESH = 300.0
"""Seconds, and so the longest that a key is believed after the issuer has withdrawn it."""
COOLDOWN = 10.0
"""Seconds between the fetches that tokens cause, since anyone can send one."""
TIMEOUT = 5.0
MAX_DOCUMENT = 1 << 20
MAX_KEYS = 100


class IssuerSite:
    def __init__(self, settings: IssuerSettings, client: Client) -> None:
        self.settings, self.client = settings, client
        self._metadata: Object = {}
        origins = {URL(it).origin() for it in (settings.url, settings.jwks) if it}
        self.route = Route(lambda url: url.origin() in origins, tls=settings.tls)

    async def fetch_keys(self) -> list[Any]:
        """As they are written. Raises SovaError, TimeoutError or ValueError."""
        async with asyncio.timeout(TIMEOUT):
            written = (await self._get(self.settings.jwks or await self._discover())).get("keys")
        if type(written) is not list:
            raise InvalidAgentResponse("it serves no JWKS")
        return written

    async def _discover(self) -> str:
        """By OpenID Connect Discovery, or else RFC 8414."""
        issuer = self.settings.url
        origin, path = str(URL(issuer).origin()), URL(issuer).raw_path.rstrip("/")
        about = await self._get(f"{origin}{path}/.well-known/openid-configuration") or await self._get(
            f"{origin}/.well-known/oauth-authorization-server{path}"
        )
        if about.get("issuer") != issuer:
            raise InvalidAgentResponse("it serves no metadata with exactly that `issuer`; check `url`, or set `jwks`")
        self._metadata = about
        return self._address(about, "jwks_uri")

    def _address(self, about: Object, field: str) -> str:
        url = URL(text := HttpUrl.parse(about.get(field)))
        if url.scheme != "https" and not self.route.trusts(url):
            raise InvalidAgentResponse(f"its `{field}` does not use https")
        return text

    async def _get(self, url: str) -> Object:
        """Follows no redirect, which could lead to plain HTTP."""
        accept = {"Accept": "application/json"}
        with await self.client.request("GET", URL(url), self.route, accept, redirects=0) as response:
            document = json.decode(await response.read(MAX_DOCUMENT)) if response.status == 200 else None
        return document if type(document) is dict else {}


class Issuer(IssuerSite):
    def __init__(self, settings: IssuerSettings, plane: Plane, clock: Callable[[], float]) -> None:
        super().__init__(settings, plane.client)
        self.keys: list[jwk.Key] = []
        """A new list whenever they change."""
        self._plane, self._clock = plane, clock
        self._written: Any = None
        self._fact = "issuer-keys:" + hashlib.sha256(json.encode([str(settings.url), f"{settings.jwks}"])).hexdigest()
        self._cool_at, self._problem = 0.0, ""
        self._work = Background()
        self._recalling = self._work.spawn(self._recall())
        self._fetching = self._work.spawn(self._refresh())
        self._work.repeat(self.refresh, every=REFRESH)

    async def has_signed(self, token: Jwt) -> bool:
        await asyncio.wait([self._recalling])
        if self._fits(token):
            return True
        await self._refresh_for_anyone()
        return self._fits(token)

    async def metadata(self) -> Object:
        if not self._metadata:
            await self._refresh_for_anyone()
        if not self._metadata:
            raise Unreachable("the issuer's metadata cannot be fetched; Sova's log has the cause")
        return self._metadata

    async def endpoint(self, name: str) -> str:
        try:
            return self._address(await self.metadata(), f"{name}_endpoint")
        except (InvalidAgentResponse, ValueError):
            raise Unreachable(f"the issuer's metadata has no `{name}_endpoint` that uses https") from None

    async def _refresh_for_anyone(self) -> None:
        if self._fetching.done():
            if self._clock() < self._cool_at:
                return
            self._cool_at = self._clock() + COOLDOWN
        await self.refresh()

    async def first_keys(self) -> None:
        """For one that checks tokens itself, and finds no keys yet."""
        if not self._fetching.done() or self._clock() >= self._cool_at:
            self._cool_at = self._clock() + COOLDOWN
            await self.refresh()

    def _fits(self, token: Jwt) -> bool:
        key_id = token.header.get("kid")
        return any(token.is_signed_by(it) for it in self.keys if it.kid is None or key_id in (None, it.kid))

    async def refresh(self) -> None:
        """All who ask at one time share one fetch."""
        if self._fetching.done():
            self._fetching = self._work.spawn(self._refresh())
        await asyncio.wait([self._fetching])

    async def _recall(self) -> None:
        """They are public, and sealed only so that nobody who can write to the store can add one."""
        if sealed := await self._plane.catalog.fact(self._fact):
            self._adopt(json.decode_trusted(self._plane.vault.open(bytes.fromhex(sealed))))

    async def _refresh(self) -> None:
        await asyncio.wait([self._recalling])
        try:
            written = await self.fetch_keys()
        except (SovaError, TimeoutError, ValueError) as error:
            if self._problem != (problem := str(error) or "it does not answer"):
                log.warning("the keys of %s cannot be fetched, so known ones serve: %s", self.settings.url, problem)
            self._problem = problem
            return
        self._problem = ""
        if written != self._written:
            self._adopt(written)
            try:
                await self._plane.catalog.set_fact(self._fact, self._plane.vault.seal(json.encode(written)).hex())
            except StoreUnavailable:
                self._written = None  # The next refresh stores them.

    def _adopt(self, written: list[Any]) -> None:
        self._written, self.keys = written, [key for it in written[:MAX_KEYS] if (key := public_key(it)) is not None]

    async def close(self) -> None:
        await self._work.close()
