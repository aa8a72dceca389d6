"""The one way to topics for every protocol: each operation starts from a caller."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from msgspec.structs import replace

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.roster import Roster
from sova.exchange.exchange import HEARTBEAT, SWEEP_INTERVAL, Exchange
from sova.exchange.topics import retention
from sova.exchange.topics.access import Access
from sova.exchange.topics.content import new_event
from sova.exchange.topics.feeding import Feeder, chain_after
from sova.exchange.topics.group import Member, Terms
from sova.exchange.topics.groups import Groups
from sova.exchange.topics.log import Entries, Log
from sova.exchange.topics.outlet import Sink
from sova.exchange.topics.outlets import Outlets
from sova.exchange.topics.payloads import JSON, payload_of
from sova.exchange.topics.settings import Crossing, TopicSettings
from sova.exchange.topics.subscription import Subscription
from sova.infrastructure.slices import Slice, Slices
from sova.model.call import Caller, Standing, principal_of
from sova.model.content import Message
from sova.model.errors import CursorExpired, InvalidParams, NotFound, Unsupported
from sova.model.ids import digest
from sova.model.settings import NAME
from sova.model.trace import onward
from sova.security.filters import AGENTS, TopicFilter
from sova.store import Store
from sova.store.readers import Readers
from sova.store.topics import Event, Events
from sova.telemetry.metrics import Metrics

Start: TypeAlias = int | Literal["oldest"] | None
"""A position to go on after. None for the present."""

MAX_FILTERS = 32
MAX_SUBSCRIPTIONS, MAX_OWN_SUBSCRIPTIONS = 20_000, 5000
SUBSCRIBER = "subscriber"
FEEDING, PURGING = "topics.subscribers", "topics.retention"
"""Duties."""


class Topics:
    def __init__(
        self, store: Store, exchange: Exchange, roster: Roster, access: Access, slices: Slices, cluster: Cluster
    ) -> None:
        self.settings, self.access = TopicSettings(), access
        self._exchange, self._roster, self._slices, self._cluster = exchange, roster, slices, cluster
        self._background, readers = Background(), Readers(store.database)
        self.log = Log(Events(store.database), cluster, self._background, self._on_news)
        self.groups = Groups(self.log, readers, self._background)
        self.outlets = Outlets(self.log, readers, access, self._background)
        self.reachable = True
        """False in a connector, which nobody could subscribe to."""
        self.catalog = store.catalog
        self.on_configure: list[Callable[[], Awaitable[None]]] = []
        self._purging, self._swept_at = asyncio.Lock(), 0.0
        self._feeding: asyncio.Task[None] | None = None

    async def load(self) -> None:
        await self.log.load()
        await self.groups.load()

    async def configure(self, settings: TopicSettings, named: Callable[[str], Caller]) -> None:
        """`named` gives the caller that an entry in `callers` stands for."""
        self.settings, self.named = settings, named
        feeders = {name: (it, Feeder(name, it, self._exchange)) for name, it in settings.subscribers.items()}
        await self.set_outlets(SUBSCRIBER, feeders)
        if feeders and not self._feeding:
            self._feeding = self._background.spawn(self._cluster.lead(FEEDING, self._feed))
        elif self._feeding and not feeders:
            self._feeding.cancel()
            self._feeding = None
        for follow in self.on_configure:
            await follow()

    async def _feed(self) -> None:
        await self.outlets.run_during(SUBSCRIBER, asyncio.Event().wait)

    async def set_outlets(self, kind: str, wanted: Mapping[str, tuple[Crossing, Sink]]) -> None:
        """They deliver on the node that is in `outlets.run_during`."""

        def caller_of(name: str, settings: Crossing) -> Caller:
            return self.named(settings.caller) if settings.caller else Caller("sova", f"{kind}:{name}", Standing.ADMIN)

        await self.outlets.set(kind, wanted, caller_of)

    def measure(self, metrics: Metrics) -> None:
        metrics.gauge("topic_bytes", "Events that count toward `topics.size`.", lambda: self.log.size)
        metrics.gauge("topic_subscriptions", "Open subscriptions to topics.", lambda: len(self.log.places))
        metrics.scraped(
            "topic_backlog_bytes",
            "Events that wait for a subscribed agent or the broker.",
            ["reader"],
            lambda: (([it.record.id], it.backlog) for it in self.outlets),
        )

    def start(self) -> None:
        """Once agents can be called, and every outlet has been set."""
        self.outlets.running.set()
        self._background.repeat(self.beat, every=HEARTBEAT)
        self._background.repeat(self._sweep_if_due, every=HEARTBEAT)

    def drain(self) -> None:
        """No more tasks are begun, which a node that is stopping would cut off."""
        self.outlets.running.clear()

    async def close(self) -> None:
        await self._background.close()

    async def publish(
        self, caller: Caller, topic: str, payload: bytes, content_type: str = "", *, id: str = ""
    ) -> Event:
        """Returns once the event is durable. With the `id` of an earlier one of this owner's, it returns that one."""
        return await (await self.submit(caller, topic, payload, content_type, id))

    async def submit(
        self, caller: Caller, topic: str, payload: bytes, content_type: str, event_id: str, bridge: str = ""
    ) -> asyncio.Future[Event]:
        """As `publish`, but it returns once the event has its place in the queue for a commit."""
        trace = self._exchange.tracer.context(caller.owner)
        event = new_event(caller.owner, topic, payload, content_type, event_id, bridge, trace)
        if bridge and event_id:  # Many devices are one caller there, and none would be told that its id is taken.
            event.key = digest("bridged event", caller.owner, event_id, topic, content=payload)
        await self.access.authorize(caller, "publish", (topic,))
        return self._append(event, await self._admit(caller))

    async def publish_own(
        self,
        agent: str,
        topic: str,
        payload: bytes,
        content_type: str = JSON,
        *,
        id: str = "",
        cause: Message | None = None,
        trace: dict[str, str] | None = None,
    ) -> Event:
        """An event of the agent with this name, to `agents/NAME/TOPIC`. Only code that speaks for it may call this.

        `cause` is the message that it is working on. Raises a CallerFault for a bad topic or payload, and
        Unavailable if it may be tried again.
        """
        if not self.reachable:
            raise Unsupported("an agent that dials in has no topics of its own; publish with a sova.Client and a key")
        if (found := await self._roster.agent(agent)) is None:
            raise NotFound(f"there is no agent {agent[:100]!r}")
        publisher = f"{AGENTS}/{agent}"
        event = new_event(publisher, f"{publisher}/{topic}", payload, content_type, id, found.id, trace)
        event.key = digest("agent's event", found.id, id) if id else None
        event.chain = chain_after(cause) if cause else 0
        return await self._append(event, self._slices[""])

    async def publish_value(self, agent_id: str, topic: str, value: object, event_id: str, cause: Message) -> int:
        """As `publish_own`, for a hosted function. It returns the position."""
        if (agent := await self._roster.by_id(agent_id)) is None:
            raise NotFound("the agent is no longer served")
        trace = onward.get().fields
        event = await self.publish_own(agent.name, topic, *payload_of(value), id=event_id, cause=cause, trace=trace)
        return event.position

    def _append(self, event: Event, its: Slice) -> asyncio.Future[Event]:
        for it in self.outlets:
            if it.backlog >= self.settings.backlog and it.covers(event):
                raise its.refusal(
                    "queue", "this topic's events are waiting for one of its subscribers, past `topics.backlog`"
                )
        return self.log.append(event, its)

    async def _admit(self, caller: Caller) -> Slice:
        its = self._slices[caller.slice]
        await its.provide(principal_of(caller.owner))
        its.spend(principal_of(caller.owner), now=time.monotonic())
        return its

    async def subscribe(self, caller: Caller, filters: Sequence[str], after: Start = None) -> Subscription:
        """To be entered with `with`. A wildcard shows only what the caller may read."""
        parsed = _read_filters(filters)
        await self.access.authorize(caller, "subscribe", parsed)
        its, log = await self._admit(caller), self.log
        await log.catch_up()
        if len(log.places) >= MAX_SUBSCRIPTIONS:
            raise its.refusal("gateway", f"the gateway holds {MAX_SUBSCRIPTIONS:,} subscriptions at most")
        if log.readers.get(principal_of(caller.owner), 0) >= MAX_OWN_SUBSCRIPTIONS:
            raise its.refusal("gateway", f"a caller may hold {MAX_OWN_SUBSCRIPTIONS:,} subscriptions at once")
        position = log.head if after is None else log.floor if after == "oldest" else after
        if position > log.head:
            raise CursorExpired(f"the log ends at position {log.head}, so {position} is from another store")
        subscription = Subscription(log, self.access, caller, parsed, position)
        subscription.require_kept()
        return subscription

    async def join(
        self, caller: Caller, name: str, filters: Sequence[str], after: Start, window: int, **terms: Any
    ) -> Member:
        """A member of one of the caller's groups. `after` counts only for a new one, which needs filters too."""
        if not NAME.fullmatch(name):
            raise InvalidParams("a group's name has up to 100 letters, digits and . _ @ -")
        await self.groups.catch_up_on(caller.owner, name)
        group = self.groups.find(caller.owner, name) if filters else self.groups.get(caller.owner, name)
        earlier = group.terms if group else Terms(caller.owner, name, ())
        reading = await self.subscribe(caller, filters or earlier.filters, None if group else after)
        wanted = replace(earlier, filters=tuple(map(str, reading.filters)), **terms)
        return Member(await self.groups.ensure(wanted, reading.position), reading, window)

    def _on_news(self, events: Entries) -> None:
        for it in self.outlets:
            it.on_news(events)
        elsewhere = self._cluster.holder(PURGING) not in (None, self._cluster.id)
        if self.log.size > self.settings.size and not (elsewhere or self._purging.locked()):
            self._background.spawn(self._sweep_on_duty(after=self.log.floor))

    async def _sweep_if_due(self) -> None:
        if (now := time.time()) >= self._swept_at + min(SWEEP_INTERVAL, self.settings.retention):
            self._swept_at = now
            await self._sweep_on_duty()

    async def _sweep_on_duty(self, after: int = 0) -> None:
        if await self._cluster.take(PURGING):
            await self.sweep(now=time.time(), after=after)

    async def sweep(self, *, now: float, after: int = 0) -> None:
        async with self._purging:
            await self.log.catch_up()
            await self.outlets.catch_up()
            await retention.purge(
                self.log,
                lambda event: any(it.wants(event) for it in self.outlets),
                self.groups,
                self.settings,
                after=after,
                now=now,
            )

    async def beat(self) -> None:
        """Wakes every reader, so that each looks at its client and its rights."""
        for it in self.log.places:
            it.wake()


def _read_filters(filters: Sequence[str]) -> tuple[TopicFilter, ...]:
    if not 0 < len(filters) <= MAX_FILTERS:
        raise InvalidParams(f"give from 1 to {MAX_FILTERS} filters, like sensors/+/alarm")
    try:
        return tuple(map(TopicFilter.parse, sorted(set(filters))))
    except ValueError as error:
        raise InvalidParams(f"that is no topic filter: {error}") from None
