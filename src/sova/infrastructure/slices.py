"""A node's slices, and what they share across all its agents. No I/O; time is passed in."""

import functools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from sova.infrastructure.bucket import Bucket
from sova.infrastructure.pulse import Pulse
from sova.infrastructure.settings import DEFAULT_SLICE, Rate, SliceSettings
from sova.model.errors import Overloaded
from sova.net import lane
from sova.net.lane import Lane

if TYPE_CHECKING:
    from sova.infrastructure.sharing.commons import Commons
    from sova.infrastructure.sharing.rates import Stock

Cause: TypeAlias = Literal["rate", "queue", "wait", "memory", "gateway"]

TASK_OVERHEAD = 32 * 1024
COPIES = 3
"""A task's bytes are in memory as they came, as objects, and as they leave."""
MEMORY_SHARES = (1.0, 0.8, 0.6)
"""How full the memory for tasks may be for the highest priority to add to it, for the next, and for all below."""
MIN_SWEPT = 1024


class Seating(NamedTuple):
    """How the seats of one replica are divided."""

    reserved: Mapping[str, int]
    shared: int

    def with_booked(self, booked: Mapping[str, int]) -> "Seating":
        """Those come out of the shared seats, but for the last one."""
        reserved, shared = dict(self.reserved), self.shared
        for name, count in booked.items():
            kept = max(0, min(count, shared - 1))
            reserved[name], shared = reserved.get(name, 0) + kept, shared - kept
        return Seating(reserved, shared)

    def has_seat(self, name: str, taken: Mapping[str, int]) -> bool:
        """`taken` counts the replica's tasks by slice."""
        reserved = self.reserved
        if taken.get(name, 0) < reserved.get(name, 0):
            return True
        return sum(max(0, count - reserved.get(it, 0)) for it, count in taken.items()) < self.shared


@dataclass(slots=True, eq=False)
class Slice:
    """It outlasts a reload, so its counts and its connections do too."""

    name: str
    all: "Slices"
    settings: SliceSettings
    lane: Lane
    level: int = 0
    """How many priorities stand above its own."""
    busy: int = 0
    queued: int = 0
    refused: Counter[Cause] = field(default_factory=Counter)
    pulse: Pulse = field(default_factory=Pulse)
    _buckets: dict[str | None, Bucket] = field(default_factory=dict)
    """By caller, and under None the slice's own."""
    _sweep_at: int = MIN_SWEPT

    def refusal(self, cause: Cause, problem: str, retry_after: float = 1.0) -> Overloaded:
        self.refused[cause] += 1
        error = Overloaded(f"{problem}; try again later")
        error.retry_after = retry_after
        return error

    def patience(self, limit: float) -> float:
        """The longest wait for a seat at an agent with this limit."""
        return min(limit, self.settings.wait or limit)

    def check_memory(self, size: int) -> None:
        """A gateway that holds nothing takes any task, so that no limit makes it useless."""
        held, share = self.all.held, MEMORY_SHARES[min(self.level, len(MEMORY_SHARES) - 1)]
        if held and held + footprint(size) > share * self.all.memory:
            raise self.refusal("memory", "the gateway's memory for tasks is full")

    async def provide(self, caller: str) -> None:
        """In a cluster, waits for the tokens that `spend` needs, if there are any to be had. Await nothing between."""
        if (commons := self.all.commons) is not None and (limits := self._limits(caller)):
            await commons.provide([commons.stock(self.name, whose, rate) for whose, rate in limits])

    def _limits(self, caller: str) -> list[tuple[str | None, Rate]]:
        limits = ((caller, self.settings.caller_rate), (None, self.settings.rate))
        return [(whose, rate) for whose, rate in limits if rate]

    def spend(self, caller: str, *, now: float) -> None:
        """Counts a call against both rate limits, or raises Overloaded and counts it against neither."""
        buckets = {whose: self._bucket(whose, rate, now) for whose, rate in self._limits(caller)}
        for whose, bucket in buckets.items():
            if wait := bucket.wait(now=now):
                subject = f"the slice {self.name!r}" if whose is None else "this caller"
                raise self.refusal("rate", f"{subject} is over its rate limit", wait)
        for bucket in buckets.values():
            bucket.spend()

    def _bucket(self, whose: str | None, rate: Rate, now: float) -> "Bucket | Stock":
        if self.all.commons is not None:
            return self.all.commons.stock(self.name, whose, rate)
        if len(self._buckets) > self._sweep_at:  # A bucket that has filled up again is as good as none.
            self._buckets = {key: it for key, it in self._buckets.items() if it.wait(now=now) or it.spent}
            self._sweep_at = max(MIN_SWEPT, 2 * len(self._buckets))
        bucket = self._buckets.get(whose) or self._buckets.setdefault(whose, Bucket(rate, rate.burst))
        bucket.rate, bucket.size = rate, rate.burst
        return bucket


def footprint(size: int) -> int:
    """The memory that a task at work or in a queue takes, roughly, given its stored size."""
    return TASK_OVERHEAD + COPIES * size


class Slices:
    def __init__(self) -> None:
        self.memory: float = math.inf
        """Bytes that tasks may take."""
        self.held = 0
        self.commons: Commons | None = None
        """Where seats and tokens come from, in a cluster."""
        self.seating = functools.cache(self._seating)
        self._by_name: dict[str, Slice] = {}
        self.planned: Mapping[str, SliceSettings] = {}
        """Those that systems have made, from the next `configure` on."""
        self.configure({})

    def configure(self, given: Mapping[str, SliceSettings]) -> None:
        """Tasks in a slice that is dropped go on in it."""
        self.given = given
        wanted = {DEFAULT_SLICE: SliceSettings(), **self.planned, **given}
        priorities = sorted({it.priority for it in wanted.values()}, reverse=True)
        known, self._by_name = self._by_name, {}
        for name, settings in sorted(wanted.items(), key=lambda it: -it[1].priority):
            it = self._by_name[name] = known.get(name) or Slice(name, self, settings, Lane(name))
            it.settings, it.level = settings, priorities.index(settings.priority)
        self.seating.cache_clear()

    def __getitem__(self, name: str) -> Slice:
        return self._by_name.get(name) or self._by_name[DEFAULT_SLICE]

    def __iter__(self) -> Iterator[Slice]:
        """Highest priority first."""
        return iter(self._by_name.values())

    def serving_lower(self) -> bool:
        """Whether the running code works for a slice below the highest priority."""
        return self[lane.current.get().name].level > 0

    def _seating(self, seats: int) -> Seating:
        """Shares are rounded up, in order of priority. A seat is left to share, unless 100% is reserved for those."""
        shares = {it.name: it.settings.reserve for it in self if it.settings.reserve}
        nothing_shared = sum(shares.values()) == 1 and seats >= len(shares)
        reserved, left = {}, seats
        for later, (name, share) in zip(reversed(range(len(shares))), shares.items(), strict=True):
            reserved[name] = min(math.ceil(share * seats), left - (later if nothing_shared else 1))
            left -= reserved[name]
        return Seating(reserved, left)
