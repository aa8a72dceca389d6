"""Following the public agents, for a mechanism that announces a few of them."""

import asyncio
import functools
import logging
import time
from collections.abc import Collection
from contextlib import aclosing, suppress

from sova.directory.listings import Listing
from sova.discovery.window import WORLD, Window
from sova.model.errors import CursorExpired

log = logging.getLogger(__name__)

MAX_EXAMINED = 5000
"""Public entries looked at in search of those that can be called."""
SETTLE, MAX_SETTLE = 0.1, 5.0
"""Seconds. Changes come in bursts, and a round that took long is followed by as long a rest."""
GLANCE = 2.0
"""Seconds between looks at the settings, of which the feed tells nothing."""
NEWS = ("added", "updated", "expired", "removed")


@functools.cache
def _warn_once(where: str, most: int) -> None:
    problem = "%s holds only the first %d public agents that Sova can call, among the first %d by name"
    log.warning(f"{problem}; the catalogues list all", where, most, MAX_EXAMINED)


async def reachable(window: Window, most: int, where: str) -> list[Listing]:
    """The first public agents, by name, that have an address at Sova."""
    found, examined = list[Listing](), 0
    async with aclosing(window.public()) as listings:
        async for it in listings:
            if (examined := examined + 1) > MAX_EXAMINED or (it.callable and len(found) == most):
                _warn_once(where, most)
                break
            found += [it] if it.callable else []
    return found


class Watch:
    """Mark, read the directory, and then wait: no change falls in between."""

    def __init__(self, window: Window, kinds: Collection[str] = NEWS) -> None:
        self._window, self._kinds = window, kinds

    def _settings(self) -> object:
        return self._window.site.public_url, self._window.site.gate.needs_key, set(self._window.serving)

    async def mark(self) -> None:
        self._marked_at = time.monotonic()
        self._marked, self._cursor = self._settings(), await self._window.directory.registry.feed.latest()

    async def changed(self, timeout: float) -> bool:
        now = time.monotonic()
        deadline, rested_at = now + timeout, now + min(now - self._marked_at, MAX_SETTLE)
        with suppress(CursorExpired):
            while self._marked == self._settings():
                if (left := deadline - time.monotonic()) <= 0:
                    return False
                batch = await self._window.directory.listings.changes(self._cursor, 1000, WORLD, wait=min(left, GLANCE))
                self._cursor = batch.cursor
                if any(it.kind in self._kinds for it in batch.changes):
                    break
        await asyncio.sleep(max(SETTLE, rested_at - time.monotonic()))
        return True
