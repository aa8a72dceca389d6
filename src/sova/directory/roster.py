"""The agents that are held in memory. Each has a task that probes it, and lets go of it when it is idle."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Protocol

from sova.background import Background
from sova.directory import health
from sova.directory.agent import Agent
from sova.directory.definition import Definition, description_of
from sova.directory.endpoint import Connect
from sova.directory.judge import Judge
from sova.directory.lead import subject_of
from sova.directory.registry import Registry, retried
from sova.model.errors import ConfigError, StoreUnavailable, Unasked
from sova.security.policy import Target
from sova.security.vault import Vault
from sova.store.records import AgentRecord, Kind

log = logging.getLogger(__name__)

START_PATIENCE = 0.5
"""How long start-up and a reload wait for an agent's first description before going on without it."""
MEETINGS_AT_ONCE = 256
"""Each takes a connection, and a config may name thousands."""


class Peers(Protocol):
    """The gateways through which imported entries are called."""

    @property
    def holds_credentials(self) -> bool: ...

    def define(self, record: AgentRecord) -> tuple[Definition, Connect] | None:
        """None if its peer is not configured."""


class Roster:
    def __init__(self, registry: Registry, vault: Vault, connect: Connect, judge: Judge) -> None:
        self.on_join: Callable[[Agent], object] = lambda _: None
        """Told of each resident agent."""
        self.on_serve: Callable[[Agent], object] = lambda _: None
        """Told of each agent that comes into memory, or is defined anew."""
        self.refused: set[Agent] = set()
        """For their version."""
        self.peers: Peers | None = None
        self.catch_up_on_roles: Callable[[], Awaitable[object]] | None = None
        self.home_speaks: Callable[[Agent], bool | None] = lambda _: None
        """Whether this node is the one to say if an agent with a home is down. None leaves that to the lead."""
        self._lead = registry.lead
        self._registry, self._vault, self._connect, self._judge = registry, vault, connect, judge
        self._agents: dict[str, Agent] = {}
        self._by_id: dict[str, Agent] = {}
        self._tenders: dict[Agent, asyncio.Task[None]] = {}
        self._with_credentials: set[Agent] = set()
        self._probed: set[Agent] = set()
        self._background = Background()
        self._announcements = asyncio.Lock()
        """Thousands may come at once, and other changes must not queue behind them all for the registry's lock."""
        self.get, self.get_by_id = self._agents.get, self._by_id.get

    def __iter__(self) -> Iterator[Agent]:
        return iter(self._agents.values())

    def __contains__(self, name: object) -> bool:
        return name in self._agents

    @property
    def holds_credentials(self) -> bool:
        return bool(self._with_credentials or (self.peers and self.peers.holds_credentials))

    async def agent(
        self, name: str, wanted: Callable[[Target], bool] = lambda _: True, *, for_caller: bool = False
    ) -> Agent | None:
        """Wakes it if need be, but not for a caller to whom it is closed.

        `for_caller` raises Unasked for one that only other nodes' configs name, as in a rolling restart.
        """
        registry = self._registry
        if name not in self._agents and (record := await registry.record(name)) and not record.left_at:
            if not wanted(Target.of(name, record.visibility, record.trust, description_of(record))):
                return None
            async with registry.lock:  # Only now, so that asking for what is not there holds up nobody.
                record = await registry.record(name, whole=True)
                if record and not (record.left_at or record.resident or name in self._agents):
                    self.wake(record)
            if record and record.source == "system" and self.catch_up_on_roles:
                await self.catch_up_on_roles()
            if for_caller and record and name not in self._agents and await self._is_named_elsewhere(record):
                raise Unasked(f"this node's config does not name the agent {name!r}, and another's does; try again")
        if (agent := self.get(name)) is None or not wanted(agent.target):
            return None
        agent.used_at = time.monotonic()
        return agent

    async def _is_named_elsewhere(self, record: AgentRecord) -> bool:
        await self._lead.read()
        if record.source == "peer":
            return self._lead.elsewhere(f"peers/{bytes(record.settings or b'').decode()}")
        return self._lead.elsewhere(subject_of(record.name, record.source, record.identity))

    async def by_id(self, agent_id: str, *, for_caller: bool = False) -> Agent | None:
        """If it is served, and can be called."""
        agent = self._by_id.get(agent_id)
        if agent is None and (name := (await self._registry.entries.names([agent_id])).get(agent_id)):
            agent = await self.agent(name, for_caller=for_caller)
        return agent if agent and agent.id == agent_id and agent.pool.replicas else None

    def recruit(self, definition: Definition) -> Agent:
        """An agent that can be probed, but is not yet served."""
        return Agent(definition, self._connect)

    def wake(self, record: AgentRecord) -> Agent | None:
        """An added agent whose certificate has gone must not stop Sova, which has to run for it to be mended."""
        if record.source == "peer":
            if (way := self.peers.define(record) if self.peers else None) is None:
                return None
            return self.serve(record, way[0], self.get(record.name) or Agent(*way))
        try:
            return self.serve(record, Definition.stored(record, self._vault))
        except ConfigError as error:
            log.error("the added agent %r is not served until this is mended: %s", record.name, error)
            if self._lead.has():
                self._registry.set_down(record.name, record.visibility, True)
            return None

    def follow(self, record: AgentRecord) -> None:
        """Brings the agent of an imported entry up to date with its saved record, if it is in memory."""
        if (agent := self.get(record.name)) and (record.left_at or agent.id != record.id):
            self.drop(record.name)
        elif agent:
            self.wake(record)

    def names(self) -> list[str]:
        return list(self._agents)

    def hear(self, name: str, record: AgentRecord | None) -> None:
        """Another node has written its record, or withdrawn it. An agent keeps the settings of this node's config."""
        agent = self.get(name)
        is_same = agent is not None and record is not None and agent.id == record.id
        if agent and agent.definition.source in ("config", "command line"):
            if not (record and is_same and record.source != "api"):
                self._lead.stir()  # The other did not know yet that this node names it.
                return
        elif not is_same:
            self.drop(name)
        if record and record.source in ("api", "peer") and (record.resident or name in self._agents):
            self.wake(record)
        if record and (agent := self.get(name)):
            agent.describe(description_of(record))
            agent.stand(record)
            if health.is_probed(agent) and (agent.whole is None or agent.whole.original != record.original):
                # Its endpoints follow the description that they fetched. Storing that could go to and fro for ever.
                self._background.spawn(agent.probe())
                agent.recorded = None

    def hear_health(self, name: str) -> None:
        if self._lead.cluster.shared and (agent := self.get(name)) and agent.is_remote:
            agent.take_health(self._registry.ailments.unreachable.get(name, {}))

    def hear_called(self, names: Collection[str]) -> None:
        if names and self._lead.has():
            self._background.spawn(self._keep_probing(list(names)))

    async def _keep_probing(self, names: Iterable[str]) -> None:
        for name in names:
            if (agent := await self.agent(name)) and agent.is_remote:
                agent.called = True

    def serve(self, record: AgentRecord, definition: Definition, recruit: Agent | None = None) -> Agent:
        """For a record that has been saved. An agent that has its name already keeps its seats and its health."""
        if definition.settings.dial_in:
            definition = replace(definition, name=record.name)
        if (agent := self.get(record.name)) and agent.id == record.id:
            agent.define(definition)
        else:
            self.drop(record.name)
            agent = recruit or self.recruit(definition)
            agent.id, agent.name, agent.pool.agent_id = record.id, record.name, record.id
            if agent.description is None:
                agent.describe(description_of(record))
            self._agents[agent.name] = self._by_id[agent.id] = agent
            agent.on_announced = self._on_announced
            self.watch(agent)
            if recruit is None and not definition.resident:
                self.hear_health(agent.name)
            if definition.resident:
                self.on_join(agent)
        agent.stand(record)
        (self._with_credentials.add if agent.settings.has_credential else self._with_credentials.discard)(agent)
        self._report(agent)
        self.on_serve(agent)
        return agent

    async def withdraw(self, records: Sequence[AgentRecord], kind: Kind) -> None:
        """Needs the registry's lock."""
        await self._registry.withdraw(records, kind)
        for record in records:
            self.drop(record.name)

    def drop(self, name: str) -> None:
        """Its calls in progress go on."""
        if agent := self._agents.pop(name, None):
            del self._by_id[agent.id]
            self._with_credentials.discard(agent)
            self.refused.discard(agent)
            self._probed.discard(agent)
            self._tenders.pop(agent).cancel()

    async def refresh(self, agent: Agent, turn: asyncio.Lock | None = None) -> None:
        """Probes it. A description that has changed is stored and indexed."""
        await agent.probe()
        self._report(agent)
        if agent.whole is not agent.recorded:
            with suppress(StoreUnavailable):  # The next probe tries again.
                async with turn or nullcontext():
                    await self._record(agent)

    @retried
    async def _record(self, agent: Agent) -> None:
        registry, definition, whole = self._registry, agent.definition, agent.whole
        if whole is None or self.get(agent.name) is not agent or self._is_overruled(agent):
            return
        seen = await registry.record(agent.name, whole=True) if agent.target.trust == "verified" else None
        appraisal = await self._judge.appraise(definition, bytes((definition.described or whole).original), seen)
        async with registry.lock:
            if self.get(agent.name) is not agent or not (earlier := await registry.record(agent.name, whole=True)):
                return
            if earlier.left_at or earlier.source != agent.definition.source:
                return
            if agent.whole is not whole:  # It has been redefined or has changed again, and is recorded after that.
                return
            record = self._judge.record(agent.name, agent.definition, whole, earlier, appraisal)
            indexed = await registry.save([(earlier, record)])
            agent.stand(record)
            agent.recorded = whole
        await indexed

    async def meet(self, agents: Iterable[Agent]) -> None:
        async def greet() -> None:
            while strangers:
                if (agent := strangers.pop()).id == "" or self.get(agent.name) is agent:
                    await self.refresh(agent)

        strangers = [it for it in agents if health.is_probed(it) and not (it.availability == "up" and it.whole)]
        if greeters := [self._background.spawn(greet()) for _ in strangers[:MEETINGS_AT_ONCE]]:
            await asyncio.wait(greeters, timeout=START_PATIENCE)

    def watch(self, agent: Agent) -> None:
        if agent not in self._tenders:
            self._tenders[agent] = self._background.spawn(self._tend(agent))

    def _on_announced(self, agent: Agent) -> None:
        self._report(agent)
        if agent.availability == "up" and self.get(agent.name) is agent:
            self._background.spawn(self.refresh(agent, self._announcements))

    async def _tend(self, agent: Agent) -> None:
        schedule, told_at = health.Schedule(), 0.0
        while True:
            (self._probed.add if health.is_probed(agent) else self._probed.discard)(agent)
            if health.is_dormant(agent):
                agent.roused.clear()
                await agent.roused.wait()
            await asyncio.sleep(health.tick(agent, pace=(pace := health.pace(len(self._probed)))))
            self._report(agent)
            if health.is_idle(agent, now=(now := time.monotonic())):
                self.drop(agent.name)
                return
            all_reachable = all(it.reachable for it in agent.pool.replicas.values())
            if health.is_probed(agent) and schedule.on_tick(all_reachable=all_reachable, now=now, pace=pace):
                if self._must_probe(agent):
                    await self.refresh(agent)
                elif not agent.definition.resident and told_at != (told_at := agent.used_at):
                    self._registry.tell_called(agent.name)

    def _is_overruled(self, agent: Agent) -> bool:
        """Whether a newer config than this node's names it."""
        return bool(subject := _subject(agent)) and not self._lead.rules(subject)

    def _speaks_for(self, agent: Agent) -> bool:
        if not self._lead.cluster.shared:
            return True
        return self._lead.has(_subject(agent)) if (speaks := self.home_speaks(agent)) is None else speaks

    def _must_probe(self, agent: Agent) -> bool:
        """A node leaves it to the lead, unless its own settings or its own calls say otherwise than the lead's."""
        if self._speaks_for(agent) or not agent.is_remote or not self._lead.agrees(_subject(agent)):
            return True
        return agent.unreachable.keys() != self._registry.ailments.unreachable.get(agent.name, {}).keys()

    def _report(self, agent: Agent) -> None:
        """Passes on what probes and calls have revealed."""
        if self.get(agent.name) is not agent:
            return
        if agent.definition.source != "peer" and self._speaks_for(agent):  # A peer's origin says that.
            unreachable = agent.unreachable if self._lead.cluster.shared and agent.is_remote else {}
            self._registry.ailments.report(
                agent.name, agent.target.visibility, agent.availability == "down", unreachable
            )
        if not agent.version_problem:
            self.refused.discard(agent)
        elif agent not in self.refused:
            self.refused.add(agent)
            log.error("calls to %r are refused: %s; change that setting to go on", agent.name, agent.version_problem)

    async def close(self) -> None:
        await self._background.close()


def _subject(agent: Agent) -> str:
    return subject_of(agent.name, agent.definition.source, agent.definition.identity)
