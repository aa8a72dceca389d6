"""Events as an agent's tasks, one at a time.

A task's alias and message id follow from its event, so the event that was under way at a crash finds its task again.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sova.exchange.exchange import Exchange
from sova.exchange.ticket import Ticket
from sova.exchange.topics.content import as_part, facts_of
from sova.exchange.topics.settings import SubscriberSettings
from sova.model import errors
from sova.model.call import Call, Caller
from sova.model.content import Message, Request
from sova.model.ids import derived_id
from sova.model.lifecycle import SETTLED
from sova.security.filters import agent_of
from sova.security.standing import delegated
from sova.store.topics import Event, Heading

log = logging.getLogger(__name__)

METADATA = "sova.event"
_HOPELESS = (errors.MessageBlocked, errors.InvalidParams, errors.TooLarge, errors.TaskNotFound)
"""What is wrong with one event, and would hold up the rest for ever. The last is for a task that has been purged."""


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
            try:
                ticket = await self._ticket(caller, event)
            except _HOPELESS as error:
                log.warning("subscriber %s passes over event %d: %s", self._name, event.position, error.reason)
                continue
            self._may_have_begun = False
            while ticket.run.record.state not in SETTLED:  # An answer would not wait for a task in a mailbox.
                await ticket.run.changed()
            with suppress(errors.CallerFault, errors.AgentFault):  # The agent refused it, and its task says so.
                await ticket.answer()

    async def _ticket(self, caller: Caller, event: Event) -> Ticket:
        exchange, settings = self._exchange, self._settings
        alias = derived_id("event", self._name, str(event.position), event.id)
        if self._may_have_begun:
            with suppress(errors.TaskNotFound, errors.Forbidden):
                run = await exchange.task(caller, settings.agent, alias)
                return Ticket(run, run.turns()[0][0])
        agent = await exchange.agent(caller, settings.agent)
        if agent.availability == "down":  # Each try would leave a failed task.
            raise errors.Unreachable(f"the agent {settings.agent!r} is down")
        metadata = {METADATA: facts_of(event)} | ({"skill": settings.skill} if settings.skill else {})
        message = Message(alias, parts=[as_part(event)], metadata=metadata)
        return await exchange.send(Call(caller, settings.agent, Request(message, trace=event.trace), alias))
