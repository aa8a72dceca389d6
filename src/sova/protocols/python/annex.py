"""The event loop of hosted async functions. It has a thread of its own, so that one which blocks holds up no node.

They all share it, because a lock or a client that their modules share works on one loop only.
"""

import asyncio
import concurrent.futures
import threading
from contextlib import suppress


class Annex:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._closing = asyncio.Event()
        self._closed = concurrent.futures.Future[None]()

    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            loop = self._loop = asyncio.new_event_loop()
            threading.Thread(target=self._run, args=(loop,), name="sova-agents", daemon=True).start()
        return self._loop

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            asyncio.set_event_loop(loop)
            while not self._closing.is_set():
                with suppress(SystemExit, KeyboardInterrupt):  # From a task that a function has started.
                    runner.run(self._closing.wait())
        self._closed.set_result(None)

    async def close(self, patience: float) -> None:
        """Cancels the tasks that functions have left running, and lets them clean up."""
        if self._loop is not None and not self._closing.is_set():
            self._loop.call_soon_threadsafe(self._closing.set)
            await asyncio.wait([asyncio.wrap_future(self._closed)], timeout=patience)
