"""Looks at members and services several times a second, and has a system planned again when its watch says so.

In a cluster it looks after the systems that its node leads.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from math import inf

from sova.background import Background
from sova.directory.agent import Agent
from sova.directory.directory import Directory
from sova.infrastructure.driver import DriverError, Standing
from sova.infrastructure.reservation import Reservation
from sova.systems.composer import Composer
from sova.systems.plan import Member, listed
from sova.systems.provision import Provision
from sova.systems.system import System
from sova.systems.watch import SILENT, Sight, peer_key

TICK = 0.2
PROBE_INTERVAL, SILENCE = 0.5, 1.0
"""Seconds between probes of a member that has answered no call meanwhile, and until one counts as unanswered."""
PROBES_A_TICK = 16
"""Beyond this, members take turns, and the directory's own probes still come every few seconds."""
STATUS_INTERVAL = 2.5
"""Seconds between asking a service after a slice's reservation, if there is another service to go to."""
SHORT_REVIEW, REVIEW = 1.0, 5.0
"""Seconds between searches for a role that lacks members or may have gained some, and for any other."""
CROWD = 40
"""Members, beyond which a role that takes all who qualify is left to the directory's own probes."""

Replan = Callable[[System, Collection[str], str], Awaitable[None]]


class Reconciler:
    def __init__(
        self,
        systems: Mapping[str, System],
        directory: Directory,
        provision: Provision,
        composer: Composer,
        replan: Replan,
    ) -> None:
        self._systems, self._directory, self._provision = systems, directory, provision
        self._composer, self._replan = composer, replan
        self._probing: dict[str, float] = {}
        self._probed_at: dict[str, float] = {}
        self._polled_at: dict[Reservation, float] = {}
        self._background = Background()

    def start(self) -> None:
        """Planning may wait for an apply or a peer, and watching and leases must not wait with it."""
        self._background.spawn(self._reconcile_all())
        self._background.repeat(self._reconcile_all, every=TICK)
        self._background.repeat(self._tend, every=TICK)

    async def close(self) -> None:
        await self._background.close()

    def _led(self) -> list[System]:
        return [it for it in self._systems.values() if self._directory.lead.has(it.subject)]

    async def _tend(self) -> None:
        now, provision = time.monotonic(), self._provision
        if self._directory.lead.has():
            provision.guests.lapse(now=now)
        else:  # Their renewals go to the lead, whose place this node may have to take.
            provision.guests.take(provision.guests.listed(), now=now)
        await provision.book()
        self._composer.silent = {name for name, began in self._probing.items() if now > began + SILENCE}
        self._probe_members(now)
        self._poll_services(now)

    async def _reconcile_all(self) -> None:
        for system in self._led():
            await self._reconcile(system)

    async def _reconcile(self, system: System) -> None:
        roles = system.settings.roles
        if not system.planned.is_set():
            await self._replan(system, roles, "Sova started")
            return
        if roles.keys() - system.found.keys():
            await self._replan(system, roles, "another node took it over")
            return
        plan, sight, now = system.plan, await self._look(system), time.monotonic()
        if system.plan is not plan:
            return
        if causes := system.watch.decide(system.settings, plan, sight, now=now):
            await self._replan(system, {it.role for it in causes if it.role}, listed([it.why for it in causes], "; "))
        elif due := [it for it in roles if now >= self._review_at(system, it)]:
            system.watch.marks.sweep(now=now)
            await self._replan(system, due, "what the directory and the services offer has changed")

    def _review_at(self, system: System, role: str) -> float:
        lacking = system.plan.roles[role].problem if role in system.plan.roles else True
        searched_at = system.searched_at.get(role, -inf)
        # The index learns of a change a moment after the feed, so a search that came right after is made again.
        news = searched_at < self._directory.registry.feed.announced_at + SHORT_REVIEW
        return searched_at + (SHORT_REVIEW if lacking or (news and not system.settings.roles[role].wanted) else REVIEW)

    async def _look(self, system: System) -> Sight:
        """A role that takes all who qualify is left to its reviews, or a crowd that comes and goes would never rest."""
        agents, transports = {}, dict[str, frozenset[str]]()
        for role, casting in system.plan.roles.items():
            if role not in system.settings.roles:
                continue
            for member in casting.members if system.settings.roles[role].wanted else ():
                if problem := await self._problem(system, role, member):
                    agents[role, member.agent] = problem
            offered = system.found[role].candidates if casting.members and role in system.found else ()
            transports |= {it.name: frozenset(way.transport for way in it.ways) for it in offered if len(it.ways) > 1}
        held = self._provision.at_services(system.plan)
        return Sight(agents, {name: it.trouble for name, it in held.items() if it.trouble}, transports)

    async def _problem(self, system: System, role: str, member: Member) -> str:
        if await self._directory.roster.agent(member.agent) is None:
            return "has left the directory"
        if problem := self._composer.unfitness(member.agent, member.peer, system.settings.roles[role]):
            return problem
        held = self._provision.at_peer(f"{system.name}.{role}", member.agent)
        if held and held.trouble and held.grant.standing is not Standing.GRANTED:
            key, why = peer_key(member.agent), f"is no longer reserved ({held.trouble})"
            if not system.watch.marks.get(key, now=(now := time.monotonic())):
                system.watch.marks.put(key, why, now=now)
            return why
        if self._composer.is_away(member.agent):
            return "is away"
        return SILENT if member.agent in self._composer.silent else ""

    def _probe_members(self, now: float) -> None:
        """Those for whom another could stand in come first."""
        guests = self._provision.guests if self._directory.lead.has() else ()
        urgent, rest = {it.agent for it in guests} | self._composer.silent, set[str]()
        for system in self._led():
            for role, casting in system.plan.roles.items():
                if (its := system.settings.roles.get(role)) and (its.wanted or len(casting.members) <= CROWD):
                    (urgent if its.wanted else rest).update(it.agent for it in casting.members)
        self._probed_at = {it: self._probed_at.get(it, -inf) for it in urgent | rest}
        idle = filter(None, map(self._directory.get, self._probed_at.keys() - self._probing.keys()))
        heard_at = {it: max(self._probed_at[it.name], it.observed.counted_at) for it in idle if it.is_remote}
        due = [it for it, at in heard_at.items() if now >= at + PROBE_INTERVAL]
        for agent in sorted(due, key=lambda it: (it.name not in urgent, heard_at[it]))[:PROBES_A_TICK]:
            self._probing[agent.name] = self._probed_at[agent.name] = now
            self._background.spawn(self._probe(agent))

    async def _probe(self, agent: Agent) -> None:
        name, began = agent.name, time.monotonic()
        try:
            await self._directory.roster.refresh(agent)
        finally:
            del self._probing[name]
        now = time.monotonic()
        for system in self._systems.values():
            for role, its in system.settings.roles.items():
                if its.wanted and (record := system.watch.records.get((role, name))):
                    record.probes.add(now - began, now=now)

    def _poll_services(self, now: float) -> None:
        if len(self._provision.outset.services) > 1:
            held = (it for system in self._led() for it in self._provision.at_services(system.plan).values())
            self._polled_at = {it: self._polled_at.get(it, now) for it in held}
            for reservation in [it for it, at in self._polled_at.items() if now >= at + STATUS_INTERVAL]:
                self._polled_at[reservation] = inf
                self._background.spawn(self._poll(reservation))

    async def _poll(self, reservation: Reservation) -> None:
        with suppress(DriverError):
            await reservation.refresh()
        self._polled_at[reservation] = time.monotonic()
