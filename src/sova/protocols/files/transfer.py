"""Moves a file's bytes over one request, a block at a time."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias

from sova.model.errors import InvalidRequest, TooLarge
from sova.model.files import BLOCK
from sova.net.asgi import STALL_TIMEOUT, Headers, HttpRequest
from sova.net.compression import MAX_ON_LOOP, Expander

Pause: TypeAlias = Callable[[], Awaitable[None]]
"""Comes between blocks. It waits while higher slices need the gateway, and raises if the transfer may not go on."""

MAX_WRITE = 256 * 1024
"""The client has STALL_TIMEOUT to read this much, which a link of 35 kbit/s does."""
MAX_RATIO = 1100
"""Of a compressed upload, past its first blocks. gzip cannot exceed it, and zstd could fill a quota from one packet."""
_GRACE = 16 * BLOCK


async def received(request: HttpRequest, pause: Pause) -> AsyncIterator[bytes]:
    if request.peeked:
        yield await request.raw_body()
        return
    unpaused = 0
    while True:
        try:
            async with asyncio.timeout(STALL_TIMEOUT):
                message = await request.receive()
        except TimeoutError:
            raise InvalidRequest("the body stopped arriving") from None
        if message["type"] == "http.disconnect":
            raise InvalidRequest("the connection closed before the body was complete")
        unpaused += len(message["body"])
        if unpaused >= BLOCK or not message["more_body"]:
            unpaused = 0
            await pause()
        yield message["body"]
        if not message["more_body"]:
            return


async def expanded(chunks: AsyncIterator[bytes], expander: Expander) -> AsyncIterator[bytes]:
    taken = given = 0
    async for chunk in chunks:
        taken += len(chunk)
        blocks = (it for at in range(0, len(chunk), MAX_ON_LOOP) for it in expander.feed(chunk[at : at + MAX_ON_LOOP]))
        while block := await asyncio.to_thread(next, blocks, b""):
            if (given := given + len(block)) > _GRACE + MAX_RATIO * taken:
                raise TooLarge(f"the body expands over {MAX_RATIO:,} times; send it in gzip, or as it is")
            yield block
        yield b""  # However little comes of it, the upload is alive.
    expander.finish()


async def send(
    request: HttpRequest, status: int, headers: Headers, blocks: AsyncGenerator[bytes, None], pause: Pause
) -> None:
    """A file that cannot be opened is still an error with a status. Later trouble closes the connection early."""
    async with aclosing(blocks):
        block = await anext(blocks, b"")
        await request.start(status, headers)
        gone, unpaused = asyncio.ensure_future(request.disconnected()), 0
        try:
            while block and not gone.done():
                for at in range(0, len(block), MAX_WRITE):
                    await _write(request, block[at : at + MAX_WRITE], more=True)
                if (unpaused := unpaused + len(block)) >= BLOCK:
                    unpaused = 0
                    await pause()
                block = await anext(blocks, b"")
            await _write(request, b"", more=False)
        except TimeoutError:
            return  # The server closes a connection whose response was left unfinished.
        finally:
            gone.cancel()


async def _write(request: HttpRequest, data: bytes, *, more: bool) -> None:
    async with asyncio.timeout(STALL_TIMEOUT):
        await request.send({"type": "http.response.body", "body": data, "more_body": more})
