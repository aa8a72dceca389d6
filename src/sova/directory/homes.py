"""Which node serves an agent that only one process can: it has a mailbox, dials in, or is a program that Sova runs.

A home is a duty, and is never seized. Its node gives it up once it has put down all that it had, or dies. So a
mailbox is never open on two nodes. An agent that dials in also has a berth, which is seized by whichever node has
its newest socket, and its home follows that.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol
from weakref import WeakValueDictionary

from sova.background import Background
from sova.cluster import Cluster
from sova.directory.agent import Agent
from sova.directory.roster import Roster
from sova.model.errors import StoreUnavailable, Unasked, Unreachable

HOME, BERTH = "home/", "berth/"
MOVE_PATIENCE = 15.0
"""Seconds for which a call waits for a home to move. A node that is paused is taken for dead well before."""
REDIAL_PATIENCE = 3.0
"""Likewise for an agent whose node has gone, to dial in to another."""
LULL_POLL = 0.02


class Tenant(Protocol):
    """Keeps something of an agent's at its home."""

    async def move_in(self, agent_id: str) -> None:
        """It is called again if it raises."""

    async def move_out(self, agent_id: str) -> None: ...

    def may_move(self, agent_id: str) -> bool:
        """Whether it can be handed over now at no cost to any call."""

    def on_vacancy(self) -> None:
        """Some agent has lost its home. Those that need one even with no call should be offered it."""


def berth_of(name: str, dialler: str) -> str:
    return f"{BERTH}{name}/{dialler}"


def is_rooted(agent: Agent) -> bool:
    """Its home runs it, or sizes what does, so no other node can reach it."""
    return bool(agent.settings.on_demand or agent.settings.command)


def needs_home(agent: Agent) -> bool:
    return bool(agent.queues or agent.settings.dial_in) or is_rooted(agent)


class Homes:
    def __init__(self, cluster: Cluster, roster: Roster) -> None:
        self.cluster, self._roster = cluster, roster
        self.tenants: list[Tenant] = []
        self.on_arrival: list[Callable[[str], object]] = []
        """Given the agent's id, once this node `has` it."""
        self._here: dict[str, str] = {}
        """With the id under which this node moved in, which is empty until it has done so."""
        self._berths: dict[str, str] = {}
        self._expected: dict[str, float] = {}
        """The berths that went with their node, and until when their agents are waited for."""
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._news, self._background = asyncio.Event(), Background()
        if cluster.shared:
            cluster.on_duty(self._on_duty)
            cluster.on_members(self._on_members)
            cluster.on_expelled(self._on_expelled)

    def has(self, agent_id: str) -> bool:
        """A node that is alone is every agent's home."""
        return not self.cluster.shared or self._here.get(agent_id) == self.cluster.id

    def speaks_for(self, agent: Agent) -> bool | None:
        """Only its home knows whether an agent on demand can be started."""
        return self.has(agent.id) if agent.settings.on_demand else None

    def require(self, agent_id: str) -> None:
        if not self.has(agent_id):
            raise Unasked("the agent is moving to another node; try again")

    async def home_of(self, agent: Agent) -> str | None:
        """None if any node may serve it."""
        if self.cluster.shared and (needs_home(agent) or self.cluster.holder(HOME + agent.id)):
            return await self.find(agent.id)
        return None

    async def find(self, agent_id: str) -> str:
        """Its home, which is this node if it had none. That is said only once all tenants have moved in."""
        cluster, give_up_at = self.cluster, time.monotonic() + MOVE_PATIENCE
        while cluster.shared:
            news, berth = self._news, self._berth(agent_id)
            if not self._is_expected(agent_id):
                if not (self.has(agent_id) or self._should_leave(agent_id)):
                    await self._review(agent_id, take=True)
                home = cluster.holder(HOME + agent_id)
                if home is None and self._should_leave(agent_id):
                    return berth or min(cluster.serving)  # Which takes it when it is handed the call.
                if home and berth in (None, home) and (home != cluster.id or self.has(agent_id)):
                    return home
            if time.monotonic() > give_up_at:
                raise Unreachable("it is moving to another node, and has not arrived yet")
            with suppress(TimeoutError):
                async with asyncio.timeout(cluster.timing.tick):
                    await news.wait()
        return cluster.id

    def offer(self, agent_id: str) -> None:
        """Becomes its home soon, unless it has one or would be better off elsewhere.

        One that only other nodes' configs name is left to those, even if its home is here.
        """
        is_stranger = agent_id in self._here and self._roster.get_by_id(agent_id) is None
        is_free = not (self.cluster.holder(HOME + agent_id) or self._should_leave(agent_id))
        if self.cluster.shared and (is_free or is_stranger):
            self._background.spawn(self._consider(agent_id))

    async def _consider(self, agent_id: str) -> None:
        try:
            await self._roster.by_id(agent_id, for_caller=True)
        except Unasked:
            if agent_id in self._here:
                await self.vacate(agent_id)
        else:
            await self._settle(agent_id, take=True)

    async def vacate(self, agent_id: str) -> None:
        """For one that needs a home no longer. It stays if that would cut a call off."""
        async with self._lock(agent_id):
            if all(it.may_move(agent_id) for it in self.tenants):
                await self._leave(agent_id)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._here))

    def _duty_of_berth(self, agent_id: str) -> str:
        agent = self._roster.get_by_id(agent_id)
        return berth_of(agent.name, agent.settings.dial_in) if agent and agent.settings.dial_in else ""

    def _berth(self, agent_id: str) -> str | None:
        return self.cluster.holder(duty) if (duty := self._duty_of_berth(agent_id)) else None

    def _is_expected(self, agent_id: str) -> bool:
        return bool(self._expected) and time.monotonic() < self._expected.get(self._duty_of_berth(agent_id), 0)

    def _should_leave(self, agent_id: str) -> bool:
        cluster = self.cluster
        if berth := self._berth(agent_id):
            return berth != cluster.id
        return bool(cluster.serving) and cluster.id not in cluster.serving

    def _lock(self, agent_id: str) -> asyncio.Lock:
        return self._locks.setdefault(agent_id, asyncio.Lock())

    async def _settle(self, agent_id: str, *, take: bool = False) -> None:
        while True:
            try:
                if await self._review(agent_id, take=take):
                    return
                await asyncio.sleep(LULL_POLL)
            except StoreUnavailable:
                await asyncio.sleep(self.cluster.timing.tick)

    async def _review(self, agent_id: str, *, take: bool) -> bool:
        """Brings this node into line with the duties. False if the home should leave, and cannot just now."""
        cluster, duty = self.cluster, HOME + agent_id
        async with self._lock(agent_id):
            if take and cluster.holder(duty) is None:
                await cluster.take(duty)
            own_id = cluster.id
            if cluster.holder(duty) != own_id or not self.has(agent_id):
                await self._move_out(agent_id)
            if cluster.holder(duty) != own_id:
                return True
            berth, agent = self._berth(agent_id), self._roster.get_by_id(agent_id)
            if self._should_leave(agent_id):
                if self.has(agent_id) and not berth:
                    if agent and agent.settings.on_demand:  # Its fleet stays until the node stops.
                        return True
                    if not all(it.may_move(agent_id) for it in self.tenants):
                        return False
                await self._leave(agent_id)
            elif not self.has(agent_id):
                self._here[agent_id] = ""
                for tenant in self.tenants:
                    await tenant.move_in(agent_id)
                self._here[agent_id] = own_id
                self._tell()
                for arrived in self.on_arrival:
                    arrived(agent_id)
        return True

    async def _leave(self, agent_id: str) -> None:
        await self._move_out(agent_id)
        await self.cluster.give_up(HOME + agent_id)

    async def _move_out(self, agent_id: str) -> None:
        if self._here.pop(agent_id, None) is not None:
            for tenant in self.tenants:
                await tenant.move_out(agent_id)

    def _tell(self) -> None:
        self._news.set()
        self._news = asyncio.Event()

    def _on_duty(self, duty: str) -> None:
        if duty.startswith(HOME):
            agent_id = duty.removeprefix(HOME)
            if agent_id in self._here or self.cluster.holder(duty) == self.cluster.id:
                self._background.spawn(self._settle(agent_id))
            if self.cluster.holder(duty) is None:
                for tenant in self.tenants:
                    tenant.on_vacancy()
        elif duty.startswith(BERTH):
            self._on_berth(duty)
        self._tell()

    def _on_berth(self, duty: str) -> None:
        now, earlier = time.monotonic(), self._berths.pop(duty, None)
        self._expected.pop(duty, None)
        while self._expected and next(iter(self._expected.values())) < now:
            del self._expected[next(iter(self._expected))]
        if holder := self.cluster.holder(duty):
            self._berths[duty] = holder
        elif earlier and earlier not in self.cluster.serving:
            self._expected[duty] = now + REDIAL_PATIENCE
        if (agent := self._roster.get(duty.split("/")[1])) and agent.id in self._here:
            self._background.spawn(self._settle(agent.id))

    async def _on_members(self) -> None:
        for duty in filter(None, (self._duty_of_berth(it.id) for it in self._roster)):
            if holder := self.cluster.holder(duty):  # It may date from before this node's start.
                self._berths[duty] = holder
        for agent_id in filter(self._should_leave, self):
            self._background.spawn(self._settle(agent_id))
        for tenant in self.tenants:
            tenant.on_vacancy()

    async def _on_expelled(self) -> None:
        await asyncio.gather(*(self._review(it, take=False) for it in list(self._here)))

    async def close(self) -> None:
        await self._background.close()
