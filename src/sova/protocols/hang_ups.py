"""Callers that wait on their connection, and have no other way to say stop than to hang up."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from sova.background import Background
from sova.exchange.exchange import Exchange
from sova.exchange.run import Run
from sova.model.errors import SovaError
from sova.model.lifecycle import SETTLED
from sova.model.task import Turn
from sova.net.asgi import HttpRequest

WATCH_AFTER = 0.25
"""Seconds. Watching for a hang-up takes a task, which a quicker call is spared."""


class HangUps:
    """Cancels the task of a caller that has left, unless its `Idempotency-Key` says that it may come back."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._background = exchange, Background()

    @contextmanager
    def watched(self, request: HttpRequest, run: Run, on_gone: Callable[[], None] = lambda: None) -> Iterator[None]:
        if "idempotency-key" in request.headers or run.record.state in SETTLED:
            yield
            return
        timer = asyncio.get_running_loop().call_later(WATCH_AFTER, self._watch, request, run, len(run.log), on_gone)
        try:
            yield
        finally:
            if run.record.state in SETTLED or run.put_off:
                timer.cancel()

    def _watch(self, request: HttpRequest, run: Run, position: int, on_gone: Callable[[], None]) -> None:
        if not run.runs.halted:
            self._background.spawn(self._cancel_when_gone(request, run, position, on_gone))

    async def _cancel_when_gone(
        self, request: HttpRequest, run: Run, position: int, on_gone: Callable[[], None]
    ) -> None:
        await request.disconnected()
        over = run.record.state in SETTLED or run.put_off or run.runs.halted
        if over or any(type(it.event) is Turn for it in run.log[position:]):
            return
        on_gone()
        if run.sender is not None:
            with suppress(SovaError):  # Nobody is left to tell.
                await self._exchange.cancel(run.sender, run)

    async def close(self) -> None:
        await self._background.close()
