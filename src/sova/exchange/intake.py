"""Takes a message in: deduplicate, admit, pick a replica, record, and hand it to a courier.

A retry is rare, so nothing is read to look for one. A first message claims its fingerprint in the commit
that records its task, and only when that or admission fails is the store asked for an earlier try.
A follow-up's earlier tries are in its task's log.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sova.directory.agent import Agent
from sova.directory.pool import Seat
from sova.exchange.conversations import stranded, unmistakable
from sova.exchange.courier import Depot
from sova.exchange.files.links import reached_by
from sova.exchange.mail.box import Slip
from sova.exchange.people.notifier import Notifier
from sova.exchange.push import Pusher
from sova.exchange.recorder import remote_key
from sova.exchange.roles import Role
from sova.exchange.run import Run, Runs
from sova.exchange.ticket import Ticket
from sova.exchange.trail import Trail, protocol_of
from sova.model import json
from sova.model.call import Call, Voucher, principal_of
from sova.model.errors import (
    InvalidParams,
    ShuttingDown,
    SovaError,
    TaskNotFound,
    Unavailable,
    Unreachable,
    Unsupported,
)
from sova.model.ids import derived_id, digest, new_id
from sova.model.lifecycle import FINAL, PAUSED, UNDELIVERED, UNSENT, Delivery, State
from sova.model.task import MAX_TASK_BYTES, Event, Status, StatusUpdate, Turn
from sova.model.trace import Mark
from sova.store.records import Claim, Claimed, TaskRecord

RETRY_WINDOW = 24 * 3600
MAX_HOST = 260
TURN_PATIENCE = 10.0
"""Seconds for which a follow-up waits for the message before it to reach the agent."""


class Terms(NamedTuple):
    """For a message that Sova sends in a caller's name."""

    replays: bytes = b""
    """The `replay_key` of the dead letter that it is."""
    answers: int = 0
    """It is refused unless this entry of its task's log is still the latest status."""


NO_TERMS = Terms()


class Intake:
    def __init__(self, node: str, runs: Runs, depot: Depot, pusher: Pusher, notifier: Notifier) -> None:
        self._node, self._runs, self._depot, self._pusher = node, runs, depot, pusher
        self._mailroom, self._notifier = depot.mailroom, notifier

    async def take(
        self, call: Call, agent: Agent, run: Run | None, *, continues: bool, notes: Sequence[Event], terms: Terms
    ) -> Ticket:
        """`run` is the task that the call names, if it names one. A message that `continues` it starts no other."""
        message = call.request.message
        if not message.id:
            message.id = _implied_id(call, run)
        content = json.encode_sorted(message)
        self._depot.warden.conduct.on_call(call.caller, agent.name, len(content))
        addressee, telling = _addressee(call, agent), message.id.encode() if self._depot.unique_ids else content
        fingerprint = terms.replays or digest("message", call.caller.owner, addressee, call.alias, content=telling)
        references = await self._references(call, agent, run) if message.reference_task_ids else ()
        it = agent.settings  # The claims are kept wherever another may have to act in the caller's name.
        acted_for = it.may_call or agent.queues or terms.replays or it.notify or self._notifier.default
        caller = Voucher.of(call.caller, claims=bool(acted_for or isinstance(agent, Role)))
        deadline = time.time() + it.timeouts.task + (it.mailbox.expiry if agent.queues else 0)
        if (grant := caller.grant) and grant.task and grant.deadline:
            deadline = min(deadline, grant.deadline)
        turn = Turn(call.request, deadline, fingerprint, references, slice=call.slice, caller=caller, via=call.via)
        turn.link_above, turn.host = call.link_above, reached_by.get()[:MAX_HOST]
        earlier = run.turns()[-1][1].mark if run and continues else None
        if span := self._runs.tracer.message(call.request, call.caller.owner, earlier.position if earlier else None):
            turn.mark = Mark(span.position, span.parent_id, span.began, agent.name, protocol_of(agent))
        if run is not None:
            if not (call.alias and _long_finished(run)) and (ticket := self._repeat(run, agent, fingerprint)):
                return ticket
            if continues:
                return await self._continue(call, agent, run, turn, len(content), notes, terms)
        while True:
            try:
                return await self._open(call, agent, turn, len(content), notes, terms, earlier=run)
            except (Claimed, Unavailable) as refusal:
                if ticket := await self._earlier_try(agent, fingerprint):
                    return ticket
                if isinstance(refusal, Unavailable):
                    raise
                # The earlier try has just turned out never to have left Sova, so this one goes ahead.

    async def _open(
        self,
        call: Call,
        agent: Agent,
        turn: Turn,
        size: int,
        notes: Sequence[Event],
        terms: Terms,
        *,
        earlier: Run | None,
    ) -> Ticket:
        now, message, task_id = time.time(), call.request.message, new_id()
        if earlier is not None and not message.context_id:
            message.context_id = earlier.record.context_id
        context_id = message.context_id or new_id()
        record = TaskRecord(
            task_id, call.caller.owner, _addressee(call, agent), context_id, call.alias, now, self._node, status_at=now
        )
        if call.caller.grant is not None:
            record.parent_id = call.caller.grant.task
        run = self._runs.create(record, [])
        run.slice, run.sender, run.via = self._runs.slices[turn.slice], call.caller, call.via
        seat = None
        async with run.lock:
            slip = self._mailroom.take_in(run, agent, turn, size) if agent.queues or terms.replays else None
            try:
                waits = slip is not None and _must_wait(slip, agent)
                place = await self._depot.conversations.locate(run) if message.context_id and not waits else ("", "")
                self._require_running()
                if place and stranded(agent, *place):
                    raise InvalidParams("the replica that held this context is gone; start a new context")
                seat = self._admit(run, agent, place[0] if place else None, size, slip, waits=waits)
                await run.commit(
                    [*notes, turn],
                    claim=Claim(turn.fingerprint, task_id, task_id, now + (self._depot.retry_window or RETRY_WINDOW)),
                    readers=[self._pusher.reader(run, call.webhook)] if call.webhook else (),
                    remote_context_id=place[1] if place else "",
                    **self._placement(seat, place[0] if place else ""),
                )
            except BaseException:
                self._depot.conversations.forget(run)
                self._let_go(seat, slip)
                raise
            run.acknowledged = terms is not NO_TERMS
            return self._hand_over(run, agent, turn, seat, notify=call.webhook is not None)

    async def _continue(
        self, call: Call, agent: Agent, run: Run, turn: Turn, size: int, notes: Sequence[Event], terms: Terms
    ) -> Ticket:
        if call.request.message.context_id not in ("", run.record.context_id):
            raise InvalidParams("the message's context is not that of its task", task_id=run.record.id)
        reader = await self._pusher.checked_reader(run, call.webhook) if call.webhook else None
        readers = [reader] if reader else []
        if not terms.answers:
            await run.until(lambda: run.record.delivery not in UNDELIVERED or run.deferred, timeout=TURN_PATIENCE)
        async with run.lock_or_refuse():
            if ticket := self._repeat(run, agent, turn.fingerprint):
                return ticket
            self._require_running()
            if terms.answers and terms.answers != run.status_id:
                raise Unsupported("the task has moved on since then", task_id=run.record.id)
            _require_open(run, agent, size)
            turn.before, run.slice, seat = run.task.status, self._runs.slices[turn.slice], None
            detached = self._runs.slips.get(run.record.id)
            has_slip = agent.queues or terms.replays or detached
            slip = self._mailroom.take_in(run, agent, turn, size) if has_slip else None
            events: list[Event] = [*notes, StatusUpdate(Status(State.WORKING, timestamp=datetime.now(UTC))), turn]
            try:
                waits = slip is not None and (_must_wait(slip, agent) or detached is not None)
                if waits or turn.before.state in PAUSED:
                    seat = self._admit(run, agent, run.record.replica, size, slip, waits=waits)
                else:
                    seat = _seat_at_work(run, agent, size)
                await run.commit(events, readers=readers, node=self._node, **self._placement(seat, run.record.replica))
            except BaseException:
                self._let_go(seat, slip)
                if detached is not None:
                    self._runs.slips[run.record.id] = detached
                raise
            if detached is not None:
                self._mailroom.withdraw(detached)
            run.dismiss_courier()
            run.acknowledged, run.put_off, run.sender = terms is not NO_TERMS, False, call.caller
            return self._hand_over(run, agent, turn, seat, notify=True)

    def _admit(
        self, run: Run, agent: Agent, pinned: str | None, size: int, slip: Slip | None, *, waits: bool
    ) -> Seat | None:
        """A seat or a place in the queue for one. None for a message that has been admitted to the mailbox."""
        try:
            if not waits:
                return agent.pool.admit(run.slice, principal_of(run.record.owner), pinned, size)
        except Unreachable:
            if not agent.queues:
                raise
        assert slip is not None
        slip.came_back = not waits
        self._mailroom.admit(slip, run, agent)
        return None

    def _let_go(self, seat: Seat | None, slip: Slip | None) -> None:
        if seat is not None:
            seat.release()
        if slip is not None:
            self._mailroom.withdraw(slip)

    def _require_running(self) -> None:
        """Under the task's lock, so that a node that is stopping waits for whatever gets past this."""
        if self._runs.halted:
            raise ShuttingDown("Sova is restarting; send the message again")

    def _placement(self, seat: Seat | None, replica: str) -> dict[str, Any]:
        """With a seat at hand, one commit does for both `queued` and `dispatching`."""
        if seat is None:
            return {"delivery": Delivery.MAILED, "replica": replica}
        if seat.replica is not None:
            return {"delivery": Delivery.DISPATCHING, "replica": seat.replica.url}
        return {"delivery": Delivery.QUEUED, "replica": seat.pinned or ""}

    def _hand_over(self, run: Run, agent: Agent, turn: Turn, seat: Seat | None, *, notify: bool) -> Ticket:
        if turn.mark is not None:
            run.trail = Trail(self._runs.tracer, turn.mark)
            run.trail.waited("store", turn.mark.began)
        if seat is not None:
            self._depot.send_out(run, agent, turn, seat)
        if notify:
            self._pusher.resume(run.record.id)
        streams = agent.description is None or agent.description.streams
        return Ticket(run, len(run.log) - 1, queued=run.record.delivery in UNSENT, streams=streams)

    async def _earlier_try(self, agent: Agent, fingerprint: bytes) -> Ticket | None:
        claim = await self._runs.claim(fingerprint)
        if claim is None:
            return None
        run = await self._runs.get(claim.task_id)
        if run is None:
            raise TaskNotFound("this message has been run, and its task has been purged", task_id=claim.task_id)
        return self._repeat(run, agent, fingerprint)

    def _repeat(self, run: Run, agent: Agent, fingerprint: bytes) -> Ticket | None:
        for position, turn in reversed(run.turns()):
            if turn.fingerprint == fingerprint and not never_left(run, position):
                self._depot.metrics.of(agent.name, agent.definition.source).duplicates.inc()
                return Ticket(run, position)
        return None

    async def _references(self, call: Call, agent: Agent, run: Run | None) -> Sequence[str]:
        """The ids by which the agent knows the tasks that a message refers to. Others' ids pass unchanged."""
        owner, known = call.caller.owner, []
        context_id = call.request.message.context_id or (run.record.context_id if run else "")
        for task_id in call.request.message.reference_task_ids:
            record = await self._runs.record(task_id)
            if record and record.owner == owner and record.remote_id and await self._is_at(agent, record, call):
                known.append(record.remote_id if unmistakable(agent, record, context_id) else task_id)
                continue
            if agent.settings.on_demand and not (record and record.owner == owner):
                # It may be another owner's at a replica that has stopped, or at one that is yet to start.
                raise TaskNotFound(f"the referenced task {task_id!r} does not exist")
            for replica in list(agent.pool.replicas):
                claim = await self._runs.claim(remote_key(agent, replica, task_id))
                if claim and claim.holder != owner:
                    raise TaskNotFound(f"the referenced task {task_id!r} does not exist")
            known.append(task_id)
        return known

    async def _is_at(self, agent: Agent, record: TaskRecord, call: Call) -> bool:
        run = await self._runs.get(record.id) if call.via else None
        return (run.carrier_id if run else record.agent_id) == agent.id


def _addressee(call: Call, agent: Agent) -> str:
    """A role's task is the role's, so that a retry finds it whoever fills the role by then."""
    return call.via.role_id if call.via else agent.id


def _must_wait(slip: Slip, agent: Agent) -> bool:
    return slip.before is not None or (agent.queues and agent.absent)


def _seat_at_work(run: Run, agent: Agent, size: int) -> Seat:
    """A task at work has a seat already. Its new courier takes one in place of the old one's."""
    caller = principal_of(run.record.owner)
    run.slice.check_memory(size)
    run.slice.spend(caller, now=time.monotonic())
    return agent.pool.occupy(run.slice, caller, agent.pool.replica(run.record.replica))


def _implied_id(call: Call, run: Run | None) -> str:
    """An id for a message that came with an alias and no id, the same for a retry as for the first try.

    A message is taken for a retry if it equals its task's last one, unless it may answer a new question.
    """
    if not call.alias:
        return new_id()
    message, turns = call.request.message, run.turns() if run else []
    if run is not None:
        last = turns[-1][1].request.message
        may_answer = run.record.state in PAUSED and len(turns) > 1
        if (last.parts, last.metadata) == (message.parts, message.metadata) and not may_answer:
            return last.id
    place = f"{run.record.id}/{len(turns)}" if run else ""
    return derived_id(call.caller.owner, call.alias, place, content=json.encode_sorted(message))


def _long_finished(run: Run) -> bool:
    return run.record.finished_at is not None and run.record.finished_at + RETRY_WINDOW < time.time()


def never_left(run: Run, position: int) -> bool:
    event = run.log[position + 1].event if position + 1 < len(run.log) else None
    fault = event.fault if type(event) is StatusUpdate else None
    return fault is not None and issubclass(SovaError.named(fault.reason), Unavailable)


def _require_open(run: Run, agent: Agent, size: int) -> None:
    record = run.record
    if record.state in FINAL:
        problem = f"the task is {record.state} and takes no more messages; start a new one in the same context"
    elif record.delivery in UNDELIVERED:
        problem = "the task's last message has not reached the agent yet; send this one when it has"
    elif run.tethered and record.state not in PAUSED:
        problem = "the agent takes no message while it works; wait for it, or cancel the task"
    elif stranded(agent, record.replica, record.remote_id):
        problem = "the replica that held the task is gone; cancel it and start a new one"
    elif record.size + size > MAX_TASK_BYTES:
        problem = f"a task holds at most {MAX_TASK_BYTES >> 20} MiB; start a new one in the same context"
    else:
        return
    raise Unsupported(problem, task_id=record.id)
