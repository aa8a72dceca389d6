"""An agent's replicas and the seats on them. `Admission` decides who is next; this decides where.

A task gets the replica with the fewest tasks at work. Latency is not weighed, because an agent's depends
on the job and not on the replica.

The replicas of an agent that runs on demand come and go. While there are none, one named ASLEEP stands in and seats
nobody, so that calls queue as they do for a busy agent.

In a cluster a seat must also lie within this node's share, and a task queues while more is drawn.
"""

import asyncio
import itertools
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from sova.directory.breaker import Breaker
from sova.directory.endpoint import Endpoint
from sova.directory.room import Room
from sova.infrastructure.admission import Admission, Place, Tally
from sova.infrastructure.slices import Seating, Slice, Slices
from sova.model.errors import Overloaded, Unreachable
from sova.model.ids import digest

ASLEEP = "asleep:"


class StartFailed(Unreachable):
    """No replica of an agent that runs on demand could be started. Trying again at once would gain nothing."""


@dataclass(slots=True, eq=False)
class Replica:
    url: str
    """With its query masked, because tasks store it."""
    endpoint: Endpoint
    busy: int = 0
    by_slice: Tally = field(default_factory=Tally)
    last_used: int = 0
    reachable: bool | None = None
    probe_failed: bool = False
    problem: str = ""
    """Why it could not be reached."""
    breaker: Breaker = field(default_factory=Breaker)
    takes: Literal["any", "pinned", "none"] = "any"
    """Which new tasks it seats. This and the rest are for an agent that runs on demand."""
    gone: bool = False
    """It has stopped for good, or stands in for those that have."""
    crowd: bool = False
    """Several processes answer at its URL, and each has serial numbers of its own."""
    holds: dict[str, float] | None = None
    """The tasks that need it although they have no seat, and since when. Some may have ended since."""
    room: Room | None = None
    """In a cluster, from its first call."""

    @property
    def announced(self) -> bool:
        """Its protocol says whether it is there, and neither a call nor a probe overrules that."""
        return (presence := self.endpoint.presence) is not None and presence.here is not None

    def on_answer(self) -> None:
        if not self.reachable and not self.announced:
            self.reachable = True
        self.breaker.on_success()

    def on_unreachable(self, problem: str) -> None:
        if not self.announced:
            self.reachable, self.problem = False, problem

    def on_presence(self) -> None:
        if (presence := self.endpoint.presence) and presence.here is not None:
            if presence.here and not self.reachable:
                self.breaker.on_success()
            self.reachable, self.problem = presence.here, presence.problem


@dataclass(slots=True, eq=False)
class Seat(Place):
    """A seat on a replica, or a place in the queue for one."""

    pool: "Pool"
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
        self.agent_id = ""
        self.replicas: dict[str, Replica] = {}
        self.admission: Admission[Seat] = Admission()
        self.stirred: asyncio.Event | None = None
        """Only an agent that runs on demand has one. It is set when a task joins the queue."""
        self.start_problem = ""
        """While there is one, a task that no replica can serve fails, and does not wait."""
        self.start_again_at = 0.0
        self.booked: dict[str, int] = {}
        """Seats on each replica that are kept for a slice at this agent alone."""
        self._dropped: dict[str, Replica] = {}
        self._clock = clock
        self._uses = itertools.count(1)

    def configure(self, endpoints: dict[str, Endpoint], *, seats: int, queue: int, wait: float) -> None:
        """Tasks on a replica that is dropped keep it until they end."""
        known = self._dropped | self.replicas
        replicas = [known.get(url) or Replica(url, it) for url, it in endpoints.items()]
        for replica in replicas:
            replica.endpoint = endpoints[replica.url]
        self.stirred, self.start_problem = None, ""
        self.admission.queue_limit, self.admission.wait_limit = queue, wait
        self.replace(replicas, seats=seats, expected=len(replicas))

    def replace(self, replicas: list[Replica], *, seats: int, expected: int) -> None:
        """Waits are estimated for `expected` replicas, which may not all have started."""
        known, self.replicas = self._dropped | self.replicas, {it.url: it for it in replicas}
        self._dropped = {url: it for url, it in known.items() if it.busy and url not in self.replicas}
        self.admission.seats, self.admission.replicas = seats, expected
        self.serve_queue()

    @property
    def asleep(self) -> bool:
        return ASLEEP in self.replicas

    @property
    def busy(self) -> int:
        return sum(replica.busy for replica in self.replicas.values())

    @property
    def queued(self) -> int:
        return self.admission.queued

    @property
    def broken(self) -> int:
        return sum(replica.breaker.open for replica in self.replicas.values())

    def replica(self, url: str = "") -> Replica:
        """The one at this URL. If there is none, as when the agent has moved, the likeliest to answer."""
        return self._find(url) or min(self.replicas.values(), key=lambda it: not it.reachable)

    def home_of(self, owner: str) -> Replica:
        """The same for an owner for as long as it answers, whichever other replicas come and go."""
        return max(
            self.replicas.values(),
            key=lambda it: (it.takes == "any", it.reachable is not False, digest(owner, it.url)),
        )

    def _find(self, url: str) -> Replica | None:
        dropped = self._dropped.get(url)
        return dropped if dropped and dropped.busy and not dropped.gone else self.replicas.get(url)

    def admit(self, its: Slice, caller: str, pinned: str | None, size: int) -> Seat:
        """A seat for new work. Raises Overloaded if it is past a limit or cannot start in time, or Unreachable."""
        its.check_memory(size)
        seat = self.request(its, caller, pinned, size)
        try:
            if seat.waiting:
                self.admission.check(seat, elsewhere=self._elsewhere(seat))
            if its.settings.rate or its.settings.caller_rate:  # Last, so that a call refused otherwise costs nothing.
                its.spend(caller, now=self._clock())
        except Overloaded:
            self.give_back(seat, used=False)
            raise
        return seat

    def request(self, its: Slice, caller: str, pinned: str | None, size: int, *, avoid: Replica | None = None) -> Seat:
        """A seat for work that was admitted before. Raises Unreachable if all breakers are open."""
        self.serve_queue()  # If a replica has recovered, those who were waiting go first.
        seat, now = Seat(its, caller, pinned, size, self), self._clock()
        if pinned is not None and (replica := self._choose(seat, now, avoid)):
            self._sit(seat, replica, now)
        else:
            seat.granted = asyncio.get_running_loop().create_future()
            self.admission.join(seat, now=now)
            if self.stirred is not None:
                self.stirred.set()
        return seat

    def occupy(self, its: Slice, caller: str, replica: Replica) -> Seat:
        """A seat for a task that is already at work there, whether or not one is free."""
        seat = Seat(its, caller, replica.url, 0, self)
        self._sit(seat, replica, self._clock())
        if (commons := its.all.commons) is not None:
            commons.share(self._room(replica, its)).on_change()
        return seat

    def give_back(self, seat: Seat, *, used: bool = True) -> None:
        if seat.waiting:
            self.admission.leave(seat, served=False)
        elif seat.replica is not None:
            seat.replica.busy -= 1
            seat.replica.by_slice.add(seat.slice.name, -1)
            self.admission.rise(seat, now=self._clock(), used=used)
            self.serve_queue()
            if (commons := seat.slice.all.commons) is not None:
                commons.share(self._room(seat.replica, seat.slice)).on_change()

    def unreachable(self) -> Unreachable:
        if self.start_problem:
            error = StartFailed(f"the agent could not be started: {self.start_problem}")
            error.retry_after = max(1.0, self.start_again_at - self._clock())
            return error
        problem = next((it.problem for it in self.replicas.values() if it.reachable is False), "")
        return Unreachable(f"the agent keeps failing, so calls to it are paused for a moment: {problem}".rstrip(": "))

    def seating(self, slices: Slices) -> Seating:
        """Of each replica, over all nodes."""
        seating = slices.seating(self.admission.seats)
        return seating.with_booked(self.booked) if self.booked else seating

    def _choices(self, url: str | None, now: float, avoid: Replica | None = None, caller: str = "") -> list[Replica]:
        """The replicas that would take a task which is pinned to this URL. Raises Unreachable if none ever will."""
        pinned = self._find(url) if url else None
        replicas = (pinned,) if pinned else self.replicas.values()
        choices = [it for it in replicas if it.breaker.allows(now=now, caller=caller)]
        if not choices:
            raise self.unreachable()
        if self.stirred is not None:
            choices = [it for it in choices if it.takes == "any" or (it.takes == "pinned" and it is pinned)]
            if not choices and self.start_problem:
                raise self.unreachable()
        if len(choices) > 1:
            choices = [it for it in choices if it.reachable is not False and it is not avoid] or choices
            choices.sort(key=lambda it: (it.busy, it.last_used))
        return choices

    def would_take(self, replica: Replica, url: str | None) -> bool:
        with suppress(Unreachable):
            return url is not None and replica in self._choices(url, self._clock())
        return False

    def _choose(self, seat: Seat, now: float, avoid: Replica | None = None) -> Replica | None:
        """A replica with a seat for it, which the caller must take."""
        choices, its = self._choices(seat.pinned, now, avoid, seat.caller), seat.slice
        seats, seating, commons = self.admission.seats, self.seating(its.all), its.all.commons
        for replica in choices:
            if replica.busy >= seating.shared and not (
                replica.busy < seats and seating.has_seat(its.name, replica.by_slice)
            ):
                continue
            if commons is None or (commons.share(self._room(replica, its)).has_seat(its.name) and commons.ready):
                replica.last_used = next(self._uses)
                replica.breaker.on_call(now=now)
                return replica
        return None

    def _room(self, replica: Replica, its: Slice) -> Room:
        replica.room = replica.room or Room(self, replica, its.all)
        return replica.room

    def _elsewhere(self, seat: Seat) -> int:
        """The seats that it could have if this node had them all."""
        if (commons := seat.slice.all.commons) is None:
            return 0
        rooms = (self._room(it, seat.slice) for it in self.replicas.values() if self.would_take(it, seat.pinned or ""))
        return sum(commons.share(it).lacking(seat.slice.name) for it in rooms)

    def _sit(self, seat: Seat, replica: Replica, now: float) -> None:
        seat.replica = replica
        replica.busy += 1
        replica.by_slice.add(seat.slice.name, 1)
        self.admission.sit(seat, now=now)

    def serve_queue(self) -> None:
        while self.admission.queued:
            now = self._clock()
            if not any(self._serve(seat, now) for seat in self.admission.candidates(now=now)):
                return

    def _serve(self, seat: Seat, now: float) -> bool:
        try:
            if (replica := self._choose(seat, now)) is None:
                return False
        except Unreachable:
            replica = None  # It is woken with none.
        self.admission.leave(seat, served=True)
        if replica is not None:
            self._sit(seat, replica, now)
        if seat.granted is not None and not seat.granted.done():
            seat.granted.set_result(None)
        return True
