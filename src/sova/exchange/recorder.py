"""Commits what becomes of one turn: what the agent reports, or why the turn went no further."""

import re
import time
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sova.directory.agent import Agent
from sova.directory.endpoint import Report
from sova.exchange.conversations import own_context_id
from sova.exchange.files.collector import Collector, holds_file
from sova.exchange.files.files import Files
from sova.exchange.files.porter import contents
from sova.exchange.run import Run
from sova.exchange.screen import Screen
from sova.exchange.transcript import Transcript, failure
from sova.model import errors
from sova.model.call import principal_of
from sova.model.content import Message
from sova.model.errors import CallerFault, SovaError, Unavailable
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
from sova.security.conduct.conduct import Conduct
from sova.security.guards.guards import Guards
from sova.store.records import Claim, Claimed, TaskRecord
from sova.telemetry.metrics import Metrics


def remote_key(agent: Agent, replica: str, remote_id: str) -> bytes:
    return digest("task", agent.id, replica, remote_id)


def retold(error: SovaError, record: TaskRecord) -> SovaError:
    """An error from the agent, with the ids that the caller knows in place of the agent's."""
    text = str(error)
    for theirs, ours in (record.remote_id, record.id), (record.remote_context_id, record.context_id):
        if theirs:
            text = ours.join(re.split(rf"(?<![\w-]){re.escape(theirs)}(?![\w-])", text))
    return type(error)(text, task_id=record.id)


def screen_of(guards: Guards, agent: Agent, run: Run, files: Files) -> Screen | None:
    owner = run.record.owner
    return Screen.of(
        guards, agent, owner, run.turns()[0][1].request.message, partial(contents, files, owner, None), run.via
    )


async def screened(error: SovaError, screen: Screen | None, task_id: str) -> SovaError:
    """An error may hold the agent's own words, which a guard may block."""
    if screen is not None:
        try:
            await screen.other("results", str(error), task_id)
        except errors.ResultBlocked as refusal:
            return errors.AgentError(f"the agent answered with an error, and {refusal}", task_id=task_id)
    return error


class Recorder:
    def __init__(
        self,
        run: Run,
        agent: Agent,
        turn: Turn,
        metrics: Metrics,
        retention: float,
        guards: Guards,
        conduct: Conduct,
        files: Files,
    ) -> None:
        self.accepted = run.record.delivery is Delivery.ACCEPTED
        """There is no message left to deliver, only a task to follow."""
        self._run, self._agent, self._turn = run, agent, turn
        self._metrics, self._retention, self._conduct, self._files = metrics, retention, conduct, files
        self._began, self._size_before = time.monotonic(), run.record.size
        self.sent_at: float | None = None
        """Of the latest attempt. None for a turn that was sent before a restart, or never."""
        self._cause: SovaError | None = None
        self._screen = screen_of(guards, agent, run, files) if guards.configured else None
        self._our_ids = {run.record.remote_id: run.record.id}
        if turn.references:
            self._our_ids.update(zip(turn.references, turn.request.message.reference_task_ids, strict=True))
        before = None if self.accepted and _moved_on(run) else turn.before
        self._transcript = Transcript(run.task, self._our_ids, before=before, opened=self.accepted)

    async def absorb(self, batch: list[Report]) -> None:
        if holds_file(batch):
            collector = Collector(self._files, self._run, self._agent, self._turn)
            collector.before_fetch = partial(self._accept_early, *_ids(batch[0]))
            await collector.collect(batch)
        now, record = datetime.now(UTC), self._run.record
        events: list[Event] = [] if self.accepted else [Note()]  # Tells the sender that the agent has the message.
        fields: dict[str, Any] = {}
        remote_id = record.remote_id
        for report in batch:
            task_id, context_id = _ids(report)
            if task_id and task_id != remote_id:
                if remote_id:
                    raise errors.InvalidAgentResponse("the agent answered about a different task")
                remote_id = fields["remote_id"] = task_id
                self._our_ids[remote_id] = record.id
            if context_id and not self.accepted:
                fields["remote_context_id"] = context_id
            if type(report) is Task and self._transcript.opened and events:
                await self._record(events, **fields)
                events, fields = [], {}
            events += self._transcript.events(self._agent.fit_to_show(report, record.replica), now=now)
        if events or self._run.record.delivery is not delivery_in(self._transcript.state):
            await self._record(events, **fields)

    async def _accept_early(self, task_id: str, context_id: str) -> None:
        """A file may take minutes to fetch. A task that has been named can meanwhile be canceled, or taken up anew."""
        record = self._run.record
        if task_id and not self.accepted and record.remote_id in ("", task_id):
            fields = {"remote_id": "" if record.remote_id else task_id, "remote_context_id": context_id}
            self._our_ids[task_id] = record.id
            await self._store([Note()], State.WORKING, {name: it for name, it in fields.items() if it})

    async def end_answer(self) -> None:
        if events := self._transcript.end(now=datetime.now(UTC)):
            await self._record(events)

    async def _record(self, events: list[Event], **fields: Any) -> None:
        if self._screen is not None and events:
            try:
                events = await self._screen.events(events, self._run.task)
            except errors.ResultBlocked:
                if "remote_id" in fields:  # So that the agent can be told to stop.
                    await self._store([Note()], State.WORKING, fields)
                raise
        await self._store(events, self._transcript.state, fields)

    async def _store(self, events: list[Event], state: State, fields: dict[str, Any]) -> None:
        run = self._run
        if run.record.size > MAX_TASK_BYTES or len(run.log) > MAX_TASK_EVENTS:
            raise errors.InvalidAgentResponse(
                f"the agent sent more than {MAX_TASK_BYTES >> 20} MiB or {MAX_TASK_EVENTS:,} events for one task"
            )
        if self.accepted and events and all(map(_is_inner_chunk, events)):
            async with run.lock:
                run.show_early(events)
            return
        claim = None
        if not self.accepted:
            named = run.record.remote_id or "remote_id" in fields
            if not (named or state in SETTLED) and self._agent.pool.replica(run.record.replica).endpoint.names_tasks:
                raise errors.InvalidAgentResponse("the agent did not name its task")
            if not (run.record.remote_context_id or "remote_context_id" in fields):
                fields["remote_context_id"] = own_context_id(run.record)
        if "remote_id" in fields:
            key = remote_key(self._agent, run.record.replica, fields["remote_id"])
            claim = Claim(key, run.record.owner, run.record.id, time.time() + self._retention)
        try:
            await self.commit(events, claim=claim, delivery=delivery_in(state), **fields)
        except Claimed:
            raise errors.InvalidAgentResponse("the agent answered with a task that is another caller's") from None
        self.accepted = True

    async def give_up(self, error: SovaError) -> None:
        """Ends the turn. A follow-up that did not get through leaves its task as it was."""
        run, before = self._run, self._turn.before
        if run.record.state in PAUSED and not isinstance(error, errors.ResultBlocked):
            await self.commit(delivery=Delivery.IDLE)  # Only the watch is over; its caller may yet answer.
            return
        if isinstance(error, errors.TaskNotFound) and run.record.remote_id:
            error = errors.AgentLost("the agent no longer knows the task; it may have restarted")
        if agents_words := isinstance(error, CallerFault | errors.AgentError):
            error = retold(error, run.record)
        self._cause = error
        if not isinstance(error, Unavailable | errors.ResultBlocked):
            error = await screened(error, self._screen, run.record.id)
        refused = agents_words and not self.accepted
        unsent = isinstance(error, Unavailable) and not self.accepted
        fault = Fault(error.reason, str(error)) if unsent or refused else None
        if before is not None and fault is not None:
            # A refusal may mean that the task has moved on at the agent, so Sova has a look.
            delivery = Delivery.ACCEPTED if refused else delivery_in(before.state)
            # A sender that did not wait gets no error, so the task says it too.
            note = {"messageId": self._turn.request.message.id, "reason": fault.reason, "message": fault.text}
            update = StatusUpdate(before, metadata={"sova.undelivered": note}, fault=fault)
            await self.commit([update], delivery=delivery)
            self.accepted, self._transcript = True, Transcript(run.task, self._our_ids, opened=True)
            return
        state = State.REJECTED if refused and isinstance(error, CallerFault) else State.FAILED
        update = failure(run.task, error, now=datetime.now(UTC), state=state)
        update.fault = fault
        forget = {"release": self._turn.fingerprint, "replica": ""} if unsent else {}
        await self.commit([update], delivery=Delivery.DONE, **forget)

    async def commit(self, events: list[Event] | None = None, **fields: Any) -> None:
        run = self._run
        async with run.lock:
            earlier = run.record.state
            await run.commit(events or (), patient=True, **fields)
        if run.record.state in SETTLED and run.record.state is not earlier:
            sent_at = None if isinstance(self._cause, Unavailable) else self.sent_at
            seconds = None if sent_at is None else time.monotonic() - sent_at
            self._metrics.of(self._agent.name, self._agent.definition.source).on_turn(run.record.state, seconds)
            self._agent.on_turn(run.record.state, began=self._began)
            run.slice.pulse.on_call(self._began, now=time.monotonic())
            self._report(run.record.state)
            if run.via:
                size = run.record.size - (self._size_before if self._turn.before else 0)
                run.runs.on_role_turn(run.via, run.record.state, time.monotonic() - self._began, size)

    def _report(self, state: State) -> None:
        """A refusal or a cancellation says nothing of the agent, and nor does a limit of Sova's or the caller's."""
        who, cause, agent = self._turn.caller, self._cause, self._agent
        if agent.definition.owner and agent.definition.owner == principal_of(self._run.record.owner):
            return  # Its registrant's calls are its own.
        hurried = (
            isinstance(cause, errors.DeadlineExceeded)
            and who
            and who.grant
            and who.grant.deadline == self._turn.deadline
        )
        blameless = hurried or isinstance(cause, errors.Overloaded | errors.Expired | errors.ResultUnchecked)
        if who is not None and state not in (State.REJECTED, State.CANCELED) and not blameless:
            size, reached = self._run.record.size - self._size_before, not isinstance(cause, Unavailable)
            self._conduct.on_turn(who, agent.id, agent.name, size, failed=state is State.FAILED, reached=reached)


def _moved_on(run: Run) -> bool:
    """Whether the agent has given a status since the last message."""
    kinds = (type(entry.event) for entry in reversed(run.log))
    return next(kind for kind in kinds if kind in (Turn, StatusUpdate)) is StatusUpdate


def _is_inner_chunk(event: Event) -> bool:
    return type(event) is ArtifactUpdate and event.append and not event.last_chunk


def _ids(report: Report) -> tuple[str, str]:
    """The agent's ids for the task and its context. A bare message makes no task, whatever id it bears."""
    if isinstance(report, Task):
        return report.id, report.context_id
    if isinstance(report, Message):
        return "", report.context_id
    return ("", "") if isinstance(report, Note) else (report.task_id, report.context_id)
