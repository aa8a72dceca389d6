"""Entries as callers see them: by name, by the page, and by need."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from sova.background import paced
from sova.directory.agent import Agent, Availability
from sova.directory.definition import callable_interfaces, decode_facts, description_of
from sova.directory.feed import Batch
from sova.directory.registry import Registry
from sova.directory.roster import Roster
from sova.directory.search import Candidate, Choice, Filter, Mode, select
from sova.directory.search.entry import MAX_LIMIT, check_search
from sova.model.call import Caller, Standing
from sova.model.description import Description, Facts
from sova.model.errors import NotFound
from sova.security.conduct.conduct import Conduct
from sova.security.conduct.reputation import Reputation
from sova.security.policy import HELD, VISIBILITIES, Policy, Scope, Target
from sova.store.records import AgentRecord

RUNNERS_UP = 10
"""Hits beyond the limit, which may overtake a near-equal that is slow, failing or busy."""


def absent(name: str) -> NotFound:
    return NotFound(f"there is no agent {name[:100]!r}; `sova agents` lists them")


@dataclass(slots=True)
class Listing:
    record: AgentRecord
    description: Description
    facts: Facts
    agent: Agent | None
    availability: Availability
    callable: bool
    expires_in: float | None
    similarity: float = 0.0
    """Of meaning, to the need that found it."""
    weak: bool = False

    @property
    def target(self) -> Target:
        return Target.of(self.record.name, self.record.visibility, self.record.trust, self.description)

    def candidate(self, relevance: float, reputation: Reputation | None) -> Candidate:
        """An agent is as busy as it says, or as Sova sees, whichever is more."""
        agent, load = self.agent, self.facts.load
        if agent and agent.pool.busy:
            load = max(load or 0.0, agent.load)
        return Candidate(
            self.record.name, relevance, agent.observed if agent else None, load, self.facts.cost, reputation
        )


class Found(NamedTuple):
    mode: Mode
    note: str
    matches: list[tuple[Listing, Choice]]


class Listings:
    """A caller is shown only what it may call. An admin is also shown what is held for review, but not by a search."""

    def __init__(self, registry: Registry, roster: Roster, policy: Policy, conduct: Conduct) -> None:
        self._registry, self._roster, self._policy, self._conduct = registry, roster, policy, conduct

    def _shows(self, caller: Caller, target: Target) -> bool:
        return caller.standing is Standing.ADMIN or self._policy.shows(caller, target)

    async def get(self, name: str, caller: Caller, *, whole: bool = False) -> Listing:
        """An entry that the caller may not see looks absent."""
        record = await self._registry.record(name, whole=whole)
        if record is None or record.left_at or not self._shows(caller, (listing := self.of(record)).target):
            raise absent(name)
        return listing

    def resident(self) -> list[str]:
        """The names of the accepted agents that Sova keeps ready to call, whoever asks."""
        return [it.name for it in self._roster if it.definition.resident and it.target.visibility != HELD]

    async def page(self, after: str, limit: int, caller: Caller) -> list[Listing]:
        return (await self.page_within(after, limit, caller, math.inf))[0]

    async def page_within(self, after: str, limit: int, caller: Caller, patience: float) -> tuple[list[Listing], str]:
        """Rules may hide most entries. If `patience` runs out, it also gives the name up to which it has looked."""
        is_admin, give_up_at = caller.standing is Standing.ADMIN, time.monotonic() + patience
        found: dict[str, Listing] = {}
        stops = []
        for scope in [Scope((*VISIBILITIES, HELD), None)] if is_admin else self._policy.scopes(caller):
            reached, shown = after, 0
            while shown < limit and (records := await self._registry.page(reached, limit, scope)):
                async for listing in self._shown(records, caller):
                    found[listing.record.name], shown = listing, shown + 1
                if len(records) < limit:
                    break
                reached = records[-1].name
                if time.monotonic() >= give_up_at:
                    stops.append(reached)
                    break
        stop = min(stops, default="")
        return [found[name] for name in sorted(found)[:limit] if not stop or name <= stop], stop

    async def _shown(self, records: Iterable[AgentRecord], caller: Caller) -> AsyncIterator[Listing]:
        async for listing in paced(map(self.of, records)):
            if not listing.record.left_at and self._shows(caller, listing.target):
                yield listing
            if self._policy.has_rules:  # A hundred rules take a millisecond, and calls must not wait for a page.
                await asyncio.sleep(0)

    async def find(self, need: str, only: Filter, limit: int, caller: Caller) -> Found:
        """Best first. Allow lists are the index's mask, and rules are tried on its hits until there are enough."""
        check_search(need, only, limit)
        conduct, now = self._conduct, time.time()
        conduct.require_free(caller, now=now)
        indexer, wanted = self._registry.indexer, min(limit + RUNNERS_UP, MAX_LIMIT)
        live: dict[str, tuple[Listing, float]] = {}
        note = ""
        for scope in self._policy.scopes(caller):
            mask, tried, enough = (
                replace(only, visibility=scope.visibility, names=only.names if scope.names is None else scope.names),
                set[str](),
                len(live) + limit,
            )
            for depth in dict.fromkeys((wanted, min(10 * wanted, MAX_LIMIT), MAX_LIMIT)):
                hits = (await indexer.find(need, mask, depth)).hits
                fresh = {it.name: it for it in hits if it.name not in tried}
                tried.update(fresh)
                # The index learns of a change a moment after the store, and of a failed call a moment after the agent.
                async for it in self._shown((await self._registry.records(fresh)).values(), caller):
                    closed = it.record.visibility == HELD or conduct.hides(it.record.name, caller, now=now)
                    if it.availability != "down" and not closed:
                        hit = fresh[it.record.name]
                        it.similarity, it.weak, live[hit.name] = hit.similarity, hit.weak, (it, hit.relevance)
                if len(live) >= enough or len(hits) < depth:
                    break
            else:
                note = (
                    f"Only the best {MAX_LIMIT:,} matches were checked against the rules; narrow the search for more."
                )
        ranked = sorted(live.values(), key=lambda it: -it[1])
        candidates = [it.candidate(score, conduct.reputations.of(it.record.id)) async for it, score in paced(ranked)]
        chosen = select(candidates, now=now)[:limit]
        return Found(indexer.search.mode, indexer.note or note, [(live[it.name][0], it) for it in chosen])

    async def changes(self, cursor: int | None, limit: int, caller: Caller, *, wait: float = 0) -> Batch:
        """An entry that comes into the caller's sight is added, and one that leaves it is removed."""
        batch = await self._registry.feed.read(cursor, limit, wait=wait)
        records = await self._registry.records({it.name for it in batch.changes}) if self._policy.has_rules else {}
        seen = []
        for it in batch.changes:
            target = self.of(records[it.name]).target if it.name in records else Target(it.name, "", gone=True)
            sees, saw = (
                self._shows(caller, target._replace(visibility=at)) for at in (it.visibility, it.earlier_visibility)
            )
            if sees or saw:
                seen.append(it if sees == saw else replace(it, kind="added" if sees else "removed"))
            if records:
                await asyncio.sleep(0)
        return batch._replace(changes=seen)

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
