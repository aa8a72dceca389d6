"""Lets each DPoP proof and each signature be used once.

Nonces are held in memory for as long as their proofs are fresh. The store holds only the latest second in which an
accepted proof was made, so it is written about once a second; after a restart, every proof that old is refused.

In a cluster that will not do, since the same proof can reach two nodes at once. There the store holds each digest,
and the requests that arrive while one write is under way share the next.
"""

import asyncio
import hashlib
import math
from collections import Counter, deque
from collections.abc import Callable

from sova.background import Background
from sova.model.call import Caller, Standing
from sova.model.errors import Overloaded
from sova.store.catalog import Catalog
from sova.store.proofs import Proofs

MAX_AGE = 60
"""Seconds for which a proof is fresh, besides the skew."""
MAX_NAMED = 500_000
MAX_STRANGERS = 50_000
CLOCK_MARGIN = 60
"""Seconds by which the clocks of a cluster's nodes may differ."""
_USED = "has been used before; make a new one for each request"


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

    async def outlast_restart(self, made_at: float, *, latest: float, mark: bool) -> None:
        """Without `mark`, it only heeds what a lone node has left in the store."""
        if self._floor is None or (mark and made_at > self._stored):
            async with self._storing:
                if self._floor is None:
                    # A clock that was once far ahead must not shut everyone out.
                    self._floor = self._stored = min(float(await self._catalog.fact(self._fact) or 0), latest)
                if mark and made_at > self._stored:
                    await self._catalog.set_fact(self._fact, str(math.ceil(made_at)))
                    self._stored = math.ceil(made_at)
        if made_at <= self._floor:
            raise Replayed("may have been used before Sova restarted; make a new one")


class _Spending:
    def __init__(self, proofs: Proofs, background: Background) -> None:
        self._proofs, self._background = proofs, background
        self._gathering: tuple[list[bytes], asyncio.Task[set[bytes]]] | None = None
        self._writing = asyncio.Lock()

    async def is_first(self, digest: bytes, seconds: float) -> bool:
        if self._gathering is None:
            digests: list[bytes] = []
            self._gathering = digests, self._background.spawn(self._write(digests, seconds))
        digests, written = self._gathering
        digests.append(digest)
        return digest in await asyncio.shield(written)

    async def _write(self, digests: list[bytes], seconds: float) -> set[bytes]:
        async with self._writing:
            self._gathering = None
            return await self._proofs.spend(digests, seconds)


class Replays:
    """Strangers, whom anyone can invent, have a table of their own."""

    def __init__(
        self, catalog: Catalog, proofs: Proofs | None, clock: Callable[[], float], background: Background
    ) -> None:
        self.skew = 0.0
        self._spending = _Spending(proofs, background) if proofs else None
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
            raise Replayed(_USED)
        table = self._strangers if caller.standing is Standing.STRANGER else self._named
        table.add(digest, caller.owner, until=made_at + MAX_AGE + self.skew, now=now)
        await table.outlast_restart(made_at, latest=now + self.skew, mark=self._spending is None)
        if self._spending:
            if not await self._spending.is_first(digest, MAX_AGE + 2 * self.skew + CLOCK_MARGIN):
                raise Replayed(_USED)
            self.check_age(made_at)  # This process may have been paused until the store forgot it.
