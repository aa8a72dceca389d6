"""Serves each role as an agent, `system.role`."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from sova.directory.definition import Definition
from sova.directory.directory import Directory
from sova.directory.files import AgentFiles
from sova.directory.lead import subject_of
from sova.directory.pool import Pool, Seat
from sova.directory.registry import retried
from sova.directory.settings import AgentSettings, Document, Timeouts
from sova.exchange.roles import Outcome, Role
from sova.infrastructure.slices import Slice
from sova.model import json
from sova.model.description import Description, Interface, Skill
from sova.model.errors import Unreachable
from sova.model.settings import Duration
from sova.protocols.site import Site
from sova.security.policy import VISIBILITIES
from sova.systems.gather import Gatherer, wait_of
from sova.systems.manifest import RoleSettings
from sova.systems.plan import Casting
from sova.systems.stored import SHARED
from sova.systems.system import Sample, System

PLAN_PATIENCE = 30.0
"""Seconds for which a call waits for a system's first plan, which may be waiting for the search model."""
GATHERING_SEATS = 1 << 20
"""Its members' seats are the limit."""
GATHERING_GRACE = 60.0
"""Seconds beyond its wait, so that a gathering is never out of time before it has given what it has."""


@dataclass(frozen=True, slots=True)
class _RoleDefinition(Definition):
    @property
    def urls(self) -> Collection[str]:
        return ["role:"]


class _RolePool(Pool):
    """A call comes to the role's own seats only to be gathered, or because there is no member to take it."""

    def __init__(self, check: Callable[[], None]) -> None:
        super().__init__()
        self._check = check

    def admit(self, its: Slice, caller: str, pinned: str | None, size: int) -> Seat:
        if not pinned:
            self._check()
        return super().admit(its, caller, pinned, size)


class RoleAgent(Role):
    def __init__(self, system: System, role: str, definition: Definition, directory: Directory, site: Site) -> None:
        self.system, self.role, self.roster = system, role, directory.roster
        self.members, self.gathers, self.its = {}, False, system.settings.roles[role]
        self._names: dict[str, str] = {}
        self._relays = site.cluster.shared
        super().__init__(definition, lambda _, __, about: Gatherer(self, site, about or Description("")))
        self.pool = _RolePool(self._require_gathering)
        self._apply(definition)

    def follow(self, system: System) -> None:
        self.system, self.its = system, system.settings.roles[self.role]
        self.members = {it.agent: it.binding for it in self._casting.members}
        self.gathers = self.its.call == "all"
        self._names = {}
        if self.members:
            self.pool.replica().on_answer()
        elif system.planned.is_set():
            self.pool.replica().on_unreachable(self._casting.problem)

    @property
    def _casting(self) -> Casting:
        return self.system.plan.roles.get(self.role, Casting())

    def require_members(self) -> None:
        if not self.members:
            raise self._vacancy()

    def _require_gathering(self) -> None:
        if not (self.members and self.gathers):
            raise self._vacancy()

    def _vacancy(self) -> Unreachable:
        why = self._casting.problem or ("its member has gone" if self.members else "it has not been planned yet")
        return Unreachable(f"the role {self.name!r} has nobody to take the call, as {why}; `sova systems` tells more")

    async def ready(self) -> None:
        if not (self.members or self.system.planned.is_set()):
            with suppress(TimeoutError):
                async with asyncio.timeout(PLAN_PATIENCE):
                    await self.system.planned.wait()

    def on_outcome(self, outcome: Outcome) -> None:
        if outcome.member_id != self.id and outcome.member_id not in self._names:
            self._names = {it.id: it.name for it in map(self.roster.get, self.members) if it}
        name = self._names.get(outcome.member_id, "")
        member, is_whole = name if self.members.get(name) == outcome.binding else "", outcome.member_id == self.id
        how = outcome.failed, outcome.seconds, outcome.size, outcome.rerouted
        self.system.observe(
            sample := Sample(self.role, member, is_whole or not self.gathers, *how), now=time.monotonic()
        )
        if self._relays:
            self.system.unrelayed.append(sample)


class Entries:
    """Every node serves the roles, and the one that leads a system writes their records."""

    def __init__(self, directory: Directory, site: Site) -> None:
        self._directory, self._site = directory, site
        self._served: dict[str, RoleAgent] = {}
        self.names = self._served.keys()

    async def taken(self, names: Collection[str]) -> list[str]:
        records = await self._directory.registry.records(names)
        return [name for name, it in records.items() if it.source != "system" and it.left_at is None]

    def follow(self, system: System) -> None:
        """Puts its plan into effect for the roles that are served."""
        for agent in filter(None, (self._served.get(f"{system.name}.{role}") for role in system.settings.roles)):
            agent.follow(system)

    async def serve(self, system: System) -> None:
        """Its plan takes effect before anything is awaited. Roles that it no longer has are withdrawn."""
        roles = {f"{system.name}.{role}": role for role in system.settings.roles}
        self.follow(system)
        await self.withdraw(system.name, but=roles)
        wanted = {name: await self._define(name, system, role) for name, role in roles.items()}
        stale = {
            name: it
            for name, it in wanted.items()
            if not (agent := self._served.get(name))
            or agent.settings != it.settings
            or name not in self._directory.roster
        }
        if stale:
            await self._save(system, stale, roles)

    @retried
    async def _save(self, system: System, wanted: Mapping[str, Definition], roles: Mapping[str, str]) -> None:
        registry, roster = self._directory.registry, self._directory.roster
        async with registry.lock:
            known = await registry.records(wanted, whole=True)
            own = {name: it for name, it in known.items() if it.source == "system"}
            if leads := self._directory.lead.has(system.subject):
                free = {
                    name: it for name, it in wanted.items() if name in own or name not in known or known[name].left_at
                }
                records = [it.record(name, None, own.get(name)) for name, it in free.items()]
                await registry.save([(known.get(it.name), it) for it in records])
            else:
                records = [it for it in own.values() if not it.left_at]
            for record in records:
                name, definition = record.name, wanted[record.name]
                agent = self._served.get(name) or RoleAgent(
                    system, roles[name], definition, self._directory, self._site
                )
                agent.follow(system)
                self._served[name] = agent
                roster.serve(record, definition, agent)
        if leads and any(known.get(it.name) != it for it in records):
            await self._site.cluster.changed(SHARED)

    async def withdraw(self, system: str, but: Collection[str] = ()) -> None:
        """Their tasks go on, and are their owners' to read again if the role comes back."""
        if gone := [name for name, it in self._served.items() if it.system.name == system and name not in but]:
            await self._withdraw(gone)
            for name in gone:
                self._directory.roster.drop(name)
                del self._served[name]

    async def sweep(self) -> None:
        """Withdraws the roles that other nodes have left behind."""
        stored = await self._directory.registry.entries.served_from(["system"])
        if strays := [it for it in stored if it not in self._served]:
            await self._withdraw(strays)

    @retried
    async def _withdraw(self, names: Collection[str]) -> None:
        lead, registry = self._directory.lead, self._directory.registry
        async with registry.lock:
            await lead.read()
            served = (it for it in (await registry.records(names)).values() if it.source == "system" and not it.left_at)
            led = [it for it in served if lead.has(subject_of(it.name, it.source, it.identity))]
            await self._directory.roster.withdraw(led, "removed")

    async def _define(self, name: str, system: System, role: str) -> Definition:
        its, members = system.settings.roles[role], system.plan.roles.get(role, Casting()).members
        first = await self._directory.roster.agent(members[0].agent) if members else None
        seen_by = VISIBILITIES[VISIBILITIES.index(its.visibility) :]
        about = _description(name, its, first.description if first and first.target.visibility in seen_by else None)
        settings = AgentSettings(
            description=Document(json.encode(about)),
            visibility=its.visibility,
            concurrency=GATHERING_SEATS,
            timeouts=Timeouts(task=Duration(wait_of(its) + GATHERING_GRACE)),
            files=AgentFiles(links=True),
        )
        card = json.encode({"name": name, "description": about.description})
        return _RoleDefinition("system", settings, replace(about, original=card))


def _description(name: str, its: RoleSettings, member: Description | None) -> Description:
    """It has its first member's skills, so that callers know what to send."""
    system, _, role = name.partition(".")
    summary = its.need or f"The {role} of the system {system}."
    own = Description(name, summary, "1.0.0", input_modes=["text/plain"], output_modes=["text/plain"], streams=True)
    own.tags, own.interfaces, own.skills = ["role"], [Interface(protocol="a2a")], [Skill(role, role, summary)]
    if member:
        own.input_modes, own.output_modes = (
            member.input_modes or own.input_modes,
            member.output_modes or own.output_modes,
        )
        own.skills, own.extensions = member.skills or own.skills, member.extensions
    if its.call == "all":
        own.output_modes = ["application/json"]
        own.skills = [replace(it, output_modes=(), output_schema=None) for it in own.skills]
    return own
