"""The tasks that are in memory, and the ways to bring one there and to make it this node's."""

import asyncio
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from sova.background import Background
from sova.cluster import Cluster
from sova.exchange.following import MOVED, Following
from sova.exchange.mail.box import Slip
from sova.exchange.run import Clerk, Run
from sova.infrastructure.slices import Slices
from sova.model.call import Via
from sova.model.errors import SovaError, StoreUnavailable
from sova.model.lifecycle import PARKED, Delivery, State
from sova.model.task import Entry
from sova.store.records import Claim, TaskRecord
from sova.store.tasks import Tasks
from sova.telemetry.tracer import Tracer

FLUSH_PATIENCE = 5.0
HALT_POLL = 0.02
MAX_READ_DELAY = 2.0
"""Seconds. Callers who wait longer try again, and their retries would keep the store's readers behind for good."""


class Runs:
    def __init__(self, store: Tasks, slices: Slices, tracer: Tracer, cluster: Cluster) -> None:
        self.store, self.slices, self.tracer, self.cluster = store, slices, tracer, cluster
        store.gives_way = slices.serving_lower
        self.ahead: set[Run] = set()
        """Those whose record is newer than the store's, in slices that are not durable."""
        self.claims: dict[bytes, Claim] = {}
        """Theirs."""
        self.slips: dict[str, Slip] = {}
        """Of the tasks that wait for an agent with a mailbox, few of which are in memory."""
        self.is_stalled: Callable[[Slip], bool] = lambda _: False
        self.clerks: Sequence[Clerk] = ()
        self.loop = asyncio.get_running_loop()
        self.background = Background()
        self.on_role_turn: Callable[[Via, State, float, int], object] = lambda *_: None
        """Told how each turn of a role's task ended, with its seconds and bytes."""
        self.heartbeats = 0
        self.draining = False
        """The node is stopping, and lets the calls in progress finish."""
        self.halted = False
        """Their time is up: nothing more is sent, and whoever waits is told to come back."""
        self._live: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()
        self._loading: dict[str, asyncio.Task[Run | None]] = {}
        self.following = Following(self)
        self.unsettled = False
        """The store may have tasks down as this node's that it is not carrying."""

    def in_memory(self, task_id: str) -> Run | None:
        return self._live.get(task_id)

    def require_readers(self) -> None:
        """Before a read for a caller. Those for couriers and for adoption are never refused."""
        if self.cluster.shared and self.store.read_delay > MAX_READ_DELAY:
            raise StoreUnavailable("Sova's store is too far behind to look for the task; try again later")

    def forget(self, run: Run) -> None:
        if self._live.get(run.record.id) is run:
            del self._live[run.record.id]

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Round a move of tasks, which may have been made even if it fails."""
        try:
            yield
        except SovaError:
            self.unsettled = True
            raise

    async def take(self, run: Run, *, by_force: bool = False) -> bool:
        """Makes it this node's, unless it has just moved, or without force, a live node has work to do for it."""
        with self.settling():
            taken = await self.store.custody.take(self.cluster.id, run.record, by_force=by_force)
            await self.following.refresh(run)
        if taken:
            self.cluster.signal(MOVED, run.record.id)
        return taken and run.carried

    async def seize(self, run: Run) -> None:
        """Makes it this node's, whoever has it."""
        while not run.carried:
            self.cluster.require()
            await self.take(run, by_force=True)

    def live(self) -> list[Run]:
        return list(self._live.values())

    async def record(self, task_id: str) -> TaskRecord | None:
        run = self._live.get(task_id)
        return run.record if run and run.log and run.is_current else await self.store.record(task_id)

    async def claim(self, key: bytes) -> Claim | None:
        return self.claims.get(key) or await self.store.claim(key)

    def unsaved_before(self, of: TaskRecord) -> list[Run]:
        """The earlier tasks of the same conversation that the store may not show as they are."""
        same = (it for it in self.ahead if it.record.context_id == of.context_id and it.record.id < of.id)
        return [it for it in same if (it.record.owner, it.record.agent_id) == (of.owner, of.agent_id)]

    def create(self, record: TaskRecord, log: list[Entry]) -> Run:
        run = self._live[record.id] = Run(self, record, log)
        return run

    async def get(self, task_id: str) -> Run | None:
        """As the store has it now, or newer."""
        if run := self._live.get(task_id):
            if not run.log:
                await run.await_commit()  # Its first is under way.
            if not run.log:
                return None if run.carried else await self.get(task_id)
        elif loading := self._loading.get(task_id):
            if (run := await asyncio.shield(loading)) is None:
                return None
        else:
            self._loading[task_id] = loading = self.background.spawn(self._load(task_id))
            return await asyncio.shield(loading)
        if run.writing and self.cluster.shared and self.cluster.ready:
            await asyncio.wait([run.writing])
        if not run.is_current:
            await self.following.refresh(run)
        return run

    async def _load(self, task_id: str) -> Run | None:
        try:
            if (stored := await self.store.load(task_id)) is None:
                return None
            is_away = stored[0].delivery in PARKED and task_id not in self.slips and self.cluster.shared
            until = await self.store.waits_until(task_id) if is_away else 0.0
            run = self.create(*stored)
            run.on_parked(until)
            return run
        finally:
            del self._loading[task_id]

    async def heartbeat(self) -> None:
        self.heartbeats += 1
        for run in self.live():
            run.wake()

    async def drain(self) -> None:
        """Ends the streams that would otherwise stay open for ever: those on paused tasks."""
        self.draining = True
        await self.heartbeat()

    async def tethered_ended(self) -> None:
        """Returns once no task is at work that would end with this node, whether or not its caller is waiting."""
        while any(run.tethered and run.courier for run in self.live()):  # noqa: ASYNC110
            await asyncio.sleep(HALT_POLL)

    async def halt(self) -> None:
        """Sends nothing more, and waits for the sends in progress, whose outcome would else be unknown."""
        self.halted = True
        await self.heartbeat()
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_PATIENCE):  # A commit under way may be the start of a send.
                await asyncio.gather(*map(Run.await_commit, self.live()))
        # Without the store no outcome can be recorded, and without its lease a node holds its sends back for good.
        while self.store.writable and self.cluster.ready and any(map(_is_sending, self.live())):  # noqa: ASYNC110
            await asyncio.sleep(HALT_POLL)

    async def close(self) -> None:
        """Unfinished tasks stay as they are, for the next start."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_PATIENCE):
                await asyncio.gather(*map(_put_down, self.live()), return_exceptions=True)
        await self.background.close()


def _is_sending(run: Run) -> bool:
    return run.courier is not None and run.record.delivery is Delivery.DISPATCHING


async def _put_down(run: Run) -> None:
    async with run.lock:
        run.dismiss_courier()
        await run.flush()
