"""Hands each message to its handlers, and acknowledges it when they have returned."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

from sova.background import Background
from sova.model.errors import SovaError, Unavailable
from sova.net.mqtt.message import Message

if TYPE_CHECKING:
    from sova.net.mqtt.link import Arrival, Link

log = logging.getLogger(__name__)

Handler: TypeAlias = Callable[[Message], Awaitable[None]]

WINDOW = 64
"""Messages that may be at work or done, and not yet acknowledged. The broker is asked to send no more."""
MAX_BYTES_EARLY = 64 * 1024 * 1024
"""Of those that it sends all the same, as Mosquitto does with a session's backlog. Past that, Sova stops reading."""
MAX_AT_WORK, MAX_BYTES_AT_WORK = 4096, 64 * 1024 * 1024
"""Past either, messages of QoS 0 are dropped."""
REMEMBERED = 1024
"""Messages whose acknowledgement may be lost with a connection."""


class Inbox:
    def __init__(self, handlers: Callable[[str], Sequence[Handler]]) -> None:
        self._handlers, self._work = handlers, Background()
        self._count = self._bytes = self._bytes_early = 0
        self._early: deque[tuple[Link, Arrival]] = deque()
        self._held_back: Link | None = None
        self._owed: deque[tuple[Link, int, asyncio.Task[None] | None]] = deque()
        self._recent: dict[int, tuple[int, asyncio.Task[None]]] = {}
        self._passed, self._progress = 0, asyncio.Event()
        """Messages of QoS 1 that are neither early nor owed any more."""
        self.paused = False
        """What has not been begun stays with the broker, for the next start."""

    def take(self, link: "Link", arrival: "Arrival") -> None:
        if self.paused:
            return
        if not arrival.id:
            if arrival.message and self._count < MAX_AT_WORK and self._bytes < MAX_BYTES_AT_WORK:
                self._start(arrival.message)
            return
        self._early.append((link, arrival))
        self._bytes_early += arrival.size
        self._advance()
        if self._bytes_early > MAX_BYTES_EARLY and self._held_back is not link:
            self._held_back = link
            link.hold_back(True)

    def _advance(self, _: object = None) -> None:
        self._acknowledge()
        while self._early and (len(self._owed) < WINDOW or self.paused):
            link, arrival = self._early.popleft()
            self._bytes_early -= arrival.size
            if not (self.paused or link.ended.done()):  # Otherwise the broker sends it again.
                self._owed.append((link, arrival.id, self._work_on(arrival.message)))
                self._acknowledge()
            else:
                self._passed += 1
        self._progress.set()
        if self._held_back and self._bytes_early <= MAX_BYTES_EARLY // 2:
            self._held_back.hold_back(False)
            self._held_back = None

    def _work_on(self, message: Message | None) -> asyncio.Task[None] | None:
        if message is None:
            log.warning("an MQTT message was dropped, because its topic or properties cannot be read")
            return None
        mark = hash((message.topic, message.correlation, message.payload))
        known, work = self._recent.pop(message.number, (None, None))
        if not (work and message.again and known == mark):
            work = self._start(message)
        self._recent[message.number] = mark, work
        if len(self._recent) > REMEMBERED:
            del self._recent[next(iter(self._recent))]
        return work

    def _start(self, message: Message) -> asyncio.Task[None]:
        self._count += 1
        self._bytes += (size := len(message.payload))
        work = self._work.spawn(self._handle(message, size))
        work.add_done_callback(self._advance)
        return work

    async def _handle(self, message: Message, size: int) -> None:
        try:
            for handler in self._handlers(message.topic):
                await _insist(handler, message)
        finally:
            self._count -= 1
            self._bytes -= size

    def _acknowledge(self) -> None:
        """In the order of arrival, as MQTT demands."""
        while self._owed:
            link, number, work = self._owed[0]
            if not link.ended.done():
                if work and (not work.done() or work.cancelled()):
                    return
                link.acknowledge(number)
            self._owed.popleft()
            self._passed += 1

    async def worked_off(self) -> None:
        """Returns when each message that has come so far is acknowledged, or is left to the broker to send again."""
        last = self._passed + len(self._early) + len(self._owed)
        while self._passed < last:
            self._progress.clear()
            await self._progress.wait()

    async def close(self) -> None:
        self.paused = True
        await self._work.close()


async def _insist(handler: Handler, message: Message) -> None:
    while True:
        try:
            return await handler(message)
        except Unavailable as error:
            await asyncio.sleep(error.retry_after)
        except SovaError as error:
            return log.warning("an MQTT message was dropped: %s", error)
