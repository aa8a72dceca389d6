"""What a Thing pushes, for a reader that must also wake while nothing comes."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any, Self

from msgspec import UNSET

from sova.background import Background
from sova.exchange.exchange import HEARTBEAT
from sova.model.errors import AgentLost, Overloaded, ShuttingDown, SovaError

MAX_UNREAD = 256


class Tap:
    """Its source yields UNSET once it is subscribed, and then each value. Use it in a `with` block."""

    def __init__(self, source: AsyncGenerator[Any, None], background: Background) -> None:
        self._unread: deque[Any] = deque()
        self._news, self._subscribed = asyncio.Event(), asyncio.Event()
        self._end: SovaError | None = None
        self.pump = background.spawn(self._pump(source))
        self.pump.add_done_callback(self._on_end)

    async def _pump(self, source: AsyncGenerator[Any, None]) -> None:
        async with aclosing(source):
            async for value in source:
                self._subscribed.set()
                if value is not UNSET:
                    await self._keep(value)
        raise AgentLost("the thing ended the subscription; subscribe again")

    async def _keep(self, value: Any) -> None:
        if len(self._unread) >= MAX_UNREAD:
            raise Overloaded("the subscriber has fallen too far behind; read the thing's topic instead")
        self._unread.append(value)
        self._news.set()
        await asyncio.sleep(0)  # The reader gets its turn during a burst.

    def _on_end(self, pump: asyncio.Task[None]) -> None:
        cause = ShuttingDown("Sova is restarting; subscribe again") if pump.cancelled() else pump.exception()
        self._end = cause if isinstance(cause, SovaError) else SovaError("Sova failed to follow the thing")
        self._news.set()
        self._subscribed.set()

    async def subscribed(self) -> None:
        """Raises what kept it from that."""
        await self._subscribed.wait()
        if self._end is not None and not self._unread:
            raise self._end

    async def next(self) -> Any:
        """UNSET is a heartbeat. At the end it raises the cause."""
        if not self._unread and self._end is None:
            self._news.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT):
                    await self._news.wait()
        if self._unread:
            return self._unread.popleft()
        if self._end is not None:
            raise self._end
        return UNSET

    def close(self) -> None:
        self.pump.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
