"""The messages that answer one request: its acknowledgement, its notifications and its last answer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TypeAlias

from aiocoap import ACK, CON, NON, RST, Message

from sova.model.errors import SovaError
from sova.net.coap.blocks import Transfers
from sova.net.coap.door import Admitted
from sova.net.coap.request import Answer, Code, Request
from sova.net.coap.wire import Peer, Wire

Keep: TypeAlias = Callable[[bytes], None]

PIGGYBACK = 0.5
"""Seconds for which an answer may travel in the acknowledgement. A sender retransmits after 2."""
REFRESH = 50.0
"""Seconds after which a notification is repeated. It is fresh for 60, and a silent observer is then dropped."""
FETCH_PATIENCE = 30.0
"""Seconds for which an observer may fetch the blocks of one notification before the next replaces it."""


class Responder:
    def __init__(
        self, wire: Wire, transfers: Transfers, outer: Message, it: Admitted, peer: Peer, keep: Keep | None
    ) -> None:
        """`keep` is given what to answer a copy of the request with: nothing at first, then the acknowledgement."""
        self._wire, self._transfers, self._it, self._peer = wire, transfers, it, peer
        self._keep, self._last_piece = keep or (lambda _: None), outer.opt.block1
        self._keep(b"")
        self._token, self._mid, self._confirmable = outer.token, outer.mid, outer.mtype is CON
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._notifying: asyncio.Lock | None = None
        self._latest: Answer | None = None
        self._notified_at, self._order = 0.0, 0
        self.acknowledged = False
        self.request: Request | None = None
        self.task: asyncio.Task[None] | None = None
        """While its route is at work."""
        self.ending: SovaError | None = None

    def start(self, request: Request) -> None:
        self.request, self.task = request, asyncio.current_task()
        self._timer = self._loop.call_later(PIGGYBACK, self._acknowledge)

    def _acknowledge(self) -> None:
        self.acknowledged = True
        if self._confirmable:
            self._keep(self._wire.signal(ACK, self._mid, self._peer))

    def end(self, error: SovaError | None = None) -> None:
        """Cancels the route. With an error, that is the last answer."""
        task, self.task = self.task, None
        if task is not None:
            self.ending = error
            task.cancel()

    def stop(self) -> None:
        self.task = None
        if self._timer is not None:
            self._timer.cancel()

    async def notify(self, answer: Answer) -> None:
        self._notifying = self._notifying or asyncio.Lock()
        async with self._notifying:
            if self._latest is not None and self.request and self.request.confirm:
                await self.request.confirm()
            self._latest, self._notified_at = answer, self._loop.time()
            message, download = self._transfers.first_block(answer, self._it, self._peer, self._notified_at)
            if not await self.send(message, notifies=True):
                self.end()
                await asyncio.sleep(0)  # Where the route's own cancellation strikes.
            elif download is not None:
                with suppress(TimeoutError):
                    async with asyncio.timeout(FETCH_PATIENCE):
                        await download.fetched.wait()

    def stale(self, now: float) -> Answer | None:
        """The notification that is due to be repeated."""
        is_idle = self._notifying is not None and not self._notifying.locked()
        return self._latest if is_idle and now - self._notified_at >= REFRESH else None

    async def finish(self, answer: Answer) -> None:
        if answer.code == Code.CONTENT and answer.max_age is None:
            answer = answer._replace(max_age=0)
        message, _ = self._transfers.first_block(answer, self._it, self._peer, self._loop.time())
        if answer.ok and self._it.message.opt.block1:
            message.opt.block1 = self._it.message.opt.block1
        await self.send(message)

    async def send(self, message: Message, *, notifies: bool = False) -> bool:
        """False if the other side rejects it, or is gone."""
        it = self._it
        if it.context is not None:
            if notifies and it.binding is not None:
                # The first has a Partial IV too, or aiocoap would take the large ones that follow for older.
                message.opt.observe, it.binding.can_reuse_nonce = 0, False
            message, _ = await it.context.seal(message, it.binding)
            if self._last_piece is not None:
                message.opt.block1 = self._last_piece
        if notifies:
            # From the clock, so that it goes on rising for an observer that registers again (RFC 7641, 4.4).
            self._order = max(self._order + 1, int(self._loop.time() * 32_768))
            message.opt.observe = self._order & 0xFFFFFF
        message.token = self._token
        if self._timer is not None:
            self._timer.cancel()
        if self.acknowledged and (self._confirmable or it.message.opt.observe == 0):
            with suppress(TimeoutError):
                return (await self._wire.deliver(message, self._peer)).mtype is not RST
            return False
        self.acknowledged = True
        if self._confirmable:
            self._keep(self._wire.send(message, ACK, self._peer, self._mid))
        else:
            self._wire.send(message, NON, self._peer)
        return True
