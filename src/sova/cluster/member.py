"""A node of a cluster on PostgreSQL. `Cluster` states the guarantees that this keeps.

All that it believes about nodes, duties and versions comes from the views that the lease's thread passes to `_see`.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

from sova.background import Background
from sova.cluster import signals
from sova.cluster.asking import Asking
from sova.cluster.chore import Chore
from sova.cluster.cluster import ASK_PATIENCE, Cluster, Job, Timing
from sova.cluster.lease import Lease
from sova.cluster.versions import Versions
from sova.model.errors import ConfigError, StoreUnavailable
from sova.store.asks import Asks
from sova.store.database import Database
from sova.store.membership import DUTIES, View
from sova.store.postgresql import Server

log = logging.getLogger(__name__)

ASKS = "asks"
GATHER = 0.002
"""Seconds between notifications. Each takes a lock that the whole database shares."""
LOOK_GAP = 0.02
MAX_SIGNALS = 10_000
JOIN_PATIENCE = 10.0
SWEEP = 60.0


class Member(Cluster):
    shared = True

    def __init__(self, database: Database, server: Server, timing: Timing | None = None) -> None:
        super().__init__(timing)
        self._lease = Lease(server, self.timing, self._see, self._hear)
        self._asking = Asking(self, Asks(database), self._handlers, lambda node: self._send(ASKS, node))
        self._background, self._callbacks = Background(), Background()
        self._member = self._was_ready = self._started = False
        self._expelled_as = ""
        self._stirred = asyncio.Event()
        self._on_members: list[Chore] = []
        self._on_expelled: list[Job] = []
        self._versions = Versions(self._lease)
        self._swept = 0
        self._signals: dict[signals.Signal, None] = {}
        self._unwanted: set[str] = set()
        self._looking = self._chore(self._look, rest=LOOK_GAP)
        self._sending = self._chore(self._send_signals, rest=GATHER)
        self._renewing = self._chore(self._lease.renew)
        self._owing = self._chore(self._pay)

    def _chore(self, job: Job, rest: float = 0.0) -> Chore:
        return Chore(job, self._background, retry=self.timing.tick, rest=rest)

    # Membership

    @property
    def ready(self) -> bool:
        return self._member and time.monotonic() < self._lease.good_until

    async def until_ready(self) -> None:
        await self._until(lambda: self.ready)

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._stirred.wait()

    def on_members(self, job: Job) -> None:
        self._on_members.append(Chore(job, self._callbacks, retry=self.timing.tick))

    def on_expelled(self, job: Job) -> None:
        self._on_expelled.append(job)

    def _see(self, view: View) -> None:
        if view.node in view.nodes:
            self.id, self._member = view.node, True
        elif view.node != self._expelled_as:
            self._background.spawn(self._join_anew(acted=self._member))
            self._member, self._expelled_as = False, view.node
        nodes = frozenset([self.id, *view.nodes])
        serving = frozenset(node for node, draining in view.nodes.items() if not draining)
        some_went, differs = bool(self.nodes - nodes), (nodes, serving) != (self.nodes, self.serving)
        self.nodes, self.serving = nodes, serving
        self._see_duties(view, recheck=view.whole or differs)
        self._versions.see(view.versions, some_went=some_went)
        if self._started:
            self._versions.reload()
        if view.asked and self._started:
            self._asking.poke()
        self._stir(members=differs)

    def _stir(self, *, members: bool = False) -> None:
        ready = self.ready
        if self._started and ready != self._was_ready:
            if ready:
                log.info("this node is ready again")
            elif self._member:
                log.warning("this node cannot renew its lease, so it takes no new work: %s", self._why_unready())
        if self._started and ready and (members or not self._was_ready):
            for chore in self._on_members:
                chore.poke()
        self._was_ready = ready
        self._stirred.set()
        self._stirred.clear()

    def _why_unready(self) -> str:
        return self._lease.problem or "the store is slow, or this process was paused"

    async def _tick(self) -> None:
        self._lease.loop_seen_at = time.monotonic()
        self._asking.poll()
        self._stir()

    async def _join_anew(self, *, acted: bool) -> None:
        log.warning("this node was taken for dead, and others may have its tasks; it joins anew")
        if acted and self._started and self._on_expelled:
            await asyncio.wait([self._callbacks.spawn(_run(it)) for it in self._on_expelled], timeout=self.timing.lease)
        self._lease.rejoin()

    # Signals

    def signal(self, channel: str, key: str = "") -> None:
        super().signal(channel, key)
        if len(self.nodes) > 1:
            self._send(channel, key)

    def _send(self, channel: str, key: str) -> None:
        if len(self._signals) < MAX_SIGNALS:
            self._signals[channel, key] = None
            self._sending.poke()

    async def _send_signals(self) -> None:
        payloads, self._signals = signals.pack(self._signals), {}
        if payloads:
            self._lease.notify(payloads)

    def _hear(self, payloads: list[str]) -> None:
        if "" in payloads:
            self._looking.poke()
        for channel, key in signals.unpack(payloads):
            if (channel, key) == (ASKS, self.id):
                self._asking.poke()
            elif self._started:
                super().signal(channel, key)

    async def _look(self) -> None:
        with suppress(StoreUnavailable):
            await self._lease.run(lambda _: None)

    def _tell_others(self) -> None:
        if len(self.nodes) > 1:
            self._lease.notify([""])

    # Shared state

    def share(self, name: str, reload: Job) -> None:
        self._versions.share(name, Chore(reload, self._callbacks, retry=self.timing.tick))

    async def changed(self, name: str) -> None:
        self._versions.changed(name)
        await self._try(self._owing)

    def _doubt(self, name: str) -> None:
        self._versions.doubt(name)

    async def catch_up(self, name: str) -> None:
        await self._try(self._looking)
        await self._versions.reloaded(name)

    async def _try(self, chore: Chore) -> None:
        chore.poke()
        if self.ready:
            await chore.tried()

    async def _pay(self) -> None:
        """Stores what may not be forgotten: new versions, and duties that were given up."""
        await self._versions.bump()
        duties, node = set(self._unwanted), self.id
        if duties:
            await self._lease.run(lambda it: it.give_up(duties, node))
        self._unwanted -= duties
        self._tell_others()

    # Duties

    def _see_duties(self, view: View, *, recheck: bool) -> None:
        known = dict.fromkeys(self._holders, "") if view.whole else dict(self._holders) if recheck else {}
        for duty, node in (known | view.duties).items():
            unwanted = node == self.id and duty in self._unwanted
            self._set_holder(duty, node if node in view.nodes and not unwanted else None)

    def _tell_of_duty(self, duty: str) -> None:
        if self._started:
            super()._tell_of_duty(duty)

    async def find_holder(self, duty: str) -> str | None:
        await self._lease.run(lambda _: None)
        return self.holder(duty)

    async def take(self, duty: str, *, patience: float = 0.0) -> bool:
        give_up_at = time.monotonic() + patience
        while not self.holds(duty):
            await self._take(duty, seize=False)
            if self.holds(duty) or (left := give_up_at - time.monotonic()) <= 0:
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(left):
                    await self._until(lambda: self.holder(duty) is None)
        return self.holds(duty)

    async def seize(self, duty: str) -> None:
        await self._take(duty, seize=True)
        self.require()

    async def _take(self, duty: str, *, seize: bool) -> None:
        self.require()
        while duty in self._unwanted:
            await self._try(self._owing)
            self.require()
        node = self.id
        try:
            await self._lease.run(lambda it: it.take(duty, node, seize=seize))
        except StoreUnavailable:
            if self.holder(duty) != node:
                self._let_go(duty)  # It may have been taken all the same.
            raise
        if self.holds(duty):
            self._tell_others()

    async def give_up(self, duty: str) -> None:
        self._let_go(duty)
        await self._try(self._owing)

    def _let_go(self, duty: str) -> None:
        self._unwanted.add(duty)
        if self.holder(duty) == self.id:
            self._set_holder(duty, None)
        self._owing.poke()

    async def lead(self, duty: str, work: Job) -> None:
        def leads() -> bool:
            return self.holds(duty) and not self._lease.draining

        try:
            while True:
                await self._until(
                    lambda: self.ready and not self._lease.draining and self.holder(duty) in (None, self.id)
                )
                with suppress(StoreUnavailable):
                    await self.take(duty)
                if leads() and await self._while(leads, work):
                    return
                if self._lease.draining:
                    self._let_go(duty)
                await asyncio.sleep(self.timing.tick)
        finally:
            self._let_go(duty)

    async def _while(self, condition: Callable[[], bool], work: Job) -> bool:
        """Says whether the work came to its end."""
        node = self.id
        working = asyncio.ensure_future(work())
        watching = asyncio.ensure_future(self._until(lambda: self.id != node or not condition()))
        try:
            await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
        finally:
            watching.cancel()
            working.cancel()
            await asyncio.wait([working, watching])
        if working.cancelled():
            return False
        working.result()
        return True

    async def _sweep(self) -> None:
        through, self._swept = self._swept, self._versions.latest.get(DUTIES, 0)
        await self._lease.run(lambda it: it.sweep(duties_through=through))

    # Asks

    async def ask(self, node: str, subject: str, body: bytes, *, patience: float = ASK_PATIENCE) -> bytes:
        if node == self.id:
            return await super().ask(node, subject, body)
        self.require()
        return await self._asking.ask(node, subject, body, patience)

    # For whoever runs the node

    async def join(self) -> None:
        self._lease.start()
        self._background.repeat(self._tick, every=self.timing.tick)
        self._background.repeat(self._sweep, every=SWEEP)
        try:
            await asyncio.wait_for(self.until_ready(), JOIN_PATIENCE)
        except TimeoutError:
            raise ConfigError(f"cannot join the cluster: {self._why_unready()}") from None

    async def describe(self, about: str) -> None:
        self._lease.about = about
        await self._try(self._renewing)

    def start(self) -> None:
        self._started = self._asking.answering = True
        self._versions.reload()
        self._stir(members=True)

    async def resign(self) -> None:
        self._lease.draining = True
        self._stir()
        await self._try(self._renewing)
        self._tell_others()

    async def linger(self, seconds: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(lambda: not (self.ready and self.serving - {self.id})), seconds)

    async def stop(self) -> None:
        self._started = False
        await self._asking.stop()
        await self._callbacks.close()

    async def leave(self) -> None:
        await self._asking.close()
        await self._send_signals()
        await self._lease.close()
        await self._background.close()


async def _run(job: Job) -> None:
    await job()
