"""Delivers one turn's message, then follows the task until it pauses or finishes.

`dispatching` is committed before a send. A send that certainly never arrived is tried again. One that may
have arrived is not, unless the agent deduplicates. Once the agent has named its task, a broken connection
or a restart of Sova only means asking after the task.
"""

import asyncio
import logging
import random
import time
from contextlib import aclosing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.directory.endpoint import Report, Reports
from sova.directory.pool import Seat
from sova.exchange.conversations import Conversations, own_context_id
from sova.exchange.run import Run
from sova.exchange.transcript import Transcript, ending
from sova.model import errors
from sova.model.content import Message, Request
from sova.model.errors import AgentFault, CallerFault, OutcomeUnknown, SovaError, Unavailable
from sova.model.ids import digest
from sova.model.lifecycle import PAUSED, SETTLED, Delivery, State, delivery_in
from sova.model.task import (
    MAX_TASK_BYTES,
    MAX_TASK_EVENTS,
    ArtifactUpdate,
    Event,
    Fault,
    Note,
    StatusUpdate,
    Task,
    Turn,
)
from sova.store.records import Claim, Claimed, Fenced
from sova.telemetry.metrics import Metrics

log = logging.getLogger(__name__)

MAX_RETRIES = 2
"""While the sender is still waiting to hear. For a task that it has been shown, `timeouts.reconnect` applies."""
LINGER = 1.0
"""Seconds to wait for a settled task's stream to end, which lets its connection be used again."""
MIN_PAUSE, MAX_PAUSE = 0.02, 2.0


def remote_key(agent: Agent, replica: str, remote_id: str) -> bytes:
    return digest("task", agent.id, replica, remote_id)


@dataclass(slots=True)
class Depot:
    """What all couriers share."""

    conversations: Conversations
    metrics: Metrics
    retention: float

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
        self._accepted = record.delivery is Delivery.ACCEPTED
        self._may_have_arrived = record.delivery is not Delivery.QUEUED and seat is None
        self._pinned = seat.pinned if seat else record.replica
        self._heard_at = time.monotonic()
        moved_on = self._accepted and run.task.status.message is not None
        self._transcript = Transcript(run.task, before=None if moved_on else turn.before, opened=self._accepted)

    async def carry(self) -> None:
        try:
            try:
                if not self._accepted:
                    await self._deliver()
            except SovaError as error:
                await self._give_up(error)
            try:
                await self._follow()
            except SovaError as error:
                await self._give_up(error)
        except Fenced:
            log.warning("task %s has been taken over by another node", self._run.record.id)
        except Exception:
            log.exception("task %s failed inside Sova", self._run.record.id)
            await self._give_up(SovaError("Sova failed while carrying the task; its log has the cause"))

    def on_done(self, task: asyncio.Task[None]) -> None:
        self._leave_seat()
        if self._run.courier is task:
            self._run.courier = None

    async def _deliver(self) -> None:
        if self._may_have_arrived and not self._agent.settings.deduplicates:
            await self._check_arrival(OutcomeUnknown("Sova restarted while the message was being delivered"))
            return
        self._agent.retries.on_call()
        started, failures = time.monotonic(), 0
        while True:
            try:
                await self._dispatch(retry=failures > 0)
                await self._send()
                return
            except (Unavailable, OutcomeUnknown) as error:
                if self._accepted:
                    return
                if isinstance(error, OutcomeUnknown):
                    self._may_have_arrived, self._pinned = True, self._replica.url
                failures += 1
                if not self._may_retry(error, failures, time.monotonic() - started):
                    if not self._may_have_arrived:
                        raise
                    await self._check_arrival(OutcomeUnknown(str(error)))
                    return
            await self._back_off(failures)

    async def _dispatch(self, *, retry: bool) -> None:
        """Waits for a seat, and commits `dispatching`, unless intake has done both."""
        run = self._run
        if run.record.delivery is Delivery.DISPATCHING and self._seat is not None:
            return
        try:
            async with asyncio.timeout(min(self._timeouts.queue, self._turn.deadline - time.time())):
                context_id = await self._locate()
                if self._seat is None:
                    avoid = self._replica if retry else None
                    self._seat = self._agent.pool.request(self._pinned, run.record.size, avoid=avoid)
                self._replica = await self._seat.taken()
        except TimeoutError:
            raise _QueueTimeout("no seat at the agent came free in time") from None
        if run.runs.halted:
            await asyncio.Future()  # It stays queued, for the next start.
        await self._commit(delivery=Delivery.DISPATCHING, replica=self._replica.url, remote_context_id=context_id)

    async def _locate(self) -> str:
        record = self._run.record
        if record.remote_context_id or not self._turn.request.message.context_id:
            return record.remote_context_id
        pause = MIN_PAUSE
        while (place := await self._depot.conversations.locate(self._run)) is None:  # noqa: ASYNC110
            await asyncio.sleep(pause := min(1.5 * pause, MAX_PAUSE))
        self._pinned, context_id = place
        return context_id

    async def _send(self) -> None:
        replica = self._replica
        try:
            await self._listen(replica.endpoint.send(self._request()), patience=self._timeouts.answer)
        except (errors.Unreachable, OutcomeUnknown) as error:
            if not self._accepted:
                replica.breaker.on_failure(now=time.monotonic())
                if isinstance(error, errors.Unreachable):
                    replica.on_unreachable(str(error))
            raise
        if not self._accepted:
            raise errors.InvalidAgentResponse("the agent ended its answer without a task or a message")
        if events := self._transcript.end(now=datetime.now(UTC)):
            await self._record(events)

    def _request(self) -> Request:
        record, request = self._run.record, self._turn.request
        message = replace(request.message, task_id=record.remote_id, context_id=record.remote_context_id)
        if self._turn.references:
            message.reference_task_ids = self._turn.references
        if self._agent.settings.deduplicates:
            # Otherwise one owner could reach another's task by guessing its message id.
            message.id = f"{message.id}-{self._turn.fingerprint.hex()[:16]}"
        return replace(request, message=message)

    def _may_retry(self, error: SovaError, failures: int, elapsed: float) -> bool:
        if isinstance(error, _QueueTimeout) or (self._may_have_arrived and not self._agent.settings.deduplicates):
            return False
        if self._run.acknowledged:
            return elapsed < self._timeouts.reconnect
        limit = MAX_RETRIES + len(self._agent.pool.replicas) - 1
        return failures <= limit and self._agent.retries.withdraw(now=time.monotonic())

    async def _back_off(self, failures: int) -> None:
        self._depot.metrics.retries(self._agent.name).inc()
        self._leave_seat()
        if not self._may_have_arrived:
            await self._commit(delivery=Delivery.QUEUED, replica=self._pinned)
        if self._pinned or failures >= len(self._agent.pool.replicas):
            await asyncio.sleep(min(MIN_PAUSE * 2**failures, MAX_PAUSE) * random.uniform(0.5, 1))

    async def _check_arrival(self, error: OutcomeUnknown) -> None:
        """A follow-up arrived if the agent's task shows it. Of a first message there is no way to tell."""
        remote_id = self._run.record.remote_id
        if remote_id:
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
        started = self._heard_at = time.monotonic()
        while run.record.delivery is Delivery.ACCEPTED:
            self._keep_seat()
            trouble: SovaError | None = None
            try:
                await self._listen(self._replica.endpoint.watch(run.record.remote_id), self._timeouts.reconnect)
            except (Unavailable, OutcomeUnknown, errors.AgentError) as error:
                trouble = error
            except errors.TaskNotFound:
                raise errors.AgentLost("the agent no longer knows the task; it may have restarted") from None
            if run.record.delivery is not Delivery.ACCEPTED:
                return
            if trouble and time.monotonic() - self._heard_at >= self._timeouts.reconnect:
                raise errors.AgentLost(f"the agent stopped answering: {trouble}")
            await asyncio.sleep(min(max((time.monotonic() - started) / 10, MIN_PAUSE), MAX_PAUSE))

    async def _listen(self, reports: Reports, patience: float) -> None:
        """Absorbs reports until they end. `patience` is for the first of them."""
        run, heard = self._run, False
        # While a follow-up to a task at work was being sent, nobody listened. Only a snapshot fills that gap.
        before = self._turn.before
        gap = not self._accepted and before is not None and before.state not in PAUSED
        async with aclosing(reports):
            while True:
                remaining = self._turn.deadline - time.time()
                try:
                    async with asyncio.timeout(min(patience, remaining)):
                        batch = await anext(reports, None)
                except TimeoutError:
                    if run.record.delivery in (Delivery.IDLE, Delivery.DONE):
                        return
                    if remaining <= patience:
                        raise errors.DeadlineExceeded(
                            f"the task was not done within its {self._timeouts.task:g} seconds"
                        ) from None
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
                patience = self._timeouts.idle if run.record.delivery is Delivery.ACCEPTED else LINGER

    async def _absorb(self, batch: list[Report]) -> None:
        now, record = datetime.now(UTC), self._run.record
        events: list[Event] = []
        fields: dict[str, Any] = {}
        if not self._accepted:
            self._replica.on_answer()
            events.append(Note())  # Tells the sender that the agent has the message.
        remote_id = record.remote_id
        for report in batch:
            task_id, context_id = _ids(report)
            if task_id and task_id != remote_id:
                if remote_id:
                    raise errors.InvalidAgentResponse("the agent answered about a different task")
                remote_id = fields["remote_id"] = task_id
            if context_id and not self._accepted:
                fields["remote_context_id"] = context_id
            if type(report) is Task and self._transcript.opened and events:
                await self._record(events, **fields)
                events, fields = [], {}
            events += self._transcript.events(report, now=now)
        if events or self._run.record.delivery is not delivery_in(self._transcript.state):
            await self._record(events, **fields)

    async def _record(self, events: list[Event], **fields: Any) -> None:
        run, state = self._run, self._transcript.state
        if run.record.size > MAX_TASK_BYTES or len(run.log) > MAX_TASK_EVENTS:
            raise errors.InvalidAgentResponse(
                f"the agent sent more than {MAX_TASK_BYTES >> 20} MiB or {MAX_TASK_EVENTS:,} events for one task"
            )
        if self._accepted and events and all(map(_is_inner_chunk, events)):
            async with run.lock:
                run.show_early(events)
            return
        claim = None
        if not self._accepted:
            if not (run.record.remote_id or "remote_id" in fields or state in SETTLED):
                raise errors.InvalidAgentResponse("the agent did not name its task")
            if not run.record.remote_context_id:
                fields.setdefault("remote_context_id", own_context_id(run.record))
        if "remote_id" in fields:
            key = remote_key(self._agent, self._replica.url, fields["remote_id"])
            claim = Claim(key, run.record.owner, run.record.id, time.time() + self._depot.retention)
        try:
            await self._commit(events, claim=claim, delivery=delivery_in(state), **fields)
        except Claimed:
            raise errors.InvalidAgentResponse("the agent answered with a task that is another caller's") from None
        self._accepted = True
        self._keep_seat()

    async def _give_up(self, error: SovaError) -> None:
        """Ends the turn. A follow-up that did not get through leaves its task as it was."""
        run, before = self._run, self._turn.before
        if run.record.delivery in (Delivery.IDLE, Delivery.DONE):
            return
        if run.record.state in PAUSED:
            await self._commit(delivery=Delivery.IDLE)  # Only the watch is over; its caller may yet answer.
            return
        unsent = isinstance(error, Unavailable) and not self._accepted
        refused = isinstance(error, CallerFault | errors.AgentError) and not self._accepted
        if before is not None and (unsent or refused) and not isinstance(error, errors.TaskNotFound):
            update = StatusUpdate(before, fault=Fault(error.reason, str(error)))
            # A refusal may mean that the task has moved on at the agent, so Sova has a look.
            delivery = Delivery.ACCEPTED if refused else delivery_in(before.state)
            await self._commit([update], delivery=delivery)
            self._accepted, self._transcript = True, Transcript(run.task, opened=True)
            return
        if isinstance(error, errors.TaskNotFound):
            refused, error = (
                False,
                errors.AgentLost("the agent no longer knows the task; it may have restarted"),
            )
        state = State.REJECTED if refused and isinstance(error, CallerFault) else State.FAILED
        text = f"Task {run.record.id} {state}: {error}."
        update = ending(run.task, state, text, now=datetime.now(UTC), cause=error)
        if unsent or refused:
            update.fault = Fault(error.reason, str(error))
        forget = {"release": self._turn.fingerprint, "replica": ""} if unsent else {}
        await self._commit([update], delivery=Delivery.DONE, **forget)
        self._leave_seat()
        if run.record.remote_id and isinstance(error, AgentFault) and not isinstance(error, errors.AgentLost):
            with suppress(SovaError, TimeoutError):  # Nobody will read what it does next, so ask it to stop.
                async with asyncio.timeout(self._timeouts.connect):
                    await self._replica.endpoint.cancel(run.record.remote_id)

    async def _commit(self, events: list[Event] | None = None, **fields: Any) -> None:
        run = self._run
        async with run.lock:
            earlier = run.record.state
            await run.commit(events or (), patient=True, **fields)
        if run.record.state in SETTLED and run.record.state is not earlier:
            self._depot.metrics.turns(self._agent.name, run.record.state).inc()

    def _keep_seat(self) -> None:
        """A working task holds a seat, and a paused one does not."""
        if self._run.record.state in SETTLED:
            self._leave_seat()
        elif self._seat is None:
            self._seat = self._agent.pool.occupy(self._replica)

    def _leave_seat(self) -> None:
        if self._seat is not None:
            self._seat.release()
            self._seat = None


class _QueueTimeout(errors.Overloaded): ...


def _is_inner_chunk(event: Event) -> bool:
    return type(event) is ArtifactUpdate and event.append and not event.last_chunk


def _ids(report: Report) -> tuple[str, str]:
    """The agent's ids for the task and its context. A bare message makes no task, whatever id it bears."""
    if isinstance(report, Task):
        return report.id, report.context_id
    if isinstance(report, Message):
        return "", report.context_id
    return ("", "") if isinstance(report, Note) else (report.task_id, report.context_id)
