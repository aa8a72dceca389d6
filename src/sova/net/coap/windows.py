"""OSCORE's replay windows, as the nodes of a cluster share them. Each node has its own too, which is asked first."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeAlias

Read: TypeAlias = Callable[[str], Awaitable[str | None]]
Swap: TypeAlias = Callable[[str, str | None, str], Awaitable[bool]]
"""Given a name, the stored text as it is thought to be, and a new one. Says whether it was so, and is replaced."""

WINDOW = 1024
"""Sequence numbers. RFC 8613's 32 would refuse the retransmissions of a caller that sends many at once."""


def struck(number: int, window: str | None) -> str | None:
    """The window with that number used. None if it has been, or is too old to tell."""
    top, used = (int(it, 16) for it in (window or "0 0").split())
    if number > top:
        top, used = number, (used << min(number - top, WINDOW)) % (1 << WINDOW)
    if top - number >= WINDOW or used >> (top - number) & 1:
        return None
    return f"{top:x} {used | 1 << (top - number):x}"


class Windows:
    def __init__(self, read: Read, swap: Swap) -> None:
        self._read, self._swap = read, swap
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._last: dict[str, str | None] = {}
        """Like the locks, one for each OSCORE caller in the config."""

    async def strike(self, recipient_key: bytes, number: int) -> bool:
        """True for one node, once. A caller's requests keep their order. Raises StoreUnavailable."""
        name = f"oscore-window-{hashlib.sha256(recipient_key).hexdigest()[:32]}"
        async with self._turns[name]:
            while window := struck(number, self._last.get(name)):
                if await self._swap(name, self._last.get(name), window):
                    self._last[name] = window
                    return True
                self._last[name] = await self._read(name)
        return False
