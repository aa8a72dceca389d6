"""Gathers what the planner needs, and plans again for as long as a service or a peer turns a plan down."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence

from sova.background import paced
from sova.directory.directory import Directory
from sova.discovery.federation.federation import Federation
from sova.discovery.pacing import quick_switching
from sova.security.conduct.conduct import Conduct
from sova.security.policy import HELD
from sova.security.trust.levels import reaches
from sova.systems.manifest import RoleSettings
from sova.systems.plan import Casting, Plan
from sova.systems.planner import make_plan
from sova.systems.provision import Plans, Provision
from sova.systems.scout import Scout
from sova.systems.system import System
from sova.systems.watch import SILENT, Key, link_key, peer_key
from sova.systems.world import Candidate, World, slices_wanted

PEER_ROUNDS = 6
"""Of refusals, after which no further agent is asked of a peer for this plan."""

Trial = Callable[[Plans], Awaitable[Mapping[Key, str]]]
"""Says what it was refused."""


class Composer:
    def __init__(self, directory: Directory, conduct: Conduct, provision: Provision) -> None:
        self.silent: set[str] = set()
        """Agents whose probe is overdue."""
        self._directory, self._conduct, self._provision = directory, conduct, provision
        self._scout = Scout(directory, conduct)

    async def search(self, system: System, roles: Collection[str]) -> None:
        for role in roles:
            members = [it.agent for it in system.plan.roles.get(role, Casting()).members]
            its, intent = system.settings.roles[role], system.settings.intent_of(role)
            system.found[role] = await self._scout.find(its, intent, members, restored=system.restored)
            system.searched_at[role] = time.monotonic()

    async def compose(self, systems: Sequence[System], trial: Trial) -> tuple[dict[str, Plan], Mapping[Key, str]]:
        """Their plans, made in order beside those that run, and all that was turned down on the way."""
        running, refused = self._provision.plans, dict[Key, str]()
        for rounds in itertools.count(1):  # Each has less to choose from than the last.
            plans: dict[str, Plan] = {}
            for system in systems:
                others = {name: it for name, it in {**running, **plans}.items() if name != system.name}
                plans[system.name] = await self._plan(system, others, refused)
            if not (failures := await trial(plans)):
                break
            refused |= failures
            if rounds == PEER_ROUNDS:
                chosen = {it.agent for plan in plans.values() for role in plan.roles.values() for it in role.members}
                offered = (it for system in systems for found in system.found.values() for it in found.candidates)
                unasked = (peer_key(it.name) for it in offered if it.peer and it.name not in chosen)
                refused = dict.fromkeys(unasked, "was not asked for, after so many refusals") | refused
        return plans, refused

    async def _plan(self, system: System, others: Plans, refused: Mapping[Key, str]) -> Plan:
        now, marks = time.monotonic(), system.watch.marks
        candidates, lacking, seated = {}, {}, set[str]()
        for role, its in system.settings.roles.items():
            found = system.found[role]
            objections = {
                it.name: self._objection(system, its, it, refused, now) async for it in paced(found.candidates)
            }
            candidates[role] = [
                self._marked(system, role, it, now) async for it in paced(found.candidates) if not objections[it.name]
            ]
            lacking[role] = next((f"{name} {why}" for name, why in objections.items() if why), found.lacking)
            seated.update(it.name for it in candidates[role] if its.seats and not it.peer)
        seats = await self._provision.seats(seated, others)
        wanted = slices_wanted(system.name, system.settings)
        offered, taken = self._provision.links(wanted, others)
        links = []
        for link in offered:
            if why := refused.get(key := link_key(link.name)):
                taken = f"{link.name} {why}"
            else:
                links.append(link._replace(doubt=mark.why) if (mark := marks.get(key, now=now)) else link)
        lacking |= dict.fromkeys(wanted if taken else (), taken)
        world = World(candidates, links, seats, self._provision.outset.slices, lacking)
        with quick_switching:
            return await asyncio.to_thread(make_plan, system.name, system.settings, world, system.plan)

    def _objection(
        self, system: System, role: RoleSettings, it: Candidate, refused: Mapping[Key, str], now: float
    ) -> str:
        if it.name in system.settings.applications and it.name not in role.agents:
            return "is the system's own application"
        key = peer_key(it.name)
        mark = system.watch.marks.get(key, now=now)
        return refused.get(key) or (mark.why if mark else self.unfitness(it.name, it.peer, role))

    def unfitness(self, name: str, peer: str, role: RoleSettings) -> str:
        """What can be told without a search."""
        agent = self._directory.get(name)
        if peer:
            follower = Federation.of(self._directory).followers.get(peer)
            if follower is None or follower.state == "down":
                return "is at a peer that is out of reach"
        if name in self._directory.registry.indexer.down if peer or agent is None else agent.availability == "down":
            return "is down"
        if ("agent", name) in self._conduct.quarantines:
            return "is in quarantine"
        if agent and agent.target.visibility == HELD:
            return "is held for review"
        return f"is only {agent.target.trust}" if agent and not reaches(agent.target.trust, role.trust) else ""

    def _marked(self, system: System, role: str, it: Candidate, now: float) -> Candidate:
        """A member is judged by the watch alone, which waits for a breach to last."""
        marks = system.watch.marks
        if mark := marks.get(("agent", role, it.name, ""), now=now):
            it = it._replace(latency=mark.latency, reliability=mark.reliability)
        elif (role, it.name) in system.watch.records:
            it = it._replace(latency=None, reliability=None)
        shunned = [way.transport for way in it.ways if marks.get(("transport", role, it.name, way.transport), now=now)]
        lately = None if (role, it.name) in system.watch.records else marks.get(("silence", role, it.name, ""), now=now)
        if not system.settings.roles[role].wanted:  # Nobody could stand in, as all that qualify are members.
            return it._replace(shunned=shunned)
        doubt = SILENT if it.name in self.silent else lately.why if lately else ""
        return it._replace(shunned=shunned, doubt=doubt, away=self.is_away(it.name))

    def is_away(self, name: str) -> bool:
        return (agent := self._directory.get(name)) is not None and agent.availability == "queueing"
