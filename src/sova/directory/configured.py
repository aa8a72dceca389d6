"""Agents from the config file and the command line.

Each is served for as long as it is named there. Its record stays after that, so that it has the same id, and its
callers the same tasks, when it is named again. In a cluster a node serves those that it names itself. An entry stays
while any node names it, and is written by those whose config rules it.
"""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence

from sova.background import Background, paced
from sova.directory import naming
from sova.directory.agent import Agent
from sova.directory.definition import Definition
from sova.directory.judge import Judge
from sova.directory.lead import subject_of
from sova.directory.registry import Registry, retried
from sova.directory.roster import Roster
from sova.directory.settings import AgentSettings
from sova.infrastructure.compute.settings import ReplicaUrl
from sova.model.description import Description
from sova.model.errors import ConfigError
from sova.net.address import HttpUrl
from sova.security.trust.appraisal import Appraisal, Read
from sova.security.trust.settings import TrustSettings
from sova.store.records import AgentRecord

log = logging.getLogger(__name__)

BATCH = 100
"""Agents that are stored and served at once. Calls wait meanwhile."""

_SOURCES = ("config", "command line")


class Configured:
    def __init__(self, registry: Registry, roster: Roster, judge: Judge, read: Read) -> None:
        self.unnamed: list[Agent] = []
        """Given by URL, and not yet heard from."""
        self._registry, self._roster, self._judge, self._read = registry, roster, judge, read
        self._lead = registry.lead
        self._judged_by: TrustSettings | None = None

    async def start(
        self, agents: Mapping[str, AgentSettings], urls: Sequence[HttpUrl], earlier: Sequence[AgentRecord]
    ) -> None:
        """`earlier` are the records that the config and the command line have left, oldest first."""
        roster = self._roster
        given = (AgentSettings(url=ReplicaUrl(it)) for it in dict.fromkeys(urls))
        self.unnamed = [roster.recruit(Definition("command line", it)) for it in given]
        await asyncio.gather(self.configure(agents), roster.meet(self.unnamed))
        await self.name_agents()
        for agent in list(self.unnamed):
            roster.watch(agent)
            # One that does not answer is named as it was last time.
            own = [it for it in earlier if it.identity == agent.definition.identity and it.name not in roster]
            if own:
                await self._join(agent, await self._appraise(agent.definition, own[-1]), own[-1].name)
        # In a cluster, a role may be of a system that is being applied just now.
        await self._release([it.name for it in earlier if it.source != "system" or not self._lead.cluster.shared])

    async def settle(self) -> None:
        """After a change in the cluster: stores what this node names, and withdraws what no node does."""
        own = {it.name: it.definition for it in self._roster if it.definition.source in _SOURCES}
        records = await self._registry.records(own)
        lost = {name for name in own if (it := records.get(name)) is None or it.left_at or it.source == "api"}
        lost |= {name for name, it in records.items() if (agent := self._roster.get(name)) and agent.id != it.id}
        await self._serve(own if self._lead.holds else {name: own[name] for name in lost})
        if self._lead.holds:
            await self._release(await self._registry.entries.served_from(_SOURCES))

    @retried
    async def _release(self, names: Collection[str], *, served_here: bool = False) -> None:
        """Withdraws those that no node names. It spares those that this node serves, unless `served_here`."""
        if names := [it for it in names if served_here or it not in self._roster]:
            async with self._registry.lock:
                await self._lead.read()
                records = (await self._registry.records(names)).values()
                given = (it for it in records if it.source != "api" and not it.left_at)
                unnamed = [it for it in given if not self._lead.elsewhere(subject_of(it.name, it.source, it.identity))]
                await self._roster.withdraw(
                    [it for it in unnamed if served_here or it.name not in self._roster], "removed"
                )
                for name in names if served_here else ():
                    self._roster.drop(name)

    def check(self, agents: Mapping[str, AgentSettings]) -> None:
        """Refuses to hand the name and tasks of an agent from the command line to another."""
        for name, settings in agents.items():
            holder = self._roster.get(name)
            if holder and holder.definition.source == "command line" and holder.settings.url not in settings.replicas:
                raise ConfigError(f"agents.{name}: an agent from the command line has that name; choose another")

    async def configure(self, agents: Mapping[str, AgentSettings]) -> None:
        """Serves these in place of those that were configured before."""
        roster, trust = self._roster, self._judge.trust.settings
        own = {it.name: it for it in roster if it.definition.source == "config"}
        # In a cluster, another node's config may have had the last word on an entry.
        settled = own if trust == self._judged_by and not self._lead.cluster.shared else {}
        kept = {name: it for name, it in settled.items() if it.settings == agents.get(name) and not it.settings.badges}
        changed = paced(it for it in agents.items() if it[0] not in kept)
        wanted = {name: Definition.configured(settings, self._read) async for name, settings in changed}
        await self._release([it for it in own if it not in agents], served_here=True)
        served, self._judged_by = await self._serve(wanted), trust
        await roster.meet([*served, *kept.values()])

    async def _serve(self, wanted: Mapping[str, Definition]) -> list[Agent]:
        """Appraisals may wait for other hosts, so all are begun at once."""
        seen, appraising = await self._registry.records(wanted, whole=True), Background()
        try:
            begun = [
                (name, appraising.spawn(self._appraise(it, seen.get(name)))) async for name, it in paced(wanted.items())
            ]
            served: list[Agent] = []
            for start in range(0, len(begun), BATCH):
                served += await self._admit(wanted, {name: await it for name, it in begun[start : start + BATCH]})
            return served
        finally:
            await appraising.close()

    @retried
    async def _admit(self, definitions: Mapping[str, Definition], appraisals: Mapping[str, Appraisal]) -> list[Agent]:
        registry, wanted = self._registry, {name: definitions[name] for name in appraisals}
        async with registry.lock:
            earlier = await registry.records(wanted, whole=True)
            records = [self._record(name, it, None, earlier.get(name), appraisals[name]) for name, it in wanted.items()]
            await registry.save([(earlier.get(it.name), it) for it in records])
            served = [self._roster.serve(it, wanted[it.name]) for it in records]
        for name in (name for name, it in earlier.items() if it.source == "api"):
            log.warning("the added agent %r is replaced by the one in the config, which takes over its tasks", name)
        return served

    def _record(
        self, name: str, it: Definition, fetched: Description | None, earlier: AgentRecord | None, appraisal: Appraisal
    ) -> AgentRecord:
        """An entry that a newer config names stays as that has it."""
        if earlier and not earlier.left_at and earlier.source in _SOURCES:
            subject = subject_of(name, earlier.source, earlier.identity)
            if self._lead.elsewhere(subject) and not self._lead.rules(subject):
                return earlier
        return self._judge.record(name, it, fetched, earlier, appraisal)

    async def _appraise(self, definition: Definition, earlier: AgentRecord | None) -> Appraisal:
        """The description that it is given or, until it answers, the one that it last had."""
        last = earlier.original if earlier and not earlier.owner else b""
        return await self._judge.appraise(
            definition, bytes(definition.described.original) if definition.described else last, earlier, hurried=True
        )

    async def name_agents(self) -> None:
        """Serves those from the command line that have answered, each named after its description."""
        for agent in [it for it in self.unnamed if it.description]:
            await self._join(
                agent, await self._judge.appraise(agent.definition, agent.whole.original if agent.whole else b"")
            )

    @retried
    async def _join(self, agent: Agent, appraisal: Appraisal, name: str = "") -> None:
        names = [name] if name else naming.names_for(agent.definition, agent.description)
        async with self._registry.lock:
            await self._lead.read()
            records = await self._registry.records(names, whole=True)
            awaited = [it.definition.identity for it in self.unnamed if it is not agent]
            others = (
                it for it in records.values() if (it.source, it.identity) != ("command line", agent.definition.identity)
            )
            served = {it.name for it in others if self._lead.elsewhere(subject_of(it.name, it.source, it.identity))}
            served.update(it for it in names if it in self._roster)
            name = naming.choose(names, agent.definition, records, served=served, awaited=awaited)
            record = self._record(name, agent.definition, agent.whole, records.get(name), appraisal)
            await self._registry.save([(records.get(name), record)])
            self._roster.serve(record, agent.definition, agent)
            self.unnamed.remove(agent)
