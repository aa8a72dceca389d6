"""Each operation on an agent as a Thing, whatever binding it came by."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import UNSET

from sova.background import Background
from sova.directory.agent import Agent
from sova.exchange.relay import Relay
from sova.exchange.run import Run
from sova.exchange.ticket import Feed, Ticket
from sova.formats import wot
from sova.formats.reader import clipped
from sova.formats.wot import ACTIONS, EVENTS, PROPERTIES
from sova.infrastructure.admission import Tally
from sova.model import errors
from sova.model.call import Call, Caller, principal_of
from sova.model.content import Request
from sova.model.description import Skill
from sova.model.json import Object
from sova.model.round import Round, rounds
from sova.protocols.site import Site
from sova.protocols.talk import OWN_TALK, TALK
from sova.protocols.wot.inbound.places import is_thing
from sova.protocols.wot.outbound.endpoint import ThingEndpoint
from sova.protocols.wot.tap import Tap
from sova.protocols.wot.wire.actions import Action, typed
from sova.protocols.wot.wire.description import kind_of
from sova.telemetry import Access

MAX_TAPS = 256
"""Subscriptions of one caller. Each holds a connection to a Thing."""
_SINGULAR = {ACTIONS: "action", PROPERTIES: "property", EVENTS: "event"}


@dataclass(slots=True)
class Ask:
    caller: Caller
    agent: str
    access: Access
    variables: Mapping[str, Any]
    message_id: str = ""
    trace: dict[str, str] | None = None
    send: Callable[[Call], Awaitable[Ticket]] | None = None
    """In place of the exchange's, for a transport that knows a copy in its own way."""


class Invoked(NamedTuple):
    action: Action
    ticket: Ticket

    async def output(self) -> Any:
        """Waits for it. Raises the error that the turn ends in."""
        await self.ticket.answer()
        return self.action.output(self.ticket.round(), self.ticket.run.task)

    async def updates(self) -> Feed:
        """To the end of the turn, even if that waits for an agent that is away."""
        feed = await self.ticket.feed()
        feed.sender = False
        return feed

    async def status(self, *, wait: bool) -> Object:
        """Raises the error that kept the message from the agent."""
        await self.ticket.answer(wait=wait)
        return self.action.status(self.ticket.round(), self.ticket.run.task)


class Service:
    def __init__(self, site: Site) -> None:
        self.site, self._exchange = site, site.exchange
        self.taps = Background()
        self._tapping = Tally()

    async def invoke(self, ask: Ask, name: str, given: Any, *, cancellable: bool = True) -> Invoked:
        ask.access.operation = "invokeaction"
        action = await self._action(ask, name)
        message = action.message(given, ask.variables)
        message.id = ask.message_id
        call = Call(ask.caller, ask.agent, Request(message, trace=ask.trace))
        ticket = await (ask.send(call) if ask.send else self._exchange.send(call, cancellable=cancellable))
        ask.access.task = ticket.run.record.id
        return Invoked(action, ticket)

    async def query(self, ask: Ask, name: str, task_id: str) -> Object:
        ask.access.operation = "queryaction"
        return await self._status(ask, name, await self._exchange.task(ask.caller, ask.agent, task_id))

    async def cancel(self, ask: Ask, task_id: str) -> None:
        ask.access.operation = "cancelaction"
        run = await self._exchange.task(ask.caller, ask.agent, task_id, "cancel")
        ask.access.task = run.record.id
        await self._exchange.cancel(ask.caller, run)

    async def _status(self, ask: Ask, name: str, run: Run) -> Object:
        ask.access.task = run.record.id
        agent = await self._exchange.warden.agent(ask.caller, ask.agent, "get")
        turn = (rounds(run.log) or [Round(run.turns()[0][1].request, run.task.status, [])])[-1]
        return (await self._action(ask, name, agent)).status(turn, run.task)

    async def _action(self, ask: Ask, name: str, agent: Agent | None = None) -> Action:
        """Talk needs no description, so it can wait in the mailbox of an agent that has never answered."""
        agent = agent or await self._exchange.agent(ask.caller, ask.agent)
        if name not in (TALK, OWN_TALK):
            await self._exchange.describe(agent)
        if found := _offers(agent, ACTIONS, name):
            return Action.of(found[0], of_thing=_is_thing(agent))
        if name not in (TALK, OWN_TALK):
            raise _absent(ACTIONS, name)
        return Action(name)

    async def offers(self, ask: Ask, kind: str) -> list[Skill]:
        agent = await self._exchange.warden.agent(ask.caller, ask.agent, "read")
        await self._exchange.describe(agent)
        return _offers(agent, kind)

    async def permitted(self, ask: Ask, kind: str, name: str, *, writes: bool = False) -> Skill:
        """A rule about the skill of that name holds here too. Writing needs the right to call the whole agent."""
        warden = self._exchange.warden
        agent = await warden.agent(ask.caller, ask.agent, "call" if writes else "read")
        await self._exchange.describe(agent)
        if not (found := _offers(agent, kind, name)):
            raise _absent(kind, name)
        for skill in ("", found[0].id):
            warden.authorize(ask.caller, "call" if writes else "read", agent, skill)
        return found[0]

    async def read(self, ask: Ask, name: str) -> Any:
        ask.access.operation = "readproperty"
        skill = await self.permitted(ask, PROPERTIES, name)
        variables = typed(skill, ask.variables)
        async with self._exchange.relay(ask.caller, ask.agent, variables) as relay:
            value = await _thing(relay).read(skill.id, variables)
            return await relay.passed(None if value is UNSET else value)

    async def read_all(self, ask: Ask) -> Object:
        """Those that the caller may read."""
        agent = await self._exchange.warden.agent(ask.caller, ask.agent, "read")
        values = {
            wot.name_of(it): await self.read(ask, wot.name_of(it))
            for it in await self.offers(ask, PROPERTIES)
            if not (it.output_schema or {}).get("writeOnly")
            and self._exchange.warden.permits(ask.caller, agent, it.id, action="read")
        }
        ask.access.operation = "readallproperties"
        return values

    async def write(self, ask: Ask, values: Any) -> None:
        """One after another, once each is known to be allowed."""
        ask.access.operation = "writeproperty"
        if type(values) is not dict or not values or any(it is UNSET for it in values.values()):
            raise errors.InvalidParams("give a value to write, or for several an object of values by name")
        skills = [await self.permitted(ask, PROPERTIES, name, writes=True) for name in values]
        if fixed := next((it for it in skills if (it.output_schema or {}).get("readOnly")), None):
            raise errors.InvalidParams(f"the property {clipped(wot.name_of(fixed))!r} is read-only")
        asked = {"values": values, "variables": dict(ask.variables)}
        async with self._exchange.relay(ask.caller, ask.agent, asked, reads=False) as relay:
            for done, (skill, value) in enumerate(zip(skills, values.values(), strict=True)):
                try:
                    await _thing(relay).write(skill.id, value, typed(skill, ask.variables))
                except errors.SovaError as error:
                    if not done:
                        raise
                    written = ", ".join(map(clipped, list(values)[:done]))
                    raise errors.AgentError(f"only {written} could be written: {error}") from None

    async def listen(self, ask: Ask, kind: str, name: str) -> Tap:
        """To an event or a property, once the Thing has the subscription."""
        ask.access.operation = "subscribeevent" if kind == EVENTS else "observeproperty"
        skill, principal = await self.permitted(ask, kind, name), principal_of(ask.caller.owner)
        if self._tapping.get(principal, 0) >= MAX_TAPS:
            raise errors.Overloaded(f"a caller may have {MAX_TAPS} subscriptions to things; read their topics instead")
        tap = Tap(self._news(ask, skill, typed(skill, ask.variables)), self.taps)
        self._tapping.add(principal, 1)
        tap.pump.add_done_callback(lambda _: self._tapping.add(principal, -1))
        try:
            await tap.subscribed()
        except BaseException:
            tap.close()
            raise
        return tap

    async def _news(self, ask: Ask, skill: Skill, variables: Object) -> AsyncGenerator[Any, None]:
        warden = self._exchange.warden
        async with (
            self._exchange.relay(ask.caller, ask.agent, variables, seated=False) as relay,
            aclosing(_thing(relay).follow(skill.id, variables)) as values,
        ):
            async for value in values:
                agent = await warden.agent(ask.caller, ask.agent, "read")
                for each in ("", skill.id):
                    if not warden.permits(ask.caller, agent, each, action="read"):
                        warden.authorize(ask.caller, "read", agent, each)
                yield value if value is UNSET else await relay.passed(value)


def _is_thing(agent: Agent) -> bool:
    return agent.description is not None and is_thing(agent.description, agent.definition.source)


def _offers(agent: Agent, kind: str, name: str | None = None) -> list[Skill]:
    of_thing, skills = _is_thing(agent), agent.description.skills if agent.description else ()
    named = skills if name is None else (it for it in skills if it.id.endswith(name))
    found = (it for it in named if kind_of(it, of_thing=of_thing) == kind)
    return [it for it in found if name in (None, wot.name_of(it) if of_thing else it.id)]


def _thing(relay: Relay) -> ThingEndpoint:
    if not isinstance(relay.endpoint, ThingEndpoint):
        raise errors.Unsupported("the agent is described as a Thing, but called in another protocol")
    return relay.endpoint


def _absent(kind: str, name: str) -> errors.NotFound:
    return errors.NotFound(f"the agent has no {_SINGULAR[kind]} {clipped(name)!r}; its Thing Description lists them")
