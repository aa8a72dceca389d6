"""Keeps what a node holds of the directory in step with the other nodes' bulletins. A node that is alone has none."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Protocol

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.definition import decode_facts
from sova.directory.indexer import PAGE
from sova.directory.registry import Registry
from sova.model.errors import SovaError, StoreUnavailable
from sova.store.bulletins import Bulletin
from sova.store.records import AgentRecord

CHANNEL, FLUSH = "directory", "directory.flush"
FLUSH_PATIENCE = 2.0


class Agents(Protocol):
    def names(self) -> Collection[str]: ...

    def hear(self, name: str, record: AgentRecord | None) -> None: ...

    def hear_health(self, name: str) -> None: ...

    def hear_called(self, names: Collection[str]) -> None: ...


class Mirror:
    def __init__(self, registry: Registry, agents: Agents, cluster: Cluster) -> None:
        self._registry, self._agents, self._cluster = registry, agents, cluster
        self._bulletins = registry.entries.bulletins
        self._renewers: set[str] = set()
        """The nodes that may have taken renewals of which they have not told."""
        self._leavers: set[str] = set()
        self._stirred = asyncio.Event()
        self._background = Background()

    async def join(self) -> None:
        """Before any entry is read."""
        cluster, registry = self._cluster, self._registry
        for name, it in (await self._bulletins.join()).items():
            registry.ailments.hear(name, it)
        registry.lock.catch_up, registry.gather_renewals = self._catch_up, self._gather_renewals
        self._bulletins.on_posted = lambda: cluster.signal(CHANNEL)
        cluster.listen(CHANNEL, lambda _: self._stirred.set())
        cluster.answer(FLUSH, self._flush)

    def start(self) -> None:
        self._background.repeat(self._follow, every=0)

    async def close(self) -> None:
        await self._background.close()

    async def _follow(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._cluster.timing.tick):
                await self._stirred.wait()
        self._stirred.clear()
        async with self._registry.lock:
            pass

    async def _catch_up(self) -> None:
        """Needs the registry's lock. A step that fails is taken again, so each may be taken twice."""
        bulletins, nodes = self._bulletins, self._cluster.nodes
        latest = await bulletins.latest()
        if latest < bulletins.seen:  # The store has been set back.
            await self._read_all()
        while bulletins.seen < latest and (unseen := await bulletins.unseen()):
            await self._apply(unseen[0])
            bulletins.advance(unseen[1])
        if bulletins.seen < latest:
            await self._read_all()
        if self._renewers - nodes - self._leavers:
            self._registry.leases.renew_all(now=time.monotonic())
        self._renewers = set(nodes)
        self._leavers &= nodes

    async def _apply(self, bulletins: Sequence[Bulletin]) -> None:
        registry, indexer = self._registry, self._registry.indexer
        revised = {name for it in bulletins for name in it.revised}
        patched = {name for it in bulletins for name in it.patched}
        embedded = {name for it in bulletins if it.model == indexer.model for name in it.embedded}
        if not indexer.loaded.is_set():  # It may be about to take in older facts.
            revised |= patched
        await _by_the_page(revised, self._revise)
        await _by_the_page(patched - revised, self._patch)
        await _by_the_page(embedded - revised, self._take_vectors)
        for it in bulletins:
            registry.leases.renew_each(it.renewed, now=time.monotonic())
            for name, ailment in it.health.items():
                registry.ailments.hear(name, ailment)
                self._agents.hear_health(name)
            self._agents.hear_called(it.called)
            self._leavers.update(filter(None, [it.leaver]))
        if any(it.in_feed for it in bulletins):
            registry.feed.announce()

    async def _revise(self, names: Sequence[str]) -> None:
        registry = self._registry
        records = {it.name: it for it in await registry.entries.named(names, whole=True)}
        served = {name: it for name, it in records.items() if not it.left_at}
        for record in served.values():
            record.facts = registry.patches.rebased(record.name, record.facts)
            if record.ttl or registry.leases.get(record.name):
                registry.leases.hold(record, now=time.monotonic())
        registry.indexer.take(list(served.values()))
        for name in names:
            self._agents.hear(name, served.get(name))
        await registry.forget([it for it in names if it not in served])

    async def _patch(self, names: Sequence[str]) -> None:
        registry = self._registry
        for name, stored in (await registry.entries.facts(names)).items():
            facts = registry.patches.rebased(name, stored)
            if lease := registry.leases.get(name):
                lease.facts = facts
            registry.indexer.search.set_facts(name, decode_facts(facts))

    async def _take_vectors(self, names: Sequence[str]) -> None:
        self._registry.indexer.take([it for it in await self._registry.entries.named(names) if not it.left_at])

    async def _read_all(self) -> None:
        """An entry that has gone meanwhile may stay in the index, whose hits are checked against the store."""
        registry, latest, after = self._registry, await self._bulletins.latest(), ""
        await _by_the_page(self._agents.names(), self._revise)
        while page := await registry.entries.page(after, PAGE):
            await self._revise([it.name for it in page])
            after = page[-1].name
        for name in registry.ailments.hear_all(await self._bulletins.ailments()):
            self._agents.hear_health(name)
        registry.leases.renew_all(now=time.monotonic())
        self._bulletins.advance(latest)
        registry.feed.announce()

    async def _gather_renewals(self) -> None:
        """Has every other node tell of those that it has taken. One that is silent must first be taken for dead."""
        others = self._cluster.nodes - {self._cluster.id}
        asks = (self._cluster.ask(it, FLUSH, b"", patience=FLUSH_PATIENCE) for it in others)
        for outcome in await asyncio.gather(*asks, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise StoreUnavailable("a node has not answered") if isinstance(outcome, SovaError) else outcome

    async def _flush(self, _: bytes) -> bytes:
        await self._registry.flush(waiting=True)
        return b""


async def _by_the_page(names: Collection[str], work: Callable[[Sequence[str]], Awaitable[None]]) -> None:
    ordered = sorted(names)
    for start in range(0, len(ordered), PAGE):
        await work(ordered[start : start + PAGE])
