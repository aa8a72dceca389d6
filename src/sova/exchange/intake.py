"""Takes a message in: deduplicate, admit, pick a replica, record, and hand it to a courier.

A retry is rare, so nothing is read to look for one. A first message claims its fingerprint in the commit
that records its task, and only when that or admission fails is the store asked for an earlier try.
A follow-up's earlier tries are in its task's log.
"""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from sova.directory.agent import Agent
from sova.directory.pool import Seat
from sova.directory.roster import Roster
from sova.exchange.carriers import Carriers
from sova.exchange.conversations import opening_claim, stranded, unmistakable
from sova.exchange.depot import Depot
from sova.exchange.files.links import reached_by
from sova.exchange.handing import NO_TERMS, Arrival, Parcel, Receipt, Terms
from sova.exchange.mail.box import Slip
from sova.exchange.people.notifier import Notifier
from sova.exchange.push import Pusher
from sova.exchange.recorder import remote_key
from sova.exchange.roles import Role
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.exchange.ticket import Ticket
from sova.exchange.trail import Trail, protocol_of
from sova.model import json
from sova.model.call import Call, Voucher, principal_of
from sova.model.errors import (
    InvalidParams,
    ShuttingDown,
    SovaError,
    TaskNotFound,
    Unasked,
    Unavailable,
    Unreachable,
    Unsupported,
)
from sova.model.ids import derived_id, digest, new_id
from sova.model.lifecycle import FINAL, PAUSED, UNDELIVERED, UNSENT, Delivery, State
from sova.model.task import MAX_TASK_BYTES, Event, Status, StatusUpdate, Turn
from sova.model.trace import Mark
from sova.security.vault import Vault
from sova.store.records import Claim, Claimed, InDoubt, TaskRecord

MAX_HOST = 260
TURN_PATIENCE = 10.0
"""Seconds for which a follow-up waits for the message before it to reach the agent."""
TAKE_IN = "take a message in"

_decode_parcel, _decode_receipt = json.decoder(Parcel).decode, json.decoder(Receipt).decode


class Intake:
    def __init__(
        self,
        runs: Runs,
        roster: Roster,
        carriers: Carriers,
        depot: Depot,
        pusher: Pusher,
        notifier: Notifier,
        vault: Vault,
    ) -> None:
        self._runs, self._roster, self._carriers, self._depot, self._pusher = runs, roster, carriers, depot, pusher
        self._cluster, self._mailroom, self._notifier, self._vault = runs.cluster, depot.mailroom, notifier, vault
        self._cluster.answer(TAKE_IN, self._on_parcel)

    async def take(
        self, call: Call, agent: Agent, run: Run | None, *, continues: bool, notes: Sequence[Event], terms: Terms
    ) -> Ticket:
        """`run` is the task that the call names, if it names one. A message that `continues` it starts no other."""
        self._cluster.require()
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
        is_stale = run and call.alias and _finished_before(run, time.time() - self._depot.retry_window)
        if run and not is_stale and (ticket := self._repeat(run, agent, fingerprint)):
            return ticket
        about = (call, agent, run, Arrival(turn, len(content), notes, terms, continues))
        if not self._cluster.shared or (run and continues and run.record.state in FINAL):
            return await self._place(*about)
        here, there = partial(self._place, *about), partial(self._hand, *about)
        return await self._carriers.reach(run if continues else None, agent, here, there)

    async def _hand(self, call: Call, agent: Agent, run: Run | None, arrival: Arrival, node: str) -> Ticket:
        parcel = Parcel.of(call, arrival, agent.id, run.record.id if run else "")
        receipt = _decode_receipt(await self._cluster.ask(node, TAKE_IN, self._vault.seal(json.encode(parcel))))
        ticket = await receipt.ticket(self._runs)
        ticket.run.sender, ticket.run.put_off = call.caller, False
        return ticket

    async def _on_parcel(self, body: bytes) -> bytes:
        parcel = _decode_parcel(self._vault.open(body))
        if (agent := await self._roster.by_id(parcel.agent_id)) is None:
            self._mailroom.homes.offer(parcel.agent_id)
            raise Unasked("the node that should carry the task does not serve its agent; try again")
        agent.on_call()
        run = await self._runs.get(parcel.task_id) if parcel.task_id else None
        here = partial(self._place, parcel.call(), agent, run, parcel.arrival)
        ticket = await self._carriers.reach(run if parcel.arrival.continues else None, agent, here)
        return json.encode(await Receipt.of(ticket))

    async def _place(self, call: Call, agent: Agent, run: Run | None, arrival: Arrival) -> Ticket:
        if run is not None and arrival.continues:
            return await self._continue(call, agent, run, arrival)
        contested = False
        while True:
            try:
                return await self._open(call, agent, arrival, earlier=run, contested=contested)
            except InDoubt:
                raise
            except (Claimed, Unavailable) as refusal:
                if ticket := await self._earlier_try(agent, arrival.turn.fingerprint):
                    return ticket
                if isinstance(refusal, Unavailable):
                    raise
                # The earlier try has just turned out never to have left Sova, so this one goes ahead.
                # Or another node has opened the conversation, which the courier will see to.
                contested = True

    async def _open(
        self, call: Call, agent: Agent, arrival: Arrival, *, earlier: Run | None, contested: bool
    ) -> Ticket:
        turn, size, terms = arrival.turn, arrival.size, arrival.terms
        now, message, task_id = time.time(), call.request.message, new_id()
        if earlier is not None and not message.context_id:
            message.context_id = earlier.record.context_id
        context_id = message.context_id or new_id()
        about = (call.caller.owner, _addressee(call, agent), context_id, call.alias)
        record = TaskRecord(task_id, *about, now, self._cluster.id, status_at=now)
        if call.caller.grant is not None:
            record.parent_id = call.caller.grant.task
        run = self._runs.create(record, [])
        run.slice, run.sender, run.via = self._runs.slices[turn.slice], call.caller, call.via
        seat = None
        if self._cluster.shared:
            await run.slice.provide(principal_of(record.owner))
        async with run.lock:
            slip = self._mailroom.take_in(run, agent, turn, size) if agent.queues or terms.replays else None
            try:
                waits = slip is not None and _must_wait(slip, agent)
                place = await self._depot.conversations.locate(run) if message.context_id and not waits else ("", "")
                opens = self._cluster.shared and run.slice.settings.durable and place and place[1] and not place[0]
                if opens and contested:
                    place, opens = None, False
                if self._cluster.shared and message.context_id and not waits:  # Others may have spent it meanwhile.
                    await run.slice.provide(principal_of(record.owner))
                self._require_running(agent)
                if agent.settings.start and self._runs.draining and self._cluster.serving - {self._cluster.id}:
                    raise Unasked("the agent's node is seeing its last tasks out; try again")
                if place and stranded(agent, *place):
                    raise InvalidParams("the replica that held this context is gone; start a new context")
                seat = self._admit(run, agent, place[0] if place else None, size, slip, waits=waits)
                await run.commit(
                    [*arrival.notes, turn],
                    claim=Claim(turn.fingerprint, task_id, task_id, now + self._depot.retry_window),
                    opening=opening_claim(run) if opens else None,
                    readers=[self._pusher.reader(run, call.webhook)] if call.webhook else (),
                    remote_context_id=place[1] if place else "",
                    **self._placement(seat, place[0] if place else ""),
                )
            except BaseException:
                self._runs.forget(run)  # A commit that seemed to fail may have gone through; the store knows.
                self._depot.conversations.forget(run)
                self._let_go(seat, slip)
                raise
            run.acknowledged = terms != NO_TERMS
            return self._hand_over(run, agent, turn, seat, notify=call.webhook is not None)

    async def _continue(self, call: Call, agent: Agent, run: Run, arrival: Arrival) -> Ticket:
        turn, size, notes, terms = arrival.turn, arrival.size, arrival.notes, arrival.terms
        if call.request.message.context_id not in ("", run.record.context_id):
            raise InvalidParams("the message's context is not that of its task", task_id=run.record.id)
        reader = await self._pusher.checked_reader(run, call.webhook) if call.webhook else None
        readers = [reader] if reader else []
        if not terms.answers:
            await run.until(lambda: run.record.delivery not in UNDELIVERED or run.deferred, timeout=TURN_PATIENCE)
        await self._runs.slices[turn.slice].provide(principal_of(run.record.owner))
        async with run.lock_or_refuse():
            if ticket := self._repeat(run, agent, turn.fingerprint):
                return ticket
            self._require_running(agent)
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
                placement = self._placement(seat, run.record.replica)
                await run.commit(events, readers=readers, node=self._cluster.id, **placement)
            except BaseException:
                self._let_go(seat, slip)
                if detached is not None:
                    self._runs.slips[run.record.id] = detached
                raise
            if detached is not None:
                self._mailroom.withdraw(detached)
            run.dismiss_courier()
            run.acknowledged, run.put_off, run.sender = terms != NO_TERMS, False, call.caller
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

    def _require_running(self, agent: Agent) -> None:
        """Under the task's lock, so that a node that is stopping waits for whatever gets past this."""
        self._cluster.require()
        if agent.settings.dial_in:
            self._mailroom.homes.require(agent.id)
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
        self._runs.require_readers()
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


def _finished_before(run: Run, moment: float) -> bool:
    return run.record.finished_at is not None and run.record.finished_at < moment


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
