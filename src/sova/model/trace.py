"""Trace context as it travels: W3C and B3, in headers or in whatever a protocol has in their place."""

import re
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Literal, TypeAlias

from sova.model.content import Value

Format: TypeAlias = Literal["tracecontext", "b3", "b3multi"]
"""By their names in OTEL_PROPAGATORS."""

_MARKS: dict[Format, str] = {"tracecontext": "traceparent", "b3": "b3", "b3multi": "x-b3-traceid"}
FIELDS = ("traceparent", "tracestate", "b3", "x-b3-traceid", "x-b3-spanid", "x-b3-sampled", "x-b3-flags")
MAX_FIELD = 512
MAX_ENTRIES, LARGE_ENTRY = 32, 128
_W3C = re.compile(r"(?!ff)([0-9a-f]{2})-([0-9a-f]{32})-([0-9a-f]{16})-([0-9a-f]{2})(-.*)?")
_B3 = re.compile(r"((?:[0-9a-f]{16}){1,2})-([0-9a-f]{16})(?:-([01d])(?:-[0-9a-f]{16})?)?")
_B3_FLAGS = {"0": "-0", "false": "-0", "1": "-1", "true": "-1"}


class Position(Value):
    """A span's place in a trace, and how to say so to the next party."""

    trace_id: str
    span_id: str
    sampled: bool | None = True
    """None if its sender leaves that to whoever is next."""
    state: str = ""
    formats: tuple[Format, ...] = ()
    random: bool = False
    """Its sender says that the trace id is random, which must be passed on with that id."""

    def fields(self) -> dict[str, str]:
        written, flag = {}, "1" if self.sampled else "0"
        if "tracecontext" in self.formats:
            written["traceparent"] = f"00-{self.trace_id}-{self.span_id}-0{2 * self.random + bool(self.sampled)}"
            if self.state:
                written["tracestate"] = self.state
        if "b3" in self.formats:
            written["b3"] = f"{self.trace_id}-{self.span_id}-{flag}"
        if "b3multi" in self.formats:
            written |= {"x-b3-traceid": self.trace_id, "x-b3-spanid": self.span_id, "x-b3-sampled": flag}
        return written


class Mark(Value):
    """The span of a turn that is being traced. It is stored, so whichever run of Sova ends the turn ends the span."""

    position: Position
    parent_id: str
    began: float
    agent: str
    protocol: str


def trace_of(fields: Mapping[str, object]) -> dict[str, str] | None:
    """The trace context in a request's headers or metadata, as it was written."""
    if "traceparent" not in fields and "b3" not in fields and "x-b3-traceid" not in fields:
        return None
    return {
        name: value
        for name in FIELDS
        if type(value := _state_in(fields) if name == "tracestate" else fields.get(name)) is str
        and 0 < len(value) <= MAX_FIELD
        and value.isascii()
        and value.isprintable()
    }


def _state_in(fields: Mapping[str, object]) -> str | None:
    """One that is too long loses whole entries: the large ones, and then the last."""
    if "traceparent" not in fields or type(state := fields.get("tracestate")) is not str:
        return None
    if len(state) <= MAX_FIELD and "\t" not in state:
        return state
    entries = [entry for it in state.split(",", MAX_ENTRIES)[:MAX_ENTRIES] if (entry := it.strip(" \t"))]
    while len(state := ",".join(entries)) > MAX_FIELD:
        entries.remove(next((it for it in reversed(entries) if len(it) > LARGE_ENTRY), entries[-1]))
    return state


def position_in(trace: Mapping[str, str]) -> Position | None:
    """None if no format in it is valid, and a new trace then starts, as both specifications ask."""
    found = _w3c(trace) or _b3(trace.get("b3", "")) or _b3(_as_one_field(trace))
    if found is not None:
        found.formats = tuple(name for name, mark in _MARKS.items() if mark in trace)
    return found


def joined(*formats: Collection[Format]) -> tuple[Format, ...]:
    return tuple(name for name in _MARKS if any(name in it for it in formats))


def _w3c(trace: Mapping[str, str]) -> Position | None:
    match = _W3C.fullmatch(trace.get("traceparent", "").strip())
    if not match or (match[1] == "00" and match[5]):  # Only a later version may have more.
        return None
    flags = int(match[4], 16)
    return _valid(Position(match[2], match[3], bool(flags & 1), trace.get("tracestate", ""), random=bool(flags & 2)))


def _b3(text: str) -> Position | None:
    match = _B3.fullmatch(text.strip())
    return match and _valid(Position(match[1].zfill(32), match[2], None if match[3] is None else match[3] != "0"))


def _as_one_field(trace: Mapping[str, str]) -> str:
    flag = "-d" if trace.get("x-b3-flags") == "1" else _B3_FLAGS.get(trace.get("x-b3-sampled", "").lower(), "")
    return f"{trace.get('x-b3-traceid')}-{trace.get('x-b3-spanid')}{flag}"


def _valid(it: Position) -> Position | None:
    return it if it.trace_id.strip("0") and it.span_id.strip("0") else None


@dataclass(slots=True)
class Onward:
    """It is emptied when its work ends, since an asyncio task that the work has started may live on for others."""

    fields: dict[str, str] | None = None


NOTHING_ONWARD = Onward()
onward: ContextVar[Onward] = ContextVar("onward", default=NOTHING_ONWARD)
"""What goes with each request that is made for the call in hand, so that no protocol has to pass it down."""
