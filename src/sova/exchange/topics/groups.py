"""Which consumer groups there are. Each node knows of all, and reads one from the store before it answers for it."""

import asyncio
from functools import partial

from sova.background import Background
from sova.exchange.topics.group import CHANNEL, KIND, Group, Terms, absent, key_of
from sova.exchange.topics.log import Log
from sova.model import json
from sova.model.call import principal_of
from sova.model.errors import InvalidParams
from sova.store.readers import Found, Readers
from sova.store.records import OutboxRecord
from sova.store.topics import LOG

MAX_GROUPS, MAX_OWN_GROUPS = 2000, 100
_STATE = "topics.groups"


class Groups:
    def __init__(self, log: Log, store: Readers, background: Background) -> None:
        self.all: dict[str, Group] = {}
        self._cluster, self._store, self._new = log.cluster, store, partial(Group, log, store, background)
        self._changing = asyncio.Lock()

    async def load(self) -> None:
        await self._read(with_leases=True)
        self._cluster.listen(CHANNEL, self._wake)
        self._cluster.share(_STATE, self.catch_up)

    def _wake(self, key: str) -> None:
        if group := self.all.get(key):
            group.wake()

    async def catch_up(self, *, with_leases: bool = False) -> None:
        """On which groups there are and, `with_leases`, on where each is."""
        if self._cluster.shared:
            await self._read(with_leases=with_leases)

    async def catch_up_on(self, owner: str, name: str) -> None:
        if group := self.find(owner, name):
            await group.catch_up()
        if self._cluster.shared and (group is None or group.removed):
            await self._read(key_of(owner, name), with_leases=True)

    async def _read(self, key: str = "", *, with_leases: bool) -> None:
        async with self._changing:
            found = await self._store.find(KIND, key, with_leases=with_leases)
            for it in [key] if key else self.all.keys() | found.keys():
                self._adopt(it, found.get(it), with_leases=with_leases)

    def _adopt(self, key: str, found: Found | None, *, with_leases: bool) -> None:
        if group := self.all.get(key):
            group.adopt(found, with_leases=with_leases)
            if group.removed:
                del self.all[key]
        if found and key not in self.all:
            self.all[key] = self._new(found)

    def find(self, owner: str, name: str) -> Group | None:
        return self.all.get(key_of(owner, name))

    def get(self, owner: str, name: str) -> Group:
        """Another owner's looks absent."""
        if (group := self.find(owner, name)) is None:
            raise absent(name)
        return group

    async def ensure(self, terms: Terms, position: int) -> Group:
        """Makes the group, after this position, or brings its timeout and attempts up to date."""
        group = self.all.get(terms.key) or await self._add(terms, position)
        if group.terms.filters != terms.filters:
            reads = ", ".join(group.terms.filters)
            raise InvalidParams(f"the group {terms.name!r} reads {reads}; choose another name, or remove it first")
        if group.terms != terms:
            await group.set_terms(terms)
        return group

    async def _add(self, terms: Terms, position: int) -> Group:
        await self._cluster.catch_up(_STATE)
        async with self._changing:
            if (group := self.all.get(terms.key)) is None:
                self._require_room(principal_of(terms.owner))
                record = await self._store.add(OutboxRecord(LOG, terms.key, KIND, json.encode(terms), position))
                group = self.all[terms.key] = self._new(Found(record, []))
        await self._cluster.changed(_STATE)
        return group

    def _require_room(self, principal: str) -> None:
        if sum(principal_of(it.terms.owner) == principal for it in self.all.values()) >= MAX_OWN_GROUPS:
            raise InvalidParams(f"a caller may have {MAX_OWN_GROUPS} groups; remove one first")
        if len(self.all) >= MAX_GROUPS:
            raise InvalidParams(f"there are {MAX_GROUPS:,} groups already; an admin can remove some")

    async def remove(self, group: Group) -> None:
        async with self._changing:
            await group.remove()
            group.wake()
            del self.all[group.record.id]
        await self._cluster.changed(_STATE)
