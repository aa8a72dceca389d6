"""One message a line."""

import asyncio
import sys
import threading
from collections.abc import AsyncIterator
from concurrent.futures import CancelledError
from contextlib import suppress

from sova.model.json import MAX_REQUEST_BYTES

_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")


async def lines() -> AsyncIterator[bytes]:
    """One that is too long comes cut, just past the limit. A thread reads, since the loop cannot watch a file."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue[bytes](1)

    def put(line: bytes) -> None:
        asyncio.run_coroutine_threadsafe(queue.put(line), loop).result()

    def read() -> None:
        # Not sys.stdin itself, whose lock the interpreter needs in order to exit.
        with suppress(RuntimeError, CancelledError):  # The loop has ended.
            with suppress(OSError), open(sys.stdin.fileno(), "rb", closefd=False) as file:
                while line := file.readline(MAX_REQUEST_BYTES + 1):
                    rest = line
                    while rest and not rest.endswith(b"\n"):
                        rest = file.readline(MAX_REQUEST_BYTES)
                    put(line)
            put(b"")

    threading.Thread(target=read, daemon=True).start()
    while line := await queue.get():
        if len(line) > MAX_REQUEST_BYTES or not line.isspace():
            yield line


def write(message: bytes) -> None:
    """Blocks while the host does not read, which holds back Sova's streams too. In JSON a line break is only space."""
    with suppress(BrokenPipeError):  # The host has gone, so its input ends next.
        sys.stdout.buffer.write(message.translate(_ONE_LINE) + b"\n")
        sys.stdout.flush()
