"""Holds back the lower slices when the gateway itself is the bottleneck.

An event loop has no priorities: a call takes a dozen passes of the loop, and each lasts as long as all the work that
is ready. So the way to keep one call quick is to keep the passes short. Requests below the highest priority are let
in one to a pass, before their bodies are read, and hardly at all while the store is behind, since all that one commit
holds wakes in one pass. An idle loop passes in microseconds, and then nobody waits.
"""

import asyncio
from collections.abc import Callable

from sova.infrastructure.rota import Rota
from sova.infrastructure.slices import Slice

PER_PASS = 1
STORE_POLL = 0.001
SPARE_EVERY = 16
"""One turn in this many goes to the lower priorities that wait, each in its turn, so that none starves."""
MAX_SHUT = 0.25
"""Seconds. While the store stays behind, a few still enter this often: they may have come to see what is wrong."""
MAX_HELD = 10_000
"""For each slice. Each is an open connection."""
MAX_WAIT = 10.0


class Turnstile:
    def __init__(self, store_is_behind: Callable[[], bool]) -> None:
        self.held: dict[Slice, int] = {}
        self._store_is_behind = store_is_behind
        self._loop = asyncio.get_running_loop()
        self._rotas: dict[int, Rota[tuple[str, asyncio.Future[None]]]] = {}
        """By level. None is empty."""
        self._room = PER_PASS
        self._turns = 0
        self._opened_at = 0.0
        self._ticking = False

    async def enter(self, its: Slice, caller: str) -> None:
        """For a slice below the highest. Raises Overloaded if the request's turn does not come in time."""
        if not self._ticking:
            self._ticking, self._opened_at = True, self._loop.time()
            self._loop.call_soon(self._tick)
        if self._room and not self._rotas and not self._store_is_behind():
            self._room -= 1
            return
        if self.held.get(its, 0) >= MAX_HELD:
            raise its.refusal("gateway", "the gateway is busy")
        level, waiter = its.level, (caller, self._loop.create_future())
        self._rotas.setdefault(level, Rota()).add(caller, waiter)
        self.held[its] = self.held.get(its, 0) + 1
        try:
            async with asyncio.timeout(its.patience(MAX_WAIT)):
                await waiter[1]
        except TimeoutError:
            raise its.refusal("gateway", "the gateway is busy") from None
        finally:
            self.held[its] -= 1

    def _tick(self) -> None:
        self._room = PER_PASS
        if self._rotas and self._store_is_behind() and self._loop.time() < self._opened_at + MAX_SHUT:
            self._loop.call_later(STORE_POLL, self._tick)
            return
        self._opened_at = self._loop.time()
        while self._rotas and self._room:
            self._let_one_in()
        self._ticking = self._room < PER_PASS
        if self._ticking:
            self._loop.call_soon(self._tick)

    def _let_one_in(self) -> None:
        self._turns += 1
        level, *lower = sorted(self._rotas)
        if lower and not self._turns % SPARE_EVERY:
            level = lower[self._turns // SPARE_EVERY % len(lower)]
        rota = self._rotas[level]
        caller, turn = waiter = rota.next({})
        rota.remove(caller, waiter, served=not turn.done())
        if not rota:
            del self._rotas[level]
        if not turn.done():  # Otherwise it has given up.
            turn.set_result(None)
            self._room -= 1
