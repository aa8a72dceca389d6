"""A session with one agent, shared by all its calls.

SLIM reports no lost peer: a call to one just waits, and then fails without saying whether it arrived. So a line asks
for a method that no agent has, which the agent's library refuses without running anything. It does that before a call
if the agent has been quiet, and during one that is. A line that gets no refusal is broken for good.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Mapping
from datetime import timedelta
from typing import Any, TypeVar

import grpc
import slim_bindings as slim

from sova.background import Background
from sova.model.errors import OutcomeUnknown, SovaError, UnknownMethod
from sova.protocols.a2a.outbound.grpc import read_status
from sova.protocols.a2a.slim.link import FAREWELL, App, briefly, native
from sova.protocols.slim import SlimName

T = TypeVar("T")

FRESH = 1.0
"""Seconds after its last word for which an agent is taken to be there."""
QUIET = 4.0
"""Seconds of silence in a call after which the agent is asked whether it is."""
_LOCAL = ("Failed to", "Session closed", "Session creation", "Send task", "No response")
"""How the library's own errors begin. They have the code of an agent's, INTERNAL."""
_LOST = "the agent stopped answering over SLIM"


class Line:
    def __init__(self, app: App, name: SlimName, patience: float, work: Background) -> None:
        self.app, self.broken = app, False
        self._channel = slim.Channel.new_with_connection(app.native, native(name), app.connection)
        self._patience, self._work, self._heard_at = patience, work, -FRESH
        self._waits: set[asyncio.Timeout] = set()
        self._watching: asyncio.Task[None] | None = None

    @property
    def fresh(self) -> bool:
        return not self.broken and time.monotonic() < self._heard_at + FRESH

    async def answers(self, patience: float) -> bool:
        try:
            await self._channel.call_unary_async("sova", "Ping", b"", timedelta(seconds=patience), None)
        except slim.RpcError as error:
            if not isinstance(_translated(error), UnknownMethod):
                self.cut()
                return False
        except asyncio.CancelledError:
            if self._heard_at < 0:  # It never opened, and its invitation would still be repeated.
                self.cut()
            raise
        self._heard_at = time.monotonic()
        return not self.broken

    def cut(self) -> None:
        if not self.broken:
            self.broken = True
            for wait in self._waits:
                wait.reschedule(0)
            self._work.spawn(self.close())

    async def close(self) -> None:
        await briefly(self._channel.close_async(timedelta(seconds=FAREWELL)))

    async def call(
        self, service: str, method: str, request: bytes, metadata: Mapping[str, str], seconds: float, *, streams: bool
    ) -> AsyncGenerator[bytes, None]:
        ask = service, method, request, timedelta(seconds=seconds), dict(metadata)
        try:
            if not streams:
                yield await self._hear(self._channel.call_unary_async(*ask))
                return
            reader = await self._channel.call_unary_stream_async(*ask)
            item: Any
            while not (item := await self._hear(reader.next_async())).is_end():
                if item.is_error():
                    raise item[0]
                yield item[0]
        except slim.RpcError as error:
            raise _translated(error) from None

    async def _hear(self, answer: Awaitable[T]) -> T:
        if self._watching is None or self._watching.done():
            self._watching = self._work.spawn(self._watch())
        try:
            async with asyncio.timeout(0 if self.broken else None) as wait:
                self._waits.add(wait)
                try:
                    heard = await answer
                finally:
                    self._waits.discard(wait)
        except TimeoutError:
            raise OutcomeUnknown(_LOST) from None
        if type(heard) is bytes or heard.is_data():  # type: ignore[attr-defined]
            self._heard_at = time.monotonic()
        return heard

    async def _watch(self) -> None:
        while not self.broken:
            await asyncio.sleep(QUIET / 4)
            if not self._waits:
                return
            if time.monotonic() >= self._heard_at + QUIET:
                await self.answers(self._patience)


def _translated(error: Any) -> SovaError:
    if error.code is slim.RpcCode.INTERNAL and error.message.startswith(_LOCAL):
        return OutcomeUnknown(_LOST)
    return read_status(grpc.StatusCode[error.code.name], error.message, error.details or b"")
