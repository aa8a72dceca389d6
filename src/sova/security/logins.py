"""The logins that a node holds, sealed in its store.

A login belongs to an agent's URLs and not to its name, so no change of settings can send a token elsewhere.
"""

import asyncio
import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from yarl import URL

from sova.background import Background
from sova.model import json
from sova.model.errors import InvalidParams, NotFound, Unreachable
from sova.model.ids import digest
from sova.net.client import Client, Route
from sova.security.authority import authority_route
from sova.security.signin import SignIn, Wishes
from sova.security.tokens import Bearer, OAuthError, Token, TokenEndpoint
from sova.security.vault import Vault
from sova.store.catalog import Catalog

PATIENCE = 600.0
"""Seconds for the user to sign in."""
MAX_ATTEMPTS = 64
"""Sign-ins that may be under way. One more ends the oldest."""
_PREFIX = "login:"
_FINAL = ("invalid_grant", "invalid_client", "unauthorized_client")


class Grant(msgspec.Struct, frozen=True):
    """What is stored."""

    agent: str
    """Its name at the time, by which the login can be ended once the agent has gone."""
    url: str
    issuer: str
    resource: str
    endpoint: TokenEndpoint
    revocation_url: str
    token: Token


class Login(Bearer):
    def __init__(
        self, grant: Grant, client: Client, background: Background, save: Callable[["Login"], Awaitable[None]]
    ) -> None:
        super().__init__(background, grant.token)
        self.grant = grant
        self._client, self._save = client, save

    async def renewed(self, route: Route) -> Token:
        """A token that could not be stored waits in `grant`, unused, and is stored at the next try."""
        if self.grant.token is self.token:
            self.grant = replace(self.grant, token=await self._refreshed(route))
        await self._save(self)
        return self.grant.token

    async def _refreshed(self, route: Route) -> Token:
        grant, old = self.grant, self.token
        ended = Unreachable(f"the login has ended; sign in again with `sova login {grant.agent}`")
        if not old.refresh:
            raise ended
        route = authority_route(URL(grant.url), route)
        try:
            new = await grant.endpoint.grant(
                self._client, route, "refresh_token", refresh_token=old.refresh, resource=grant.resource
            )
        except OAuthError as error:
            if error.code not in _FINAL:
                raise
            self.token = replace(old, refresh="")
            self.grant = replace(grant, token=self.token)
            raise ended from None
        return replace(new, refresh=new.refresh or old.refresh, scope=new.scope or old.scope)

    async def revoke(self, route: Route) -> bool:
        """Whether the authorization server has taken the tokens back (RFC 7009)."""
        await self.settled()
        grant = self.grant
        if grant.revocation_url:
            route, token = authority_route(URL(grant.url), route), grant.token.refresh or grant.token.access
            with suppress(Unreachable):
                return (await grant.endpoint.post(self._client, route, grant.revocation_url, token=token))[0] == 200
        return False


class Logins:
    def __init__(self, catalog: Catalog, vault: Vault, client: Client) -> None:
        self.held: dict[str, Login] = {}
        """By their names in the store."""
        self._catalog, self._vault, self._client = catalog, vault, client
        self._attempts: dict[tuple[str, str], tuple[SignIn, float]] = {}
        self._background = Background()
        self._storing = asyncio.Lock()

    async def load(self) -> None:
        for key, sealed in (await self._catalog.facts(_PREFIX)).items():
            self.held[key] = self._login(key, msgspec.json.decode(self._vault.open(bytes.fromhex(sealed)), type=Grant))

    def attach(self, route: Route, replicas: Sequence[str]) -> Route:
        """The route, with whatever login the agent has from now on. Its own `Authorization` header comes first."""
        if _has_own_token(route):
            return route
        return dataclasses.replace(route, credential=functools.partial(self.held.get, fact_of(replicas)))

    async def begin(self, agent: str, route: Route, replicas: Sequence[str], wishes: Wishes) -> SignIn:
        if _has_own_token(route):
            raise InvalidParams(f"{agent!r} has a token in its `auth` setting; remove that to sign in instead")
        attempt = await SignIn.begin(self._client, route, replicas, wishes)
        self._attempts[agent, attempt.state] = attempt, time.monotonic() + PATIENCE
        if len(self._attempts) > MAX_ATTEMPTS:
            del self._attempts[next(iter(self._attempts))]
        return attempt

    async def finish(self, agent: str, answer: Mapping[str, str]) -> Grant:
        attempt, deadline = self._attempts.pop((agent, answer.get("state", "")), (None, 0))
        if attempt is None or time.monotonic() > deadline:
            raise InvalidParams("this answers no sign-in that is under way; start again with `sova login`")
        authority, key = attempt.authority, fact_of(attempt.replicas)
        revocation_url = authority.endpoint("revocation")
        token = await attempt.finish(self._client, answer)
        token = replace(token, scope=token.scope or attempt.scope)
        grant = Grant(
            agent, str(authority.agent), authority.issuer, authority.resource, attempt.endpoint, revocation_url, token
        )
        async with self._storing:
            await self._store(key, grant)
            self.held[key] = self._login(key, grant)
        return grant

    async def end(self, agent: str, route: Route, replicas: Sequence[str]) -> bool:
        """Also ends logins that were made under this name at other URLs. Returns whether all were revoked."""
        async with self._storing:
            ended = {key: it for key, it in self.held.items() if key == fact_of(replicas) or it.grant.agent == agent}
            if not ended:
                raise NotFound(f"Sova is not signed in to {agent!r}")
            for key in ended:
                await self._catalog.remove_fact(key)
                del self.held[key]
        return all(await asyncio.gather(*(it.revoke(route) for it in ended.values())))

    async def close(self) -> None:
        """Lets renewals end, since the refresh token that each has spent is good no more."""
        for login in list(self.held.values()):
            await login.settled()
        await self._background.close()

    def _login(self, key: str, grant: Grant) -> Login:
        async def save(login: Login) -> None:
            async with self._storing:
                if self.held.get(key) is login:
                    await self._store(key, login.grant)

        return Login(grant, self._client, self._background, save)

    async def _store(self, key: str, grant: Grant) -> None:
        await self._catalog.set_fact(key, self._vault.seal(json.encode(grant)).hex())


def fact_of(replicas: Sequence[str]) -> str:
    return _PREFIX + digest(*sorted(replicas)).hex()


def _has_own_token(route: Route) -> bool:
    return any(name.lower() == "authorization" for name in route.credentials)
