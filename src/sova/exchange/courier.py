"""Delivers one turn's message, and then escorts its task.

`dispatching` is committed before a send. A send that certainly never arrived is tried again. One that may
have arrived is not, unless the agent deduplicates.

Where the agent has a mailbox, a courier that would give up on it leaves the task there, and ends.
"""

import asyncio
import logging
import math
import random
import time
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.directory.endpoint import Wish, wished
from sova.directory.pool import Seat, StartFailed
from sova.directory.vetted import held
from sova.exchange.conversations import stranded
from sova.exchange.errand import RunErrand
from sova.exchange.escort import MAX_PAUSE, MIN_PAUSE, Escort, QueueTimeout, seat_within
from sova.exchange.files.porter import Porter
from sova.exchange.mail.box import Stage
from sova.exchange.mail.expiry import expiry_in
from sova.exchange.run import Run
from sova.model import errors
from sova.model.call import principal_of
from sova.model.content import Request
from sova.model.errors import CallerFault, OutcomeUnknown, SovaError, Unavailable
from sova.model.lifecycle import UNSENT, Delivery
from sova.model.task import Task, Turn
from sova.net import lane
from sova.security.policy import HELD
from sova.security.standing import delegated
from sova.store.records import Fenced
from sova.telemetry.tracer import leave_request, sending

if TYPE_CHECKING:
    from sova.exchange.depot import Depot

log = logging.getLogger(__name__)

MAX_RETRIES = 2
"""While the sender is still waiting to hear. For a task that it has been shown, `timeouts.reconnect` applies."""


class Courier(Escort):
    def __init__(self, depot: "Depot", run: Run, agent: Agent, turn: Turn, seat: Seat | None) -> None:
        super().__init__(depot, run, agent, turn, seat)
        record = run.record
        self._may_have_arrived = record.delivery not in UNSENT and seat is None
        self._pinned = (seat.pinned or "") if seat else record.replica
        self._slip = run.runs.slips.get(record.id)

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
                if self._seat is None or self._run.record.delivery is not Delivery.DISPATCHING:  # Or intake has.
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
        """Waits for a seat, and commits `dispatching`."""
        run = self._run
        patience = min(run.slice.patience(self._timeouts.queue), self._turn.deadline - time.time())
        if (slip := self._slip) is not None:  # What comes from the mailbox has no sender who could try elsewhere.
            patience = min(math.inf if slip.stage is Stage.OUT else patience, slip.expires_at - time.time())
        if patience <= 0:
            raise QueueTimeout("the task's time ran out before the agent could take it")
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
                replica.breaker.on_failure(now=time.monotonic(), by=principal_of(self._run.record.owner))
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
        if isinstance(error, QueueTimeout | StartFailed):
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
