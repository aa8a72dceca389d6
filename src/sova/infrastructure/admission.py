"""The queue for one agent's seats: who is next, and who is refused at once. No I/O; time is passed in.

Each slice has a line of its own, with its own bounds. While anyone waits, a line is charged for the seconds that its
tasks spend in shared seats, divided by its weight, and a free seat goes to the line that has been charged least. So
weights divide time and not calls, and long tasks gain nothing. Within a line it goes to the caller with the fewest
tasks at work.

A call that is refused could perhaps have been served, while one that waits in vain loses only its time. So the estimate
of a wait errs low: it takes the median of the last few tasks, and counts no work that has yet to arrive.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from sova.infrastructure.rota import Rota
from sova.infrastructure.slices import Slice, footprint

MAX_QUEUED_BYTES = 256 * 1024 * 1024
"""For each line. Queued messages are held in memory as well as in the store."""
SAMPLES = 8
"""Tasks whose lengths an estimate needs."""
STALE_AFTER = 10.0
"""Seconds with no task, after which those lengths say nothing of the next burst."""
SMOOTHING = 32
MAX_RETRY_AFTER = 60.0


@dataclass(slots=True, eq=False)
class Place:
    """A task's claim on a seat."""

    slice: Slice
    caller: str
    pinned: str | None
    """The replica's URL, or "" for any. None only holds a place in the queue, and is never served."""
    size: int
    waiting: bool = field(default=False, init=False)
    since: float = field(default=0.0, init=False)
    """When it joined the queue, or took its seat."""


P = TypeVar("P", bound=Place)


class Tally(dict[str, int]):
    """Amounts by name, without those that are zero."""

    __slots__ = ()

    def add(self, name: str, amount: int) -> None:
        if total := self.get(name, 0) + amount:
            self[name] = total
        else:
            self.pop(name, None)


@dataclass(slots=True, eq=False)
class Line(Generic[P]):
    slice: Slice
    busy: int = 0
    queued: int = 0
    queued_bytes: int = 0
    charged: float = 0.0
    ended: int = 0
    mean_hold: float = 0.0
    """Seconds for which its recent tasks have held a seat."""
    last_holds: deque[float] = field(default_factory=lambda: deque(maxlen=SAMPLES))
    ended_at: float = 0.0
    at_work: Tally = field(default_factory=Tally)
    waiting: Tally = field(default_factory=Tally)
    waiting_bytes: Tally = field(default_factory=Tally)
    rotas: defaultdict[str | None, Rota[P]] = field(default_factory=lambda: defaultdict(Rota))
    """One for each pinned replica, so that a full replica holds up only its own. None is empty."""

    @property
    def usual_hold(self) -> float:
        """Zero if it is not known."""
        return sorted(self.last_holds)[(SAMPLES - 1) // 2] if len(self.last_holds) == SAMPLES else 0.0

    def forget_if_stale(self, now: float) -> None:
        if not (self.busy or self.queued) and now - self.ended_at > STALE_AFTER:
            self.last_holds.clear()


class Admission(Generic[P]):
    def __init__(self) -> None:
        self.seats = self.replicas = self.queue_limit = 0
        self.wait_limit = 0.0
        self.queued = 0
        self.lines: dict[Slice, Line[P]] = {}
        self._counted_at = 0.0

    def _line(self, of: Slice) -> Line[P]:
        return self.lines.get(of) or self.lines.setdefault(of, Line(of))

    def check(self, place: P, *, elsewhere: int = 0) -> None:
        """For a newcomer that has joined the queue. Raises Overloaded if it is too many, or would wait too long.

        `elsewhere` counts seats that this node of a cluster does not hold. They may be free, so as many more may wait.
        """
        its, caller, line = place.slice, place.caller, self._line(place.slice)
        limit = self.queue_limit if its.settings.queue is None else min(self.queue_limit, its.settings.queue)
        callers, seats = len(line.waiting), self._seats_for(line)
        if not seats:
            raise its.refusal("queue", "other slices have reserved all of the agent's seats", MAX_RETRY_AFTER)
        pace = line.usual_hold / seats
        if not (
            fits(line.queued, line.waiting[caller], callers, limit + elsewhere)
            and fits(line.queued_bytes, line.waiting_bytes.get(caller, 0), callers, MAX_QUEUED_BYTES)
        ):
            raise its.refusal("queue", "the agent is busy and its queue is full", min(pace * callers, MAX_RETRY_AFTER))
        patience = its.patience(self.wait_limit)
        if (line.queued - 1 - elsewhere) * pace > patience:
            own = line.waiting[caller]
            wait = (sum(min(own, it) for it in line.waiting.values()) - 1) * pace  # Callers take turns.
            if wait > patience:
                problem = f"the agent is busy for about {wait:.0f} seconds, and the call may wait for {patience:g}"
                raise its.refusal("wait", problem, min(wait - patience, MAX_RETRY_AFTER))

    def _seats_for(self, line: Line[P]) -> float:
        """On average until its queue has been served. A rival has its share only for as long as its own lasts."""
        seating, hold = line.slice.all.seating(self.seats), line.usual_hold
        shared = seating.shared / sum(
            min(it.slice.settings.weight / line.slice.settings.weight, it.queued / line.queued * _ratio(it, hold))
            for it in self.lines.values()
        )
        return (seating.reserved.get(line.slice.name, 0) + shared) * self.replicas

    def candidates(self, *, now: float) -> Iterator[P]:
        """Those who could be next, best first."""
        self._charge(now)
        lines = [it for it in self.lines.values() if it.queued]
        if len(lines) > 1:
            # Counting what its tasks are about to use keeps one line from taking every seat that is free at once.
            hold = max(it.mean_hold for it in lines) or 1.0
            lines.sort(key=lambda it: it.charged + hold * (self._shared_by(it) + 1) / it.slice.settings.weight)
        for line in lines:
            heads = [rota.next(line.at_work) for pinned, rota in line.rotas.items() if pinned is not None]
            yield from sorted(heads, key=lambda it: (line.at_work.get(it.caller, 0), it.since))

    def _shared_by(self, line: Line[P]) -> int:
        return max(0, line.busy - line.slice.all.seating(self.seats).reserved.get(line.slice.name, 0) * self.replicas)

    def _charge(self, now: float) -> None:
        elapsed, self._counted_at = now - self._counted_at, now
        for line in self.lines.values():
            line.charged = (
                line.charged + elapsed * self._shared_by(line) / line.slice.settings.weight if self.queued else 0
            )

    def join(self, place: P, *, now: float) -> None:
        self._charge(now)
        line = self._line(place.slice)
        line.forget_if_stale(now)
        if not line.queued:  # Being away earns no credit.
            line.charged = max(line.charged, min((it.charged for it in self.lines.values() if it.queued), default=0))
        line.rotas[place.pinned].add(place.caller, place)
        place.waiting, place.since = True, now
        self._count_waiting(line, place, 1)

    def leave(self, place: P, *, served: bool) -> None:
        line = self._line(place.slice)
        line.rotas[place.pinned].remove(place.caller, place, served=served)
        if not line.rotas[place.pinned]:
            del line.rotas[place.pinned]
        place.waiting = False
        self._count_waiting(line, place, -1)

    def _count_waiting(self, line: Line[P], place: P, sign: int) -> None:
        self.queued += sign
        line.queued += sign
        line.queued_bytes += sign * place.size
        line.waiting.add(place.caller, sign)
        line.waiting_bytes.add(place.caller, sign * place.size)
        place.slice.queued += sign
        place.slice.all.held += sign * footprint(place.size)

    def sit(self, place: P, *, now: float) -> None:
        place.since = now
        self._line(place.slice).forget_if_stale(now)
        self._count_busy(place, 1, now)

    def rise(self, place: P, *, now: float, used: bool) -> None:
        line = self._count_busy(place, -1, now)
        if used:
            line.ended, line.ended_at = line.ended + 1, now
            line.last_holds.append(now - place.since)
            line.mean_hold += (now - place.since - line.mean_hold) / min(line.ended, SMOOTHING)

    def _count_busy(self, place: P, sign: int, now: float) -> Line[P]:
        if self.queued:
            self._charge(now)
        line = self._line(place.slice)
        line.busy += sign
        line.at_work.add(place.caller, sign)
        place.slice.busy += sign
        place.slice.all.held += sign * footprint(place.size)
        return line

    def resize(self, place: P, size: int) -> None:
        """For a task at work, which grows as its agent answers."""
        if size > place.size:  # One that is not stored yet has no stored size.
            place.slice.all.held += footprint(size) - footprint(place.size)
            place.size = size


def _ratio(line: Line[P], hold: float) -> float:
    """How many times as long its tasks are."""
    return line.usual_hold / hold if hold and line.usual_hold else 1.0


def fits(total: int, own: int, callers: int, limit: int) -> bool:
    """One caller can fill a queue, but not keep others from their share of it. So it may reach twice its limit."""
    return total <= limit or (own * callers <= limit and total <= 2 * limit)
