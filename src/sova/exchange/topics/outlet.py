"""Readers that the config names, to which Sova delivers in order: an agent, or a broker.

Retention spares what one has yet to deliver. Once that passes the `backlog`, publishers to its topics are refused.
One node delivers. The others follow its position in the store, to know the backlog.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Protocol, TypeVar

from sova.exchange.topics.log import Entries, Log
from sova.exchange.topics.subscription import Subscription
from sova.model.call import Caller
from sova.model.errors import SovaError
from sova.store.readers import Readers
from sova.store.records import OutboxRecord
from sova.store.topics import Event, Heading

T = TypeVar("T")
log = logging.getLogger(__name__)

KIND = "outlet"
FIRST_PAUSE, MAX_PAUSE = 0.1, 15.0
MAX_UNSAVED = 10_000
"""Positions that an outlet may pass without a delivery, and so look through again after a restart."""
RECOUNT_EVERY = 60.0


class Sink(Protocol):
    @property
    def batch(self) -> int:
        """Events between saves of the position."""

    def skips(self, event: Event | Heading) -> bool:
        """For what came from this very place."""

    async def deliver(self, caller: Caller, events: Sequence[Event]) -> None:
        """Is called again with the same events if it raises."""


class Outlet:
    def __init__(self, events: Log, readers: Readers, record: OutboxRecord, reading: Subscription, sink: Sink) -> None:
        self.record, self.reading, self.sink = record, reading, sink
        self.backlog = 0
        """Bytes. Until it catches up, this also counts events that its caller may not read."""
        self._log, self._readers = events, readers
        self._counting, self._counted_at, self._skips, self._in_doubt = asyncio.Lock(), 0.0, -1, False
        reading.lenient = True

    def wants(self, event: Event | Heading) -> bool:
        return event.position > self.record.position and self.covers(event)

    def covers(self, event: Event | Heading) -> bool:
        return self.reading.matches(event.topic) and not self.sink.skips(event)

    def on_news(self, events: Entries) -> None:
        self.backlog += sum(it.size for it in events if self.wants(it))

    async def follow(self, position: int) -> None:
        """Takes a position from the store, and counts what is left, up to the head as it is when this returns."""
        async with self._counting:
            events, was = self._log, self.record.position
            if position > events.head:
                await events.look()
            if position > was:
                delivered = await self._weigh(was, lambda: position)
                self.record.position, self.backlog = position, self.backlog - delivered
                self._in_doubt |= was < events.floor  # Some may have been purged before they were weighed here.
            now, skips = time.monotonic(), events.skips
            if self._skips != skips or (self._in_doubt and now > self._counted_at + RECOUNT_EVERY):
                self.backlog = await self._weigh(self.record.position, lambda: events.head)
                self._counted_at, self._skips, self._in_doubt = now, skips, False

    async def _weigh(self, after: int, end: Callable[[], int]) -> int:
        size = 0
        while after < end():
            page, after = await self._log.page(after)
            size += sum(it.size for it in page if it.position <= end() and self.covers(it))
        return size

    async def _take_over(self) -> None:
        stored = await self._readers.find(KIND, self.record.id)
        await self.follow(stored[self.record.id].record.position)

    async def run(self, running: asyncio.Event) -> None:
        """It begins a delivery only while the node is `running`."""
        if self._log.cluster.shared:
            await self._persist(self._take_over)
        self.reading.seek(saved := self.record.position)
        with self.reading as reading:
            while True:
                batch = await self._persist(lambda: reading.next(self.sink.batch))
                if events := [it for it in batch if not self.sink.skips(it)]:
                    await self._persist(partial(self._deliver, events, running))
                self.record.position = reading.position
                counted_elsewhere = self._log.cluster.shared and self.backlog and reading.position > saved
                self.backlog = 0 if reading.idle else self.backlog - sum(it.size for it in events)
                if events or counted_elsewhere or reading.position > saved + MAX_UNSAVED:
                    await self._persist(lambda: self._readers.advance(self.record))
                    saved = self.record.position

    async def _deliver(self, events: Sequence[Event], running: asyncio.Event) -> None:
        await running.wait()
        await self.sink.deliver(self.reading.caller, events)

    async def _persist(self, work: Callable[[], Awaitable[T]]) -> T:
        pause, told = FIRST_PAUSE, ""
        while True:
            try:
                return await work()
            except Exception as error:
                if told != (told := type(error).__name__):
                    cause = None if isinstance(error, SovaError) else error
                    log.warning("events are waiting for %s: %s", self.record.id, error, exc_info=cause)
            await asyncio.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE)
