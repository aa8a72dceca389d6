"""Sessions of the console, and the one-time links that start one.

A session stands for a credential, which is checked again on every request: so it is that credential's caller, and ends
with it. Each is a sealed fact in the store, which every node can read and any node can end. A fact's name holds the
expiry and a mark of the owner, so that old ones are cleared without being opened, and only a digest of the token.
"""

import asyncio
import hmac
import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from sova.model.call import Caller
from sova.model.errors import ConfigError, Overloaded, Unavailable, Unreachable
from sova.net.asgi import BadCredential
from sova.security import tokens
from sova.security.browser import Browser
from sova.security.identity import openid
from sova.security.identity.identities import Identities
from sova.security.identity.shown import Shown, remember
from sova.security.keys import Keyring, hash_of

MAX_EACH = 20
"""Of one kind, for one owner. The oldest makes room."""
MAX_IN_ALL = 20_000
RECHECK = 1.0
"""Seconds for which an open stream goes on without asking the store whether another node has ended its session."""
_AWAIT_RENEWAL = 0.1
_TOKEN = re.compile(r"([0-9]{13}\.[0-9a-f]{16})\.[\w-]{43}", re.ASCII)


class Kind(NamedTuple):
    prefix: str
    life: float
    refusal: str


SESSION = Kind("console-session:", 12 * 3600, "the session has ended; sign in again")
LINK = Kind("console-link:", 120, "that link has expired or been used; `sova console` makes another")


class Credential(msgspec.Struct, frozen=True, omit_defaults=True):
    key: bytes = b""
    """Only its hash."""
    bearer: openid.Bearer | None = None
    owner: str = ""
    name: str = ""
    """Of its fact, so that nobody who can write to the store can move it to another."""
    renewing_until: float = 0
    """A refresh token may be good only once, so the request that uses it claims it first."""


class Sessions:
    def __init__(self, keyring: Keyring, identities: Identities) -> None:
        self._keyring, self._identities = keyring, identities
        self._catalog, self._vault = identities.plane.catalog, identities.plane.vault
        self._key = self._vault.key_for("sessions")
        self._seen: dict[str, tuple[float, Credential]] = {}

    def browser(self, base_url: str, method: str, headers: Mapping[str, str]) -> Browser:
        return Browser(self._key, base_url, method, headers)

    def credential(self, secret: str) -> Credential:
        """For a key, or an issuer's bearer token."""
        if self._keyring.caller(secret) is None and secret.count(".") == 2:
            return Credential(bearer=openid.Bearer(secret.strip()))
        return Credential(key=hash_of(secret))

    async def start(self, kind: Kind, credential: Credential, shown: Shown) -> tuple[str, Caller]:
        """Gives the token, which is kept nowhere."""
        caller, now = await self._proved(credential, shown), self._identities.clock()
        mark = self._mark(caller)
        await self._make_room(kind, mark, now)
        token = f"{int((now + kind.life) * 1000)}.{mark}.{secrets.token_urlsafe(32)}"
        name = self._name(kind, token)
        await self._catalog.set_fact(name, self._seal(replace(credential, owner=caller.owner, name=name)))
        return token, caller

    async def redeem(self, link: str) -> Credential:
        name = self._name(LINK, link)
        return self._open(LINK, name, await self._catalog.take_fact(name))

    async def end(self, token: str) -> Credential | None:
        """None if it had ended already."""
        try:
            name = self._name(SESSION, token)
            sealed = await self._catalog.take_fact(name)
            self._seen.pop(name, None)
            return self._open(SESSION, name, sealed)
        except BadCredential:
            return None

    async def caller(self, token: str, shown: Shown) -> Caller:
        name, now = self._name(SESSION, token), self._identities.clock()
        seen_at, credential = self._seen.get(name, (0, None))
        if credential is None or shown.caller is None or now >= seen_at + RECHECK:
            credential = remember(self._seen, name, (now, await self._current(name)))[1]
        return await self._proved(credential, shown)

    async def _proved(self, it: Credential, shown: Shown) -> Caller:
        if it.key and self._keyring.by_hash(it.key) is None:
            await self._keyring.catch_up()
        caller = self._keyring.by_hash(it.key)
        if it.bearer and self._identities.tokens:
            caller = await self._identities.tokens.caller(it.bearer.token, shown, dpop=False)
        if caller is None or it.owner not in ("", caller.owner):
            raise BadCredential("that is no key or issuer's token that Sova takes; it may have been revoked")
        return caller

    async def _current(self, name: str) -> Credential:
        """With its token renewed, if that is due."""
        while True:
            it, now = self._open(SESSION, name, sealed := await self._catalog.fact(name)), self._identities.clock()
            if it.bearer is None or not it.bearer.is_due(now):
                return it
            if now >= it.renewing_until:
                # Were it cancelled with its request, a rotated refresh token would be lost.
                await self._identities.background.shielded(self._renew(it, it.bearer, str(sealed)))
            elif now < it.bearer.expires_at:
                return it
            else:
                await asyncio.sleep(_AWAIT_RENEWAL)

    async def _renew(self, it: Credential, bearer: openid.Bearer, sealed: str) -> None:
        clock = self._identities.clock
        claimed = self._seal(replace(it, renewing_until=clock() + 2 * tokens.TIMEOUT))
        if not await self._catalog.swap_fact(it.name, sealed, claimed):
            return
        try:
            bearer = await openid.renewed(self._identities.issuers, bearer, now=clock())
        except BadCredential:
            await self._catalog.remove_fact(it.name)
            raise
        except Unreachable as error:
            bearer = replace(bearer, renew_at=clock() + tokens.PAUSE)
            if clock() >= bearer.expires_at:
                raise Unavailable(f"the session cannot be renewed just now: {error}") from None
        finally:
            await self._catalog.swap_fact(it.name, claimed, self._seal(replace(it, bearer=bearer, renewing_until=0)))

    async def _make_room(self, kind: Kind, mark: str, now: float) -> None:
        names = sorted(await self._catalog.fact_names(kind.prefix))
        live = [it for it in names if it > f"{kind.prefix}{int(now * 1000)}"]
        own = [it for it in live if f".{mark}." in it]
        await self._catalog.remove_facts([*names[: len(names) - len(live)], *own[: 1 - MAX_EACH]])
        if len(live) >= MAX_IN_ALL and len(own) < MAX_EACH and mark != self._mark(self._keyring.admin):
            raise Overloaded(f"there are {MAX_IN_ALL:,} sessions already; try later, or use the admin key")

    def _mark(self, caller: Caller) -> str:
        return self._digest(f"owner {caller.owner}")[:16]

    def _digest(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()

    def _name(self, kind: Kind, token: str) -> str:
        found = _TOKEN.fullmatch(token)
        if found is None or int(token[:13]) <= self._identities.clock() * 1000:
            raise BadCredential(kind.refusal)
        return f"{kind.prefix}{found[1]}.{self._digest(f'token {token}')}"

    def _seal(self, credential: Credential) -> str:
        return self._vault.seal(msgspec.json.encode(credential)).hex()

    def _open(self, kind: Kind, name: str, sealed: str | None) -> Credential:
        try:
            it = msgspec.json.decode(self._vault.open(bytes.fromhex(sealed or "")), type=Credential)
        except (ConfigError, ValueError):
            it = Credential()
        if it.name != name:
            raise BadCredential(kind.refusal)
        return it
