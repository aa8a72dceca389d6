"""A node's systems: planning, applying and removing them, and storing them.

An apply first obtains all that its plans need, and then stores its manifests in one write. Until that write it changes
no role. A crash before it leaves reservations that no system asks for, which the keeper releases at the next start.

In a cluster one node plans a system, and the others follow what it stores.
"""

import asyncio
import logging
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Self

from sova.background import Background
from sova.directory.directory import Directory
from sova.infrastructure.service import check_uses
from sova.infrastructure.services import Services
from sova.model.call import Caller
from sova.model.errors import CallerFault, ConfigError, InvalidParams, NotFound, StoreUnavailable
from sova.model.json import Object
from sova.model.settings import BadSetting
from sova.net.client import Client
from sova.protocols.site import Site
from sova.systems.composer import Composer
from sova.systems.entries import Entries
from sova.systems.manifest import Manifest, Outset, SystemSettings, check_systems
from sova.systems.membership import Membership
from sova.systems.office import Office
from sova.systems.plan import Plan, difference
from sova.systems.provision import Plans, Provision
from sova.systems.reconciler import Reconciler
from sova.systems.stored import SHARED, Stored
from sova.systems.system import System
from sova.systems.watch import Key
from sova.systems.world import slices_wanted

log = logging.getLogger(__name__)

CATCH_UP_PATIENCE = 1.0
"""Seconds. Following may be waiting for the very planning that has asked for it."""


class IntentRefused(CallerFault, reason="INTENT_REFUSED"):
    """A system's intent cannot be met. The message says what is short."""


class Systems:
    def __init__(self, site: Site, directory: Directory, services: Services, client: Client, outset: Outset) -> None:
        self.running: dict[str, System] = {}
        self.provision = Provision(services, directory.roster, client, outset)
        self.provision.guests.callers = outset.callers
        self._site, self._directory, self._lead = site, directory, directory.lead
        self._stored = Stored(directory.registry.entries.catalog, site.cluster)
        self._composer = Composer(directory, site.exchange.warden.conduct, self.provision)
        self._entries = Entries(directory, site)
        self._unkept: set[str] = set()
        """Systems whose plans are yet to be stored."""
        self._membership: Membership | None = None
        self._lock, self._background = asyncio.Lock(), Background()
        self.reconciler = Reconciler(self.running, directory, self.provision, self._composer, self.replan)
        self.office = Office(self, directory)
        site.exchange.roles.director = self
        site.cluster.share(SHARED, self._reload)
        self._lead.on_change(self._settle)
        directory.roster.catch_up_on_roles = self.catch_up

    @classmethod
    def of(cls, site: Site) -> Self:
        assert isinstance(site.exchange.roles.director, cls)
        return site.exchange.roles.director

    def slice_for(self, caller: Caller, agent: str) -> str:
        return self._membership.slice_for(caller, agent) if self._membership else caller.slice

    def get(self, name: str) -> System:
        if name not in self.running:
            raise NotFound(f"there is no system {name[:100]!r}; `sova systems` lists them")
        return self.running[name]

    def is_configured(self, name: str) -> bool:
        return name in self.provision.outset.systems

    def _is_fixed(self, system: System) -> bool:
        return self.is_configured(system.name) or self._lead.elsewhere(system.subject)

    async def load(self) -> None:
        """Serves each system as it was last planned, before the keeper gives up what nobody has asked for."""
        await self._stored.read()
        await self._yield_to_config()
        applied = self._applied()
        outset = self.provision.outset
        for name in (f"{system}.{role}" for system, it in applied.items() for role in it.roles):
            if name in outset.names:
                raise ConfigError(f"agents.{name}: a role of a system that was applied has that name; choose another")
        for name, settings in {**applied, **outset.systems}.items():
            self.running[name] = system = System(name, settings)
            if name in self._stored.plans:
                system.restore(self._stored.take(name))
        await self._forget_strays()
        if self.running:
            await self._enact(self.running.values())

    def _applied(self) -> dict[str, SystemSettings]:
        return {name: SystemSettings.read(it) for name, it in self._stored.applied.items()}

    async def _forget_strays(self) -> None:
        for name in self._stored.plans.keys() - {*self._stored.applied, *self.provision.outset.systems}:
            await self._lead.read()
            if self._lead.has(f"systems/{name}"):
                await self._stored.forget(name)

    def run(self) -> None:
        self.reconciler.start()
        self.office.start()

    async def close(self) -> None:
        await self.office.close()
        await self.reconciler.close()
        await self._background.close()

    async def catch_up(self) -> None:
        """With what other nodes have applied and planned."""
        if self._site.cluster.shared:
            with suppress(TimeoutError):
                async with asyncio.timeout(CATCH_UP_PATIENCE):
                    await self._site.cluster.catch_up(SHARED)

    async def _reload(self) -> None:
        async with self._lock:
            await self._follow()

    async def _settle(self) -> None:
        async with self._lock:
            await self._follow()
            if self._lead.holds:
                await self._entries.sweep()
                await self._forget_strays()

    async def _follow(self) -> None:
        """Runs the systems as they are stored. Needs the lock."""
        if not self._site.cluster.shared:
            return
        await self._stored.read()
        wanted = {**self._applied(), **self.provision.outset.systems}
        for name in self.running.keys() - wanted.keys():
            await self._drop(name)
        for name, settings in wanted.items():
            self.running[name] = system = self._successor(name, settings)
            awaits_one = not (system.planned.is_set() or self._lead.has(system.subject))
            if name in self._stored.fresh or (awaits_one and name in self._stored.plans):
                system.follow(self._stored.take(name))
        if self.running:
            await self._enact(self.running.values())

    async def check(self, outset: Outset) -> None:
        """Raises ConfigError for a config that would take from a system that was applied what it has."""
        applied = {name: self.running[name] for name in self._stored.applied if name not in outset.systems}
        try:
            check_systems({name: it.settings for name, it in applied.items()}, outset.slices, outset.names)
            planned = {name: it.settings for system in applied.values() for name, it in system.plan.slices.items()}
            check_uses({**outset.slices, **planned}, outset.services)
        except BadSetting as error:
            raise ConfigError(
                f"this would break a system that was applied ({error}); change or remove that first"
            ) from None
        if taken := next(
            (it for it in outset.names if (agent := self._directory.get(it)) and agent.definition.source == "system"),
            None,
        ):
            raise ConfigError(f"agents.{taken}: a role has that name; choose another, or remove the role first")
        await self._require_names(outset.systems)

    async def configure(self, outset: Outset) -> None:
        """The config's systems are not refused for their intent. They run as well as they can, and the log says so."""
        async with self._lock:
            await self._follow()
            dropped = self.provision.outset.systems.keys() - outset.systems.keys()
            self.provision.outset, self.provision.guests.callers = outset, outset.callers
            await self._yield_to_config()
            for name in dropped:
                await self._drop(name)
            for name, settings in outset.systems.items():
                self.running[name] = self._successor(name, settings)
            if self.running:
                await self._enact(self.running.values())
        for system in list(self.running.values()):
            await self.replan(system, system.settings.roles, "the config was reloaded")

    async def _yield_to_config(self) -> None:
        applied = self._stored.applied
        if replaced := [it for it in applied if self.is_configured(it) and self._lead.rules(f"systems/{it}")]:
            await self._store({name: it for name, it in applied.items() if name not in replaced})
            log.warning("the config's %s replaces the system of that name that was applied", " and ".join(replaced))

    def _successor(self, name: str, settings: SystemSettings) -> System:
        """It takes over a running system's plan and history. What was measured holds only for the same settings."""
        if (now := self.running.get(name)) is None:
            return System(name, settings)
        return now if now.settings == settings else System(name, settings, now.plan, now.history)

    async def _read(self, document: Object) -> list[System]:
        wanted, outset = Manifest.read(document).systems, self.provision.outset
        check_systems(
            {**{name: it.settings for name, it in self.running.items()}, **wanted}, outset.slices, outset.names
        )
        await self._require_names(wanted)
        systems = [self._successor(name, it) for name, it in wanted.items()]
        for system in systems:
            await self._composer.search(system, system.settings.roles)
        return systems

    async def _require_names(self, wanted: Mapping[str, SystemSettings]) -> None:
        for name in await self._entries.taken(
            [f"{system}.{role}" for system, it in wanted.items() for role in it.roles]
        ):
            system, _, role = name.partition(".")
            raise BadSetting(("systems", system, "roles", role), f"an agent is named {name}; rename one of the two")

    async def plan(self, document: Object) -> dict[str, tuple[Plan, list[str]]]:
        """Each system's plan, and how it differs from what runs. Nothing changes."""
        systems = await self._read(document)
        plans, _ = await self._composer.compose(systems, self.provision.enquire)
        return {it.name: (plans[it.name], difference(it.plan, plans[it.name])) for it in systems}

    async def apply(self, document: Object, by: str) -> dict[str, tuple[Plan, list[str]]]:
        """All of them or none. Raises IntentRefused."""
        return await self._background.shielded(self._apply(document, by))

    async def _apply(self, document: Object, by: str) -> dict[str, tuple[Plan, list[str]]]:
        async def trial(plans: Plans) -> Mapping[Key, str]:
            if problems := [f"systems.{name}.{it}" for name, plan in plans.items() for it in plan.refusals]:
                raise IntentRefused("\n".join(problems))
            return await self.provision.try_for(plans, thorough=True)

        async with self._lock:
            await self._follow()
            systems = await self._read(document)
            if fixed := next((it.name for it in systems if self._is_fixed(it)), None):
                raise BadSetting(("systems", fixed), "it comes from the config; change it there")
            try:
                plans, refused = await self._composer.compose(systems, trial)
                await self._store(self._stored.applied | document["systems"])
            except BaseException:
                self.provision.hold(self._plans())
                await self.provision.given_up()
                raise
            changes = {it.name: difference(it.plan, plans[it.name]) for it in systems}
            self.running |= {it.name: it for it in systems}
            await self._adopt(systems, plans, refused, f"it was applied by {by}")
        await self.provision.given_up()
        return {name: (plan, changes[name]) for name, plan in plans.items()}

    async def remove(self, name: str) -> None:
        async def work() -> None:
            async with self._lock:
                await self._follow()
                if self._is_fixed(self.get(name)):
                    raise InvalidParams(f"{name!r} comes from the config; remove it there")
                await self._store({other: it for other, it in self._stored.applied.items() if other != name})
                await self._drop(name)
            await self.provision.given_up()

        await self._background.shielded(work())

    async def _drop(self, name: str) -> None:
        await self._entries.withdraw(name)  # First, or its roles would for a moment be open to all.
        del self.running[name]
        await self._enact([])
        await self._forget_strays()

    async def replan(self, system: System, roles: Collection[str], why: str) -> None:
        """With a fresh search for those roles. Whatever comes of it runs, even if it falls short."""

        async def trial(plans: Plans) -> Mapping[Key, str]:
            is_new = difference(system.plan, plans[system.name])
            return await self.provision.try_for(plans, thorough=False) if is_new else {}

        async with self._lock:
            if self.running.get(system.name) is not system or not self._lead.has(system.subject):
                return
            await self._composer.search(system, {*roles, *system.settings.roles.keys() - system.found.keys()})
            plans, refused = await self._composer.compose([system], trial)
            await self._adopt([system], plans, refused, why)

    async def _adopt(self, systems: Sequence[System], plans: Plans, refused: Mapping[Key, str], why: str) -> None:
        fresh = any(not it.planned.is_set() for it in systems)
        changed = [it for it in systems if self._record(it, plans[it.name], refused, why)]
        if fresh or changed or self.provision.trying:
            await self._enact(systems)
        else:
            for system in systems:
                await self._entries.serve(system)  # A member may have other skills by now.
        self._unkept.update(it.name for it in (systems if fresh else changed))
        if unkept := [it for it in systems if it.name in self._unkept]:
            with suppress(StoreUnavailable):  # It runs all the same, and its next review tries again.
                await self._stored.keep(unkept)
                self._unkept.difference_update(it.name for it in unkept)

    def _record(self, system: System, plan: Plan, refused: Mapping[Key, str], why: str) -> bool:
        for key, problem in refused.items():
            system.watch.marks.put(key, problem, now=time.monotonic())
        if changes := system.adopt(plan, why, at=time.time()):
            self._site.audit.note("system.planned", agent=system.name, reason=why, changes=changes)
            level = logging.WARNING if plan.refusals or any(it.problem for it in plan.roles.values()) else logging.INFO
            log.log(level, "the system %r was planned, as %s: %s", system.name, why, "; ".join(changes))
        return bool(changes)

    async def _enact(self, changed: Collection[System]) -> None:
        wanted = (slices_wanted(name, it.settings) for name, it in self.running.items())
        self.provision.foreseen = {name: it for each in wanted for name, it in each.items()}
        self.provision.hold(self._plans())
        membership = Membership({name: it.settings for name, it in self.running.items()}, self._entries.names)
        self._membership = membership if self.running else None
        self._site.policy.fence_in(membership.fence)
        for system in changed:  # All at once, as calls may be waiting for any of their plans.
            self._entries.follow(system)
        for system in list(changed):
            await self._entries.serve(system)
        await self.provision.book()

    def _plans(self) -> dict[str, Plan]:
        return {name: it.plan for name, it in self.running.items()}

    async def _store(self, applied: Object) -> None:
        try:
            await self._stored.apply(applied)
        except StoreUnavailable:
            self._lead.stir()  # It may have been stored all the same.
            raise
