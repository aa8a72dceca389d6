"""Threads that work for the event loop.

A ThreadPoolExecutor wraps each job in two futures and three locks, which cost a lone call a tenth of its time.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
_Job: TypeAlias = tuple[Callable[[], Any], asyncio.Future[Any]]


class Threads:
    def __init__(self, count: int, name: str) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads = [threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def run(self, work: Callable[[], T]) -> asyncio.Future[T]:
        """Jobs start in order. One that is cancelled before it starts is left out."""
        if not self._threads:
            raise RuntimeError("the store has been closed")
        done = asyncio.get_running_loop().create_future()
        self._jobs.put((work, done))
        return done

    async def close(self) -> None:
        """Returns when the jobs in hand have ended."""
        threads, self._threads = self._threads, []
        for _ in threads:
            self._jobs.put(None)
        for thread in threads:
            await asyncio.to_thread(thread.join)

    def _serve(self) -> None:
        while job := self._jobs.get():
            _do(*job)
            del job  # It may hold megabytes, and the next may be long in coming.


def _do(work: Callable[[], T], done: asyncio.Future[T]) -> None:
    if done.cancelled():
        return
    result: T | None = None
    failure: BaseException | None = None
    try:
        result = work()
    except StopIteration:  # A future refuses it, and would never end.
        failure = RuntimeError("a job of the store's raised StopIteration")
    except BaseException as error:  # noqa: BLE001 - whoever waits for the job is told
        failure = error
    with suppress(RuntimeError):  # The loop has been closed.
        done.get_loop().call_soon_threadsafe(_settle, done, result, failure)


def _settle(done: asyncio.Future[Any], result: object, failure: BaseException | None) -> None:
    if done.cancelled():
        return
    if failure is None:
        done.set_result(result)
    else:
        done.set_exception(failure)
