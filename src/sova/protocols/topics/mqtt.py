"""Topics through the broker. Nothing crosses unless the config names it, or a message bears a key.

The bridge has a connection and a session of its own. MQTT acknowledges in order, so an event that is held back would
otherwise hold up every call behind it.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from weakref import WeakValueDictionary

from sova.background import Background
from sova.exchange.topics.content import MAX_PAYLOAD, facts_of
from sova.model import json
from sova.model.call import Caller
from sova.model.errors import CallerFault, SovaError, TooLarge, Unauthenticated, Unavailable
from sova.net.mqtt import Broker, Message, MqttSettings
from sova.protocols import mqtt
from sova.protocols.site import Site, explained
from sova.protocols.topics.wire import error_body
from sova.security.filters import TopicFilter
from sova.store.topics import Event, Heading
from sova.telemetry import Access

log = logging.getLogger(__name__)

NAME = "mqtt"
DUTY = "topics.mqtt"
GATEWAY = "sova-gateway"
"""The user property by which Sova knows its own message, should a bridge between brokers bring it back."""
_SUBSCRIBED = "topics.mqtt"
"""The fact that lists the filters which the session at the broker may have."""


class Bridge:
    def __init__(self, site: Site, settings: MqttSettings) -> None:
        self._site, self._topics = site, site.topics
        self.broker = Broker(settings, f"{settings.client_id}.topics", session=settings.session)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._wanted: dict[str, str] = {}
        """Each filter's caller. The inbox has none."""
        self._background, self._tidying = Background(), asyncio.Lock()

    async def start(self) -> None:
        await self._configure()
        self._topics.on_configure.append(self._configure)
        self.broker.on_change.append(self._on_change)
        self.broker.share(self._lead)

    async def _lead(self, stay_connected: Callable[[], Awaitable[None]]) -> None:
        """One node has the session, and gives through it."""
        await self._site.cluster.lead(DUTY, partial(self._topics.outlets.run_during, NAME, stay_connected))

    async def close(self) -> None:
        await self.broker.close()
        await self._background.close()

    async def _configure(self) -> None:
        settings = self._topics.settings.mqtt
        wanted = {str(it): taken.caller for taken in settings.take.values() for it in taken.topics}
        wanted[str(settings.inbox_filter)] = ""
        for pattern in self._wanted.keys() - wanted.keys():
            self.broker.unsubscribe(pattern)
        for pattern, caller in wanted.items():
            self.broker.subscribe(pattern, partial(self._take, caller, "" if caller else pattern[:-1]), own=False)
        self._wanted = wanted
        self._on_change()
        sinks = {name: (it, _Giver(self.broker, settings.inbox_filter)) for name, it in settings.give.items()}
        await self._topics.set_outlets(NAME, sinks)

    def _on_change(self) -> None:
        if self.broker.connected:
            self._background.spawn(self._tidy())

    async def _tidy(self) -> None:
        """The session outlasts a change of the config, and a filter left in it would bring a message twice."""
        catalog = self._topics.catalog
        async with self._tidying:
            noted = set(json.decode((await catalog.fact(_SUBSCRIBED) or "[]").encode()))
            wanted = set(self._wanted)
            for pattern in noted - wanted:
                self.broker.subscribe(pattern, _ignore)
                self.broker.unsubscribe(pattern)
            await self.broker.caught_up()
            if (held := wanted if self.broker.connected else wanted | noted) != noted:
                await catalog.set_fact(_SUBSCRIBED, json.encode(sorted(held)).decode())

    async def _take(self, name: str, prefix: str, message: Message) -> None:
        """The broker is answered when this returns, and tries again if it raises Unavailable."""
        if message.properties.get(GATEWAY) == self.broker.client_id:
            return
        access, caller = mqtt.start_access("topics"), None
        access.operation, access.visit.carrier = "publish", message.properties
        try:
            async with self._turns.setdefault(message.topic, asyncio.Lock()):  # None overtakes one that is held back.
                while True:
                    try:
                        caller = await self._caller(name, message, access)
                        stored = await self._submit(caller, prefix, message)
                        break
                    except Unavailable as refusal:
                        await asyncio.sleep(refusal.retry_after)
            self._reply(message, caller, json.encode(facts_of(await stored)))
        except CallerFault as error:
            self._reply(message, caller, error_body(explained(error, access)))
        finally:
            self._site.telemetry.finish(access)

    async def _caller(self, name: str, message: Message, access: Access) -> Caller:
        if mqtt.AUTHORIZATION in message.properties:
            return await mqtt.identify(self._site, message, access)
        if not name:
            raise Unauthenticated(f"this message needs a key, as the user property `{mqtt.AUTHORIZATION}: Bearer KEY`")
        await self._site.admit(caller := self._topics.named(name), access)
        return caller

    async def _submit(self, caller: Caller, prefix: str, message: Message) -> asyncio.Future[Event]:
        """What was sent under its own name has reached the broker's subscribers already, and is not given back."""
        if message.oversized:
            raise TooLarge(f"an event holds at most {MAX_PAYLOAD >> 20} MiB")
        topic = message.topic[len(prefix) :]
        event_id, bridge = message.properties.get("id", ""), "" if prefix else NAME
        return await self._topics.submit(caller, topic, message.payload, message.content_type, event_id, bridge)

    def _reply(self, message: Message, caller: Caller | None, body: bytes) -> None:
        if topic := message.response_topic and mqtt.reply_topic(self._site, message, caller):
            with suppress(SovaError):  # A sender with no receipt repeats its message, with the same id.
                self.broker.post(Message(topic, body, correlation=message.correlation, content_type="application/json"))


async def _ignore(_: Message) -> None: ...


class _Giver:
    batch = 128

    def __init__(self, broker: Broker, inbox: TopicFilter) -> None:
        self._broker, self._inbox = broker, inbox
        self._given: set[int] = set()
        """Of a batch that is being tried again."""

    def skips(self, event: Event | Heading) -> bool:
        return event.origin == NAME or self._inbox.covers(event.topic)

    async def deliver(self, caller: Caller, events: Sequence[Event]) -> None:
        giving = (self._give(it) for it in events if it.position not in self._given)
        for failure in filter(None, await asyncio.gather(*giving, return_exceptions=True)):
            raise failure
        self._given.clear()

    async def _give(self, event: Event) -> None:
        told = {name: str(it) for name, it in facts_of(event).items() if name != "topic"}
        told |= {**(event.trace or {}), GATEWAY: self._broker.client_id}
        try:
            await self._broker.post(Message(event.topic, event.payload, told, content_type=event.content_type)).taken
        except CallerFault as error:
            log.warning("event %d is not given to the broker: %s", event.position, error)
        self._given.add(event.position)
