"""Every background task has an owner, which reports its failure and ends it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from typing import Any, TypeVar

from sova.model.errors import SovaError, StoreUnavailable

T = TypeVar("T")
log = logging.getLogger(__name__)

STRIDE = 16
"""Items of a long job that are dealt with before calls get their turn."""


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Spreads the work on them over passes of the event loop. Others run meanwhile, and must not change `items`."""
    for count, item in enumerate(items, 1):
        yield item
        if not count % STRIDE:
            await asyncio.sleep(0)


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._loop = asyncio.get_running_loop()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    def shielded(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Runs work that must go on to its end even if whoever awaits it is cancelled."""
        return asyncio.shield(self.spawn(work))

    def repeat(self, work: Callable[[], Awaitable[object]], *, every: float) -> None:
        async def loop() -> None:
            while True:
                await asyncio.sleep(every)
                try:
                    await work()
                except StoreUnavailable:
                    continue  # The store reports that itself, once.
                except Exception:
                    log.exception("a periodic job failed, and will be run again")

        self.spawn(loop())

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error is not None and not isinstance(error, SovaError):
            log.error("a background task failed", exc_info=error)

    async def close(self) -> None:
        while tasks := list(self._tasks):
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
