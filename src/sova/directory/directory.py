"""The agents by name, kept in step with the config, the command line, the API and the store.

An agent from the config or the command line is served for as long as it is named there. Its row stays in
the store after that, so that it has the same id, and its callers the same tasks, when it is named again.
"""

import asyncio
import logging
import random
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from sova.background import Background
from sova.directory.agent import Agent, Source
from sova.directory.endpoint import Connect
from sova.directory.settings import AgentSettings
from sova.model import json
from sova.model.description import Description
from sova.model.errors import ConfigError, InvalidParams, NotFound, StoreUnavailable, Unreachable
from sova.model.ids import new_id
from sova.model.json import Object
from sova.net.address import HttpUrl
from sova.security.vault import Vault
from sova.store.catalog import Catalog
from sova.store.records import AgentRecord

log = logging.getLogger(__name__)

PROBE_INTERVAL = 10.0
"""Seconds. A replica that is down is tried again every TICK, so that it is picked up at once."""
TICK = 1.0
START_PATIENCE = 0.5
"""How long start-up and a reload wait for an agent's first description before going on without it."""

_decode_description = json.decoder(Description).decode


def slug(title: str) -> str:
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "-", plain.lower())[:60].strip("-") or "agent"


class Directory:
    def __init__(self, catalog: Catalog, vault: Vault, connect: Connect) -> None:
        self.on_join: Callable[[Agent], object] = lambda _: None
        self.unnamed: list[Agent] = []
        """Given by URL, and not yet heard from."""
        self.holds_credentials = False
        self._catalog, self._vault, self._connect = catalog, vault, connect
        self._agents: dict[str, Agent] = {}
        self._by_id: dict[str, Agent] = {}
        self._rows: dict[str, AgentRecord] = {}
        self._probers: dict[Agent, asyncio.Task[None]] = {}
        self._changing = asyncio.Lock()
        self._background = Background()

    def __iter__(self) -> Iterator[Agent]:
        return iter(self._agents.values())

    def get(self, name: str) -> Agent | None:
        return self._agents.get(name)

    def by_id(self, agent_id: str) -> Agent | None:
        return self._by_id.get(agent_id)

    async def start(self, configured: Mapping[str, AgentSettings], urls: Sequence[HttpUrl]) -> None:
        self._rows = {row.name: row for row in await self._catalog.agents()}
        self.unnamed = [Agent(AgentSettings(url=url), "command line", self._connect) for url in dict.fromkeys(urls)]
        await asyncio.gather(self.configure(configured), self._meet(self.unnamed))
        for agent in list(self.unnamed):
            await self._name(agent)
            self._watch(agent)

    def check(self, configured: Mapping[str, AgentSettings]) -> None:
        """Refuses to hand the name and tasks of an agent from the command line to another."""
        for name, settings in configured.items():
            holder = self._agents.get(name)
            if holder and holder.source == "command line" and holder.settings.url not in settings.replicas:
                raise ConfigError(f"agents.{name}: an agent from the command line has that name; choose another")

    async def configure(self, configured: Mapping[str, AgentSettings]) -> None:
        """Serves these agents, and the stored ones whose names they leave free."""
        async with self._changing:
            wanted: dict[str, tuple[AgentSettings, Source]] = {name: (it, "api") for name, it in self._stored()}
            wanted |= {name: (settings, "config") for name, settings in configured.items()}
            for agent in list(self):
                if agent.name not in wanted and agent.source != "command line":
                    self._leave(agent)
            changed = [await self._serve(name, *how) for name, how in wanted.items()]
        await self._meet(changed)

    def _stored(self) -> Iterator[tuple[str, AgentSettings]]:
        """One whose certificate has gone must not stop Sova, which has to run for it to be mended or removed."""
        for name, row in self._rows.items():
            try:
                if row.settings:
                    yield name, AgentSettings.read(json.decode(self._vault.open(row.settings)))
            except ConfigError as error:
                log.error("the added agent %r is not served until this is mended: %s", name, error)

    async def _serve(self, name: str, settings: AgentSettings, source: Source) -> Agent:
        if agent := self._agents.get(name):
            agent.configure(settings)
            agent.source = source
            self._count_credentials()
        else:
            agent = Agent(settings, source, self._connect)
            await self._join(agent, name, self._rows.get(name))
            self._watch(agent)
        return agent

    async def add(self, name: str | None, given: Object) -> Agent:
        """Adds or changes a stored agent. With no name, it must answer, and is named after its description."""
        agent = Agent(AgentSettings.read(given), "api", self._connect)
        await agent.probe()
        if name is None and agent.description is None:
            raise Unreachable(f"cannot read the agent's description: {agent.problem}; give a name to add it anyway")
        sealed = self._vault.seal(json.encode(given))
        async with self._changing:
            name = name or self._free_name(agent)
            if existing := self._agents.get(name):
                _require_stored(existing)
                await self._save(AgentRecord(existing.id, name, agent.settings.replicas[0], sealed))
                existing.configure(agent.settings)
                self._count_credentials()
            else:
                await self._join(agent, name, AgentRecord(new_id(), name, "", sealed))
                self._watch(agent)
        if existing:
            await self.refresh(existing)
        return existing or agent

    async def remove(self, name: str) -> None:
        async with self._changing:
            agent, row = self._agents.get(name), self._rows.get(name)
            if agent is not None:
                _require_stored(agent)
            if row is None or not row.settings:
                raise NotFound(f"there is no agent {name!r}; `sova agents` lists them")
            await self._catalog.remove_agent(row.id)
            del self._rows[name]
            if agent is not None:
                self._leave(agent)

    async def refresh(self, agent: Agent) -> None:
        await agent.probe()
        if agent in self.unnamed:
            await self._name(agent)
            return
        async with self._changing:
            if self._agents.get(agent.name) is agent:
                with suppress(StoreUnavailable):  # The copy only stands in while the agent is down.
                    await self._save(self._row(agent, self._rows[agent.name].settings))

    async def _meet(self, agents: Sequence[Agent]) -> None:
        probes = [self._background.spawn(agent.probe()) for agent in agents if agent.availability != "up"]
        if probes:
            await asyncio.wait(probes, timeout=START_PATIENCE)

    async def _name(self, agent: Agent) -> None:
        """Names an agent from the command line after its description or, failing that, as it was last time."""
        async with self._changing:
            if agent.description:
                name = self._free_name(agent)
            else:
                known = (row.name for row in reversed(self._rows.values()) if self._is_row_of(agent, row))
                name = next(known, "")
            if name and agent in self.unnamed:
                await self._join(agent, name, self._rows.get(name))
                self.unnamed.remove(agent)

    def _is_row_of(self, agent: Agent, row: AgentRecord) -> bool:
        return row.url == agent.settings.replicas[0] and not row.settings and row.name not in self._agents

    def _free_name(self, agent: Agent) -> str:
        """The slug of its title, numbered if another agent has that or is about to take it back."""
        assert agent.description is not None
        url, base = agent.settings.replicas[0], slug(agent.description.name)
        awaited = {other.settings.replicas[0] for other in self.unnamed} - {url}
        names = [base, *(f"{base}-{number}" for number in range(2, len(self._rows) + 3))]
        free = []
        for name in names:
            row, holder = self._rows.get(name), self._agents.get(name)
            if row and row.url == url and (holder is None or holder.source == agent.source == "api"):
                return name
            if holder is None and not (row and (row.settings or row.url in awaited)):
                free.append(name)
        return free[0]

    async def _join(self, agent: Agent, name: str, row: AgentRecord | None) -> None:
        agent.id, agent.name = row.id if row else new_id(), name
        if row and row.description and agent.description is None:
            agent.description = _decode_description(row.description)
        await self._save(self._row(agent, row.settings if row else None))
        self._agents[name] = self._by_id[agent.id] = agent
        self._count_credentials()
        self.on_join(agent)

    def _leave(self, agent: Agent) -> None:
        del self._agents[agent.name], self._by_id[agent.id]
        if prober := self._probers.pop(agent, None):
            prober.cancel()
        self._count_credentials()

    def _count_credentials(self) -> None:
        self.holds_credentials = any(agent.settings.has_credential for agent in self)

    @staticmethod
    def _row(agent: Agent, settings: bytes | None) -> AgentRecord:
        description = json.encode(agent.description) if agent.description else None
        return AgentRecord(agent.id, agent.name, str(agent.settings.replicas[0]), settings, description)

    async def _save(self, row: AgentRecord) -> None:
        if self._rows.get(row.name) != row:
            await self._catalog.put_agent(row)
            self._rows[row.name] = row

    def _watch(self, agent: Agent) -> None:
        self._probers[agent] = self._background.spawn(self._keep_probing(agent))

    async def _keep_probing(self, agent: Agent) -> None:
        waited = PROBE_INTERVAL
        while True:
            await asyncio.sleep(TICK * random.uniform(0.8, 1.2))
            waited += TICK
            if waited >= PROBE_INTERVAL or not all(it.reachable for it in agent.pool.replicas.values()):
                waited = 0.0
                with suppress(StoreUnavailable):
                    await self.refresh(agent)

    async def close(self) -> None:
        await self._background.close()


def _require_stored(agent: Agent) -> None:
    if agent.source != "api":
        raise InvalidParams(f"{agent.name!r} comes from the {agent.source}; change it there")
