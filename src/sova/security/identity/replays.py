"""Lets each DPoP proof and each signature be used once.

Nonces are held in memory for as long as their proofs are fresh. The store holds only the latest second in which an
accepted proof was made, so it is written about once a second; after a restart, every proof that old is refused.
"""

import asyncio
import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable

from sova.model.call import Caller, Standing
from sova.model.errors import Overloaded
from sova.store.catalog import Catalog

MAX_AGE = 60
"""Seconds for which a proof is fresh, besides the skew."""
MAX_NAMED = 500_000
MAX_STRANGERS = 50_000


class Stale(ValueError): ...


class Replayed(ValueError): ...


class _Table:
    def __init__(self, catalog: Catalog, fact: str, size: int) -> None:
        self.seen: set[bytes] = set()
        self._catalog, self._fact, self._size = catalog, fact, size
        self._queue: deque[tuple[float, bytes, str]] = deque()
        self._held: Counter[str] = Counter()
        self._floor: float | None = None
        self._stored = 0.0
        self._storing = asyncio.Lock()

    def add(self, digest: bytes, holder: str, *, until: float, now: float) -> None:
        """Nobody may hold more than is left, so one caller cannot take all the room."""
        while self._queue and self._queue[0][0] < now:
            _, old, whose = self._queue.popleft()
            self.seen.remove(old)
            self._held[whose] -= 1
            if not self._held[whose]:
                del self._held[whose]
        if self._held[holder] >= self._size - len(self.seen):
            raise Overloaded("too many proofs have been used of late for Sova to remember them; slow down")
        self.seen.add(digest)
        self._queue.append((until, digest, holder))
        self._held[holder] += 1

    async def outlast_restart(self, made_at: float, *, latest: float) -> None:
        if self._floor is None or made_at > self._stored:
            async with self._storing:
                if self._floor is None:
                    # A clock that was once far ahead must not shut everyone out.
                    self._floor = self._stored = min(float(await self._catalog.fact(self._fact) or 0), latest)
                if made_at > self._stored:
                    await self._catalog.set_fact(self._fact, str(math.ceil(made_at)))
                    self._stored = math.ceil(made_at)
        if made_at <= self._floor:
            raise Replayed("may have been used before Sova restarted; make a new one")


class Replays:
    """Strangers, whom anyone can invent, have a table of their own."""

    def __init__(self, catalog: Catalog, clock: Callable[[], float]) -> None:
        self.skew = 0.0
        self._clock = clock
        self._named = _Table(catalog, "latest-proof", MAX_NAMED)
        self._strangers = _Table(catalog, "latest-strangers-proof", MAX_STRANGERS)

    def check_age(self, made_at: float) -> None:
        now = self._clock()
        if not now - MAX_AGE - self.skew <= made_at <= now + self.skew:
            raise Stale(f"was not made in the last {MAX_AGE} seconds; check the clock")

    async def spend(self, caller: Caller, nonce: str, made_at: float) -> None:
        """Raises Stale or Replayed, whose text follows the proof's name, or else Unavailable."""
        self.check_age(made_at)
        now, digest = self._clock(), hashlib.blake2s(f"{caller.owner} {nonce}".encode(), digest_size=16).digest()
        if digest in self._named.seen or digest in self._strangers.seen:
            raise Replayed("has been used before; make a new one for each request")
        table = self._strangers if caller.standing is Standing.STRANGER else self._named
        table.add(digest, caller.owner, until=made_at + MAX_AGE + self.skew, now=now)
        await table.outlast_restart(made_at, latest=now + self.skew)
