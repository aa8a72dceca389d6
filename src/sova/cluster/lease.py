"""The thread that keeps a node's lease, on a connection of its own, so that no busy loop or full pool can lose it.

Whatever else is said on that connection goes through here too. The event loop is told each view in order, and
only then the results of the statements before it, so what a node believes never goes back in time.
"""

import asyncio
import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from sova.cluster.cluster import Timing
from sova.model.errors import ConfigError, StoreUnavailable
from sova.model.ids import new_id
from sova.store.membership import Membership, View
from sova.store.postgresql import Server
from sova.store.records import OUTAGE

T = TypeVar("T")

MAX_STALL = 30.0
"""Seconds. A node whose event loop is stuck for longer lets its lease go, so that its tasks move."""
MAX_PAYLOADS = 256
_Errand = tuple[Callable[[Membership], Any], asyncio.Future[Any]]


class Lease:
    def __init__(
        self, server: Server, timing: Timing, see: Callable[[View], None], hear: Callable[[list[str]], None]
    ) -> None:
        self.good_until = 0.0
        """On the monotonic clock, counted from before the renewal was sent."""
        self.loop_seen_at = time.monotonic()
        self.draining, self.about = False, "{}"
        self.problem = ""
        """Why the last attempt failed."""
        self._server, self._timing, self._see, self._hear = server, timing, see, hear
        self._loop = asyncio.get_running_loop()
        self._name = f"sova lease {new_id()}"
        self._errands: deque[_Errand] = deque()
        self._payloads: deque[str] = deque(maxlen=MAX_PAYLOADS)
        self._node, self._joining, self._closing = "", True, False
        self._renew_at = self._looked_at = 0.0
        self._bell, self._ringer = socket.socketpair()
        self._ringer.setblocking(False)
        self._thread = threading.Thread(target=self._keep, name="sova-lease", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def rejoin(self) -> None:
        self._joining = True
        self._ring()

    async def renew(self) -> None:
        """Now, so that the row has the latest `draining` and `about`."""
        await self.run(lambda _: setattr(self, "_renew_at", 0.0))

    async def run(self, work: Callable[[Membership], T]) -> T:
        """Returns after the next view. If it raises StoreUnavailable, the work may have been done all the same."""
        if self._closing:
            raise StoreUnavailable(OUTAGE)
        done: asyncio.Future[T] = self._loop.create_future()
        self._errands.append((work, done))
        self._ring()
        return await done

    def notify(self, payloads: list[str]) -> None:
        """With no wait. They are lost if the store is away."""
        self._payloads.extend(payloads)
        self._ring()

    def tell(self, callback: Callable[[T], object], value: T) -> None:
        """For work that is being run, to reach the event loop before the next view does."""
        self._loop.call_soon_threadsafe(callback, value)

    async def close(self) -> None:
        """Leaves the cluster, if the store can be reached."""
        self._closing, self.good_until = True, 0.0
        self._ring()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join)
        self._refuse(self._errands)
        self._bell.close()
        self._ringer.close()

    def _ring(self) -> None:
        with suppress(OSError):  # It is ringing already, or closed.
            self._ringer.send(b".")

    def _keep(self) -> None:
        while not self._closing:
            try:
                membership = Membership(self._server, self._name, patience=self._timing.lease / 2)
                try:
                    self._serve(membership)
                finally:
                    membership.close()
            except Exception as error:  # noqa: BLE001 - the node reports it when it turns unready
                self.problem = " ".join(str(error).split())
                if isinstance(error, ConfigError):
                    self.good_until = 0.0
                self._server.doubt()
                self._rest()

    def _rest(self) -> None:
        """Between attempts to connect. Nobody is kept waiting meanwhile."""
        until = time.monotonic() + self._timing.tick / 2
        while not self._closing and time.monotonic() < until:
            self._refuse(self._errands)
            self._wait(until)

    def _serve(self, membership: Membership) -> None:
        self._renew_at = 0.0
        while not self._closing:
            self._turn(membership)
            self._flush(membership)
            if payloads := membership.notifications():
                self._loop.call_soon_threadsafe(self._hear, payloads)
            if not self._errands:
                self._wait(self._renew_at, membership)
        membership.leave(self._node)
        self._payloads.append("")
        self._flush(membership)

    def _flush(self, membership: Membership) -> None:
        if payloads := [self._payloads.popleft() for _ in range(len(self._payloads))]:
            membership.notify(payloads)

    def _turn(self, membership: Membership) -> None:
        if self._joining:
            node = new_id()  # Another at each try, since one whose answer was lost may have been taken for dead.
            membership.join(node, self._timing.lease, draining=self.draining, about=self.about)
            self._node, self._joining, self._renew_at = node, False, 0.0
            membership.forget_duties()
            self._payloads.append("")
        begun: deque[_Errand] = deque()
        results = []
        try:
            while self._errands and (not begun or time.monotonic() < self._renew_at):
                begun.append(self._errands.popleft())
                results.append(begun[-1][0](membership))
            if begun or time.monotonic() >= self._renew_at:
                self._loop.call_soon_threadsafe(self._see, self._view(membership))
        except BaseException:
            self._refuse(begun)
            raise
        for (_, done), result in zip(begun, results, strict=True):
            self._loop.call_soon_threadsafe(_settle, done, result)

    def _view(self, membership: Membership) -> View:
        now = time.monotonic()
        if now - self._looked_at > self._timing.lease:
            membership.forget_duties()  # Those that were given up meanwhile may have been swept away.
        self._looked_at = now
        if due := now >= self._renew_at:
            self._renew_at = now + self._timing.tick
        if renewing := due and now - self.loop_seen_at < MAX_STALL:
            view = membership.renew(self._node, draining=self.draining, about=self.about)
        else:
            view = membership.look(self._node)
        if self._node not in view.nodes:
            self.good_until = 0.0
        elif renewing:
            self.good_until, self.problem = now + self._timing.acting, ""
        return view

    def _wait(self, until: float, *others: Membership) -> None:
        poll = select.poll()
        for source in (self._bell.fileno(), *(it.fileno() for it in others)):
            poll.register(source, select.POLLIN)
        if self._bell.fileno() in dict(poll.poll(max(0.0, until - time.monotonic()) * 1000)):
            self._bell.recv(4096)

    def _refuse(self, errands: deque[_Errand]) -> None:
        while errands:
            self._loop.call_soon_threadsafe(_settle, errands.popleft()[1], StoreUnavailable(OUTAGE))


def _settle(done: asyncio.Future[Any], outcome: object) -> None:
    if done.cancelled():
        return
    if isinstance(outcome, Exception):
        done.set_exception(outcome)
    else:
        done.set_result(outcome)
