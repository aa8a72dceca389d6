"""Leases, and facts that are newer than the store's. No I/O; time is passed in.

A renewal moves a number in memory and writes nothing. So a node that starts gives every lease its whole length
again: it cannot know who tried to renew while it was away, and would rather list a dead agent than lose a live one.
In a cluster each node holds every lease, and does the same when another has died.
"""

import heapq
import sys
from collections.abc import Iterable
from math import inf

from msgspec import Struct

from sova.store.records import AgentRecord


class Lease(Struct, gc=False):
    """An entry with no `ttl` gets an endless one when it is patched, to hold its facts."""

    ttl: float | None = None
    visibility: str = ""
    facts: bytes = b""
    owner: str = ""
    expires_at: float = inf
    checked_at: float = inf
    """Its place in the queue. A renewal leaves that alone, and the check finds that there is time left."""

    def renew(self, *, now: float) -> None:
        self.expires_at = now + (self.ttl or inf)

    def remaining(self, *, now: float) -> float | None:
        return max(0.0, round(self.expires_at - now, 3)) if self.ttl else None


class Leases:
    def __init__(self) -> None:
        self._leases: dict[str, Lease] = {}
        self._checks: list[tuple[float, str]] = []
        self.get = self._leases.get

    def facts(self, record: AgentRecord) -> bytes:
        lease = self.get(record.name)
        return lease.facts if lease else record.facts

    def hold(self, record: AgentRecord, *, now: float) -> Lease:
        """Starts the entry's lease, or brings it up to date. One that keeps its length is not renewed."""
        lease = self._leases.setdefault(record.name, Lease())
        lease.visibility, lease.facts = sys.intern(record.visibility), record.facts
        lease.owner = record.owner
        if lease.ttl != record.ttl:
            lease.ttl = record.ttl
            lease.renew(now=now)
        if lease.expires_at < lease.checked_at:
            self._queue(record.name, lease)
        return lease

    def drop(self, name: str) -> None:
        self._leases.pop(name, None)

    def renew_each(self, names: Iterable[str], *, now: float) -> None:
        for lease in filter(None, map(self.get, names)):
            lease.renew(now=now)

    def renew_all(self, *, now: float) -> None:
        self.renew_each(self._leases, now=now)

    def any_lapsed(self, *, now: float) -> bool:
        """If so, it is first in the queue."""
        while self._checks and self._checks[0][0] <= now:
            at, name = self._checks[0]
            lease = it if (it := self.get(name)) and it.checked_at == at else None
            if lease and lease.expires_at <= now:
                return True
            heapq.heappop(self._checks)
            if lease:
                self._queue(name, lease)
        return False

    def lapse(self, *, now: float, limit: int) -> dict[str, Lease]:
        """Drops and returns the leases that have run out, or as many as `limit`."""
        lapsed: dict[str, Lease] = {}
        while len(lapsed) < limit and self.any_lapsed(now=now):
            _, name = heapq.heappop(self._checks)
            lapsed[name] = self._leases.pop(name)
        return lapsed

    def restore(self, lapsed: dict[str, Lease]) -> None:
        self._leases.update(lapsed)
        for name, lease in lapsed.items():
            self._queue(name, lease)

    def _queue(self, name: str, lease: Lease) -> None:
        lease.checked_at = lease.expires_at
        if lease.ttl:
            heapq.heappush(self._checks, (lease.checked_at, name))
