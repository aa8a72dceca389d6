"""What a task's stream and a subscription share."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, Self, TypeAlias, TypeVar

from sova.sdk.client import Sova

T = TypeVar("T")
Connect: TypeAlias = Callable[[], AbstractAsyncContextManager[Sova]]


class Reader(Generic[T]):
    """Reads a generator that gives at least one step for each of Sova's events. A step of None has no item."""

    def __init__(self, steps: AsyncGenerator[T | None, None], interrupted: str) -> None:
        self._steps, self._interrupted = steps, interrupted
        self._reading = asyncio.Lock()
        """A read that Ctrl-C has cancelled may still be unwinding when the reader is closed."""
        self._begun = self._broken = False
        self._sova: Sova | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while (item := await self._step()) is None:
            pass
        return item

    async def _step(self) -> T | None:
        async with self._reading:
            if self._broken:  # To end here would look as if there were no more.
                raise RuntimeError(self._interrupted)
            try:
                self._begun = True
                return await anext(self._steps)
            except BaseException as error:
                self._broken = not isinstance(error, StopAsyncIteration)
                raise

    async def _arrived(self) -> list[T]:
        """The next item and those that came with it, or none at the end. The last event may be an error, and waits."""
        items = []
        try:
            items.append(await anext(self))
            while self._sova and self._sova.backlog > 1:
                if (item := await self._step()) is not None:
                    items.append(item)
        except StopAsyncIteration:
            pass
        return items

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        async with self._reading:
            await self._steps.aclose()
