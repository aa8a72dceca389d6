"""The fleets of a node: one for each agent that runs on demand, and those that are seeing their last tasks out.

In a cluster an agent's fleet runs at its home, and the other nodes hand its calls there.
"""

import asyncio
from collections.abc import Sequence

from sova.background import Background
from sova.directory.agent import Agent
from sova.directory.compute.deployment import Deployment
from sova.directory.compute.fleet import Base, Fleet
from sova.directory.compute.holds import recall
from sova.directory.compute.processes import Processes
from sova.directory.compute.vacancy import Vacancy
from sova.directory.homes import Homes
from sova.directory.settings import AgentSettings

DRAIN_POLL = 0.05


class Fleets:
    def __init__(self, base: Base, homes: Homes) -> None:
        self._base, self._homes = base, homes
        self._lodgers: set[str] = set()
        """The ids of the agents that are moving in, or have."""
        self._following = asyncio.Lock()
        homes.tenants.append(self)
        self._current: dict[Agent, Fleet] = {}
        self._running: dict[Fleet, asyncio.Task[None]] = {}
        self._background = Background()

    async def follow_roster(self, *, restart: bool = False) -> None:
        """After each reading of the config. At a `restart` it comes before tasks resume, which need their replicas."""
        async with self._following:
            await self._follow(restart=restart)
        self.on_vacancy()

    async def move_in(self, agent_id: str) -> None:
        self._lodgers.add(agent_id)
        if (agent := self._base.roster.get_by_id(agent_id)) and agent.settings.on_demand:
            await self._base.keeper.load()  # What its last home left running may be on this machine.
            await self.follow_roster(restart=True)

    async def move_out(self, agent_id: str) -> None:
        """Its next home may have taken up what runs, so nothing is stopped."""
        self._lodgers.discard(agent_id)
        async with self._following:
            for fleet in [it for it in self._running if it.agent.id == agent_id]:
                self._running.pop(fleet).cancel()
                self._current.pop(fleet.agent, None)
                await fleet.abandon()
        self.on_vacancy()

    def may_move(self, agent_id: str) -> bool:
        return not any(it.agent.id == agent_id for it in self._running)

    def on_vacancy(self) -> None:
        for agent in self._base.roster if self._homes.cluster.shared else ():
            if agent.settings.on_demand and agent not in self._current:
                self._homes.offer(agent.id)
                if isinstance(door := agent.pool.replica().endpoint, Vacancy):
                    door.attended = door.elsewhere = True

    def _is_due(self, agent: Agent) -> bool:
        is_ours = self._homes.has(agent.id) or agent.id in self._lodgers
        return agent.settings.on_demand and is_ours and agent not in self._current

    async def _follow(self, *, restart: bool) -> None:
        for agent, fleet in list(self._current.items()):
            served = self._base.roster.get(agent.name) is agent
            if not served or _place(agent.settings) != _place(fleet.settings):
                self._current.pop(agent).dismiss(replaced=served)
            elif agent.settings != fleet.settings:
                fleet.define(agent.definition)
        new = list(filter(self._is_due, self._base.roster))
        roles = [it.id for it in self._base.roster if it.definition.source == "system"]
        recalled = await recall(self._base.tasks, [it.id for it in new], roles) if restart and new else None
        for agent in new:
            fleet = self._current[agent] = (Processes if agent.settings.start else Deployment)(agent, self._base)
            # Two must not size one Deployment.
            same = [task for it, task in self._running.items() if _place(it.settings) == _place(agent.settings)]
            if not (earlier := same if agent.settings.kubernetes else []):
                await fleet.take_up(recalled)
            self._running[fleet] = self._background.spawn(self._run(fleet, earlier))

    async def _run(self, fleet: Fleet, earlier: Sequence[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
            await fleet.take_up(None)
        await fleet.run()
        await fleet.close()
        del self._running[fleet]

    async def finished(self) -> None:
        """Returns once no task is at work in a process of Sova's, which may not outlive it, as in a container."""
        while any(it.busy for fleet in self._running if fleet.settings.start for it in fleet.replicas):  # noqa: ASYNC110
            await asyncio.sleep(DRAIN_POLL)

    async def close(self) -> None:
        """Before the exchange closes, while seats still show what is at work."""
        await self._background.close()
        await asyncio.gather(*(it.close() for it in self._running))


def _place(settings: AgentSettings) -> str | bool:
    """A fleet lasts for as long as this stays the same."""
    return settings.kubernetes.url if settings.kubernetes else bool(settings.start)
