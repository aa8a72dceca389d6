"""Entries as callers see them: by name, by the page, and by need."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from sova.directory.agent import Agent, Availability
from sova.directory.definition import callable_interfaces, decode_facts, description_of
from sova.directory.registry import Registry
from sova.directory.roster import Roster
from sova.directory.search import Candidate, Choice, Filter, Mode, select
from sova.directory.search.entry import MAX_LIMIT, check_search
from sova.model.description import Description, Facts
from sova.model.errors import NotFound
from sova.store.records import AgentRecord

RUNNERS_UP = 10
"""Hits beyond the limit, which may overtake a near-equal that is slow, failing or busy."""


def absent(name: str) -> NotFound:
    return NotFound(f"there is no agent {name[:100]!r}; `sova agents` lists them")


@dataclass(frozen=True, slots=True)
class Listing:
    record: AgentRecord
    description: Description
    facts: Facts
    agent: Agent | None
    availability: Availability
    callable: bool
    expires_in: float | None

    def candidate(self, relevance: float) -> Candidate:
        """An agent is as busy as it says, or as Sova sees, whichever is more."""
        agent, load = self.agent, self.facts.load
        if agent and agent.pool.busy:
            load = max(load or 0.0, agent.load)
        return Candidate(self.record.name, relevance, agent.observed if agent else None, load, self.facts.cost)


class Found(NamedTuple):
    mode: Mode
    note: str
    matches: list[tuple[Listing, Choice]]


class Listings:
    def __init__(self, registry: Registry, roster: Roster) -> None:
        self._registry, self._roster = registry, roster

    async def get(self, name: str, visible: Collection[str], *, whole: bool = False) -> Listing:
        """An entry that the caller may not see looks absent."""
        record = await self._registry.record(name, whole=whole)
        if record is None or not record.is_seen(visible):
            raise absent(name)
        return self.of(record)

    async def page(self, after: str, limit: int, visible: Collection[str]) -> list[Listing]:
        return list(map(self.of, await self._registry.page(after, limit, visible)))

    async def find(self, need: str, only: Filter, limit: int) -> Found:
        """Best first. `only.visibility` is what the caller may see."""
        check_search(need, only, limit)
        indexer = self._registry.indexer
        results = await indexer.find(need, only, min(limit + RUNNERS_UP, MAX_LIMIT))
        records = await self._registry.records([hit.name for hit in results.hits])
        # The index learns of a change a moment after the store, and of a failed call a moment after the agent.
        seen = (self.of(it) for it in records.values() if it.is_seen(only.visibility or ()))
        live = {it.record.name: it for it in seen if it.availability != "down"}
        candidates = [live[hit.name].candidate(hit.relevance) for hit in results.hits if hit.name in live]
        chosen = select(candidates, now=time.monotonic())[:limit]
        return Found(results.mode, indexer.note, [(live[it.name], it) for it in chosen])

    def of(self, record: AgentRecord) -> Listing:
        name = record.name
        agent, lease = self._roster.get(name), self._registry.leases.get(name)
        description = (agent and agent.description) or description_of(record) or Description("")
        return Listing(
            record,
            description,
            decode_facts(record.facts),
            agent,
            agent.availability if agent else "down" if name in self._registry.indexer.down else "unknown",
            bool(agent.pool.replicas) if agent else bool(callable_interfaces(description)),
            lease.remaining(now=time.monotonic()) if lease else record.ttl,
        )
