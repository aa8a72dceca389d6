"""The logins that a node holds, and the sign-ins that are under way, sealed in its store.

A login belongs to an agent's URLs and not to its name, so no change of settings can send a token elsewhere.
"""

import asyncio
import dataclasses
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from sova.background import Background
from sova.cluster import Cluster
from sova.model import json
from sova.model.errors import InvalidParams, NotFound
from sova.model.ids import digest, new_id
from sova.net.client import Client, Route
from sova.security.login import Grant, Login
from sova.security.signin import SignIn, Wishes
from sova.security.vault import Vault
from sova.store.catalog import Catalog

T = TypeVar("T")

PATIENCE = 600.0
"""Seconds for the user to sign in."""
MAX_ATTEMPTS = 64
"""Sign-ins that may be under way. One more ends the oldest."""
_STATE, _PREFIX, _ATTEMPT = "logins", "login:", "sign-in:"


class Logins:
    def __init__(self, catalog: Catalog, vault: Vault, client: Client, cluster: Cluster) -> None:
        self.held: dict[str, Login] = {}
        """By their names in the store."""
        self._catalog, self._vault, self._client, self._cluster = catalog, vault, client, cluster
        self._background = Background()
        self._storing = asyncio.Lock()
        cluster.share(_STATE, self.load)

    async def load(self) -> None:
        async with self._storing:
            stored = {key: self._open(it, Grant) for key, it in (await self._catalog.facts(_PREFIX)).items()}
            for key in self.held.keys() - stored.keys():
                del self.held[key]
            for key, grant in stored.items():
                if key in self.held and self.held[key].grant.id == grant.id:
                    self.held[key].follow(grant)
                else:
                    self.held[key] = self._login(key, grant)

    def attach(self, route: Route, replicas: Sequence[str]) -> Route:
        """The route, with whatever login the agent has from now on. Its own `Authorization` header comes first."""
        if _has_own_token(route):
            return route
        return dataclasses.replace(route, credential=functools.partial(self.held.get, fact_of(replicas)))

    async def begin(self, agent: str, route: Route, replicas: Sequence[str], wishes: Wishes) -> SignIn:
        if _has_own_token(route):
            raise InvalidParams(f"{agent!r} has a token in its `auth` setting; remove that to sign in instead")
        attempt = await SignIn.begin(self._client, route, replicas, wishes)
        name = f"{_ATTEMPT}{time.time() + PATIENCE:017.6f}.{_mark(agent, attempt.state)}"
        await self._catalog.set_fact(name, self._seal(attempt))
        names, live = await self._catalog.fact_names(_ATTEMPT), await self._attempts()
        await self._catalog.remove_facts([it for it in names if it not in live])
        return attempt

    async def _attempts(self) -> list[str]:
        """The names of those that are under way. Each begins with its deadline."""
        names = sorted(await self._catalog.fact_names(_ATTEMPT))[-MAX_ATTEMPTS:]
        return [it for it in names if it > f"{_ATTEMPT}{time.time():017.6f}"]

    async def finish(self, agent: str, route: Route, answer: Mapping[str, str]) -> Grant:
        mark = _mark(agent, answer.get("state", ""))
        name = next((it for it in await self._attempts() if it.endswith(mark)), None)
        if name is None or (sealed := await self._catalog.take_fact(name)) is None:
            raise InvalidParams("this answers no sign-in that is under way; start again with `sova login`")
        attempt = self._open(sealed, SignIn)
        authority, key = attempt.authority, fact_of(attempt.replicas)
        revocation_url = authority.endpoint("revocation")
        token = await attempt.finish(self._client, route, answer)
        token = replace(token, scope=token.scope or attempt.scope)
        about = agent, str(authority.agent), authority.issuer, authority.resource
        grant = Grant(*about, attempt.endpoint, revocation_url, token, new_id())
        async with self._cluster.changing(_STATE), self._storing:
            await self._catalog.set_fact(key, self._seal(grant))
            self.held[key] = self._login(key, grant)
        return grant

    async def end(self, agent: str, route: Route, replicas: Sequence[str]) -> bool:
        """Also ends logins that were made under this name at other URLs. Returns whether all were revoked."""
        await self._cluster.catch_up(_STATE)
        async with self._cluster.changing(_STATE), self._storing:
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
        async def revise(change: Callable[[Grant], Grant]) -> Grant | None:
            differs = False

            def revised(sealed: str | None) -> str | None:
                nonlocal differs
                old = self._open(sealed, Grant) if sealed else None
                if old is None or old.id != grant.id or (new := change(old)) == old:
                    return sealed
                differs = True
                return self._seal(new)

            async with self._storing:
                sealed = await self._catalog.revise_fact(key, revised)
            if differs:
                await self._cluster.changed(_STATE)
            return stored if sealed and (stored := self._open(sealed, Grant)).id == grant.id else None

        return Login(grant, self._client, self._background, self._cluster, revise)

    def _seal(self, value: object) -> str:
        return self._vault.seal(json.encode(value)).hex()

    def _open(self, sealed: str, kind: type[T]) -> T:
        return msgspec.json.decode(self._vault.open(bytes.fromhex(sealed)), type=kind)


def _mark(agent: str, state: str) -> str:
    return digest(agent, content=json.encode(state)).hex()


def fact_of(replicas: Sequence[str]) -> str:
    return _PREFIX + digest(*sorted(replicas)).hex()


def _has_own_token(route: Route) -> bool:
    return any(name.lower() == "authorization" for name in route.credentials)
