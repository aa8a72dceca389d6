"""The fleets of a node: one for each agent that runs on demand, and those that are seeing their last tasks out."""

import asyncio
from collections.abc import Sequence

from sova.background import Background
from sova.directory.agent import Agent
from sova.directory.compute.deployment import Deployment
from sova.directory.compute.fleet import Base, Fleet
from sova.directory.compute.holds import recall
from sova.directory.compute.processes import Processes
from sova.directory.settings import AgentSettings

DRAIN_POLL = 0.05


class Fleets:
    def __init__(self, base: Base) -> None:
        self._base = base
        self._current: dict[Agent, Fleet] = {}
        self._running: dict[Fleet, asyncio.Task[None]] = {}
        self._background = Background()

    async def follow_roster(self, *, restart: bool = False) -> None:
        """After each reading of the config. At a `restart` it comes before tasks resume, which need their replicas."""
        for agent, fleet in list(self._current.items()):
            served = self._base.roster.get(agent.name) is agent
            if not served or _place(agent.settings) != _place(fleet.settings):
                self._current.pop(agent).dismiss(replaced=served)
            elif agent.settings != fleet.settings:
                fleet.define(agent.definition)
        new = [it for it in self._base.roster if it.settings.on_demand and it not in self._current]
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
