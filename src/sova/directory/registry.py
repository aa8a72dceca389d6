"""Every entry, whether or not it has an `Agent`. A change goes to the store first, then the leases and the index.

Facts and health change too often to wait for a commit, so they are seen at once and written a moment later.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from sova.background import Background
from sova.directory.definition import decode_facts
from sova.directory.feed import CHANGES_KEPT, Feed, change
from sova.directory.indexer import Indexer
from sova.directory.leases import Lease, Leases
from sova.model import json
from sova.model.description import Facts
from sova.model.errors import StoreUnavailable
from sova.model.settings import NAME
from sova.security.policy import Scope
from sova.store.entries import Entries
from sova.store.records import AgentRecord, ChangeRecord, Kind

FLUSH_INTERVAL = 0.5
FLUSH_BATCH = 500
"""Rows. Calls wait for the store's writer meanwhile."""
PURGE_INTERVAL = 10.0
LAPSED_KEPT = 24 * 3600.0
"""Seconds for which a late renewal brings an entry back, with its tasks."""
TOMBSTONES_KEPT = 31 * 86400.0
"""Seconds for which an imported entry that has gone is remembered, and so cannot be replayed."""


class Registry:
    def __init__(self, entries: Entries, model: str, on_embedded: Callable[[int], object]) -> None:
        self.lock = asyncio.Lock()
        """Held from reading a record until it has been saved, withdrawn or removed."""
        self.entries = entries
        self.leases = Leases()
        self.feed = Feed(entries)
        self.indexer = Indexer(entries, self.leases, model, on_embedded)
        self.on_revised: Callable[[AgentRecord | None, AgentRecord], object] = lambda *_: None
        """Told of each record that has been stored, with the one that it replaced."""
        self._patched: dict[str, bool] = {}
        """Entries whose facts are not yet stored, and whether the feed is to tell of it."""
        self._untold: list[ChangeRecord] = []
        self._background = Background()

    def start(self) -> None:
        self.indexer.start()
        self._background.repeat(self.flush, every=FLUSH_INTERVAL)
        self._background.repeat(self._purge, every=PURGE_INTERVAL)

    async def records(self, names: Collection[str], *, whole: bool = False) -> dict[str, AgentRecord]:
        """By name, and whether served or not."""
        found = await self.entries.named(list(filter(NAME.fullmatch, names)), whole=whole)
        return {it.name: self._current(it) for it in found}

    async def record(self, name: str, *, whole: bool = False) -> AgentRecord | None:
        return (await self.records([name], whole=whole)).get(name)

    async def page(self, after: str, limit: int, scope: Scope) -> list[AgentRecord]:
        return list(map(self._current, await self.entries.page(after, limit, *scope)))

    def _current(self, record: AgentRecord) -> AgentRecord:
        record.facts = self.leases.facts(record)
        return record

    async def save(self, revisions: Sequence[tuple[AgentRecord | None, AgentRecord]]) -> Awaitable[None]:
        """Takes each record with the one that it replaces. What it returns, to await unlocked, is their indexing."""
        changed = [(earlier, record) for earlier, record in revisions if earlier != record]
        if records := [record for _, record in changed]:
            await self._write(self.entries.save, records, told=[it for pair in changed if (it := _told(*pair))])
        for pair in changed:
            self.on_revised(*pair)
        for earlier, record in revisions:
            if earlier and earlier.facts == record.facts:
                self._current(record)  # It may have been patched meanwhile.
            if record.ttl or self.leases.get(record.name):
                self.leases.hold(record, now=time.monotonic())
        if left := [record.name for earlier, record in changed if record.left_at and earlier and not earlier.left_at]:
            await self._forget(left)
        # Unchanged ones too: the index may still be loading, and not have reached them.
        return self.indexer.put([record for _, record in revisions if not record.left_at])

    async def withdraw(self, records: Sequence[AgentRecord], kind: Kind) -> None:
        """They look absent until they are saved again."""
        if names := [it.name for it in records]:
            told = [change(it.name, kind, it.visibility) for it in records]
            await self._write(self.entries.withdraw, names, told=told, now=time.time())
            await self._forget(names)

    async def remove(self, record: AgentRecord) -> None:
        told = [] if record.left_at else [change(record.name, "removed", record.visibility)]
        await self._write(self.entries.remove, record.name, told=told)
        await self._forget([record.name])

    async def _forget(self, names: Sequence[str]) -> None:
        for name in names:
            self.leases.drop(name)
        await self.indexer.remove(names)

    def patch(self, name: str, lease: Lease, patch: Any) -> Facts:
        """Applies a merge patch to the facts. Raises InvalidParams."""
        before = decode_facts(lease.facts)
        after = before.patched(patch)
        if after != before:
            lease.facts = json.encode(after)
            self.indexer.search.set_facts(name, after)
            # Load changes with every heartbeat, and would crowd all else out of the feed.
            self._patched[name] = self._patched.get(name) or replace(after, load=before.load) != before
        return after

    def set_down(self, name: str, visibility: str, down: bool) -> None:
        if down != (name in self.indexer.down):
            self.indexer.set_down(name, down)
            self._untold.append(change(name, "down" if down else "up", visibility))

    async def retell_health(self, names: Collection[str]) -> None:
        """A restart forgets who was down, so the feed would never tell of their return."""
        async with self.lock:
            served = [it for it in (await self.records(names)).values() if not it.left_at]
            self._untold += [change(it.name, "up", it.visibility) for it in served if it.name not in self.indexer.down]
            await self._flush_some()

    async def flush(self) -> None:
        for _ in range(len(self._patched) // FLUSH_BATCH + 1):
            if self._patched or self._untold:
                async with self.lock:
                    await self._flush_some()

    async def _flush_some(self) -> None:
        batch = {name: self._patched.pop(name) for name in list(islice(self._patched, FLUSH_BATCH))}
        leases = {name: lease for name in batch if (lease := self.leases.get(name))}
        told = [change(name, "facts", lease.visibility) for name, lease in leases.items() if batch[name]]
        try:
            await self._write(self.entries.set_facts, {name: it.facts for name, it in leases.items()}, told=told)
        except (StoreUnavailable, asyncio.CancelledError):
            self._patched |= batch
            raise

    async def _write(
        self, write: Callable[..., Awaitable[None]], what: Any, told: list[ChangeRecord], **how: Any
    ) -> None:
        """Changes of health go first, to keep the feed in order."""
        health = self._untold[:]
        await write(what, [*health, *told], **how)
        del self._untold[: len(health)]
        if health or told:
            self.feed.announce()

    async def _purge(self) -> None:
        async with self.lock:
            await self.entries.purge(lapsed_before=time.time() - LAPSED_KEPT, changes_kept=CHANGES_KEPT)
            await self.entries.purge_imported(left_before=time.time() - TOMBSTONES_KEPT)

    async def close(self) -> None:
        await self._background.close()
        with suppress(StoreUnavailable):
            await self.flush()
        await self.indexer.close()


def _told(earlier: AgentRecord | None, record: AgentRecord) -> ChangeRecord | None:
    if record.left_at:
        return change(record.name, "removed", earlier.visibility) if earlier and not earlier.left_at else None
    if earlier is None or earlier.left_at or earlier.id != record.id:
        return change(record.name, "added", record.visibility)
    if (earlier.description, earlier.visibility) != (record.description, record.visibility):
        return change(record.name, "updated", record.visibility, earlier.visibility)
    if earlier.facts != record.facts:
        return change(record.name, "facts", record.visibility)
    # Peers are told of an entry's `ttl` and of each new statement to pass on, and rules may hide it for its trust.
    restated = record.source == "peer" and earlier.original != record.original
    for_peers = record.visibility != "private" and (
        restated or earlier.ttl != record.ttl or earlier.trust != record.trust
    )
    return change(record.name, "updated", record.visibility) if for_peers else None
