"""The seats that peers hold here. Only a cluster stores them, since each is asked for anew within a lease. No I/O."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from sova.model.errors import CallerFault
from sova.security.callers import CallerSettings

LEASE = 15
"""Seconds."""


class ReservationRefused(CallerFault, reason="RESERVATION_REFUSED"):
    """The seats that a peer asks for cannot be reserved."""


class Booking(NamedTuple):
    agent: str
    slice: str
    seats: int
    holder: str


class Guests:
    def __init__(self) -> None:
        self.callers: Mapping[str, CallerSettings] = {}
        self._held: dict[tuple[str, str], tuple[str, int, float]] = {}
        """By peer and id: the agent, the seats and the end of the lease."""

    def __iter__(self) -> Iterator[Booking]:
        for (peer, _), (agent, seats, _) in self._held.items():
            if its := self.callers.get(peer):
                yield Booking(agent, its.slice, seats, f"the peer {peer}")

    def check(
        self, peer: str, agent: str, seats: int, *, free: float, instead_of: Collection[str], besides: int = 0
    ) -> None:
        """`free` is what nobody holds at the agent, this peer included. Raises ReservationRefused."""
        own = {name: it for (whose, name), it in self._held.items() if whose == peer}
        limit = its.reserve if (its := self.callers.get(peer)) else 0
        left = limit - besides - sum(count for name, (_, count, _) in own.items() if name not in instead_of)
        free += sum(count for name, (at, count, _) in own.items() if name in instead_of and at == agent)
        if not limit:
            raise ReservationRefused("its entry in `callers` for this node has no `reserve`")
        if seats > left:
            raise ReservationRefused(f"this node may reserve {max(left, 0)} more of its {limit} seats there")
        if seats > free:
            raise ReservationRefused(f"the agent has only {max(free, 0):g} seats left to reserve")

    def grant(self, peer: str, name: str, agent: str, seats: int, *, free: float, now: float) -> None:
        self.check(peer, agent, seats, free=free, instead_of=[name])
        self._held[peer, name] = agent, seats, now + LEASE

    def release(self, peer: str, name: str) -> None:
        self._held.pop((peer, name), None)

    def listed(self) -> list[tuple[str, str, str, int]]:
        return sorted((peer, name, agent, seats) for (peer, name), (agent, seats, _) in self._held.items())

    def take(self, listed: Iterable[tuple[str, str, str, int]], *, now: float) -> None:
        """In place of those that it has, and each with a whole lease."""
        self._held = {(peer, name): (agent, seats, now + LEASE) for peer, name, agent, seats in listed}

    def lapse(self, *, now: float) -> None:
        self._held = {key: it for key, it in self._held.items() if now < it[2]}
