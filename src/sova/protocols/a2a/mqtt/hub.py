"""The one connection to a broker that all the agents behind it share: their cards, and their replies."""

import asyncio
import math
import secrets
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from weakref import WeakValueDictionary

from sova.directory.endpoint import Presence
from sova.net.mqtt import Broker, Message
from sova.protocols.a2a.mqtt import wire
from sova.protocols.a2a.mqtt.wire import Spot
from sova.security.identity.shown import remember

UNCLAIMED = 5.0
"""Seconds for which a reply waits for its task to be taken up again, after a break or a restart."""


class Place:
    """What the broker says of one agent."""

    def __init__(self) -> None:
        self.presence = Presence()
        self.card = b""
        self.is_own = False
        """The card is one that this very Sova publishes."""
        self.departures = 0
        """How often it has left, or may have unseen. It may forget its tasks each time."""
        self.told = asyncio.Event()
        self.ears: set[Ear] = set()
        self.keeps_tasks = True
        """False once it has refused GetTask."""

    def on_card(self, card: Message, own_run: str) -> None:
        self.card, self.is_own = card.payload or self.card, card.properties.get(wire.GATEWAY_RUN) == own_run
        self.told.set()
        if card.payload and card.properties.get(wire.STATUS) != "offline":
            self.keeps_tasks = True
            self.presence.came()
            return
        self.departures += 1
        gone = "its card is too long" if card.oversized else "its card has been withdrawn from the broker"
        self.presence.went("it is offline at its broker" if card.payload else gone)
        for ear in self.ears:
            ear.wake()


class Ear:
    """The replies about one task, or to one question. Each is acknowledged when the next are asked for."""

    def __init__(self, name: str, place: Place) -> None:
        self.name, self._place, self._departures = name, place, place.departures
        self.tries: list[bytes] = []
        self._loop = asyncio.get_running_loop()
        self._heard: deque[tuple[Message, asyncio.Future[bool]]] = deque()
        self._given = 0
        self._waiter: asyncio.Future[None] | None = None

    @property
    def deserted(self) -> bool:
        return self._place.departures != self._departures

    def correlation(self) -> bytes:
        """For another try. It holds the name, so that a reply finds its task after a restart too."""
        self.tries.append(f"{self.name}.{secrets.token_hex(4)}".encode())
        return self.tries[-1]

    def hear(self, reply: Message) -> asyncio.Future[bool]:
        """Resolves to whether the reply was dealt with."""
        self._heard.append((reply, dealt_with := self._loop.create_future()))
        self.wake()
        return dealt_with

    def wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)

    async def next(self, patience: float) -> list[Message]:
        """Nothing if the time is up, or the agent has left."""
        self.release(dealt_with=True)
        if not (self._heard or self.deserted):
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(patience, self.wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._given = len(self._heard)
        return [reply for reply, _ in self._heard]

    def release(self, *, dealt_with: bool, everything: bool = False) -> None:
        for place in range(len(self._heard) if everything else self._given):
            if not (waiter := self._heard.popleft()[1]).done():
                waiter.set_result(dealt_with and place < self._given)
        self._given = 0


class Hub:
    def __init__(self, broker: Broker, suffix: str, own_run: str, running: asyncio.Event) -> None:
        """`running` is set once the node has taken up the tasks from before its start."""
        self.broker, self._running = broker, running
        self._suffix, self._own_run, self._loop = suffix, own_run, asyncio.get_running_loop()
        self._places: WeakValueDictionary[str, Place] = WeakValueDictionary()
        self._watched: set[str] = set()
        self._reply_topics: set[str] = set()
        self._ears: dict[str, Ear] = {}
        self._awaited: dict[str, None] = {}
        """Tasks that were left at work, and that somebody will listen for again."""
        self._news = asyncio.Event()
        self._started = self._was_connected = False
        self._backlog_until = math.inf
        """What arrives before then may be about a task from before Sova's start."""
        broker.otherwise = self._on_stray
        broker.on_change.append(self._on_change)

    def place(self, spot: Spot) -> Place:
        place = self._places.setdefault(topic := spot.discovery, Place())
        if not spot.pooled and (topic not in self._watched or not place.told.is_set()):
            self._watched.add(topic)
            self.broker.subscribe(topic, self._on_card, retained=True)
        return place

    def reply_topic(self, spot: Spot, requester: str) -> str:
        if (topic := spot.replies(requester, self._suffix)) not in self._reply_topics:
            self._reply_topics.add(topic)
            self.broker.subscribe(topic, self._on_reply)
        return topic

    def start(self) -> None:
        if not self._started:
            self._started = True
            self.broker.start()

    def tidy(self) -> bool:
        """Stops watching agents that Sova no longer has. Returns whether any is left."""
        for topic in self._watched - set(self._places):
            self._watched.remove(topic)
            self.broker.unsubscribe(topic)
        return bool(self._places)

    @contextmanager
    def listening(self, name: str, place: Place) -> Iterator[Ear]:
        self._ears[name] = ear = Ear(name, place)
        place.ears.add(ear)
        self._awaited.pop(name, None)
        self._news.set()
        self._news = asyncio.Event()
        try:
            yield ear
        finally:
            place.ears.remove(ear)
            if self._ears.get(name) is ear:
                del self._ears[name]
            reader = asyncio.current_task()  # If it is being canceled, it may not have recorded what it was given.
            ear.release(dealt_with=not (reader and reader.cancelling()), everything=True)

    def expect(self, name: str) -> None:
        remember(self._awaited, name, None)

    def forget(self, name: str) -> None:
        self._awaited.pop(name, None)

    async def _on_card(self, card: Message) -> None:
        if place := self._places.get(card.topic):
            place.on_card(card, self._own_run)

    async def _on_stray(self, message: Message) -> None:
        if message.correlation:
            await self._on_reply(message)

    async def _on_reply(self, reply: Message) -> None:
        name = (reply.correlation or b"").partition(b".")[0].decode("latin-1")
        await self._running.wait()
        until = self._loop.time() + UNCLAIMED
        while True:
            if ear := self._ears.get(name):
                if await ear.hear(reply):
                    return None
                continue
            if name not in self._awaited and reply.arrived_at >= self._backlog_until:
                return None
            with suppress(TimeoutError):
                async with asyncio.timeout_at(until):
                    await self._news.wait()
                continue
            return self.forget(name)

    def _on_change(self) -> None:
        broker = self.broker
        for place in list(self._places.values()):
            if not broker.connected and place.presence.here is not None:
                place.presence.went("its broker is away")
            elif broker.connected and self._was_connected and not broker.resumed:
                place.departures += 1
        if broker.connected and not self._was_connected:
            self._was_connected = True
            self._backlog_until = time.monotonic() + UNCLAIMED if broker.resumed else 0.0
