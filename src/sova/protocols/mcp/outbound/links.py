"""The links that are open. Endpoints come and go with no notice, so the plugin keeps their links and ends them."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from sova.background import Background
from sova.model.errors import Overloaded, Unreachable
from sova.protocols.mcp.outbound.link import Link

SWEEP_INTERVAL = 5.0
FORSAKEN = 30.0
"""Seconds without a probe, after which an endpoint is taken to have been removed or replaced."""


class Key(NamedTuple):
    owner: str
    session: str = ""
    capabilities: bytes = b""
    """A server of the handshake era is told them only once."""


PROBE = Key("")


class Keeper:
    def __init__(self) -> None:
        self.background = Background()
        self.tables: set[Links] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self.background.repeat(self._sweep, every=SWEEP_INTERVAL)

    async def _sweep(self) -> None:
        for table in list(self.tables):
            table.sweep(now=time.monotonic())

    def end(self, link: Link) -> None:
        self._closing.add(task := self.background.spawn(link.close()))
        task.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        if openings := [task for table in self.tables for task in table.clear()]:
            await asyncio.wait(openings)
        if self._closing:
            await asyncio.wait(self._closing)
        await self.background.close()


class Links:
    """One endpoint's."""

    def __init__(self, keeper: Keeper, *, limit: int, idle: float) -> None:
        self.probed_at = time.monotonic()
        self._keeper, self._limit, self._idle = keeper, limit, idle
        self._open: dict[Key, Link] = {}
        self._opening: dict[Key, asyncio.Task[Link]] = {}

    async def get(self, key: Key, connect: Callable[[], Coroutine[Any, Any, Link]]) -> Link:
        """Opening goes on when its caller gives up, so that a server that is slow to start still starts."""
        if (link := self._open.get(key)) and not link.ended:
            return link
        if key not in self._opening:
            self.end(key)
            if key != PROBE:
                self._make_room(key.owner)
            self._keeper.tables.add(self)
            self._opening[key] = self._keeper.background.spawn(self._opened(key, connect))
        opening = self._opening[key]
        await asyncio.wait([opening])
        if opening.cancelled():
            raise Unreachable("its session was ended as it opened")
        return opening.result()

    async def _opened(self, key: Key, connect: Callable[[], Coroutine[Any, Any, Link]]) -> Link:
        try:
            link = self._open[key] = await connect()
            return link
        finally:
            del self._opening[key]

    def of(self, owner: str, session: str | None = None) -> Iterator[tuple[Key, Link]]:
        return (
            (key, it) for key, it in list(self._open.items()) if key.owner == owner and session in (None, key.session)
        )

    def end(self, key: Key) -> None:
        if link := self._open.pop(key, None):
            self._keeper.end(link)

    def _make_room(self, owner: str) -> None:
        """Whoever has the most gives one up. One that is in use is taken only to make the shares more even."""
        shares = Counter(key.owner for key in (*self._open, *self._opening) if key != PROBE)
        if shares.total() < self._limit:
            return
        spare = [
            (not it.ended, -shares[key.owner], it.attached, it.used_at, key)
            for key, it in self._open.items()
            if key != PROBE and not it.busy and (it.ended or not it.attached or shares[key.owner] > shares[owner] + 1)
        ]
        if not spare:
            raise Overloaded(f"all {self._limit} sessions with the server are in use; try again later")
        self.end(min(spare)[-1])

    def sweep(self, *, now: float) -> None:
        forsaken = now - self.probed_at > FORSAKEN
        for key, link in list(self._open.items()):
            link.sweep(now=now)
            idle = key != PROBE and not link.attached and now - link.used_at > self._idle
            if not link.busy and (link.ended or idle or forsaken):
                self.end(key)
        if not (self._open or self._opening):
            self._keeper.tables.discard(self)

    def clear(self) -> list[asyncio.Task[Link]]:
        """Returns the openings that it has cancelled."""
        for key in list(self._open):
            self.end(key)
        return [task for task in self._opening.values() if task.cancel()]
