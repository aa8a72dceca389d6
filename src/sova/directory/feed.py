"""The change feed: what has happened to entries, in order."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

from sova.model.errors import CursorExpired
from sova.store.entries import Entries
from sova.store.records import ChangeRecord, Kind

CHANGES_KEPT = 1_000_000
"""About 60 MB."""


def change(name: str, kind: Kind, visibility: str, earlier_visibility: str = "") -> ChangeRecord:
    return ChangeRecord(0, time.time(), name, kind, visibility, earlier_visibility or visibility)


class Batch(NamedTuple):
    changes: list[ChangeRecord]
    cursor: int
    """Past any changes that the caller may not see."""
    more: bool


class Feed:
    def __init__(self, entries: Entries) -> None:
        self.closed = False
        self.announced_at = 0.0
        self._entries = entries
        self._news = asyncio.Event()

    async def latest(self) -> int:
        return (await self._entries.span())[1]

    async def read(self, cursor: int | None, limit: int, *, wait: float = 0) -> Batch:
        """What followed the cursor or, with none, the oldest changes that are kept. Raises CursorExpired."""
        news = self._news
        found = await self._entries.changes(cursor or 0, limit)
        if wait and not found:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await news.wait()
                found = await self._entries.changes(cursor or 0, limit)
        oldest, latest = await self._entries.span()  # Afterwards, so that a purge in between is noticed.
        if cursor is not None and not oldest <= cursor <= latest:
            why = "is too old: changes after it have been dropped" if cursor < oldest else "is not from this directory"
            raise CursorExpired(f"the cursor {why}; list /api/agents again, and follow from its `changes_cursor`")
        reached = found[-1].number if found else cursor or 0
        return Batch(found, reached, reached < latest)

    def announce(self) -> None:
        """Wakes those who wait."""
        self.announced_at = time.monotonic()
        self._news.set()
        self._news = asyncio.Event()

    def close(self) -> None:
        self.closed = True
        self.announce()
