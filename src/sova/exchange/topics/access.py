"""Asks the policy about topics, and tells the audit log."""

import time
from collections.abc import Iterable

from sova.directory.agent import Agent
from sova.directory.roster import Roster
from sova.model.call import Caller, Standing
from sova.model.errors import Forbidden, InvalidParams, Quarantined
from sova.security.audit import Audit
from sova.security.conduct.conduct import Conduct
from sova.security.filters import TopicFilter, agent_of, check_topic
from sova.security.policy import Policy, TopicAction, Verdict, doing


class Access:
    def __init__(self, policy: Policy, audit: Audit, conduct: Conduct, roster: Roster) -> None:
        self.audit = audit
        self._policy, self._conduct, self._roster = policy, conduct, roster

    async def authorize(
        self, caller: Caller, action: TopicAction, topics: Iterable[str], *, again: bool = False
    ) -> None:
        """Raises Forbidden, which does not say why. `again` is for a stream, and leaves out of the log what holds."""
        for topic in topics:
            name = agent_of(topic)
            agent = await self._agent(caller, name) if name else None
            allowed, reason = self._policy.decide_topic(caller, action, topic, agent.target if agent else None)
            if self._conduct.quarantines:
                self._require_free(caller, action, topic)
            if not allowed or (self.audit.settings.allowed and not again):
                self._note(allowed, caller, action, topic, reason)
            if not allowed:
                raise Forbidden(
                    f"this caller may not {doing(action)} {topic!r}; an admin can see why with `sova policy explain`"
                )

    def _require_free(self, caller: Caller, action: TopicAction, topic: str) -> None:
        try:
            self._conduct.require_free(caller, now=time.time())
        except Quarantined as error:
            self._note(False, caller, action, topic, str(error))
            raise

    def _note(self, allowed: bool, caller: Caller, action: TopicAction, topic: str, reason: str) -> None:
        event = "allowed" if allowed else "denied"
        self.audit.note(event, caller=caller.owner, action=action, reason=reason, topic=str(topic))

    async def shows(self, caller: Caller, topic: str, origin: str) -> bool:
        """The events of an agent that has been removed do not pass to another that takes its name."""
        if not (name := agent_of(topic)) or caller.standing is Standing.ADMIN:
            return self._policy.decide_topic(caller, "subscribe", topic, None).allowed
        agent = await self._agent(caller, name)
        return bool(
            agent and agent.id == origin and self._policy.decide_topic(caller, "subscribe", topic, agent.target).allowed
        )

    async def explain(self, caller: Caller, action: TopicAction, topic: str) -> tuple[Verdict, list[str]]:
        try:
            (check_topic if action == "publish" else TopicFilter.parse)(topic)
        except ValueError as error:
            raise InvalidParams(f"topic: {error}") from None
        agent = await self._roster.agent(name) if (name := agent_of(topic)) else None
        return self._policy.explain_topic(caller, action, topic, agent.target if agent else None)

    async def _agent(self, caller: Caller, name: str) -> Agent | None:
        if name in ("+", "#"):
            return None
        return await self._roster.agent(name, lambda it: self._policy.decide(caller, "call", it, "").allowed)
