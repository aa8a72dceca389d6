"""Where the bytes of files lie."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from typing import Protocol, TypeAlias

from sova.store.files.index import FileRecord

Chunks: TypeAlias = AsyncIterator[bytes]


class Place(Protocol):
    """Its methods raise StorageFull or StoreUnavailable."""

    name: str
    """As rows have it."""
    memory: int
    """Bytes that one upload may hold at a time."""

    async def write(self, record: FileRecord, chunks: Chunks, begun: Callable[[str], Awaitable[None]]) -> None:
        """Returns once all is durable. `begun` records what `remove` needs as the row's `upload`."""

    def read(self, record: FileRecord, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        """Exactly those bytes, or an error."""

    async def remove(self, record: FileRecord) -> None:
        """Whole, unfinished or absent."""


async def blocks(chunks: Chunks, size: int) -> AsyncIterator[bytes]:
    """Each of just that size, but the last, which is shorter and may be empty."""
    held: list[memoryview] = []
    room = size
    async for chunk in chunks:
        rest = memoryview(chunk)
        while len(rest) >= room:
            block, held, rest, room = b"".join((*held, rest[:room])), [], rest[room:], size
            yield block
        held.append(rest)
        room -= len(rest)
        if len(held) > 1024:  # A view takes 200 bytes, and a sender may send one byte at a time.
            held = [memoryview(b"".join(held))]
    yield b"".join(held)
