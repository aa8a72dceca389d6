"""Asks the directory who could fill a role."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from sova.background import paced
from sova.directory.detour import detours
from sova.directory.directory import Directory
from sova.directory.listings import Listing
from sova.directory.search import Choice
from sova.directory.search.entry import MAX_LIMIT
from sova.directory.search.selection import Factor
from sova.discovery.federation.offers import peer_of
from sova.discovery.pacing import quick_switching
from sova.model.call import Caller, Standing
from sova.security.conduct.conduct import Conduct
from sova.security.rights import matches
from sova.security.trust.levels import reaches
from sova.systems.fit import fits
from sova.systems.manifest import Intent, Place, RoleSettings
from sova.systems.transports import Way, ways_of
from sova.systems.world import Candidate

SPARES = 24
"""Candidates beyond a role's count, among which the planner may trade quality for cost or seats."""
NAMED_STEP, MAX_STEPS = 0.05, 12
"""Each agent that a role names is worth that much less than the one before, which outweighs all else but staying."""
FOREIGN = 0.02
MIN_MEASURED, MEASURED_FOR = 3, 60.0
"""Calls, and seconds since the last, for an agent's latency to count as known."""

_PLANNER = Caller("sova", "planner", Standing.ADMIN)


class Found(NamedTuple):
    candidates: Sequence[Candidate]
    lacking: str
    """Why there are no more."""


def ways_to(listing: Listing) -> list[Way]:
    if listing.record.source == "peer":
        return [Way("a2a", "JSONRPC")]
    if (agent := listing.agent) is None:
        return ways_of(listing.description)
    scheme, is_url, _ = next(iter(agent.definition.urls), "").partition("://")
    scheme = "dial-in" if agent.settings.dial_in else scheme.lower() if is_url else ""
    own = ways_of(listing.description, agent.definition.protocol, scheme)
    return own + [Way("a2a", it) for it in detours(agent.definition, agent.whole) if own[0].protocol == "a2a"]


class Scout:
    def __init__(self, directory: Directory, conduct: Conduct) -> None:
        self._directory, self._conduct = directory, conduct

    async def find(self, role: RoleSettings, intent: Intent, members: Collection[str], *, restored: bool) -> Found:
        """Present `members` are among them for as long as they qualify, however many better ones there are."""
        wanted = min(role.wanted + SPARES, MAX_LIMIT) if role.wanted else MAX_LIMIT
        found, crowded = await self._search(role, intent, None, wanted if role.need else MAX_LIMIT)
        if crowded and len(found.candidates) < (role.wanted or MAX_LIMIT) and wanted < MAX_LIMIT:
            found, _ = await self._search(role, intent, None, MAX_LIMIT)
        best = sorted(found.candidates, key=lambda it: -it.score)[:wanted]
        names = {it.name for it in best}
        missing = [it for it in members if it not in names and _rank(role, it) is not None]
        if missing and restored and not self._directory.registry.indexer.loaded.is_set():
            best += await self._recall(role, intent, missing)
        elif missing:
            best += (await self._search(role, intent, missing, len(missing)))[0].candidates
        return Found(best, found.lacking)

    async def _recall(self, role: RoleSettings, intent: Intent, members: list[str]) -> Sequence[Candidate]:
        """An index that is still loading is no reason to lose a member."""
        records = (await self._directory.registry.records(members)).values()
        listings = (self._directory.listings.of(it) for it in records if it.left_at is None)
        choice = Choice("", 0.0, [Factor("relevance", 0.0, "it was a member when Sova stopped")])
        return [self._candidate(it, choice, role) for it in listings if not self._objection(it, role, intent)]

    async def _search(
        self, role: RoleSettings, intent: Intent, names: list[str] | None, limit: int
    ) -> tuple[Found, bool]:
        """Also says whether more may lie beyond the limit."""
        only = replace(role.filter, names=names) if names else role.filter
        hits = (await self._directory.listings.find(role.need, only, limit, _PLANNER)).matches
        candidates, objections, poor = [], [], []
        others, model = (
            [it for it in hits if it[0].record.source != "system"],
            self._directory.registry.indexer.search.model,
        )
        unnamed = [it for it, _ in others if role.need and it.record.name not in role.agents]
        with quick_switching:
            unfit = await asyncio.to_thread(
                lambda: {it.record.name for it in unnamed if not fits(role.need, it, model)}
            )
        async for listing, choice in paced(others):
            if choice.name in unfit:
                remedy = "reword `need`, or name it in `agents`"
                poor.append(f"{choice.name} is the next best match for its need, and too poor a one; {remedy}")
            elif objection := self._objection(listing, role, intent):
                objections.append(f"{choice.name} {objection}")
            else:
                candidates.append(self._candidate(listing, choice, role))
        terms = " has its `resources` and `location` and" if role.resources or role.location != Place() else ""
        fitting = "meets its need" if role.need else "is among its `agents`"
        lacking = [*objections, *poor, f"no {'other ' * bool(candidates)}agent that is up{terms} {fitting}"][0]
        return Found(candidates, lacking), len(hits) == limit and bool(candidates or objections or not poor)

    def _objection(self, listing: Listing, role: RoleSettings, intent: Intent) -> str:
        name = listing.record.name
        named = ("@" in it and matches(it, name) for it in role.agents)
        if listing.record.source == "peer" and not (any(named) if intent.peers is None else intent.peers):
            return "is a peer's, and `intent.peers` does not allow those"
        if not reaches(listing.record.trust, role.trust):
            return f"is only {listing.record.trust}"
        if ("agent", name) in self._conduct.quarantines:
            return "is in quarantine"
        return "" if listing.callable else "is only listed, and cannot be called"

    def _candidate(self, listing: Listing, choice: Choice, role: RoleSettings) -> Candidate:
        record, observed = listing.record, listing.agent.observed if listing.agent else None
        peer, rank = peer_of(record.name) if record.source == "peer" else "", _rank(role, record.name) or 0
        score, reason = choice.score, choice.explanation
        if len(role.agents) > 1:
            score = -NAMED_STEP * min(rank, MAX_STEPS) + score * NAMED_STEP / 10
        if not role.need:
            reason = "; ".join(["the role names it", *(it.reason for it in choice.factors[1:])])
        fresh = (
            observed and observed.successes >= MIN_MEASURED and time.monotonic() < observed.counted_at + MEASURED_FOR
        )
        reputation = self._conduct.reputations.of(record.id)
        return Candidate(
            record.name,
            score - FOREIGN * bool(peer),
            ways_to(listing),
            f"{reason}; it is {record.trust}",
            listing.facts.cost,
            observed.latency if observed and fresh else None,
            1 - reputation.repute(now=time.time())[0] if reputation else None,
            peer=peer,
        )


def _rank(role: RoleSettings, name: str) -> int | None:
    """Its place among the agents that the role names. None if they leave it out."""
    if name in role.agents:
        return role.agents.index(name)
    return next((at for at, it in enumerate(role.agents) if matches(it, name)), None) if role.agents else 0
