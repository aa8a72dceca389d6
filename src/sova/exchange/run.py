"""A task in memory, for as long as anything works on it or watches it.

There is at most one Run for a task. Whoever changes it holds its lock from checking the state until the
commit, and an event enters `log` only once it is durable. The one exception is a chunk in the middle of an
artifact, which may be shown up to CHUNK_LAG before it is stored. A reader holds a position in `log` and
nothing more, so a slow one costs no memory.

In a slice that has opted out of durability, every event is treated as such a chunk is.

In a cluster, only the node that has `carried` it commits. On any other, the Run follows the store.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any, Protocol

from sova.exchange.following import NEWS, SHOWN
from sova.exchange.revision import fold, revised, step
from sova.exchange.trail import Trail
from sova.model import json
from sova.model.call import Caller, Via
from sova.model.errors import StoreUnavailable
from sova.model.lifecycle import ACTIVE, PARKED, PAUSED, WAITING, Delivery, State
from sova.model.task import Entry, Event, StatusUpdate, Turn
from sova.store.records import OUTAGE, Change, Claim, Claimed, Fenced, InDoubt, OutboxRecord, Step, TaskRecord
from sova.store.tasks import News

if TYPE_CHECKING:
    from sova.exchange.runs import Runs

CHUNK_LAG = 0.04
"""Seconds until a chunk's commit starts, which leaves 10 ms of the promised 50 for the commit itself."""
STORE_RETRY = 0.25
DOUBT_PATIENCE = 5.0
"""Seconds for which a request waits to learn whether a commit whose answer was lost has been stored."""
PARKED_PATIENCE = 1.5
"""Seconds in another node's mailbox after which a sender is told that the task waits."""
MAX_AHEAD = 10_000
"""Tasks that a slice without durability may have unsaved. Past this it waits for the store as others do."""
_EPOCH_SHIFT = 32
_NOTABLE = PAUSED | {State.FAILED, State.REJECTED}


class Clerk(Protocol):
    """Adds rows of its own to the commits of a task that has a slip, asks a question or has failed."""

    def amend(self, run: "Run", change: Change, entries: Sequence[Entry]) -> None:
        """`entries` are those that the change stores."""

    def on_commit(self, change: Change) -> None: ...


class Run:
    __slots__ = (
        "__weakref__",
        "_claims",
        "_flush",
        "_last_id",
        "_lost_epoch",
        "_stalled",
        "_steps",
        "_waiters",
        "acknowledged",
        "carried",
        "courier",
        "followed",
        "lock",
        "log",
        "parked_at",
        "put_off",
        "record",
        "runs",
        "saved",
        "sender",
        "slice",
        "task",
        "trail",
        "via",
        "waits_until",
        "writing",
    )

    def __init__(self, runs: "Runs", record: TaskRecord, log: list[Entry]) -> None:
        self.runs = runs
        self.carried = record.node == runs.cluster.id or not runs.cluster.shared
        """This node may commit it, as far as it knows."""
        self.followed = False
        """Another node waits for its commits."""
        self.writing: asyncio.Future[None] | None = None
        """A commit under way, which another node may see before this one hears that it was made."""
        self._lost_epoch = -1
        self.waits_until, self.parked_at = 0.0, math.inf
        """For one in another node's mailbox: when it expires there, and since when this node has seen it there."""
        self._read_turn(log)
        self.via: Via | None = next((it.event.via for it in log if type(it.event) is Turn), None) if log else None
        self.record = record
        self.log = log
        self.saved = len(log)
        """How many entries of the log are durable."""
        self.task = fold(record, log)
        self.acknowledged = bool(log)
        """Its caller has been shown the task, and is not waiting to hear whether the send worked."""
        self.put_off = False
        """Its sender has been told that it waits for the agent, so the sender's leaving does not cancel it."""
        self.sender: Caller | None = None
        """Of its latest message, if that came while it was in memory."""
        self.lock = asyncio.Lock()
        self.courier: asyncio.Task[None] | None = None
        # Each epoch has its own range of ids, so those of chunks lost in a crash are never used again.
        self._last_id = max(log[-1].id if log else 0, record.epoch << _EPOCH_SHIFT)
        self._waiters: list[asyncio.Future[None]] = []
        self._flush: asyncio.Task[None] | None = None
        self._stalled = False
        self._claims: Sequence[Claim] = ()
        """Made, and not yet stored."""
        self._steps: Sequence[Step] = ()
        """Likewise."""

    def _read_turn(self, log: list[Entry]) -> None:
        runs = self.runs
        turn = next((it.event for it in reversed(log) if type(it.event) is Turn), None) if log else None
        self.slice = runs.slices[turn.slice if turn else ""]
        """Of its latest turn."""
        self.trail = Trail.resumed(runs.tracer, turn.mark, log) if turn and turn.mark and self.carried else None
        """While a turn that is being traced lasts."""

    @property
    def is_current(self) -> bool:
        """Whether the store can hold nothing newer. A task that is not active may be taken from a live node."""
        cluster, record = self.runs.cluster, self.record
        if not cluster.shared or not self.saved or (record.delivery is Delivery.DONE and self.saved == len(self.log)):
            return True
        return self.carried and record.delivery in ACTIVE and record.node == cluster.id and cluster.ready

    @property
    def is_awaited(self) -> bool:
        return bool(self._waiters)

    @property
    def tethered(self) -> bool:
        """The agent is at work with no id for the task, which therefore lasts only as long as its connection."""
        return self.record.delivery is Delivery.ACCEPTED and not self.record.remote_id

    @property
    def carrier_id(self) -> str:
        """Of the agent that does the work. A role's task stays with the member that it was first given to."""
        return self.via.member_id if self.via else self.record.agent_id

    @property
    def deferred(self) -> bool:
        """It waits for its agent's return, which is too long for a caller to wait on a connection."""
        if self.record.delivery not in PARKED:
            return False
        if slip := self.runs.slips.get(self.record.id):
            return self.runs.is_stalled(slip)
        return time.monotonic() - self.parked_at >= PARKED_PATIENCE

    def acknowledge(self) -> None:
        self.acknowledged = True
        if not self.carried:
            self.runs.cluster.signal(SHOWN, self.record.id)

    @property
    def status_id(self) -> int:
        """The id of the entry that gave the task its status."""
        return next((it.id for it in reversed(self.log) if type(it.event) is StatusUpdate), 0)

    def turns(self) -> list[tuple[int, Turn]]:
        """Each of the caller's messages, with its position in the log."""
        return [(at, entry.event) for at, entry in enumerate(self.log) if type(entry.event) is Turn]

    @asynccontextmanager
    async def lock_or_refuse(self) -> AsyncIterator[None]:
        """The lock, for a caller's request, which must not hang behind a commit that waits for the store."""
        while True:
            try:
                async with asyncio.timeout(STORE_RETRY):
                    await self.lock.acquire()
                break
            except TimeoutError:
                if self._stalled:
                    raise StoreUnavailable(OUTAGE, task_id=self.record.id) from None
        try:
            yield
        finally:
            self.lock.release()

    def commit(
        self,
        events: Sequence[Event] = (),
        *,
        patient: bool = False,
        claim: Claim | None = None,
        opening: Claim | None = None,
        release: bytes | None = None,
        readers: Sequence[OutboxRecord] = (),
        **fields: Any,
    ) -> Coroutine[Any, Any, None]:
        """Stores the events and the record's new `fields`, then shows them. The caller holds the lock.

        A `patient` commit waits for a store that is full or away: what an agent has done must not be lost.
        Raises Fenced if the task is another node's, and InDoubt if the store did not say what became of the commit.
        """
        if not self.carried:
            raise Fenced
        if claim is not None and self.runs.claims:
            _require_own(claim, self.runs.claims.get(claim.key))
        if not self.slice.settings.durable and not (release or readers or opening) and self._may_run_ahead(fields):
            return self._run_ahead(events, claim, fields)
        claims = (*self._claims, *filter(None, (claim, opening)))
        return self._store(events, fields, patient, claims, release, readers)

    async def _store(
        self,
        events: Sequence[Event],
        fields: dict[str, Any],
        patient: bool,
        claims: Sequence[Claim],
        release: bytes | None = None,
        readers: Sequence[OutboxRecord] = (),
    ) -> None:
        entries = self._number(events)
        unsaved = self.log[self.saved :] + entries
        page = (self._last_id, json.encode(unsaved)) if unsaved else None
        record = revised(self.record, events, fields)
        record.size += len(page[1]) if page else 0
        change = Change(record, page, claims, release, readers, self.slice.level)
        if self._steps or record.delivery in WAITING or (self.log and self.record.delivery in WAITING):
            change.steps = (*self._steps, *step(self.record, record, events, self._last_id))
        clerks = self.runs.clerks if record.state in _NOTABLE or record.id in self.runs.slips else ()
        for clerk in clerks:
            clerk.amend(self, change, unsaved)
        began = time.time()
        await self._write(change, patient)
        if self.trail is not None:
            self.trail.waited("store", began)
        self.record, self._stalled, self._steps = record, False, ()
        self.saved = len(self.log) + len(entries)
        if self.runs.ahead:
            self._catch_up()
        self._show(entries)
        for clerk in clerks:
            clerk.on_commit(change)
        if self.followed:
            self.runs.cluster.signal(NEWS, record.id)

    async def _write(self, change: Change, patient: bool) -> None:
        """Storing a change twice does no harm, so that is how one finds out whether it was stored."""
        epoch, doubted_at = change.record.epoch, None
        while True:
            try:
                self.writing = self.runs.store.journal.write(change)
                await self.writing
            except Fenced:
                break
            except StoreUnavailable as error:
                doubted_at = doubted_at or (time.monotonic() if isinstance(error, InDoubt) else None)
                if not (patient or doubted_at):
                    raise
                if not patient and doubted_at and time.monotonic() - doubted_at >= DOUBT_PATIENCE:
                    self.runs.unsettled = True
                    self.lose()
                    raise InDoubt(OUTAGE, task_id=self.record.id) from None
                self._stalled = True
                await asyncio.sleep(STORE_RETRY)
            else:
                if self.carried and self.record.epoch == epoch:
                    return
                break  # It has moved since, and what was written is read back with the rest.
            finally:
                self.writing = None
        self._stalled = False
        if self.record.epoch == epoch:
            self.lose()
        raise Fenced

    def lose(self) -> None:
        """From now on it follows the store, until it is this node's under a later epoch."""
        self.carried, self._lost_epoch = False, self.record.epoch
        self.trail, self._stalled, self._steps = None, False, ()
        self.dismiss_courier()
        self._catch_up()
        if not self.saved:  # What the store has of it, if anything, is loaded afresh.
            self.runs.forget(self)
        self.wake()

    def catch_up(self, news: News) -> None:
        """Takes in what the store has. Chunks that were shown here and never stored are taken back."""
        record, runs = news.record, self.runs
        if record.epoch < self.record.epoch or (self.carried and record.epoch == self.record.epoch):
            return
        if self.carried:
            self.lose()
        entries = [it for it in news.entries if it.id > self.log[self.saved - 1].id]
        self.record, self.carried = record, record.node == runs.cluster.id and record.epoch > self._lost_epoch
        if self.saved < len(self.log):
            del self.log[self.saved :]
            self.task = fold(record, self.log)
        self.trail = None
        self._show(entries)
        self.saved, self._last_id = len(self.log), max(self.log[-1].id, record.epoch << _EPOCH_SHIFT)
        self.acknowledged = True
        self.on_parked(news.waits_until)
        if self.carried or any(type(it.event) is Turn for it in entries):
            self._read_turn(self.log)

    def on_parked(self, until: float) -> None:
        self.waits_until, self.parked_at = until, min(self.parked_at, time.monotonic()) if until else math.inf

    def _may_run_ahead(self, fields: dict[str, Any]) -> bool:
        """A task that is stored as unsent is sent after a crash, so it may neither leave nor end unrecorded."""
        queued = self.record.delivery is Delivery.QUEUED
        leaving = self.saved and (queued or fields.get("delivery") is Delivery.DISPATCHING)
        mail = self.record.id in self.runs.slips
        return not (leaving or mail or self.record.alias) and len(self.runs.ahead) < MAX_AHEAD

    async def _run_ahead(self, events: Sequence[Event], claim: Claim | None, fields: dict[str, Any]) -> None:
        runs = self.runs
        if claim is not None:
            _require_own(claim, await runs.store.claim(claim.key))
            _require_own(claim, runs.claims.setdefault(claim.key, claim))
            self._claims = (*self._claims, claim)
        record = revised(self.record, events, fields)
        self.record, self._steps = (
            record,
            (*self._steps, *step(self.record, record, events, self._last_id + len(events))),
        )
        runs.ahead.add(self)
        self.show_early(events)

    def _catch_up(self) -> None:
        self.runs.ahead.discard(self)
        for claim in self._claims:
            self.runs.claims.pop(claim.key, None)
        self._claims = ()

    def show_early(self, chunks: Sequence[Event]) -> None:
        """Shows chunks now and stores them soon. While that commit holds the lock, no more get ahead."""
        self._show(self._number(chunks))
        if self._flush is None:
            self._flush = self.runs.background.spawn(self._flush_soon())

    async def _flush_soon(self) -> None:
        await asyncio.sleep(CHUNK_LAG)
        async with self.lock:
            self._flush = None
            await self.flush()

    async def flush(self) -> None:
        if self.carried and (self.saved < len(self.log) or self in self.runs.ahead):
            with suppress(Fenced):
                try:
                    await self._store((), {}, True, self._claims)
                except Claimed:  # Another got there between the look and the write. The task must not be lost.
                    await self._store((), {}, True, ())

    def _number(self, events: Sequence[Event]) -> list[Entry]:
        first, now = self._last_id + 1, time.time()
        self._last_id += len(events)
        return [Entry(number, event, now) for number, event in enumerate(events, first)]

    def _show(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.task.apply(entry.event)
        self.log += entries
        if self.trail is not None and not self.trail.goes_on(self.record, self.task, entries):
            self.trail = None
        self.wake()

    async def await_commit(self) -> None:
        """Returns once any commit that is under way has ended."""
        async with self.lock:
            pass

    def dismiss_courier(self) -> None:
        """The caller holds the lock, so the courier is not in the middle of a commit."""
        if self.courier is not None:
            self.courier.cancel()
            self.courier = None

    def changed(self) -> asyncio.Future[None]:
        """Resolves at the next change or heartbeat."""
        waiter = self.runs.loop.create_future()
        self._waiters.append(waiter)
        if not self.is_current:
            self.runs.following.follow(self)
        return waiter

    def wake(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def until(self, condition: Callable[[], object], *, timeout: float) -> None:
        """Waits for the condition, but no longer than the timeout, nor once the node is stopping."""
        if condition() or not timeout:
            return
        timer = self.runs.loop.call_later(timeout, self.wake)
        give_up_at = time.monotonic() + timeout - 0.002  # The loop's timers count whole milliseconds.
        try:
            while not condition() and time.monotonic() < give_up_at and not self.runs.halted:
                await self.changed()
        finally:
            timer.cancel()


def _require_own(claim: Claim, existing: Claim | None) -> None:
    if existing is not None and existing.holder != claim.holder:
        raise Claimed
