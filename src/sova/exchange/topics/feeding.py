"""Events as an agent's tasks, one at a time.

A task's alias and message id follow from its event, so the event that was under way at a crash finds its task again.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sova.directory.agent import Agent
from sova.exchange.exchange import Exchange
from sova.exchange.ticket import Ticket
from sova.exchange.topics.content import as_part, facts_of
from sova.exchange.topics.settings import SubscriberSettings
from sova.model import errors
from sova.model.call import Call, Caller
from sova.model.content import Message, Request
from sova.model.ids import derived_id
from sova.model.invocation import named_in
from sova.model.lifecycle import SETTLED
from sova.security.filters import agent_of
from sova.security.standing import delegated
from sova.store.topics import Event, Heading

log = logging.getLogger(__name__)

METADATA = "sova.event"
_HOPELESS = (errors.MessageBlocked, errors.InvalidParams, errors.TooLarge, errors.TaskNotFound)
"""What is wrong with one event, and would hold up the rest for ever. The last is for a task that has been purged."""
MAX_CHAIN = 16
"""Events in a row, each published by the task that the one before became."""


def chain_after(cause: Message) -> int:
    """For an event that the task for this message publishes, so that agents cannot keep each other busy for ever.

    The count travels in the event and the message, since each link of the chain may run on another node.
    """
    facts = (cause.metadata or {}).get(METADATA)
    if not isinstance(facts, dict):
        return 0
    length = facts.get("chain")
    length = length if type(length) is int and length > 0 else 0
    if length >= MAX_CHAIN:
        raise errors.InvalidParams(
            f"{MAX_CHAIN} events in a row have each caused the next, as in a loop; narrow `topics.subscribers`"
        )
    return length + 1


class Feeder:
    batch = 1

    def __init__(self, name: str, settings: SubscriberSettings, exchange: Exchange) -> None:
        self._name, self._settings, self._exchange = name, settings, exchange
        self._may_have_begun = True
        """Sova may have been stopped for longer than the exchange knows a retry by its message id."""

    def skips(self, event: Event | Heading) -> bool:
        return agent_of(event.topic) == self._settings.agent

    async def deliver(self, caller: Caller, events: Sequence[Event]) -> None:
        caller = caller if self._settings.caller else replace(caller, standing=delegated(caller.standing))
        for event in events:
            alias = derived_id("event", self._name, str(event.position), event.id)
            await self._run(caller, event, alias)

    async def _run(self, caller: Caller, event: Event, alias: str) -> None:
        try:
            ticket = await self._ticket(caller, event, alias)
        except _HOPELESS as error:
            log.warning("subscriber %s passes over event %d: %s", self._name, event.position, error.reason)
            return
        self._may_have_begun = False
        while ticket.run.record.state not in SETTLED:  # An answer would not wait for a task in a mailbox.
            await ticket.run.changed()
        with suppress(errors.CallerFault, errors.AgentFault):  # The agent refused it, and its task says so.
            await ticket.answer()

    async def _ticket(self, caller: Caller, event: Event, alias: str) -> Ticket:
        exchange, settings = self._exchange, self._settings
        if self._may_have_begun:
            with suppress(errors.TaskNotFound, errors.Forbidden):
                run = await exchange.task(caller, settings.agent, alias)
                return Ticket(run, run.turns()[0][0])
        agent = await exchange.agent(caller, settings.agent)
        if agent.availability == "down":  # Each try would leave a failed task.
            raise errors.Unreachable(f"the agent {settings.agent!r} is down")
        facts = facts_of(event) | ({"chain": event.chain} if event.chain else {})
        metadata = {METADATA: facts} | ({"skill": settings.skill} if settings.skill else {})
        message = Message(alias, parts=[as_part(event)], metadata=metadata)
        if not settings.skill and await self._picks_forbidden_skill(caller, agent, message):
            raise errors.InvalidParams("the event names a skill that the subscriber may not call")
        return await exchange.send(Call(caller, settings.agent, Request(message, trace=event.trace), alias))

    async def _picks_forbidden_skill(self, caller: Caller, agent: Agent, message: Message) -> bool:
        """That is its publisher's doing, so it is not waited out as a lost right is, nor held against the caller."""
        warden, named = self._exchange.warden, named_in(message)
        if named is None or warden.permits(caller, agent, named.skill):
            return False
        return named.skill in await warden.skills_of(caller, agent, message)
