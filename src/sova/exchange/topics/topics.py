"""The one way to topics for every protocol: each operation starts from a caller."""

import re
import time
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from sova.background import Background
from sova.directory.roster import Roster
from sova.exchange.exchange import HEARTBEAT, Exchange
from sova.exchange.topics.access import Access
from sova.exchange.topics.log import Log
from sova.exchange.topics.settings import TopicSettings
from sova.exchange.topics.subscription import Subscription
from sova.infrastructure.slices import Slices
from sova.model import json
from sova.model.call import Caller, principal_of
from sova.model.errors import CursorExpired, InvalidParams, NotFound, TooLarge
from sova.model.ids import MAX_ID_LENGTH, digest, is_id, new_id
from sova.security.audit import Audit
from sova.security.filters import AGENTS, TopicFilter, check_topic
from sova.security.policy import Policy
from sova.store import Store
from sova.store.topics import Event, Events

Start: TypeAlias = int | Literal["oldest"] | None
"""A position to go on after. None for the present."""

MAX_PAYLOAD = 1 << 20
MAX_FILTERS = 32
MAX_SUBSCRIPTIONS = 20_000
JSON = "application/json"
_JSON_TYPE = re.compile(r"\s*[\w.-]+/([\w.+-]+\+)?json\s*(;|$)", re.IGNORECASE)


def is_json(content_type: str) -> bool:
    return _JSON_TYPE.match(content_type) is not None


class Topics:
    def __init__(
        self, store: Store, exchange: Exchange, roster: Roster, policy: Policy, audit: Audit, slices: Slices
    ) -> None:
        self.settings = TopicSettings()
        self.access = Access(policy, audit, exchange.warden.conduct, roster)
        self._roster, self._slices = roster, slices
        self._background = Background()
        self.log = Log(Events(store.database), self._background, self._on_commit)

    async def load(self) -> None:
        await self.log.load()

    async def configure(self, settings: TopicSettings, named: Callable[[str], Caller]) -> None:
        """`named` gives the caller that an entry in `callers` stands for."""
        self.settings, self.named = settings, named

    def start(self) -> None:
        """Once agents can be called."""
        self._background.repeat(self._beat, every=HEARTBEAT)

    async def close(self) -> None:
        await self._background.close()

    async def publish(
        self, caller: Caller, topic: str, payload: bytes, content_type: str = "", *, id: str = "", bridge: str = ""
    ) -> Event:
        """Returns once the event is durable. With the `id` of an earlier one of this owner's, it returns that one."""
        event = _event(caller.owner, topic, payload, content_type, id, bridge)
        await self.access.authorize(caller, "publish", (topic,))
        its = self._slices[caller.slice]
        its.spend(principal_of(caller.owner), now=time.monotonic())
        return await self.log.append(event, its)

    async def publish_own(
        self, agent: str, topic: str, payload: bytes, content_type: str = JSON, *, id: str = ""
    ) -> Event:
        """An event of the agent with this name, to `agents/NAME/TOPIC`. Only code that speaks for it may call this.

        Raises a CallerFault for a bad topic or payload, and Unavailable if it may be tried again.
        """
        if (found := await self._roster.agent(agent)) is None:
            raise NotFound(f"there is no agent {agent[:100]!r}")
        publisher = f"{AGENTS}/{agent}"
        event = _event(publisher, f"{publisher}/{topic}", payload, content_type, id, found.id)
        if id:
            event.key = digest("agent's event", found.id, id)
        return await self.log.append(event, self._slices[""])

    async def subscribe(self, caller: Caller, filters: Sequence[str], after: Start = None) -> Subscription:
        """To be entered with `with`. A wildcard shows only what the caller may read."""
        parsed = read_filters(filters)
        await self.access.authorize(caller, "subscribe", parsed)
        its = self._slices[caller.slice]
        if len(self.log.places) >= MAX_SUBSCRIPTIONS:
            raise its.refusal("gateway", "the gateway has as many subscribers as it can hold")
        its.spend(principal_of(caller.owner), now=time.monotonic())
        subscription = Subscription(self.log, self.access, caller, parsed, self._position(after))
        subscription.require_kept()
        return subscription

    def _position(self, after: Start) -> int:
        log = self.log
        position = log.head if after is None else log.floor if after == "oldest" else after
        if position > log.head:
            raise CursorExpired(f"the log ends at position {log.head}, so {position} is from another store")
        return position

    def _on_commit(self, events: Sequence[Event]) -> None:
        pass

    async def _beat(self) -> None:
        for it in self.log.places:
            it.wake()


def read_filters(filters: Sequence[str]) -> tuple[TopicFilter, ...]:
    if not 0 < len(filters) <= MAX_FILTERS:
        raise InvalidParams(f"give from 1 to {MAX_FILTERS} filters, like sensors/+/alarm")
    try:
        return tuple(map(TopicFilter.parse, sorted(set(filters))))
    except ValueError as error:
        raise InvalidParams(f"that is no topic filter: {error}") from None


def _event(publisher: str, topic: str, payload: bytes, content_type: str, event_id: str, origin: str) -> Event:
    try:
        check_topic(topic)
    except ValueError as error:
        raise InvalidParams(f"that is no topic: {error}") from None
    if not (is_id(event_id) and is_id(content_type) and content_type.isascii()):
        raise InvalidParams(f"an id or a content type must be printable text of at most {MAX_ID_LENGTH} characters")
    if len(payload) > MAX_PAYLOAD:
        raise TooLarge(f"an event holds at most {MAX_PAYLOAD >> 20} MiB; publish a link to anything larger")
    if is_json(content_type):
        json.decode(payload)
    key = digest("event", publisher, event_id) if event_id else None
    return Event(topic, payload, content_type, event_id or new_id(), publisher, time.time(), origin, key)
