"""Every entry, whether or not it has an `Agent`. A change goes to the store first, then the leases and the index.

Load and health change too often to wait for a commit, so they are seen at once and written a moment later, as are a
cluster's renewals. In a cluster a write may be `Overtaken` by another node's, so whatever reads, decides and writes
under the lock is `retried`.
"""

import asyncio
import functools
import random
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

from msgspec.structs import replace

from sova.background import Background
from sova.directory.definition import decode_facts
from sova.directory.feed import CHANGES_KEPT, Feed, change
from sova.directory.indexer import Indexer
from sova.directory.lead import Lead
from sova.directory.leases import Lease, Leases
from sova.directory.unstored import Ailments, Patches
from sova.model import json
from sova.model.description import Facts
from sova.model.errors import StoreUnavailable
from sova.model.settings import NAME
from sova.security.policy import Scope
from sova.store.bulletins import Ailment, Bulletin, Overtaken
from sova.store.entries import Entries
from sova.store.records import AgentRecord, ChangeRecord, Kind

P = ParamSpec("P")
T = TypeVar("T")

FLUSH_INTERVAL = 0.5
FLUSH_BATCH = 500
"""Rows. Calls wait for the store's writer meanwhile."""
READ_BATCH = 2_000
"""Names in one query. SQLite takes 32,766 values."""
PURGE_INTERVAL = 10.0
LAPSED_KEPT = 24 * 3600.0
"""Seconds for which a late renewal brings an entry back, with its tasks."""
TOMBSTONES_KEPT = 31 * 86400.0
"""Seconds for which an imported entry that has gone is remembered, and so cannot be replayed."""
RETRIES, RETRY_STEP = 20, 0.01
"""Each waits up to so many seconds more than the last. One node wins in every round."""


def retried(work: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(work)
    async def patiently(*args: P.args, **kwargs: P.kwargs) -> T:
        for attempt in range(RETRIES):
            with suppress(Overtaken):
                return await work(*args, **kwargs)
            await asyncio.sleep(random.uniform(0, attempt * RETRY_STEP))
        return await work(*args, **kwargs)

    return patiently


async def _nothing() -> None: ...


class Lock:
    """Held from reading a record until it has been saved, withdrawn or removed.

    Whoever enters finds the node up to date with all that other nodes had stored by then.
    """

    def __init__(self) -> None:
        self.local = asyncio.Lock()
        self.catch_up: Callable[[], Awaitable[None]] = _nothing

    async def __aenter__(self) -> None:
        await self.local.acquire()
        try:
            await self.catch_up()
        except BaseException:
            self.local.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.local.release()


class Registry:
    def __init__(self, entries: Entries, lead: Lead, model: str, on_embedded: Callable[[int], object]) -> None:
        self.lock, self.entries, self.lead = Lock(), entries, lead
        self.leases = Leases()
        self.feed = Feed(entries)
        self.indexer = Indexer(entries, self.leases, lead.cluster, model, on_embedded)
        self.patches, self.ailments = Patches(self.leases), Ailments(self.indexer)
        self._shared = self.ailments.shares = lead.cluster.shared
        self.gather_renewals: Callable[[], Awaitable[None]] = _nothing
        """After it, entering the lock brings every renewal that any node had taken before."""
        self.on_revised: Callable[[AgentRecord | None, AgentRecord], object] = lambda *_: None
        """Told of each record that has been stored, with the one that it replaced."""
        self._renewed, self._called = set[str](), set[str]()
        """Of which the other nodes are yet to be told."""
        self._storing, self._storings, self._stored = asyncio.Lock(), 0, 0
        self._background = Background()

    def start(self) -> None:
        self.indexer.start()
        self._background.spawn(self.entries.seal_the_rest())
        self._background.repeat(self.flush, every=FLUSH_INTERVAL)
        self._background.repeat(self._purge, every=PURGE_INTERVAL)

    async def records(self, names: Collection[str], *, whole: bool = False) -> dict[str, AgentRecord]:
        """By name, and whether served or not."""
        wanted, found = list(filter(NAME.fullmatch, names)), list[AgentRecord]()
        for start in range(0, len(wanted), READ_BATCH):
            found += await self.entries.named(wanted[start : start + READ_BATCH], whole=whole)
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
            told = [it for pair in changed if (it := _told(*pair))]
            news = self._news([it.name for it in records], [it.name for it in records if it.left_at])
            await self._write(self.entries.save, records, told, news)
        for pair in changed:
            self.on_revised(*pair)
        for earlier, record in revisions:
            if earlier and earlier.facts == record.facts:
                self._current(record)  # It may have been patched meanwhile.
            if record.ttl or self.leases.get(record.name):
                self.leases.hold(record, now=time.monotonic())
        if left := [record.name for earlier, record in changed if record.left_at and earlier and not earlier.left_at]:
            await self.forget(left)
        # Unchanged ones too: the index may still be loading, and not have reached them.
        return self.indexer.put([record for _, record in revisions if not record.left_at])

    async def withdraw(self, records: Sequence[AgentRecord], kind: Kind) -> None:
        """They look absent until they are saved again."""
        if names := [it.name for it in records]:
            told = [change(it.name, kind, it.visibility) for it in records]
            await self._write(self.entries.withdraw, names, told, self._news(names, names), now=time.time())
            await self.forget(names)

    async def remove(self, record: AgentRecord) -> None:
        told = [] if record.left_at else [change(record.name, "removed", record.visibility)]
        await self._write(self.entries.remove, record.name, told, self._news([record.name], [record.name]))
        await self.forget([record.name])

    def _news(self, revised: list[str], gone: Collection[str]) -> Bulletin:
        return Bulletin(revised, health={it: Ailment() for it in gone} if self._shared else {})

    async def forget(self, names: Sequence[str]) -> None:
        for name in names:
            self.leases.drop(name)
            self.ailments.forget(name)
        await self.indexer.remove(names)

    def renew(self, name: str, lease: Lease) -> None:
        lease.renew(now=time.monotonic())
        if self._shared and lease.ttl:
            self._renewed.add(name)

    def tell_called(self, name: str) -> None:
        """Has the lead probe it for a while."""
        self._called.add(name)

    def patch(self, name: str, lease: Lease, patch: Any) -> Facts:
        """Applies a merge patch to the facts. Raises InvalidParams."""
        before = decode_facts(lease.facts)
        after = before.patched(patch)
        if after != before or self._shared:  # Another node may have patched them a moment ago.
            lease.facts = json.encode(after)
            self.indexer.search.set_facts(name, after)
            # Load changes with every heartbeat, and would crowd all else out of the feed.
            self.patches.note(name, patch, in_feed=replace(after, load=before.load) != before)
        return after

    async def store_patches(self, name: str) -> None:
        """Returns once the entry's facts are stored, but for its load. Those who wait together share the write."""
        unstored = self.patches.waiting.get(name)
        if not ((unstored and unstored.in_feed) or self._shared or self.lock.local.locked()):
            return  # A heartbeat has repeated them, and no write that holds them is under way.
        asked = self._storings
        async with self._storing:
            if self._stored <= asked:
                self.lead.cluster.require()
                self._storings += 1
                await self.flush(waiting=True)
                self._stored = self._storings

    def set_down(self, name: str, visibility: str, down: bool) -> None:
        self.ailments.report(name, visibility, down, {})

    async def retell_health(self, names: Collection[str]) -> None:
        """A node that is alone forgets who was down when it restarts, so the feed would never tell of their return."""
        if not self._shared:
            async with self.lock:
                served = [it for it in (await self.records(names)).values() if not it.left_at]
                well = [change(it.name, "up", it.visibility) for it in served if it.name not in self.indexer.down]
                self.ailments.untold += well
                await self._flush_some()

    @property
    def _has_unstored(self) -> bool:
        return any((self.patches.waiting, self.ailments.untold, self.ailments.unshared, self._renewed, self._called))

    @retried
    async def flush(self, *, waiting: bool = False) -> None:
        """With `waiting`, it also sees out a flush that is under way."""
        for _ in range(len(self.patches.waiting) // FLUSH_BATCH + 1):
            if waiting or self._has_unstored:
                async with self.lock:
                    await self._flush_some()

    async def _flush_some(self) -> None:
        if not self._has_unstored:
            return
        batch = self.patches.take(FLUSH_BATCH)
        leases = {name: lease for name in batch if (lease := self.leases.get(name))}
        told = [change(name, "facts", lease.visibility) for name, lease in leases.items() if batch[name].in_feed]
        news = Bulletin(patched=list(leases), renewed=list(self._renewed), called=list(self._called))
        self._renewed, self._called = set(), set()
        try:
            await self._write(self.entries.set_facts, {name: it.facts for name, it in leases.items()}, told, news)
        except (StoreUnavailable, asyncio.CancelledError):
            self.patches.restore(batch)
            self._renewed.update(news.renewed)
            raise

    async def _write(
        self, write: Callable[..., Awaitable[None]], what: Any, told: list[ChangeRecord], news: Bulletin, **how: Any
    ) -> None:
        """Changes of health go first, to keep the feed in order."""
        ailments = self.ailments
        health, unshared = ailments.untold[:], dict(ailments.unshared)
        news.health, news.in_feed = unshared | news.health, bool(health or told)
        await write(what, [*health, *told], news, **how)
        del ailments.untold[: len(health)]
        ailments.unshared = {name: it for name, it in ailments.unshared.items() if unshared.get(name) is not it}
        if news.in_feed:
            self.feed.announce()

    async def _purge(self) -> None:
        if self.lead.has():
            async with self.lock:
                await self.entries.purge(lapsed_before=time.time() - LAPSED_KEPT, changes_kept=CHANGES_KEPT)
                await self.entries.purge_imported(left_before=time.time() - TOMBSTONES_KEPT)
                await self.entries.bulletins.purge()

    async def close(self) -> None:
        await self._background.close()
        with suppress(StoreUnavailable):
            await self.flush()
            if self.entries.bulletins.joined:
                await self.entries.set_facts({}, (), Bulletin(leaver=self.lead.cluster.id))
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
