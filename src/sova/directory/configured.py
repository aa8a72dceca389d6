"""Agents from the config file and the command line.

Each is served for as long as it is named there. Its record stays after that, so that it has the same id, and its
callers the same tasks, when it is named again.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from sova.directory import naming
from sova.directory.agent import Agent
from sova.directory.definition import Definition
from sova.directory.judge import Judge
from sova.directory.registry import Registry
from sova.directory.roster import Roster
from sova.directory.settings import AgentSettings
from sova.infrastructure.compute.settings import ReplicaUrl
from sova.model.errors import ConfigError
from sova.net.address import HttpUrl
from sova.security.trust.appraisal import Appraisal, Read
from sova.store.records import AgentRecord

log = logging.getLogger(__name__)


class Configured:
    def __init__(self, registry: Registry, roster: Roster, judge: Judge, read: Read) -> None:
        self.unnamed: list[Agent] = []
        """Given by URL, and not yet heard from."""
        self._registry, self._roster, self._judge, self._read = registry, roster, judge, read

    async def start(
        self, agents: Mapping[str, AgentSettings], urls: Sequence[HttpUrl], earlier: Sequence[AgentRecord]
    ) -> None:
        """`earlier` are the records that the config and the command line have left, oldest first."""
        roster = self._roster
        given = (AgentSettings(url=ReplicaUrl(it)) for it in dict.fromkeys(urls))
        self.unnamed = [roster.recruit(Definition("command line", it)) for it in given]
        await asyncio.gather(self.configure(agents), roster.meet(self.unnamed))
        await self.name_agents()
        async with self._registry.lock:
            for agent in list(self.unnamed):
                roster.watch(agent)
                # One that does not answer is named as it was last time.
                own = [it for it in earlier if it.identity == agent.definition.identity and it.name not in roster]
                if own:
                    await self._join(agent, own[-1].name, own[-1], await self._appraise(agent.definition, own[-1]))
            await roster.withdraw([it for it in earlier if it.left_at is None and it.name not in roster], "removed")

    def check(self, agents: Mapping[str, AgentSettings]) -> None:
        """Refuses to hand the name and tasks of an agent from the command line to another."""
        for name, settings in agents.items():
            holder = self._roster.get(name)
            if holder and holder.definition.source == "command line" and holder.settings.url not in settings.replicas:
                raise ConfigError(f"agents.{name}: an agent from the command line has that name; choose another")

    async def configure(self, agents: Mapping[str, AgentSettings]) -> None:
        """Serves these in place of those that were configured before."""
        registry, roster = self._registry, self._roster
        wanted = {name: Definition.configured(settings, self._read) for name, settings in agents.items()}
        seen = await registry.records(wanted, whole=True)
        found = await asyncio.gather(*(self._appraise(it, seen.get(name)) for name, it in wanted.items()))
        appraisals = dict(zip(wanted, found, strict=True))
        async with registry.lock:
            gone = [it.name for it in roster if it.definition.source == "config" and it.name not in wanted]
            await roster.withdraw(list((await registry.records(gone)).values()), "removed")
            earlier = await registry.records(wanted, whole=True)
            records = [
                self._judge.record(name, it, None, earlier.get(name), appraisals[name]) for name, it in wanted.items()
            ]
            await registry.save([(earlier.get(it.name), it) for it in records])
            served = [roster.serve(it, wanted[it.name]) for it in records]
        for name in (name for name, it in earlier.items() if it.source == "api"):
            log.warning("the added agent %r is replaced by the one in the config, which takes over its tasks", name)
        await roster.meet(served)

    async def _appraise(self, definition: Definition, earlier: AgentRecord | None) -> Appraisal:
        """The description that it is given or, until it answers, the one that it last had."""
        last = earlier.original if earlier and not earlier.owner else b""
        return await self._judge.appraise(
            definition, bytes(definition.described.original) if definition.described else last, earlier, hurried=True
        )

    async def name_agents(self) -> None:
        """Serves those from the command line that have answered, each named after its description."""
        for agent in [it for it in self.unnamed if it.description]:
            names = naming.names_for(agent.definition, agent.description)
            awaited = [it.definition.identity for it in self.unnamed if it is not agent]
            appraisal = await self._judge.appraise(agent.definition, agent.whole.original if agent.whole else b"")
            async with self._registry.lock:
                records = await self._registry.records(names, whole=True)
                name = naming.choose(names, agent.definition, records, served=self._roster, awaited=awaited)
                await self._join(agent, name, records.get(name), appraisal)

    async def _join(self, agent: Agent, name: str, earlier: AgentRecord | None, appraisal: Appraisal) -> None:
        record = self._judge.record(name, agent.definition, agent.whole, earlier, appraisal)
        await self._registry.save([(earlier, record)])
        self._roster.serve(record, agent.definition, agent)
        self.unnamed.remove(agent)
