"""One login to an agent's authorization server, and the renewal of its tokens.

A refresh token may be good only once. So a node spends it only while it holds the login's duty, and after seeing that
the store has no newer one; and it keeps the duty until the next is stored.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

import msgspec
from msgspec.structs import replace
from yarl import URL

from sova.background import Background
from sova.cluster import Cluster
from sova.model.errors import StoreUnavailable, Unreachable
from sova.model.ids import digest
from sova.net.client import Client, Route
from sova.security.authority import authority_route
from sova.security.tokens import TIMEOUT, Bearer, OAuthError, Token, TokenEndpoint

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
    id: str = ""
    """The same for all tokens that come of one sign-in."""


Revise: TypeAlias = Callable[[Callable[[Grant], Grant]], Awaitable[Grant | None]]
"""Changes the stored grant and returns it. None if it has been ended or replaced."""


class Login(Bearer):
    def __init__(self, grant: Grant, client: Client, background: Background, cluster: Cluster, revise: Revise) -> None:
        super().__init__(background, grant.token)
        self.grant = grant
        self._client, self._cluster, self._revise = client, cluster, revise
        self._duty = f"login {digest(grant.url, grant.id).hex()}"
        self._stored = grant.token
        """As last read or written. While `grant` has another, that one waits unused to be stored."""
        self._storing = asyncio.Lock()

    def follow(self, stored: Grant) -> None:
        """Takes on a token that another node has got."""
        if self.grant.token is self._stored != stored.token and not self._storing.locked():
            self._adopt(stored)

    def _adopt(self, stored: Grant) -> None:
        self.grant, self._former = stored, self.token.access
        self.token = self._stored = stored.token

    async def renewed(self, route: Route) -> Token:
        known = self._stored
        async with self._storing:
            try:
                await self._take_duty()
                if self.grant.token is self._stored and not await self._was_renewed(known):
                    self._cluster.require()
                    self.grant = replace(self.grant, token=await self._refreshed(route))
                await self._store()
            finally:
                if self.grant.token is self._stored:
                    await self._cluster.give_up(self._duty)
                elif self._cluster.shared:
                    self._background.spawn(self._store_later())
        return self.grant.token

    async def _take_duty(self) -> None:
        if not await self._cluster.take(self._duty, patience=TIMEOUT):
            raise Unreachable("another node is renewing it, and has not finished")

    async def _was_renewed(self, known: Token) -> bool:
        """By another node, and recently enough."""
        if (stored := await self._revise(lambda it: it)) is None:
            raise self._ended()
        if stored.token != self._stored:
            self._adopt(stored)
        return stored.token != known and (stored.token.renew_at is None or time.time() < stored.token.renew_at)

    async def _store(self) -> None:
        if (grant := self.grant).token is not self._stored:
            await self._revise(lambda _: grant)
            self._stored = grant.token

    async def _store_later(self) -> None:
        """The other nodes wait for the token, and no call may come here to try again."""
        while self.grant.token is not self._stored:
            await asyncio.sleep(self._cluster.timing.tick)
            with suppress(StoreUnavailable):
                async with self._storing:
                    await self._store()
                    self._adopt(self.grant)
                    await self._cluster.give_up(self._duty)

    def _ended(self) -> Unreachable:
        return Unreachable(f"the login has ended; sign in again with `sova login {self.grant.agent}`")

    async def _refreshed(self, route: Route) -> Token:
        grant, old = self.grant, self.token
        if not old.refresh:
            raise self._ended()
        route = authority_route(URL(grant.url), route)
        try:
            new = await grant.endpoint.grant(
                self._client, route, "refresh_token", refresh_token=old.refresh, resource=grant.resource
            )
        except OAuthError as error:
            if error.code not in _FINAL:
                raise
            self.token = replace(old, refresh="")
            raise self._ended() from None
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
