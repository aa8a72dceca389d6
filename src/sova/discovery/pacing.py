"""Keeping discovery's work out of the way of calls."""

import asyncio
import gc
import heapq
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Generic, TypeVar

from sova.model.errors import Overloaded

T = TypeVar("T")

READS_AT_ONCE, MAX_OPEN_READS = 2, 256
RUN = 1000
"""Items that are sorted without letting another thread run."""
SWITCH_INTERVAL = 0.0002
"""Seconds. A call waits this long for a busy thread at each system call that it makes. Python's own is 0.005."""
THRESHOLDS = (5_000, 2, 10_000)
"""The collector's: its young passes are short, and a full one, which takes a second at 100,000 agents, is put off."""


class Turns:
    """For requests that need no key. A few are worked on, more wait, and the rest are refused."""

    def __init__(self, at_once: int = READS_AT_ONCE, most: int = MAX_OPEN_READS) -> None:
        self.working, self._most, self._room = asyncio.Semaphore(at_once), most, most

    @contextmanager
    def opened(self) -> Iterator[None]:
        if not self._room:
            raise Overloaded(f"too many requests like this are under way, {self._most} in all; try again later")
        self._room -= 1
        try:
            yield
        finally:
            self._room += 1

    @asynccontextmanager
    async def taken(self) -> AsyncIterator[None]:
        """Respond only after it, since a client may be slow to read."""
        with self.opened():
            async with self.working:
                yield


class _Tuning(Generic[T]):
    """Of the whole process, so the first to need it makes it, and the last puts back what was there."""

    def __init__(self, read: Callable[[], T], write: Callable[[T], None], value: T) -> None:
        self._read, self._write, self._value, self._users = read, write, value, 0

    def __enter__(self) -> None:
        if not self._users:
            self._usual = self._read()
            self._write(self._value)
            self._made = self._read()
        self._users += 1

    def __exit__(self, *_: object) -> None:
        self._users -= 1
        if not self._users and self._read() == self._made:  # A node that is starting makes its own meanwhile.
            self._write(self._usual)


quick_switching = _Tuning(sys.getswitchinterval, sys.setswitchinterval, SWITCH_INTERVAL)
"""For as long as a thread computes."""
light_collecting = _Tuning(gc.get_threshold, lambda it: gc.set_threshold(*it), THRESHOLDS)
"""For as long as very many objects are held for a while."""


def in_order(items: list[T], key: Callable[[T], Any]) -> Iterator[T]:
    """As `sorted`, which would hold every other thread up until it was done."""
    return heapq.merge(*(sorted(items[it : it + RUN], key=key) for it in range(0, len(items), RUN)), key=key)


def release(*collections: list[Any] | dict[Any, Any]) -> None:
    """Empties them. Dropping one whole would hold every other thread up until all that is in it was freed."""
    for it in collections:
        drop = it.popitem if isinstance(it, dict) else it.pop
        while it:
            drop()
