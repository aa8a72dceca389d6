"""Calls to a role. There is one task: it belongs to the role, and a member carries it.

So ids, retries, listings and conversations are the role's, while seats, guards, health and credentials are the
member's, and a call costs no more commits than a direct one.
"""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from sova.directory.agent import Agent
from sova.directory.endpoint import wished
from sova.directory.roster import Roster
from sova.exchange.run import Run
from sova.exchange.runs import Runs
from sova.exchange.ticket import Ticket
from sova.exchange.warden import Warden
from sova.model.call import Call, Caller, Grant, Standing, Via
from sova.model.errors import SovaError, Unavailable, Unreachable, Unsupported
from sova.model.ids import digest, new_id
from sova.model.lifecycle import FINAL, State
from sova.model.task import MEMBER, Note, Status
from sova.store.records import TaskQuery, TaskRecord

MAX_CHILDREN = 10_000
MAX_PAUSED = 1000
"""Of one application's questions for one owner, the latest among which a cancellation looks for its own."""


class Outcome(NamedTuple):
    member_id: str
    binding: str
    failed: bool
    seconds: float = 0.0
    size: int = 0
    rerouted: bool = False
    """It did not go by the binding that was planned."""


class Role(Agent, ABC):
    """It carries a task itself if it gathers, and refuses one itself if nobody fills it."""

    members: Mapping[str, str]
    """The binding of each, by name."""
    gathers: bool
    turn = 0

    @abstractmethod
    async def ready(self) -> None:
        """Returns once it has first been planned."""

    @abstractmethod
    def on_outcome(self, outcome: Outcome) -> None: ...


class Director(Protocol):
    def slice_for(self, caller: Caller, agent: str) -> str: ...


class Roles:
    def __init__(self, runs: Runs, roster: Roster, warden: Warden, stop: Callable[[Run], Awaitable[None]]) -> None:
        self.director: Director | None = None
        self.runs, self._roster, self._warden, self._stop = runs, roster, warden, stop
        runs.on_role_turn = self._on_turn

    def slice_for(self, caller: Caller, agent: str) -> str:
        """`agent` is empty while it is not known."""
        return self.director.slice_for(caller, agent) if self.director else caller.slice

    async def cast(self, call: Call, role: Role, going_on: Run | None) -> Agent:
        """The agent that is to carry the call, which is told of it. A call that has a `via` has been cast."""
        if call.request.trace is None and (parent := await self._parent(call)):
            call.request.trace = parent.turns()[-1][1].trace
        if via := going_on.via if going_on else call.via:
            if (member := await self._roster.by_id(via.member_id)) is None:
                raise Unreachable(f"the agent that had this task of {role.name!r} is no longer served")
            if not going_on and member.name not in role.members:
                raise Unsupported(f"the agent that this was for is no longer a member of {role.name!r}")
        else:
            await role.ready()
            call.slice = self.slice_for(call.caller, role.name)
            member = role if role.gathers else await self._choose(call, role)
            via = Via(role.name, role.id, member.id, role.members.get(member.name, ""))
        call.via = via
        member.on_call()
        return member

    def credit(self, member: Agent) -> Note:
        return Note(metadata={MEMBER: member.name})

    async def _choose(self, call: Call, role: Role) -> Agent:
        """The less busy of the next two in turn. Failing those, one with a mailbox, or one that will say why not."""
        names = list(role.members)
        if in_conversation := len(names) > 1 and call.request.message.context_id:
            names = await self._by_affinity(call, role, names)
        elif len(names) > 1:
            role.turn = turn = (role.turn + 1) % len(names)
            names = names[turn:] + names[:turn]
        fit: list[Agent] = []
        fallback: Agent = role
        for name in names:
            member = self._roster.get(name) or await self._roster.agent(name)
            if member is None or isinstance(member, Role):
                continue
            if len(names) == 1:
                return member
            if not self._warden.opens_member(call.caller, member):
                fallback = member if fallback is role else fallback
            elif (stands := member.availability) == "down" or (stands == "queueing" and not in_conversation):
                fallback = member if stands == "queueing" or fallback.availability != "queueing" else fallback
            else:
                fit.append(member)
                if in_conversation or len(fit) == 2:
                    break
        return min(fit, key=lambda it: (it.pool.queued, it.load), default=fallback)

    async def _by_affinity(self, call: Call, role: Role, names: list[str]) -> list[str]:
        """The member that has the conversation is first. Messages that open one together agree on who is to have it."""
        owner, context_id = call.caller.owner, call.request.message.context_id
        coming = TaskRecord(new_id(), owner, role.id, context_id, "", 0.0, "")
        unsaved = (it.record for it in self.runs.unsaved_before(coming))
        last = max(unsaved, key=lambda it: it.id, default=None) or await self.runs.store.predecessor(coming)
        run = await self.runs.get(last.id) if last else None
        holder = await self._roster.by_id(run.carrier_id) if run else None
        away = {it.name for it in map(self._roster.get, names) if it and it.queues and it.absent}
        return sorted(
            names, key=lambda it: (not holder or it != holder.name, it in away, digest(owner, context_id, it))
        )

    async def watched(self, call: Call, role: Role, taking: Awaitable[Ticket]) -> Ticket:
        """Counts a refusal against the role, and ends a task whose parent was canceled while it was being taken in."""
        assert call.via is not None
        try:
            ticket = await taking
        except Unavailable:
            role.on_outcome(Outcome(call.via.member_id, call.via.binding, failed=True))
            raise
        if (parent := await self._parent(call)) and parent.record.state is State.CANCELED:
            self.runs.background.spawn(self.dismiss(ticket.run))
        return ticket

    async def _parent(self, call: Call) -> Run | None:
        grant = call.caller.grant
        return await self.runs.get(grant.task) if grant and grant.task else None

    def _on_turn(self, via: Via, state: State, seconds: float, size: int) -> None:
        role, wish = self._roster.get(via.role), wished.get()
        if isinstance(role, Role) and state not in (State.REJECTED, State.CANCELED):
            rerouted = wish is not None and wish.missed
            role.on_outcome(Outcome(via.member_id, via.binding, state is State.FAILED, seconds, size, rerouted))

    async def cancel_onward(self, parent: Run, agent: Agent) -> None:
        """The store knows their parent, unless their slice is not durable, or they are of a format before 0004."""
        if self.director is None or (who := parent.turns()[-1][1].caller) is None:
            return
        chain = [*(who.grant.chain if who.grant else ()), agent.name]
        owner = replace(who, grant=Grant(chain=chain)).caller(Standing.MEMBER, "").owner
        query = TaskQuery(owner=owner, state=State.INPUT_REQUIRED, limit=MAX_PAUSED)
        paused, _ = await self.runs.store.search(query)
        children = await self.runs.store.children(parent.record.id, MAX_CHILDREN, unfinished=True)
        stored = [await self.runs.get(it.id) for it in (*paused, *children)]
        runs = {it for it in itertools.chain(stored, self.runs.live()) if it and it.via and it.record.owner == owner}
        await asyncio.gather(*(self.dismiss(it) for it in runs if _parent_id(it) == parent.record.id))

    async def dismiss(self, run: Run) -> None:
        """It may end by itself meanwhile, and its agent may refuse."""
        if run.record.state not in FINAL:
            with suppress(SovaError):
                await self._stop(run)


def asker(status: Status | None) -> str:
    """The member whose question a gathering has put to its caller."""
    return str(((status and status.message and status.message.metadata) or {}).get(MEMBER, ""))


def _parent_id(run: Run) -> str:
    who = run.turns()[0][1].caller if run.log else None
    return who.grant.task if who and who.grant else ""
