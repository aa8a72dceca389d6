"""One caller's reading of the log, from a position on."""

import asyncio
from collections.abc import Sequence
from typing import Self, cast

from sova.exchange.topics.access import Access
from sova.exchange.topics.log import PAGE, Log, Place
from sova.model.call import Caller, principal_of
from sova.model.errors import CursorExpired
from sova.security.filters import TopicFilter
from sova.store.topics import Event, Heading

BATCH_BYTES = 256 << 10
"""A batch ends with the event that passes this. It is all that a reader holds while its client is slow."""


class Subscription(Place):
    """Enter it with `with`. `position` is where a later subscription would go on after the last batch."""

    __slots__ = ("_access", "_log", "caller", "lenient")

    def __init__(self, log: Log, access: Access, caller: Caller, filters: Sequence[TopicFilter], after: int) -> None:
        super().__init__(filters, after)
        self._log, self._access, self.caller = log, access, caller
        self.lenient = False
        """For a reader that retention spares, or tells by itself of what it takes."""

    def __enter__(self) -> Self:
        self._log.join(self)
        self._log.readers.add(principal_of(self.caller.owner), 1)
        return self

    def __exit__(self, *_: object) -> None:
        self._log.leave(self)
        self._log.readers.add(principal_of(self.caller.owner), -1)

    def seek(self, position: int) -> None:
        self.position, self.idle = position, False

    async def next(self, limit: int = PAGE) -> list[Event]:
        """Waits for the next events. An empty batch is a heartbeat. Raises as `read` does."""
        await (self.sleep() if self.idle else asyncio.sleep(0))  # A long replay must not keep calls waiting.
        return await self.read(limit)

    def sleep(self) -> asyncio.Future[None]:
        """Until the next heartbeat or, if it is idle, an event that matches."""
        self.waiter = asyncio.get_running_loop().create_future()
        return self.waiter

    async def confirm(self) -> None:
        await self._access.authorize(self.caller, "subscribe", self.filters, again=True)

    async def read(self, limit: int = PAGE) -> list[Event]:
        """Those that are there now, which may be none although more follow: it has caught up once it is `idle`.

        Raises Forbidden if the caller has lost a filter, and CursorExpired if retention has passed it.
        """
        log = self._log
        log.cluster.require()  # Or a node that is cut off would keep its subscribers, and tell them nothing.
        await self.confirm()
        if self.idle:
            self.position = log.head
            return []
        page, through = await log.page(self.position)
        found = await self.shown(page)
        if len(batch := first_batch(found, limit)) < len(found):
            through = batch[-1].position
        stored = batch and type(batch[0]) is Heading
        events = await log.events(batch) if stored else cast("list[Event]", batch)
        self.require_kept()  # Only now, as a purge may have begun meanwhile.
        self.position, self.idle = through, through == log.head
        return events

    async def shown(self, events: Sequence[Event | Heading]) -> list[Event | Heading]:
        """Those that match, and that the caller may read."""
        kinds = {(it.topic, it.origin) for it in events}
        wanted = {it for it in kinds if self.matches(it[0]) and await self._access.shows(self.caller, *it)}
        return list(events) if wanted == kinds else [it for it in events if (it.topic, it.origin) in wanted]

    def matches(self, topic: str) -> bool:
        return any(it.covers(topic) for it in self.filters)

    def require_kept(self) -> None:
        if self.position < (floor := self._log.floor) and not self.lenient:
            raise CursorExpired(
                f"the events up to position {floor} are no longer kept, so some may have been missed; "
                f"go on after {floor}, or after `oldest`"
            )


def first_batch(events: list[Event | Heading], limit: int) -> list[Event | Heading]:
    room = BATCH_BYTES
    for count, it in enumerate(events, 1):
        if (room := room - it.size) <= 0 or count == limit:
            return events[:count]
    return events
