"""The log of events: group commit, the latest events in memory, and waking the readers that have caught up.

Positions have no gaps, and become visible in order. So a node learns what others have published by reading on from
its head, and an event that is missing has been purged.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Sequence
from typing import TypeAlias, cast

from sova.background import Background
from sova.cluster import Cluster
from sova.cluster.chore import Chore
from sova.exchange.topics.trie import Trie
from sova.infrastructure.admission import Tally
from sova.infrastructure.slices import Slice
from sova.model.errors import InvalidParams
from sova.security.filters import TopicFilter
from sova.store.topics import Event, Events, Heading

Entries: TypeAlias = Sequence[Event | Heading]

MAX_BATCH, MAX_BATCH_BYTES = 256, 4 << 20
MAX_WAITING, MAX_WAITING_BYTES = 10_000, 32 << 20
"""For a commit, from each slice."""
RECENT_BYTES = 4 << 20
"""Of the latest events, which are read without the store. With their frames they take about three times as much."""
PAGE = 512
FREE_WAKES, REST_RATIO, MAX_REST = 10, 2, 0.25
"""After waking more than a few readers, the log wakes no crowd for twice as long as those took, up to so many seconds.
One write then carries many events, and publishers and calls have most of the time. A topic with a few never waits."""
LOOK_GAP = 0.005
"""Seconds between reads of what other nodes have published."""
_CHANNEL = "topics"


class Place:
    """Where a reader is."""

    __slots__ = ("filters", "idle", "position", "waiter")

    def __init__(self, filters: Sequence[TopicFilter], position: int) -> None:
        self.filters, self.position = filters, position
        self.idle = False
        """It has caught up, and no event since has matched. Its position is then as good as the head."""
        self.waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)


class Log:
    def __init__(
        self, store: Events, cluster: Cluster, background: Background, on_news: Callable[[Entries], None]
    ) -> None:
        self.store, self.cluster, self._background, self._on_news = store, cluster, background, on_news
        self.floor = self.head = self.size = self.freed = 0
        self.places: set[Place] = set()
        self.readers = Tally()
        """By caller."""
        self._trie: Trie[Place] = Trie()
        self._recent: list[Event] = []
        """With no gap, up to the head."""
        self._recent_bytes = 0
        self._waiting: list[tuple[Slice, Event, asyncio.Future[Event]]] = []
        self._held: dict[Slice, tuple[int, int]] = {}
        self._flushing = self._resting = False
        self._due: list[Place] = []
        self._loop = asyncio.get_running_loop()
        self._looking, self._looks, self._looked = asyncio.Lock(), 0, 0
        self._following = Chore(self.look, background, retry=cluster.timing.tick, rest=LOOK_GAP)
        self.skips = 0
        """How often the head has moved with no word to `on_news`."""

    async def load(self) -> None:
        (self.floor, self.head, self.freed), self.size = await self.store.extent()
        if self.cluster.shared:
            self.cluster.listen(_CHANNEL, self._hear)
            self._background.repeat(self._poll, every=self.cluster.timing.tick)

    def _hear(self, head: str) -> None:
        if head != str(self.head):
            self._following.poke()

    async def _poll(self) -> None:
        if self.places:
            self._following.poke()

    def tell_others(self) -> None:
        self.cluster.signal(_CHANNEL)

    async def catch_up(self) -> None:
        """Returns once this node knows of every event that any node had acknowledged."""
        if self.cluster.shared:
            await self.look()

    async def look(self) -> None:
        """Reads the store's news. Those who ask at once share a round trip."""
        asked = self._looks
        async with self._looking:
            if self._looked <= asked:
                self.cluster.require()
                self._looks += 1
                while await self._read_on():
                    pass
                self._looked = self._looks

    async def _read_on(self) -> bool:
        """Says whether there is more."""
        after = self.head
        bounds, news = await self.store.news(after, PAGE, room=RECENT_BYTES if self.places else 0)
        if bounds.floor > after:
            await self._skip()
            return True
        self.floor, self.size, self.freed = bounds.floor, self.size - (bounds.freed - self.freed), bounds.freed
        self._show(news)
        return self.head < bounds.head

    async def _skip(self) -> None:
        """Retention has passed events that this node never saw."""
        bounds, size = await self.store.extent()
        if bounds.head < self.head:  # It has shown a commit of its own meanwhile.
            return
        self._rouse(self.places, self.head)
        (self.floor, self.head, self.freed), self.size = bounds, size
        self._recent, self._recent_bytes = [], 0
        self.skips += 1
        self._wake()

    def append(self, event: Event, its: Slice) -> asyncio.Future[Event]:
        """Resolves once it is durable, to itself or to the event that it repeats."""
        self.cluster.require()
        count, size = self._held.get(its, (0, 0))
        if count >= MAX_WAITING or size >= MAX_WAITING_BYTES:
            raise its.refusal("gateway", "more events are waiting than the store can take")
        self._held[its] = count + 1, size + event.size
        self._waiting.append((its, event, written := self._loop.create_future()))
        if not self._flushing:
            self._flushing = True
            self._background.spawn(self._flush())
        return written

    async def _flush(self) -> None:
        try:
            while self._waiting:
                await self._commit(self._next_batch())
        finally:
            self._flushing = False

    def _next_batch(self) -> list[tuple[Event, asyncio.Future[Event]]]:
        self._waiting.sort(key=lambda it: it[0].level)
        batch, room = [], MAX_BATCH_BYTES
        for its, event, written in self._waiting[:MAX_BATCH]:
            count, size = self._held[its]
            self._held[its] = count - 1, size - event.size
            batch.append((event, written))
            if (room := room - event.size) <= 0:
                break
        del self._waiting[: len(batch)]
        return batch

    async def _commit(self, batch: list[tuple[Event, asyncio.Future[Event]]]) -> None:
        try:
            stored = await self.store.append([event for event, _ in batch])
        except Exception as error:  # noqa: BLE001 - each publisher is told, and reports it
            for _, written in batch:
                if not written.done():
                    written.set_exception(error)
            return
        self._show([it for it, (event, _) in zip(stored, batch, strict=True) if it is event])
        latest = max(it.position for it in stored)
        if latest > self.head:  # Another node came between, or a commit that seemed to fail went through.
            self._following.poke()
        self.cluster.signal(_CHANNEL, str(latest))
        for first, (event, written) in zip(stored, batch, strict=True):
            if written.done():
                continue
            if (first.topic, first.content_type, first.payload) == (event.topic, event.content_type, event.payload):
                written.set_result(first)
            else:
                written.set_exception(InvalidParams("this caller gave that id to a different event; give each its own"))

    def _show(self, events: Entries) -> None:
        """As far as they follow on from the head."""
        if not (events and events[0].position <= self.head + 1 <= events[-1].position):
            return
        events = events[self.head + 1 - events[0].position :]
        self.head, size = events[-1].position, sum(it.size for it in events)
        self.size += size
        if type(events[0]) is Event:
            self._remember(cast("Sequence[Event]", events), size)
        else:
            self._recent, self._recent_bytes = [], 0
        firsts: dict[str, int] = {}
        for it in events:
            firsts.setdefault(it.topic, it.position)
        for topic, position in firsts.items():
            self._rouse(self._trie.match(topic), position - 1)
        if not self._resting:
            self._wake()
        self._on_news(events)

    def _remember(self, events: Sequence[Event], size: int) -> None:
        self._recent += events
        self._recent_bytes += size
        if self._recent_bytes > RECENT_BYTES:
            count = 0
            while self._recent_bytes > RECENT_BYTES * 3 // 4:
                self._recent_bytes -= self._recent[count].size
                count += 1
            del self._recent[:count]

    def _rouse(self, places: Collection[Place], position: int) -> None:
        few = len(places) <= FREE_WAKES
        for it in places:
            if it.idle:
                it.idle, it.position = False, max(it.position, position)
                it.wake() if few else self._due.append(it)

    def _wake(self) -> None:
        due, self._due = self._due, []
        for it in due:
            it.wake()
        self._resting = len(due) > FREE_WAKES
        if self._resting:
            self._loop.call_soon(self._rest, time.monotonic())  # It runs after them.

    def _rest(self, woken_at: float) -> None:
        self._loop.call_later(min((time.monotonic() - woken_at) * REST_RATIO, MAX_REST), self._wake)

    def join(self, place: Place) -> None:
        self.places.add(place)
        self._trie.add(place.filters, place)

    def leave(self, place: Place) -> None:
        self.places.discard(place)
        self._trie.remove(place.filters, place)

    async def page(self, after: int) -> tuple[Entries, int]:
        """Some of what follows a position, and the position up to which that is all."""
        head, start = self.head, after - self.head + len(self._recent)
        if start >= 0:
            return self._recent[start : start + PAGE], min(after + PAGE, head)
        headings = await self.store.headings(after, head, PAGE)
        through = headings[-1].position if len(headings) == PAGE else head
        if len(headings) < through - after and after >= self.floor:
            await self.look()
        return headings, through

    async def events(self, headings: Entries) -> list[Event]:
        """Those that are still kept. As after `page`, the floor accounts for any that is not."""
        events = await self.store.at([it.position for it in headings])
        if len(events) < len(headings):
            await self.look()
        return events
