"""Delivers one turn's message, then follows the task until it pauses or finishes.

`dispatching` is committed before a send. A send that certainly never arrived is tried again. One that may
have arrived is not, unless the agent deduplicates. Once the agent has named its task, a broken connection
or a restart of Sova only means asking after the task. A task that it never names is tethered, and fails instead.

Where the agent has a mailbox, a courier that would give up on it leaves the task there, and ends.
"""

import asyncio
import logging
import math
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.directory.endpoint import Report, Reports, Wish, wished
from sova.directory.pool import Seat, StartFailed
from sova.directory.vetted import held
from sova.exchange.conversations import Conversations, stranded
from sova.exchange.errand import RunErrand
from sova.exchange.files.files import Files
from sova.exchange.files.porter import Porter
from sova.exchange.mail.box import Stage
from sova.exchange.mail.expiry import expiry_in
from sova.exchange.mail.mailroom import Mailroom
from sova.exchange.recorder import Recorder
from sova.exchange.run import Run
from sova.exchange.warden import Warden
from sova.infrastructure.slices import Slice
from sova.model import errors
from sova.model.call import Caller, Voucher, principal_of
from sova.model.content import Request
from sova.model.errors import AgentFault, CallerFault, OutcomeUnknown, SovaError, Unavailable
from sova.model.lifecycle import FINAL, PAUSED, SETTLED, UNSENT, Delivery
from sova.model.task import ArtifactUpdate, StatusUpdate, Task, Turn
from sova.net import lane
from sova.security import attribution
from sova.security.attestation import Attester
from sova.security.attribution import Attribution
from sova.security.policy import HELD
from sova.security.standing import delegated
from sova.store.records import Fenced
from sova.telemetry.metrics import Metrics
from sova.telemetry.tracer import leave_request, sending

log = logging.getLogger(__name__)

MAX_RETRIES = 2
"""While the sender is still waiting to hear. For a task that it has been shown, `timeouts.reconnect` applies."""
LINGER = 1.0
"""Seconds to wait for more from a task that has paused: some agents ask first, and send an artifact after."""
MIN_PAUSE, MAX_PAUSE = 0.02, 2.0


@dataclass(slots=True)
class Depot:
    """What all couriers share."""

    conversations: Conversations
    metrics: Metrics
    retention: float
    attester: Attester
    warden: Warden
    mailroom: Mailroom
    files: Files = field(init=False)
    as_now: Callable[[Voucher], Caller | None] | None = None
    """A sender as the gate would see it today."""
    retry_window: float | None = None
    """In place of the usual one, for a node whose caller may repeat a message much later."""
    unique_ids: bool = False
    """That caller gives no id to two messages, and the links in a repeat may differ, so the id alone tells one."""
    title: str = "Sova"
    """What callers know this node as."""

    def attribute(
        self, agent: Agent, who: Voucher | None, task_id: str = "", deadline: float | None = None, role: str = ""
    ) -> None:
        """Whatever this asyncio task sends the agent from now on says who it is for."""
        it = agent.settings
        about = (agent.name, it.replicas, it.may_call, task_id, deadline, role)
        attribution.current.set(None if who is None else Attribution(self.attester, who, *about))

    def send_out(self, run: Run, agent: Agent, turn: Turn, seat: Seat | None = None) -> None:
        """With no seat, the courier takes up a turn that was left waiting, or left by another node."""
        courier = Courier(self, run, agent, turn, seat)
        run.courier = run.runs.background.spawn(courier.carry())
        run.courier.add_done_callback(courier.on_done)  # Even if it is dismissed before it starts.


class Courier:
    def __init__(self, depot: Depot, run: Run, agent: Agent, turn: Turn, seat: Seat | None) -> None:
        self._depot, self._run, self._agent, self._turn, self._seat = depot, run, agent, turn, seat
        self._timeouts = agent.settings.timeouts
        record = run.record
        self._replica = seat.replica if seat and seat.replica else agent.pool.replica(record.replica)
        self._recorder = Recorder(
            run, agent, turn, depot.metrics, depot.retention, depot.warden.guards, depot.warden.conduct, depot.files
        )
        self._may_have_arrived = record.delivery not in UNSENT and seat is None
        self._pinned = (seat.pinned or "") if seat else record.replica
        self._heard_at = time.monotonic()
        self._slip = run.runs.slips.get(record.id)
        self._deadline = self._turn_ends() if agent.queues else turn.deadline
        if seat is None and turn.deadline < time.time():  # The agent may have finished in time while Sova was away.
            self._deadline = time.time() + self._timeouts.reconnect

    def _turn_ends(self) -> float:
        """The turn's own deadline allows for a wait in the mailbox too."""
        return min(self._turn.deadline, time.time() + self._timeouts.task)

    async def carry(self) -> None:
        lane.current.set(self._run.slice.lane)
        leave_request()
        turn, via = self._turn, self._run.via
        self._depot.attribute(self._agent, turn.caller, self._run.record.id, turn.deadline, via.role if via else "")
        if via or wished.get():
            wished.set(Wish(via.binding) if via and via.binding else None)
        try:
            try:
                if not self._recorder.accepted:
                    await self._deliver()
            except SovaError as error:
                await self._give_up(self._with_advice(error))
            try:
                if self._run.record.delivery is Delivery.ACCEPTED:
                    with sending(None, turn.trace):
                        await self._follow()
            except SovaError as error:
                await self._give_up(error)
        except Fenced:
            log.warning("task %s has been taken over by another node", self._run.record.id)
        except Exception:
            log.exception("task %s failed inside Sova", self._run.record.id)
            with suppress(Fenced):
                await self._give_up(SovaError("Sova failed while carrying the task; its log has the cause"))

    def on_done(self, task: asyncio.Task[None]) -> None:
        self._leave_seat()
        if self._run.courier is task:
            self._run.courier = None

    def _waited(self, what: str, since: float) -> None:
        if self._run.trail is not None:
            self._run.trail.waited(what, since)

    def _with_advice(self, error: SovaError) -> SovaError:
        if isinstance(error, errors.Unreachable) and not self._agent.queues and self._agent.availability == "down":
            error.args = (f"{error}; with `offline: queue` in its settings, messages would wait for it",)
        return error

    async def _deliver(self) -> None:
        if (slip := self._slip) is not None:
            if slip.stage is Stage.OUT:
                self._waited("wait in the mailbox", slip.posted_at)
            if self._seat is None and slip.expires_at <= time.time():
                raise expiry_in(self._run.record.delivery)
        if self._may_have_arrived and not self._agent.deduplicates:
            problem = f"{self._depot.title} restarted while the message was being delivered"
            await self._check_arrival(OutcomeUnknown(problem))
            return
        self._agent.retries.on_call()
        started, failures = time.monotonic(), 0
        while True:
            try:
                if self._slip is not None and self._slip.stage is Stage.OUT and not self._may_have_arrived:
                    await self._check_sender()
                await self._dispatch(retry=failures > 0)
                if self._agent.target.visibility == HELD:
                    raise held()
                await self._attempt()
                return
            except (Unavailable, OutcomeUnknown) as error:
                if self._recorder.accepted:
                    if self._run.tethered:
                        raise
                    return
                if isinstance(error, OutcomeUnknown):
                    self._may_have_arrived, self._pinned = True, self._replica.url
                failures += 1
                may_retry = self._may_retry(error, failures, time.monotonic() - started)
                if self._may_wait(error) and (self._agent.absent or failures > MAX_RETRIES or not may_retry):
                    await self._leave_in_mailbox()
                    return
                if not may_retry:
                    if not self._may_have_arrived:
                        raise
                    await self._check_arrival(OutcomeUnknown(str(error)))
                    return
            await self._back_off(failures)

    async def _check_sender(self) -> None:
        """Mail waits for long enough that withdrawing a key or a right must stop it too."""
        who, as_now = self._turn.caller, self._depot.as_now
        if who is None or as_now is None:
            return
        if (now := as_now(who)) is None:
            raise errors.Forbidden("its sender is no longer let in, so the message was not delivered")
        sender = who.caller(delegated(now.standing) if who.grant else now.standing, now.slice)
        opening, via = self._run.turns()[0][1].request.message, self._run.via
        await self._depot.warden.reconsider(sender, self._agent, opening, via.role_id if via else "")

    async def _dispatch(self, *, retry: bool) -> None:
        """Waits for a seat, and commits `dispatching`, unless intake has done both."""
        run = self._run
        if run.record.delivery is Delivery.DISPATCHING and self._seat is not None:
            return
        patience = min(run.slice.patience(self._timeouts.queue), self._turn.deadline - time.time())
        if (slip := self._slip) is not None:  # What comes from the mailbox has no sender who could try elsewhere.
            patience = min(math.inf if slip.stage is Stage.OUT else patience, slip.expires_at - time.time())
        if patience <= 0:
            raise _QueueTimeout("the task's time ran out before the agent could take it")
        async with seat_within(patience, run.slice, self._depot.metrics, self._waited):
            context_id = await self._locate()
            if self._seat is None or self._seat.pinned is None:
                self._leave_seat()
                avoid = self._replica if retry else None
                self._seat = self._agent.pool.request(
                    run.slice, principal_of(run.record.owner), self._pinned, run.record.size, avoid=avoid
                )
            replica = await self._seat.taken()
        if run.runs.halted:
            raise asyncio.CancelledError  # The task stays as it is, for the next start.
        # A reload may have dropped its replica meanwhile. No other can tell a repeat, or knows its serial numbers.
        moved, remote_id = self._pinned not in ("", replica.url), run.record.remote_id or context_id
        if moved and (self._may_have_arrived or stranded(self._agent, self._pinned, remote_id)):
            raise errors.Unreachable("the replica that the message was for is gone")
        self._replica = replica
        if slip is not None:
            self._deadline = self._turn_ends()
        await self._recorder.commit(delivery=Delivery.DISPATCHING, replica=replica.url, remote_context_id=context_id)

    async def _locate(self) -> str:
        record = self._run.record
        if record.remote_context_id or not self._turn.request.message.context_id:
            return record.remote_context_id
        self._pinned, context_id = await self._depot.conversations.await_place(self._run)
        return context_id

    async def _attempt(self) -> None:
        request, trail = self._request(), self._run.trail
        self._recorder.sent_at = time.monotonic()
        if trail is None and request.trace is None:
            await self._send(request)
            return
        with sending(trail.attempt() if trail else None, request.trace) as request.trace:
            await self._send(request)

    async def _send(self, request: Request) -> None:
        replica, recorder = self._replica, self._recorder
        porter = Porter(self._depot.files, self._run, self._agent, self._turn, replica)
        if porter.is_needed(request):
            request = await porter.prepared(request)
        if not (cluster := self._run.runs.cluster).ready:  # The task may have been taken over, and canceled since.
            await cluster.until_ready()
        try:
            reports = self._agent.endpoint(replica, self._run.via).send(request, RunErrand(self._run, porter))
            await self._listen(reports, patience=self._timeouts.answer)
            if not recorder.accepted:
                raise errors.InvalidAgentResponse("the agent ended its answer without a task or a message")
        except CallerFault:
            replica.on_answer()  # One that refuses a message is in good health.
            raise
        except (errors.Unreachable, OutcomeUnknown, errors.InvalidAgentResponse) as error:
            # Garbage may be this message's doing. It turns other calls away only if they have somewhere to go.
            excused = isinstance(error, errors.InvalidAgentResponse) and len(self._agent.pool.replicas) == 1
            if not (recorder.accepted or excused):
                replica.breaker.on_failure(now=time.monotonic())
                if isinstance(error, errors.Unreachable):
                    replica.on_unreachable(str(error))
            raise
        if self._run.record.delivery is Delivery.ACCEPTED:
            await recorder.end_answer()
            if self._run.tethered:
                raise OutcomeUnknown("the agent's answer ended before the task did")

    def _request(self) -> Request:
        record, request = self._run.record, self._turn.request
        message = replace(request.message, task_id=record.remote_id, context_id=record.remote_context_id)
        if self._turn.references:
            message.reference_task_ids = self._turn.references
        if self._agent.deduplicates:
            # Otherwise one owner could reach another's task by guessing its message id.
            message.id = f"{message.id}-{self._turn.fingerprint.hex()[:16]}"
        return replace(request, message=message)

    def _may_retry(self, error: SovaError, failures: int, elapsed: float) -> bool:
        if isinstance(error, _QueueTimeout | StartFailed):
            return False
        if self._may_have_arrived and not self._agent.deduplicates:
            return False
        if self._run.acknowledged or (self._may_have_arrived and self._agent.announced):
            return elapsed < self._timeouts.reconnect
        if self._agent.announced and not self._agent.may_answer:
            return False
        limit = MAX_RETRIES + len(self._agent.pool.replicas) - 1
        return failures <= limit and self._agent.retries.withdraw(now=time.monotonic())

    def _may_wait(self, error: SovaError) -> bool:
        """A sender who is still listening is told that an agent is busy, and not that it is away."""
        if self._slip is None or not (self._agent.queues or self._slip.stage is Stage.OUT):
            return False
        if self._may_have_arrived:
            return self._agent.deduplicates
        return self._run.acknowledged or isinstance(error, errors.Unreachable)

    async def _leave_in_mailbox(self) -> None:
        run = self._run
        assert self._slip is not None
        self._leave_seat()
        delivery = Delivery.UNCONFIRMED if self._may_have_arrived else Delivery.MAILED
        if run.record.delivery is not delivery:
            await self._recorder.commit(delivery=delivery, replica=self._pinned)
        self._depot.mailroom.put_back(self._slip)
        run.wake()

    async def _back_off(self, failures: int) -> None:
        self._depot.metrics.of(self._agent.name, self._agent.definition.source).retries.inc()
        self._leave_seat()
        if not self._may_have_arrived:
            await self._recorder.commit(delivery=Delivery.QUEUED, replica=self._pinned)
        if self._pinned or failures >= len(self._agent.pool.replicas):
            await asyncio.sleep(min(MIN_PAUSE * 2**failures, MAX_PAUSE) * random.uniform(0.5, 1))

    async def _check_arrival(self, error: OutcomeUnknown) -> None:
        """A follow-up arrived if the agent's task shows it. Of a first message there is no way to tell."""
        remote_id = self._run.record.remote_id
        if remote_id and not self._replica.gone:
            with suppress(SovaError, TimeoutError):
                async with asyncio.timeout(self._timeouts.reconnect):
                    async with aclosing(self._replica.endpoint.watch(remote_id)) as reports:
                        batch = await anext(reports)
                sent = self._request().message.id
                if any(type(it) is Task and any(said.id == sent for said in it.history) for it in batch):
                    await self._absorb(batch)
                    return
        raise OutcomeUnknown(f"{error}; the agent may have acted on it, so it was not sent again")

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


class _QueueTimeout(errors.Overloaded): ...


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
        raise _QueueTimeout("no seat at the agent came free in time") from None
    finally:
        metrics.waited(its.name).observe(seconds := time.monotonic() - began)
        waited("wait for a seat", time.time() - seconds)
