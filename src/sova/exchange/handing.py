"""A message that has been checked and guarded, as it goes to the node that is to take it in, and what comes back."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from msgspec import Struct

from sova.exchange.runs import Runs
from sova.exchange.ticket import Ticket
from sova.model.call import Call, Standing, Voucher, Webhook
from sova.model.errors import StoreUnavailable, TaskNotFound, Unanswered
from sova.model.task import Event, Turn


class Terms(NamedTuple):
    """For a message that Sova sends in a caller's name."""

    replays: bytes = b""
    """The `replay_key` of the dead letter that it is."""
    answers: int = 0
    """It is refused unless this entry of its task's log is still the latest status."""


NO_TERMS = Terms()


class Arrival(Struct, gc=False):
    turn: Turn
    size: int
    notes: Sequence[Event]
    terms: Terms
    continues: bool


class Parcel(Struct):
    arrival: Arrival
    agent_id: str
    task_id: str
    """Of the task that the call names."""
    sender: Voucher
    standing: Standing
    sender_slice: str
    agent: str
    alias: str
    webhook: Webhook | None

    @classmethod
    def of(cls, call: Call, arrival: Arrival, agent_id: str, task_id: str) -> Self:
        it = call.caller
        sender = (Voucher.of(it, claims=True), it.standing, it.slice)
        return cls(arrival, agent_id, task_id, *sender, call.agent, call.alias, call.webhook)

    def call(self) -> Call:
        caller, turn = self.sender.caller(self.standing, self.sender_slice), self.arrival.turn
        about = (self.agent, turn.request, self.alias, self.webhook, turn.link_above)
        return Call(caller, *about, via=turn.via, slice=turn.slice)


class Receipt(Struct):
    task_id: str
    position: int
    queued: bool
    streams: bool
    deferred: bool

    @classmethod
    async def of(cls, ticket: Ticket) -> Self:
        run = ticket.run
        run.followed = True
        if run.saved <= ticket.position:  # Its slice is not durable, and the sender can see only what is stored.
            async with run.lock:
                await run.flush()
        return cls(run.record.id, ticket.position, ticket.queued, ticket.streams, run.deferred)

    async def ticket(self, runs: Runs) -> Ticket:
        try:
            run = await runs.get(self.task_id)
        except StoreUnavailable:
            raise Unanswered("the message was taken in, and its task cannot be read") from None
        if run is None:
            raise TaskNotFound("this message has been run, and its task has been purged", task_id=self.task_id)
        if self.deferred:
            run.parked_at = 0.0
        return Ticket(run, self.position, queued=self.queued, streams=self.streams)
