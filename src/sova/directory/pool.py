"""An agent's replicas, the seats on them, and the queue for a seat.

A task gets the replica with the fewest tasks at work. Latency is not weighed, because an agent's depends
on the job and not on the replica.
"""

import asyncio
import itertools
import time
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from sova.directory.breaker import Breaker
from sova.directory.endpoint import Endpoint
from sova.model.errors import Overloaded, Unreachable
from sova.model.ids import digest

MAX_QUEUED_BYTES = 256 * 1024 * 1024
"""Queued messages are held in memory as well as in the store."""


@dataclass(slots=True, eq=False)
class Replica:
    url: str
    """With its query masked, because tasks store it."""
    endpoint: Endpoint
    busy: int = 0
    last_used: int = 0
    reachable: bool | None = None
    probe_failed: bool = False
    problem: str = ""
    """Why it could not be reached."""
    breaker: Breaker = field(default_factory=Breaker)

    def on_answer(self) -> None:
        self.reachable = True
        self.breaker.on_success()

    def on_unreachable(self, problem: str) -> None:
        self.reachable, self.problem = False, problem


@dataclass(slots=True, eq=False)
class Seat:
    """A seat on a replica, or a place in the queue for one."""

    pool: "Pool"
    pinned: str | None
    """The replica's URL, or "" for any. None only holds a place in the queue, and is never served."""
    size: int
    number: int
    replica: Replica | None = None
    granted: asyncio.Future[None] | None = None
    held: bool = True

    async def taken(self) -> Replica:
        """Raises Unreachable if every replica that could serve it fails while it waits."""
        if self.granted is not None:
            await self.granted
        if self.replica is None:
            raise self.pool.unreachable()
        return self.replica

    def release(self) -> None:
        if self.held:
            self.held = False
            self.pool.give_back(self)


class Pool:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.replicas: dict[str, Replica] = {}
        self.queued = 0
        self._dropped: dict[str, Replica] = {}
        self._clock = clock
        self._seats = self._queue_limit = self._queued_bytes = 0
        self._numbers = itertools.count(1)
        # One line for each pinned replica, and "" for any, so that a full replica holds up only its own.
        self._lines: defaultdict[str | None, OrderedDict[Seat, None]] = defaultdict(OrderedDict)

    def configure(self, endpoints: dict[str, Endpoint], *, seats: int, queue: int) -> None:
        """Tasks on a replica that is dropped keep it until they end."""
        known = self._dropped | self.replicas
        self.replicas = {url: known.get(url) or Replica(url, it) for url, it in endpoints.items()}
        self._dropped = {url: it for url, it in known.items() if it.busy and url not in endpoints}
        for url, replica in self.replicas.items():
            replica.endpoint = endpoints[url]
        self._seats, self._queue_limit = seats, queue
        self.serve_queue()

    @property
    def busy(self) -> int:
        return sum(replica.busy for replica in self.replicas.values())

    @property
    def broken(self) -> int:
        return sum(replica.breaker.open for replica in self.replicas.values())

    def replica(self, url: str = "") -> Replica:
        """The one at this URL. If there is none, as when the agent has moved, the likeliest to answer."""
        return self._find(url) or min(self.replicas.values(), key=lambda it: not it.reachable)

    def home_of(self, owner: str) -> Replica:
        """The same for an owner for as long as it answers, whichever other replicas come and go."""
        return max(self.replicas.values(), key=lambda it: (it.reachable is not False, digest(owner, it.url)))

    def _find(self, url: str) -> Replica | None:
        dropped = self._dropped.get(url)
        return dropped if dropped and dropped.busy else self.replicas.get(url)

    def admit(self, pinned: str | None, size: int) -> Seat:
        """A seat for new work. Raises Overloaded if the queue is full, or Unreachable."""
        seat = self.request(pinned, size)
        if seat.replica is None and (self.queued > self._queue_limit or self._queued_bytes > MAX_QUEUED_BYTES):
            seat.release()
            raise Overloaded("the agent is busy and its queue is full; try again later")
        return seat

    def request(self, pinned: str | None = "", size: int = 0, *, avoid: Replica | None = None) -> Seat:
        """A seat for work that was admitted before. Raises Unreachable if all breakers are open."""
        if self.queued:
            self.serve_queue()  # If a replica has recovered, those who were waiting go first.
        seat = Seat(self, pinned, size, next(self._numbers))
        if not self._seat(seat, avoid):
            seat.granted = asyncio.get_running_loop().create_future()
            self._lines[pinned][seat] = None
            self.queued += 1
            self._queued_bytes += size
        return seat

    def occupy(self, replica: Replica) -> Seat:
        """A seat for a task that is already at work there, whether or not one is free."""
        replica.busy += 1
        return Seat(self, replica.url, 0, 0, replica)

    def give_back(self, seat: Seat) -> None:
        if seat.replica is None:
            self._leave_queue(seat)
            return
        seat.replica.busy -= 1
        if self.queued:
            self.serve_queue()

    def unreachable(self) -> Unreachable:
        problem = next((it.problem for it in self.replicas.values() if it.reachable is False), "")
        return Unreachable(f"the agent keeps failing, so calls to it are paused for a moment: {problem}".rstrip(": "))

    def _seat(self, seat: Seat, avoid: Replica | None = None) -> bool:
        if seat.pinned is None:
            return False
        now = self._clock()
        pinned = self._find(seat.pinned) if seat.pinned else None
        choices = [it for it in ((pinned,) if pinned else self.replicas.values()) if it.breaker.allows(now=now)]
        if not choices:
            raise self.unreachable()
        replica = choices[0]
        if len(choices) > 1:
            choices = [it for it in choices if it.reachable is not False and it is not avoid] or choices
            replica = min(choices, key=lambda it: (it.busy, it.last_used))
        if replica.busy >= self._seats:
            return False
        replica.busy += 1
        replica.last_used = seat.number
        replica.breaker.on_call(now=now)
        seat.replica = replica
        return True

    def serve_queue(self) -> None:
        while self.queued:
            heads = sorted((next(iter(line)) for line in self._lines.values() if line), key=lambda it: it.number)
            if not any(self._serve(seat) for seat in heads):
                return

    def _serve(self, seat: Seat) -> bool:
        try:
            if not self._seat(seat):
                return False
        except Unreachable:
            pass  # It is woken with no replica.
        self._leave_queue(seat)
        if seat.granted is not None and not seat.granted.done():
            seat.granted.set_result(None)
        return True

    def _leave_queue(self, seat: Seat) -> None:
        if seat in self._lines[seat.pinned]:
            del self._lines[seat.pinned][seat]
            self.queued -= 1
            self._queued_bytes -= seat.size
