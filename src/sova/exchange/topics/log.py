"""The log of events: group commit, the latest events in memory, and waking the readers that have caught up."""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence

from sova.background import Background
from sova.exchange.topics.trie import Trie
from sova.infrastructure.admission import Tally
from sova.infrastructure.slices import Slice
from sova.model.errors import InvalidParams
from sova.security.filters import TopicFilter
from sova.store.topics import Event, Events, Heading

MAX_BATCH, MAX_BATCH_BYTES = 256, 4 << 20
MAX_WAITING, MAX_WAITING_BYTES = 10_000, 32 << 20
"""For a commit, from each slice."""
RECENT_BYTES = 4 << 20
"""Of the latest events, which are read without the store. With their frames they take about three times as much."""
PAGE = 512
FREE_WAKES, REST_RATIO, MAX_REST = 10, 2, 0.25
"""After waking more than a few readers, the log wakes none for twice as long as those took, up to so many seconds. One
write then carries many events, and publishers and calls have most of the time."""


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
    def __init__(self, store: Events, background: Background, on_commit: Callable[[Sequence[Event]], None]) -> None:
        self.store, self._background, self._on_commit = store, background, on_commit
        self.floor = self.head = self.size = 0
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

    async def load(self) -> None:
        self.floor, self.head, self.size = await self.store.extent()

    def append(self, event: Event, its: Slice) -> asyncio.Future[Event]:
        """Resolves once it is durable, to itself or to the event that it repeats."""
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
            head, stored = await self.store.append([event for event, _ in batch])
        except Exception as error:  # noqa: BLE001 - each publisher is told, and reports it
            for _, written in batch:
                if not written.done():
                    written.set_exception(error)
            return
        self._show(head, [it for it, (event, _) in zip(stored, batch, strict=True) if it is event])
        for first, (event, written) in zip(stored, batch, strict=True):
            if written.done():
                continue
            if (first.topic, first.content_type, first.payload) == (event.topic, event.content_type, event.payload):
                written.set_result(first)
            else:
                written.set_exception(InvalidParams("this caller gave that id to a different event; give each its own"))

    def _show(self, head: int, events: list[Event]) -> None:
        if head != self.head:  # A commit that seemed to fail went through.
            self._recent, self._recent_bytes = [], 0
            self._rouse(self.places, self.head)
        self.head, size = head + len(events), sum(it.size for it in events)
        self.size += size
        self._remember(events, size)
        for topic, position in sorted({it.topic: it.position for it in reversed(events)}.items(), key=lambda it: it[1]):
            self._rouse(self._trie.match(topic), position - 1)
        if not self._resting:
            self._wake()
        self._on_commit(events)

    def _remember(self, events: list[Event], size: int) -> None:
        self._recent += events
        self._recent_bytes += size
        if self._recent_bytes > RECENT_BYTES:
            count = 0
            while self._recent_bytes > RECENT_BYTES * 3 // 4:
                self._recent_bytes -= self._recent[count].size
                count += 1
            del self._recent[:count]

    def _rouse(self, places: Iterable[Place], position: int) -> None:
        for it in places:
            if it.idle:
                it.idle, it.position = False, max(it.position, position)
                self._due.append(it)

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

    async def page(self, after: int) -> tuple[Sequence[Event] | Sequence[Heading], int]:
        """Some of what follows a position, and the position up to which that is all."""
        head, start = self.head, after - self.head + len(self._recent)
        if start >= 0:
            return self._recent[start : start + PAGE], min(after + PAGE, head)
        headings = await self.store.headings(after, head, PAGE)
        return headings, headings[-1].position if len(headings) == PAGE else head
