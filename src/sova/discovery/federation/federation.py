"""Joins the parts of federation to a node."""

import asyncio
import time
from collections.abc import Collection, Mapping
from typing import Self

from sova.background import Background
from sova.directory.directory import Directory
from sova.directory.endpoint import Connect
from sova.directory.settings import AgentSettings
from sova.discovery.federation.calls import Imported, PeerEndpoint, PeerReach
from sova.discovery.federation.exports import Exports
from sova.discovery.federation.follower import FACTS, Base, Follower
from sova.discovery.federation.imports import Imports
from sova.discovery.federation.offers import peer_of
from sova.discovery.federation.settings import PeerSettings
from sova.discovery.federation.wire import Charter, Identity
from sova.discovery.window import Window
from sova.model.description import Description
from sova.model.errors import NotFound
from sova.model.json import Object
from sova.protocols.a2a.outbound.grpc import Channels
from sova.store.records import AgentRecord

STATUS = "peers.status"


class Federation:
    def __init__(self, window: Window) -> None:
        self._window, self._directory = window, window.directory
        self._lead = window.directory.lead
        self.identity = Identity(window.site.vault)
        self.exports = Exports(window, self.identity, self._charter_of)
        self.followers: dict[str, Follower] = {}
        self._imports = Imports(window.directory, self._charter_of)
        self._catalog = catalog = window.directory.registry.entries.catalog
        shared = self.identity.origin, self._followed, self._charter_of, self._ask_again
        self._base = Base(window.client, catalog, self._lead, self._imports, *shared)
        self._background = Background()
        window.directory.roster.peers = self
        self._lead.cluster.share(FACTS, self._reload)
        self._lead.answer(STATUS, self._status)
        self._lead.on_change(self._settle)

    @classmethod
    def of(cls, directory: Directory) -> Self:
        assert isinstance(directory.roster.peers, cls)
        return directory.roster.peers

    async def configure(self, given: Mapping[str, PeerSettings]) -> None:
        roster = self._directory.roster
        await self._background.close()
        changed = [it for it in self.followers.values() if it.settings != given.get(it.name)]
        for follower in changed:
            await follower.close()
        stored = await self._stored()
        self._imports.peers = given
        for follower in changed:
            del self.followers[follower.name]
        for name in [it.name for it in roster if it.definition.source == "peer"]:
            if peer_of(name) not in self.followers:
                roster.drop(name)
        self._ask_again()
        for name in [it for it in given if it not in self.followers]:
            self.followers[name] = Follower(name, given[name], stored.get(name), self._base)
            self.followers[name].start()
        await self._forget_unnamed(stored)
        if given:
            self._background.spawn(self._window.site.exchange.resume())  # It could not reach peers when it started.
        self._directory.registry.feed.announce()  # The policy may now show a follower other entries.

    async def _stored(self) -> dict[str, str]:
        return {key.removeprefix(FACTS): it for key, it in (await self._catalog.facts(FACTS)).items()}

    async def _reload(self) -> None:
        stored = await self._stored()
        for name, follower in self.followers.items():
            if not follower.following:
                follower.recall(stored.get(name))

    async def _settle(self) -> None:
        if self._lead.holds:
            await self._forget_unnamed(await self._stored())

    async def _forget_unnamed(self, stored: Collection[str]) -> None:
        await self._lead.read()
        for name in [it for it in stored if it not in self.followers and not self._lead.elsewhere(FACTS + it)]:
            await self._catalog.set_fact(FACTS + name, "{}")  # Should it come back half forgotten, it starts afresh.
            self._background.spawn(self._forget(name))

    async def statuses(self) -> list[Object]:
        """Of each peer, as the node that follows it has it."""
        asks = (self._lead.status(STATUS, it.name, it.subject) for it in self.followers.values())
        return list(await asyncio.gather(*asks))

    async def _status(self, name: str) -> Object:
        if name not in self.followers:
            raise NotFound(f"there is no peer {name!r}")
        return self.followers[name].status()

    async def _forget(self, peer: str) -> None:
        await self._imports.sweep(peer, lambda _: True)
        await self._catalog.remove_fact(FACTS + peer)

    @property
    def holds_credentials(self) -> bool:
        return bool(self.followers)

    def define(self, record: AgentRecord) -> tuple[Imported, Connect] | None:
        if (follower := self.followers.get(peer_of(record.name))) is None:
            return None
        client, secret = self._window.client, self._window.site.vault.key_for(f"pseudonyms at {follower.name}")

        def connect(url: str, settings: AgentSettings, about: Description | None) -> PeerEndpoint:
            assert about is not None
            return PeerEndpoint(url, settings, about, PeerReach(client, follower, secret), Channels(client))

        return Imported.of(record, follower.url), connect

    def _followed(self) -> list[str]:
        return [it.kept.origin for it in self.followers.values() if it.kept.origin]

    def _charter_of(self, origin: str) -> Charter | None:
        held = [charter for it in self.followers.values() if (charter := it.charters.get(origin))]
        now = time.time()
        return max((it for it in held if it.terms.expires_at > now), key=lambda it: it.terms.issued, default=None)

    def _ask_again(self) -> None:
        """Which origins each peer is to leave out has changed."""
        for follower in self.followers.values():
            follower.ask_again()

    async def close(self) -> None:
        await self._background.close()
        for follower in self.followers.values():
            await follower.close()
