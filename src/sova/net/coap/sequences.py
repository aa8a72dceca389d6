"""OSCORE's sender sequence numbers. Using one twice would give away the key stream.

They are reserved in the store, a range at a time, before any is used (RFC 8613, B.1.1). A range never starts below a
floor that rises with the clock, so a store that is wiped or restored does not start over.
"""

import asyncio
import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias
from weakref import WeakValueDictionary

Advance: TypeAlias = Callable[[str, int, int], Awaitable[int]]
"""Given a counter's name, a floor and a step, raises it to the floor, adds the step durably, and returns the sum."""

RANGE = 1024
_EPOCH = 1_767_225_600
_PER_SECOND = 128
"""From 2026, this takes 136 years to reach half of the 2**40 numbers that there are."""


class Sequence:
    def __init__(self, name: str, advance: Advance, clock: Callable[[], float]) -> None:
        self._name, self._advance, self._clock = name, advance, clock
        self._next = self._end = 0
        self._reserving = asyncio.Lock()

    async def take(self) -> int:
        """Raises StoreUnavailable."""
        while self._next == self._end:
            async with self._reserving:
                if self._next == self._end:
                    floor = min(max(0, int((self._clock() - _EPOCH) * _PER_SECOND)), 2**39)
                    self._end = await self._advance(self._name, floor, RANGE)
                    self._next = self._end - RANGE
        self._next += 1
        return self._next - 1


class Sequences:
    def __init__(self, advance: Advance, clock: Callable[[], float] = time.time) -> None:
        self._advance, self._clock = advance, clock
        self._used: WeakValueDictionary[str, Sequence] = WeakValueDictionary()

    def of(self, sender_key: bytes) -> Sequence:
        """One for each key, whichever callers and agents share it."""
        name = f"oscore-{hashlib.sha256(sender_key).hexdigest()[:32]}"
        return self._used.setdefault(name, Sequence(name, self._advance, self._clock))
