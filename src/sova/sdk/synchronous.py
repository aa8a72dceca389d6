"""`sova.Client`. It runs `sova.AsyncClient` on one thread for the whole process, so the caller may have any loop."""

import asyncio
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack

from sova.protocols.python.blocking import require_own_thread
from sova.sdk.asynchronous import AsyncClient, Reaching
from sova.sdk.events import Event, Reading
from sova.sdk.reader import Reader
from sova.sdk.results import Chunk, Result
from sova.sdk.stream import AsyncStream

T = TypeVar("T")
P = ParamSpec("P")


class _Runner:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # A child has no threads.

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """Ctrl-C ends the wait and its connection. A task that Sova has taken goes on."""
        require_own_thread("use sova.AsyncClient")
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=self._loop.run_forever, name="sova-client", daemon=True).start()
        future = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()


_run = _Runner().run


class _Blocking(Generic[T]):
    """Items cross from the client's thread in batches, because a crossing costs ten times what an item does."""

    def __init__(self, reader: Reader[T]) -> None:
        self._reader, self._items, self._turn = reader, deque[T](), threading.Lock()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        with self._turn:
            if not self._items:
                self._items.extend(_run(self._reader._arrived))
            if not self._items:
                raise StopIteration
            return self._items.popleft()

    def __enter__(self) -> Self:
        _run(self._reader.__aenter__)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._items.clear()
        _run(self._reader.aclose)


class Stream(_Blocking[Chunk]):
    """Chunks, until the task pauses or finishes. Nothing is sent until it is read. Leaving it cancels nothing."""

    _reader: AsyncStream

    @property
    def result(self) -> Result:
        """As far as it has arrived, which may be some chunks beyond the last that was read."""
        return self._reader.result


class Subscription(_Blocking[Event]):
    """Events without end, across breaks and restarts. It begins when it is entered with `with`, or first read."""


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> "Callable[Concatenate[Client, P], T]":
    @functools.wraps(method)
    def run(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> T:
        return _run(lambda: method(self._client, *arguments, **options))

    return run


def _streaming(
    method: Callable[Concatenate[AsyncClient, P], AsyncStream],
) -> "Callable[Concatenate[Client, P], Stream]":
    @functools.wraps(method)
    def run(self: "Client", /, *arguments: P.args, **options: P.kwargs) -> Stream:
        return Stream(method(self._client, *arguments, **options))

    return run


class Client:
    """Finds agents and calls them. What is not given comes from SOVA_URL, SOVA_KEY and so on, or the local node.

    Threads may share it. Within `with`, it keeps its connections. Otherwise nothing needs closing.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, *, on_behalf_of: str = "", **reaching: Unpack[Reaching]
    ) -> None:
        self._client = AsyncClient(url, key, on_behalf_of=on_behalf_of, **reaching)

    def __enter__(self) -> Self:
        _run(self._client.__aenter__)
        return self

    def __exit__(self, *_: object) -> None:
        _run(self._client.__aexit__)

    find = _blocking(AsyncClient.find)
    call = _blocking(AsyncClient.call)
    start = _blocking(AsyncClient.start)
    answer = _blocking(AsyncClient.answer)
    stream = _streaming(AsyncClient.stream)
    watch = _streaming(AsyncClient.watch)
    wait = _blocking(AsyncClient.wait)
    task = _blocking(AsyncClient.task)
    cancel = _blocking(AsyncClient.cancel)
    tasks = _blocking(AsyncClient.tasks)
    upload = _blocking(AsyncClient.upload)
    download = _blocking(AsyncClient.download)
    remove_file = _blocking(AsyncClient.remove_file)
    publish = _blocking(AsyncClient.publish)
    ack = _blocking(AsyncClient.ack)
    retry = _blocking(AsyncClient.retry)

    def subscribe(self, *filters: str, **options: Unpack[Reading]) -> Subscription:
        """The events of the topics that match, like `sensors/+/alarm` or `sensors/#`, in order."""
        return Subscription(self._client.subscribe(*filters, **options))
