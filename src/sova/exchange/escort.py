"""Stays with a task that is at its agent: holds its seat, and listens until it pauses or finishes.

Once the agent has named its task, a broken connection or a restart of Sova only means asking after the task. A task
that it never names is tethered, and fails instead.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from typing import TYPE_CHECKING

from sova.directory.agent import Agent
from sova.directory.endpoint import Report, Reports
from sova.directory.pool import Seat
from sova.exchange.conversations import stranded
from sova.exchange.errand import RunErrand
from sova.exchange.recorder import Recorder
from sova.exchange.run import Run
from sova.infrastructure.slices import Slice
from sova.model import errors
from sova.model.call import principal_of
from sova.model.errors import AgentFault, OutcomeUnknown, SovaError, Unavailable
from sova.model.lifecycle import FINAL, PAUSED, SETTLED, Delivery
from sova.model.task import ArtifactUpdate, StatusUpdate, Turn
from sova.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from sova.exchange.depot import Depot

LINGER = 1.0
"""Seconds to wait for more from a task that has paused: some agents ask first, and send an artifact after."""
MIN_PAUSE, MAX_PAUSE = 0.02, 2.0


class Escort:
    def __init__(self, depot: "Depot", run: Run, agent: Agent, turn: Turn, seat: Seat | None) -> None:
        self._depot, self._run, self._agent, self._turn, self._seat = depot, run, agent, turn, seat
        self._timeouts = agent.settings.timeouts
        self._replica = seat.replica if seat and seat.replica else agent.pool.replica(run.record.replica)
        self._recorder = Recorder(
            run, agent, turn, depot.metrics, depot.retention, depot.warden.guards, depot.warden.conduct, depot.files
        )
        self._heard_at = time.monotonic()
        self._deadline = self._turn_ends() if agent.queues else turn.deadline
        if seat is None and turn.deadline < time.time():  # The agent may have finished in time while Sova was away.
            self._deadline = time.time() + self._timeouts.reconnect

    def _turn_ends(self) -> float:
        """The turn's own deadline allows for a wait in the mailbox too."""
        return min(self._turn.deadline, time.time() + self._timeouts.task)

    def on_done(self, task: asyncio.Task[None]) -> None:
        self._leave_seat()
        if self._run.courier is task:
            self._run.courier = None

    def _waited(self, what: str, since: float) -> None:
        if self._run.trail is not None:
            self._run.trail.waited(what, since)

    async def _follow(self) -> None:
        run = self._run
        if run.tethered:
            problem = f"{self._depot.title} restarted while the agent was at work, and its protocol cannot reattach"
            raise OutcomeUnknown(problem)
        if run.trail is not None:
            run.trail.note(run.record)
        started = self._heard_at = time.monotonic()
        while run.record.delivery is Delivery.ACCEPTED:
            if self._replica.gone or self._agent.settings.on_demand:
                await self._move()
            self._keep_seat()
            trouble: SovaError | None = None
            try:
                endpoint = self._agent.endpoint(self._replica, run.via)
                await self._listen(endpoint.watch(run.record.remote_id), self._timeouts.reconnect)
            except (Unavailable, OutcomeUnknown, errors.AgentError) as error:
                trouble = error
            if run.record.delivery is not Delivery.ACCEPTED:
                return
            if trouble and time.monotonic() - self._heard_at >= self._timeouts.reconnect:
                if not self._agent.queues or isinstance(trouble, errors.AgentError) or run.record.state in PAUSED:
                    raise errors.AgentLost(f"the agent stopped answering: {trouble}")
                if isinstance(trouble, errors.Unreachable):
                    self._replica.on_unreachable(str(trouble))
                await self._depot.mailroom.detach(run, self._turn)
                return
            await asyncio.sleep(min(max((time.monotonic() - started) / 10, MIN_PAUSE), MAX_PAUSE))

    async def _move(self) -> None:
        """From a replica that has stopped to one that runs. An agent that stores its tasks knows this one there too."""
        run, agent, record = self._run, self._agent, self._run.record
        if stranded(agent, record.replica, record.remote_id) or (self._replica.gone and record.state in PAUSED):
            raise errors.AgentLost("the replica that had the task has stopped, or cannot be told from the others")
        if self._replica.gone:
            self._leave_seat()
            try:
                self._seat = agent.pool.request(run.slice, principal_of(record.owner), "", record.size)
                async with seat_within(self._timeouts.queue, run.slice, self._depot.metrics, self._waited):
                    self._replica = await self._seat.taken()
            except Unavailable as error:
                raise errors.AgentLost(f"the replica that had the task has stopped, and {error}") from None
            self._heard_at = time.monotonic()
            await self._recorder.commit(replica=self._replica.url)

    async def _listen(self, reports: Reports, patience: float) -> None:
        """Absorbs reports until they end. `patience` is for the first of them."""
        run, heard = self._run, False
        # While a follow-up to a task at work was being sent, nobody listened. Only a snapshot fills that gap.
        before = self._turn.before
        gap = not self._recorder.accepted and before is not None and before.state not in PAUSED
        async with aclosing(reports):
            while True:
                remaining = self._deadline - time.time()
                try:
                    if remaining <= 0:
                        raise TimeoutError  # A timeout alone would never strike an agent that always has more.
                    async with asyncio.timeout(min(patience, remaining)):
                        batch = await anext(reports, None)
                except TimeoutError:
                    if run.record.delivery in (Delivery.IDLE, Delivery.DONE):
                        return
                    if remaining <= patience:
                        raise errors.DeadlineExceeded(self._lateness()) from None
                    raise OutcomeUnknown(f"the agent said nothing for {patience:g} seconds") from None
                finally:
                    if heard:  # A stream that was open until now: the agent was there until now.
                        self._heard_at = time.monotonic()
                if batch is None or run.record.delivery is Delivery.DONE:
                    return
                heard, self._heard_at = True, time.monotonic()
                if gap:
                    await self._absorb([it for it in batch if type(it) not in (ArtifactUpdate, StatusUpdate)])
                    return
                await self._absorb(batch)
                if run.record.state in FINAL:
                    return
                if run.record.delivery is not Delivery.ACCEPTED:
                    patience = LINGER
                elif not run.tethered:  # Silence would end a tethered task, so it is given as long as at first.
                    patience = self._timeouts.idle

    def _lateness(self) -> str:
        grant = self._turn.caller and self._turn.caller.grant
        if grant and grant.deadline == self._turn.deadline:
            return "the task that called this one ran out of time"
        return f"the task was not done within its {self._timeouts.task:g} seconds"

    async def _absorb(self, batch: list[Report]) -> None:
        first = not self._recorder.accepted
        await self._recorder.absorb(batch)
        if first:
            self._replica.on_answer()
        self._keep_seat()

    async def _give_up(self, error: SovaError) -> None:
        run = self._run
        blocked = isinstance(error, errors.ResultBlocked)
        if run.record.delivery is Delivery.DONE or (run.record.delivery is Delivery.IDLE and not blocked):
            return
        await self._recorder.give_up(error)
        if blocked:
            self._replica.endpoint.abandon(RunErrand(run))
        if run.record.state in SETTLED or (self._seat and self._seat.replica is None):
            self._leave_seat()
        mistakable = self._replica.crowd and stranded(self._agent, run.record.replica, run.record.remote_id)
        abandoned = run.record.state in FINAL and run.record.remote_id and not mistakable
        if abandoned and isinstance(error, AgentFault) and not isinstance(error, errors.AgentLost):
            with suppress(SovaError, TimeoutError):  # Nobody will read what it does next, so ask it to stop.
                async with asyncio.timeout(self._timeouts.connect):
                    await self._agent.endpoint(self._replica, run.via).cancel(run.record.remote_id)

    def _keep_seat(self) -> None:
        """A working task holds a seat, and a paused one does not."""
        run, pool = self._run, self._agent.pool
        if run.record.state in SETTLED:
            if (holds := self._replica.holds) is not None:
                holds.pop(run.record.id, None)
                if run.record.state in PAUSED:
                    holds[run.record.id] = time.time()
            self._leave_seat()
            return
        if self._seat is None:
            self._seat = pool.occupy(run.slice, principal_of(run.record.owner), self._replica)
        if self._seat.replica is not None:
            pool.admission.resize(self._seat, run.record.size)

    def _leave_seat(self) -> None:
        if self._seat is not None:
            self._seat.release()
            self._seat = None


class QueueTimeout(errors.Overloaded): ...


@asynccontextmanager
async def seat_within(
    patience: float, its: Slice, metrics: Metrics, waited: Callable[[str, float], None]
) -> AsyncIterator[None]:
    began = time.monotonic()
    try:
        async with asyncio.timeout(patience):
            yield
    except TimeoutError:
        its.refused["wait"] += 1
        raise QueueTimeout("no seat at the agent came free in time") from None
    finally:
        metrics.waited(its.name).observe(seconds := time.monotonic() - began)
        waited("wait for a seat", time.time() - seconds)
