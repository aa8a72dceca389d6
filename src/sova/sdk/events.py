"""Publishing events, and reading them by oneself or as a member of a group."""

from base64 import b64decode
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self, TypedDict

import msgspec

from sova.model import json
from sova.model.errors import InvalidParams
from sova.model.ids import new_id
from sova.model.json import Object
from sova.sdk.client import Sova
from sova.sdk.reader import Connect, Reader

WAIT = 25
"""Seconds for which a member's request waits. Proxies commonly allow 60."""


class Reading(TypedDict, total=False):
    after: int | Literal["oldest"]
    """A position. By default, the present. For a group it counts only when that is made."""
    group: str
    """Share the events with this caller's other readers of that name. Each must then be acknowledged."""
    timeout: float
    """Seconds after which an event that is not acknowledged is given out again."""
    attempts: int
    limit: int
    """The events that a member takes at once."""


@dataclass(frozen=True, slots=True)
class Event:
    """What was published to a topic."""

    position: int
    topic: str
    id: str
    publisher: str
    """An owner, such as `key/alice`, or `agents/NAME`."""
    time: datetime
    content_type: str
    payload: bytes = field(repr=False)
    group: str = ""
    attempt: int = 1
    trace: dict[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The trace context that it was published in, as headers."""

    @property
    def text(self) -> str:
        return self.payload.decode()

    @property
    def data(self) -> Any:
        """The payload read as JSON, with every digit of its numbers."""
        return json.decode(self.payload)


class _Written(msgspec.Struct):
    position: int
    topic: str
    id: str
    publisher: str
    time: datetime
    content_type: str = ""
    data: msgspec.Raw = msgspec.Raw()
    text: str | None = None
    base64: str = ""
    attempt: int = 1
    trace: dict[str, str] = {}

    def event(self, payload: bytes, content_type: str, group: str = "") -> Event:
        known = (self.position, self.topic, self.id, self.publisher, self.time)
        return Event(*known, content_type, payload, group, self.attempt, self.trace)

    def whole(self, group: str = "") -> Event:
        payload = bytes(self.data) or b64decode(self.base64) if self.text is None else self.text.encode()
        return self.event(payload, self.content_type, group)


class _Page(msgspec.Struct):
    events: list[_Written]
    position: int = 0


_read_event, _read_page = msgspec.json.Decoder(_Written).decode, msgspec.json.Decoder(_Page).decode


async def publish(sova: Sova, topic: str, payload: bytes, content_type: str, event_id: str) -> Event:
    """It always has an id, so it can be sent again when the connection breaks."""
    if not (content_type.isascii() and content_type.isprintable()):
        raise InvalidParams("a content type is one line of ASCII")
    query = {"topic": topic, "id": event_id or new_id()}
    return _read_event(await sova.topics("POST", (), query, payload, content_type)).event(payload, content_type)


async def settle(sova: Sova, how: Literal["ack", "retry"], event: Event) -> None:
    if not event.group:
        raise InvalidParams("only an event that was read in a `group` is acknowledged or retried")
    await sova.topics("POST", ("_groups", event.group), {}, json.encode({how: [event.position]}), patient=True)


class AsyncSubscription(Reader[Event]):
    """Events without end, across breaks and restarts. It begins when it is entered with `async with`, or first read."""

    def __init__(self, connect: Connect, filters: Sequence[str], options: Reading) -> None:
        interrupted = "the subscription was interrupted; subscribe again, `after` the last event"
        super().__init__(self._read(connect, {"filter": list(filters), **options}), interrupted)

    async def __aenter__(self) -> Self:
        if not self._begun:
            await self._step()
        return self

    async def _read(self, connect: Connect, query: Object) -> AsyncGenerator[Event | None, None]:
        """None says that it has begun. A member asks only when it is read, so it holds nothing that it has not seen."""
        group = query.get("group", "")
        async with connect() as sova:
            self._sova = sova
            start = _read_page(await sova.topics("GET", (), query | {"wait": 0, "limit": 0})).position
            yield None
            while group:
                for it in _read_page(await sova.topics("GET", (), query | {"wait": WAIT}, patient=True)).events:
                    yield it.whole(group)
            async with aclosing(sova.events(query | {"after": start})) as stream:
                async for data in stream:
                    yield _read_event(data).whole()
