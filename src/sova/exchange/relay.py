"""What a caller asks of an agent that is no task: an operation of its protocol, or its description."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import NamedTuple, TypeVar

from sova.directory.agent import Agent
from sova.directory.endpoint import Endpoint
from sova.directory.roster import Roster
from sova.exchange.carriers import Carriers
from sova.exchange.depot import Depot
from sova.exchange.escort import seat_within
from sova.exchange.runs import Runs
from sova.exchange.screen import Screen
from sova.model import errors, json
from sova.model.call import Caller, Standing, Voucher, principal_of
from sova.model.description import Description
from sova.model.json import Object
from sova.security.guards.content import Place
from sova.security.policy import Action
from sova.security.vault import Vault
from sova.telemetry import spans

DESCRIBE = "describe an agent"
T = TypeVar("T")


class Relay(NamedTuple):
    endpoint: Endpoint
    screen: Screen | None

    async def passed(self, answer: T, place: Place = "results") -> T:
        """Whatever the endpoint answers goes through this before a caller sees it."""
        if self.screen is not None:
            await self.screen.other(place, answer)
        return answer


class Relays:
    def __init__(self, runs: Runs, roster: Roster, depot: Depot, carriers: Carriers, vault: Vault) -> None:
        self._runs, self._roster, self._depot, self._carriers, self._vault = runs, roster, depot, carriers, vault
        self._cluster, self._warden = runs.cluster, depot.warden
        self._cluster.answer(DESCRIBE, self._on_describe)

    @asynccontextmanager
    async def relay(
        self, caller: Caller, name: str, asked: Object | None = None, *, seated: bool = True, reads: bool = True
    ) -> AsyncIterator[Relay]:
        """An endpoint, for an operation of its protocol that is not a task and is not recorded.

        It is admitted as a message is, and holds a seat unless it only listens. An owner always gets the same replica.
        `asked` is all of the caller's that will be passed on. Unless it `reads`, the operation only serves calling,
        and is open to whoever may call any skill.
        """
        self._cluster.require()  # It may not have heard that the caller's key is revoked.
        action: Action = "read" if reads else "call"
        agent = await self._warden.agent(caller, name, action)
        self._warden.authorize(caller, action, agent, "" if reads else None)
        agent.on_call()
        screen = Screen.of(self._warden.guards, agent, caller.owner)
        if screen and asked:
            with self._warden.counting_blocks(caller, agent):
                await screen.other("messages", asked)
        if seated:
            self._warden.conduct.on_call(caller, agent.name, len(json.encode(asked)))
        replica, timeouts = agent.pool.home_of(caller.owner), agent.settings.timeouts
        self._depot.attribute(agent, Voucher.of(caller, claims=False))
        with ExitStack() as stack:
            if seated:
                its = self._runs.slices[caller.slice]
                await its.provide(principal_of(caller.owner))
                seat = agent.pool.admit(its, principal_of(caller.owner), replica.url, 0)
                stack.callback(seat.release)
                if seat.waiting:
                    async with seat_within(its.patience(timeouts.queue), its, self._depot.metrics, spans.waited):
                        replica = await seat.taken()
            stack.enter_context(self._runs.tracer.relaying(caller.owner, agent.name))
            try:
                async with asyncio.timeout(timeouts.answer if seated else None):
                    yield Relay(await replica.endpoint.resolved(), screen)
            except TimeoutError:
                raise errors.OutcomeUnknown(f"the agent said nothing for {timeouts.answer:g} seconds") from None

    async def describe(self, agent: Agent) -> Description:
        """The last description that the agent gave."""
        if agent.description is None:
            await self._roster.refresh(agent)
        if agent.description is None:
            raise errors.Unreachable(f"the agent has not answered yet: {agent.problem}")
        return agent.description

    async def describe_extended(self, caller: Caller, agent: Agent) -> Description:
        """It may depend on who asks, so it is fetched each time."""
        if not (await self.describe(agent)).has_extended:
            raise errors.Unsupported("the agent has no extended description")
        if home := await self._carriers.home_elsewhere(agent):
            asked = json.encode([agent.name, Voucher.of(caller, claims=True), caller.standing, caller.slice])
            return json.decoder(Description).decode(await self._cluster.ask(home, DESCRIBE, self._vault.seal(asked)))
        return await self._describe_extended(caller, agent)

    async def _on_describe(self, body: bytes) -> bytes:
        name, who, its_standing, its_slice = json.decoder(tuple[str, Voucher, Standing, str]).decode(
            self._vault.open(body)
        )
        caller = who.caller(its_standing, its_slice)
        return json.encode(await self._describe_extended(caller, await self._warden.agent(caller, name)))

    async def _describe_extended(self, caller: Caller, agent: Agent) -> Description:
        async with self.relay(caller, agent.name, reads=False) as relay:
            try:
                async with asyncio.timeout(agent.settings.timeouts.reconnect):
                    return await relay.passed(await relay.endpoint.describe_extended(), "descriptions")
            except TimeoutError:
                raise errors.Unreachable("the agent does not answer") from None
