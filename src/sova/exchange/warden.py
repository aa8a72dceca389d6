"""Resolves an agent for a caller, under the policy, and tells the audit log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from sova.directory.agent import Agent
from sova.directory.listings import absent
from sova.directory.roster import Roster
from sova.exchange.skills import reachable
from sova.model.call import Caller, Grant, Standing
from sova.model.content import Message
from sova.model.errors import Forbidden, MessageBlocked, SovaError, Unreachable
from sova.security.audit import Audit
from sova.security.conduct.conduct import Conduct
from sova.security.grants import HOLDER
from sova.security.guards.guards import Guards
from sova.security.policy import HELD, Action, Policy, Target, doing
from sova.security.rights import within


class Warden:
    def __init__(self, roster: Roster, policy: Policy, audit: Audit, guards: Guards, conduct: Conduct) -> None:
        self.guards, self.conduct = guards, conduct
        self._roster, self._policy, self._audit = roster, policy, audit

    async def agent(self, caller: Caller, name: str, action: Action = "call") -> Agent:
        """One with which the caller may do this, for some skill at least. One that it may not call looks absent."""
        refusal: SovaError | None = None

        def permitted(target: Target) -> bool:
            nonlocal refusal
            if not (verdict := self._policy.decide(caller, action, target)).allowed:
                self._audit.decided(False, caller.owner, action, name, verdict.reason, None)
                refusal = _forbidden(action, name) if self._policy.shows(caller, target) else None
            return verdict.allowed

        if (agent := await self._roster.agent(name, permitted, for_caller=True)) is None:
            self.conduct.on_call(caller, name, refused=True)
            raise refusal or absent(name)
        return agent

    def authorize(self, caller: Caller, action: Action, agent: Agent, skill: str | None = None) -> None:
        """For an action that is about to be taken. Why it is refused is for the audit log, and not for the caller."""
        if self.conduct.quarantines and action != "cancel":
            self._require_no_quarantine(caller, action, agent.name)
        allowed, reason = self._policy.decide(caller, action, agent.target, skill)
        self._audit.decided(allowed, caller.owner, action, agent.name, reason, skill)
        if not allowed:
            self.conduct.on_call(caller, agent.name, refused=True)
            raise _forbidden(action, agent.name, skill)

    async def reconsider(self, caller: Caller, agent: Agent, opening: Message, role_id: str) -> None:
        """For mail that is about to leave. It was allowed once, so a refusal is not held against its sender."""
        self.conduct.require_open(agent.name, caller, now=time.time())  # It waits for that, and fills no log.
        self._require_no_quarantine(caller, "call", agent.name)
        if (named := await self._roster.by_id(role_id) if role_id else agent) is None:
            raise Forbidden("the role that it was sent to is no longer served")
        for skill in await self.skills_of(caller, agent, opening):
            allowed, reason = self._policy.decide(caller, "call", named.target, skill)
            bar = self._policy.bars(caller, agent.target, skill) if role_id else ""
            if bar or not allowed:
                self._audit.decided(False, caller.owner, "call", named.name, bar or reason, skill)
                raise _forbidden("call", named.name, skill)

    def authorize_member(self, caller: Caller, role: Agent, member: Agent, skill: str) -> None:
        """For a call that the role itself allows."""
        if self.conduct.quarantines:
            self._require_no_quarantine(caller, "call", member.name)
        reason = self._policy.bars(caller, member.target, skill)
        self._audit.decided(not reason, caller.owner, "call", member.name, reason or f"it fills {role.name}", skill)
        if reason:
            self.conduct.on_call(caller, role.name, refused=True)
            raise _forbidden("call", role.name)

    @contextmanager
    def counting_blocks(self, caller: Caller, agent: Agent) -> Iterator[None]:
        try:
            yield
        except MessageBlocked:
            self.conduct.on_call(caller, agent.name, refused=True)
            raise

    def opens_member(self, caller: Caller, member: Agent) -> bool:
        hidden = self.conduct.quarantines and self.conduct.hides(member.name, caller, now=time.time())
        return not (hidden or self._policy.bars(caller, member.target, None))

    def confirm(self, caller: Caller, name: str) -> None:
        """For a stream, which goes on for as long as its caller may either call the agent or get its tasks."""
        agent = self._roster.get(name)
        if agent and not self.permits(caller, agent) and not self.permits(caller, agent, action="get"):
            self.authorize(caller, "get", agent)

    def _require_no_quarantine(self, caller: Caller, action: Action, agent: str) -> None:
        """Tasks that an agent already has can still be read."""
        try:
            self.conduct.require_free(caller, now=time.time())
            if action in ("call", "read"):
                self.conduct.require_open(agent, caller, now=time.time())
        except SovaError as error:
            self._audit.decided(False, caller.owner, action, agent, str(error), None)
            raise

    async def backs(self, grant: Grant) -> bool:
        """Whether each agent in its chain is still served, and has a `may_call` that covers one of its lists."""
        for name in grant.chain:
            if not name.startswith(HOLDER):
                agent = await self._roster.agent(name, lambda it: it.visibility != HELD)
                if agent is None or not any(within(it, agent.settings.may_call) for it in grant.rights):
                    return False
        return True

    def permits(self, caller: Caller, agent: Agent, skill: str | None = None, *, action: Action = "call") -> bool:
        return self._policy.decide(caller, action, agent.target, skill).allowed

    def shows(self, caller: Caller, name: str) -> bool:
        """Without waking it. Of one that is not in memory nothing is known, so only a caller with no limits sees it."""
        if caller.standing is Standing.ADMIN:
            return True
        if agent := self._roster.get(name):
            return self.permits(caller, agent)
        return not self._policy.has_rules and self._policy.shows(caller, Target(name, "private"))

    def open_skills(self, caller: Caller, agent: Target, skills: Sequence[str]) -> set[str]:
        if not self._policy.reads_skill(caller):
            return set(skills)
        return {it for it in skills if self._policy.decide(caller, "call", agent, it).allowed}

    async def skills_of(self, caller: Caller, agent: Agent, message: Message) -> Sequence[str]:
        """Those that it may run. An agent that reads prose may do anything, whatever a message names."""
        if not (self._policy.reads_skill(caller) and await binds_skills(agent)):
            return ("",)
        if agent.description is None:
            await self._roster.refresh(agent)
        if agent.description is None:
            raise Unreachable(f"the agent has not answered yet: {agent.problem}")
        return reachable(message, agent.description.skills)


async def binds_skills(agent: Agent) -> bool:
    return (await agent.pool.replica().endpoint.resolved()).binds_skills


def _forbidden(action: Action, agent: str, skill: str | None = None) -> Forbidden:
    what = f"{agent}/{skill[:100]}" if skill else agent
    return Forbidden(f"this caller may not {doing(action)} {what!r}; an admin can see why with `sova policy explain`")
