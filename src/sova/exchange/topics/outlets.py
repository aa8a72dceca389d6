"""Which outlets there are. Every node has them all, and those of a kind deliver on one node at a time."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from sova.background import Background
from sova.cluster.cluster import Job
from sova.exchange.topics.access import Access
from sova.exchange.topics.log import Log
from sova.exchange.topics.outlet import KIND, Outlet, Sink
from sova.exchange.topics.settings import Crossing
from sova.exchange.topics.subscription import Subscription
from sova.model.call import Caller
from sova.store.readers import Readers
from sova.store.records import OutboxRecord
from sova.store.topics import LOG


@dataclass(slots=True)
class _Named:
    kind: str
    settings: Crossing
    outlet: Outlet
    task: asyncio.Task[None] | None = None

    def stop(self) -> None:
        if self.task:
            self.task.cancel()
        self.task = None


class Outlets:
    def __init__(self, log: Log, store: Readers, access: Access, background: Background) -> None:
        self.running = asyncio.Event()
        """While it is clear, no delivery begins."""
        self._log, self._store, self._access = log, store, access
        self._all: dict[str, _Named] = {}
        self._turns: dict[str, Background] = {}
        """For each kind that delivers here."""
        if log.cluster.shared:
            background.repeat(self._poll, every=log.cluster.timing.tick)

    def __iter__(self) -> Iterator[Outlet]:
        return (it.outlet for it in self._all.values())

    async def set(
        self, kind: str, wanted: Mapping[str, tuple[Crossing, Sink]], caller_of: Callable[[str, Crossing], Caller]
    ) -> None:
        """A new one begins at the present. One that is dropped keeps its position, but retention spares it nothing."""
        for name, (settings, sink) in wanted.items():
            key, caller = f"{kind} {name}", caller_of(name, settings)
            if (earlier := self._all.get(key)) and earlier.settings == settings:
                earlier.outlet.reading.caller = caller
                continue
            if earlier:
                earlier.stop()
            record = earlier.outlet.record if earlier else await self._record(key)
            reading = Subscription(self._log, self._access, caller, settings.topics, record.position)
            outlet = Outlet(self._log, self._store, record, reading, sink)
            await outlet.follow(record.position)
            if earlier:
                earlier.stop()  # A turn may have begun meanwhile.
            self._all[key] = _Named(kind, settings, outlet)
        for key in [key for key, it in self._all.items() if it.kind == kind and key.partition(" ")[2] not in wanted]:
            self._all.pop(key).stop()
        self._start(kind)

    async def _record(self, key: str) -> OutboxRecord:
        if found := (await self._store.find(KIND, key)).get(key):
            return found.record
        await self._log.catch_up()
        return await self._store.add(OutboxRecord(LOG, key, KIND, b"", self._log.head))

    async def run_during(self, kind: str, work: Job) -> None:
        """Those of a kind deliver here for as long as the work goes on, which a duty must keep to one node."""
        turn = self._turns[kind] = Background()
        try:
            self._start(kind)
            await work()
        finally:
            if self._turns.get(kind) is turn:
                del self._turns[kind]
            await turn.close()

    def _start(self, kind: str) -> None:
        if turn := self._turns.get(kind):
            for it in self._all.values():
                if it.kind == kind and (it.task is None or it.task.done()):
                    it.task = turn.spawn(it.outlet.run(self.running))

    async def _poll(self) -> None:
        if any(it.outlet.backlog for it in self._all.values() if it.kind not in self._turns):
            await self.catch_up()

    async def catch_up(self) -> None:
        """On how far those that deliver elsewhere have got."""
        if self._log.cluster.shared and self._all:
            stored = await self._store.find(KIND)
            for key, it in list(self._all.items()):
                if it.kind not in self._turns and key in stored:
                    await it.outlet.follow(stored[key].record.position)
