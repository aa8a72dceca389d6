"""Spans as the call path sees them: plain data, with nothing of the OpenTelemetry SDK.

They hold names, ids, states and reasons. No text of a message or an error, and no address, is ever put in one.
"""

import random
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from sova.model.trace import Position, trace_of

Kind: TypeAlias = Literal["SERVER", "CLIENT", "INTERNAL"]
Attributes: TypeAlias = dict[str, str | int | bool]

BRIEF = 0.001
"""Seconds. A shorter wait explains nothing, and gets no span."""
MAX_WAITS = 16
"""For one request, which may be a batch."""
MAX_NAME = 128

_random = random.Random()  # Its own, since a hosted function may seed the shared one.


def new_id(bits: int) -> str:
    return f"{_random.getrandbits(bits) or 1:0{bits // 4}x}"


class Account(NamedTuple):
    """What a protocol that has conventions of its own says of a span."""

    name: str
    attributes: Attributes
    error: str | None
    """None leaves that to whoever ends the span."""


@dataclass(slots=True, eq=False)
class Span:
    export: Callable[["Span"], None]
    position: Position
    parent_id: str
    began: float
    name: str = ""
    kind: Kind = "INTERNAL"
    attributes: Attributes = field(default_factory=dict)
    link: Position | None = None
    ended: float = 0.0
    error: str | None = None

    def take(self, account: Account) -> None:
        self.name, self.error = account.name, account.error
        self.attributes |= account.attributes

    def child(self, name: str, kind: Kind = "INTERNAL", *, began: float | None = None) -> "Span":
        position = replace(self.position, span_id=new_id(64))
        return Span(self.export, position, self.position.span_id, began or time.time(), name, kind)

    def end(self, error: str = "", *, at: float | None = None) -> None:
        """`error` is a reason. Only the first end counts."""
        if not self.ended:
            self.ended = max(at or time.time(), self.began)
            self.error = error if self.error is None else self.error
            self.export(self)


class Visit:
    """What tracing needs of a request while it is served.

    Whether to trace it is put off until it reaches an agent or ends, since many protocols have the context in the body.
    """

    __slots__ = ("account", "began", "carrier", "decided", "ended", "span", "trace_id", "transport", "waits")

    def __init__(self) -> None:
        self.began = time.time()
        self.carrier: Mapping[str, object] = {}
        """Headers, or whatever the protocol has in their place."""
        self.transport: Mapping[str, object] | None = None
        """The carrier that a message's own context took the place of."""
        self.waits: tuple[tuple[str, float, float], ...] = ()
        self.span: Span | None = None
        self.decided = self.ended = False
        self.trace_id = ""
        self.account: Callable[[], Account] | None = None
        """It is asked at the end, and only if the request is traced."""

    def follow(self, fields: Mapping[str, object]) -> None:
        """For a context in the message itself, which counts before that of the connection."""
        if trace_of(fields) and not self.ended:
            self.transport, self.carrier = self.carrier, fields

    def waited(self, what: str, since: float) -> None:
        if (now := time.time()) - since >= BRIEF and len(self.waits) < MAX_WAITS:
            self.waits += ((what, since, now),)

    def close(self) -> None:
        """An asyncio task that the request has started may live on, and must not keep its headers."""
        self.ended, self.carrier, self.transport, self.span, self.account = True, {}, None, None, None


current: ContextVar[Visit | None] = ContextVar("visit", default=None)
outgoing: ContextVar[Span | None] = ContextVar("outgoing", default=None)
"""The span of what is being sent to an agent, for a protocol that has more to say of it."""


def waited(what: str, since: float) -> None:
    """Notes where the time of the request in hand has gone."""
    if (visit := current.get()) is not None:
        visit.waited(what, since)
