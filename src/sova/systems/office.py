"""What is asked of systems on any node, and done on the one that leads them. Arguments and answers are plain JSON."""

import asyncio
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from sova.background import Background
from sova.directory.directory import Directory
from sova.model import json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.systems.plan import Plan
from sova.systems.report import report
from sova.systems.system import Sample, System

if TYPE_CHECKING:
    from sova.systems.systems import Systems

GUESTS = "guests"
APPLY_PATIENCE = 120.0
"""Seconds. Each round of an apply may wait for operators and peers."""
RELAY_INTERVAL, RELAY_PATIENCE = 0.2, 2.0


class Office:
    def __init__(self, systems: "Systems", directory: Directory) -> None:
        self._systems, self._provision, self._guests = systems, systems.provision, systems.provision.guests
        self._lead, self._catalog = directory.lead, directory.registry.entries.catalog
        self._stored_guests, self._sharing = "[]", asyncio.Lock()
        self._background = Background()
        for it in (self._report, self._plan, self._apply, self._remove, self._enquire, self._reserve, self._release):
            self._lead.answer(f"systems.{it.__name__.lstrip('_')}", it)
        self._lead.answer("systems.observe", self._observe)
        self._lead.cluster.share(GUESTS, self._load_guests)
        self._lead.on_change(self._load_guests)

    def start(self) -> None:
        if self._lead.cluster.shared:
            self._background.repeat(self._relay, every=RELAY_INTERVAL)
            self._background.repeat(self._share_guests, every=RELAY_INTERVAL)

    async def close(self) -> None:
        await self._background.close()

    async def reports(self) -> list[Any]:
        await self._systems.catch_up()
        return await asyncio.gather(*map(self._status, self._systems.running.values()))

    async def report(self, name: str) -> Any:
        await self._systems.catch_up()
        return await self._status(self._systems.get(name))

    async def _status(self, system: System) -> Any:
        return await self._lead.status("systems.report", system.name, system.subject)

    async def _report(self, name: str) -> Any:
        it, configured = self._systems.get(name), self._systems.is_configured(name)
        troubles = self._provision.troubles(it.plan)
        return msgspec.to_builtins(report(it, troubles, configured=configured, now=time.monotonic()))

    async def plan(self, manifest: Object) -> Any:
        return await self._lead.ask("systems.plan", manifest, patience=APPLY_PATIENCE)

    async def _plan(self, manifest: Object) -> Any:
        return _planned(await self._systems.plan(manifest))

    async def apply(self, manifest: Object, by: str) -> Any:
        planned = await self._lead.ask("systems.apply", [manifest, by], patience=APPLY_PATIENCE)
        await self._systems.catch_up()
        return planned

    async def _apply(self, asked: Any) -> Any:
        return _planned(await self._systems.apply(*asked))

    async def remove(self, name: str) -> None:
        await self._lead.ask("systems.remove", name, patience=APPLY_PATIENCE)
        await self._systems.catch_up()

    async def _remove(self, name: str) -> None:
        await self._systems.remove(name)

    async def enquire(self, peer: str, agent: str, seats: int, besides: int, instead_of: list[str]) -> None:
        await self._lead.ask("systems.enquire", [peer, agent, seats, besides, instead_of])

    async def _enquire(self, asked: Any) -> None:
        peer, agent, seats, besides, instead_of = asked
        free = await self._free(agent)
        self._guests.check(peer, agent, seats, free=free, instead_of=instead_of, besides=besides)

    async def reserve(self, peer: str, name: str, agent: str, seats: int) -> None:
        await self._lead.ask("systems.reserve", [peer, name, agent, seats])

    async def _reserve(self, asked: Any) -> None:
        peer, name, agent, seats = asked
        await self._load_guests()  # It may have taken over this very moment.
        free = await self._free(agent)
        self._guests.grant(peer, name, agent, seats, free=free, now=time.monotonic())
        await self._book()

    async def release(self, peer: str, name: str) -> None:
        await self._lead.ask("systems.release", [peer, name])

    async def _release(self, asked: Any) -> None:
        await self._load_guests()
        self._guests.release(*asked)
        await self._book()

    async def _free(self, agent: str) -> float:
        """Whichever way an apply that is under way turns out."""
        it = self._provision
        return min([(await it.seats([agent], plans))[agent].free for plans in (it.plans, {**it.plans, **it.trying})])

    async def _book(self) -> None:
        await self._provision.book()
        await self._share_guests()

    async def _share_guests(self) -> None:
        """A renewal changes nothing that is stored."""
        if self._lead.cluster.shared and self._lead.has():
            async with self._sharing:
                if (text := json.encode(self._guests.listed()).decode()) != self._stored_guests:
                    await self._catalog.set_fact(GUESTS, text)
                    self._stored_guests = text
                    await self._lead.cluster.changed(GUESTS)

    async def _load_guests(self) -> None:
        if self._lead.cluster.shared:
            async with self._sharing:
                if (text := await self._catalog.fact(GUESTS) or "[]") != self._stored_guests:
                    self._guests.take(json.decode(text.encode()), now=time.monotonic())
                    self._stored_guests = text

    async def _relay(self) -> None:
        """So that a plan is judged by the calls of all nodes. Samples that do not arrive are not sent again."""
        for system in [it for it in self._systems.running.values() if it.unrelayed]:
            samples = list(system.unrelayed)
            system.unrelayed.clear()
            if not self._lead.has(system.subject):
                with suppress(SovaError):
                    asked = [system.name, samples]
                    await self._lead.ask("systems.observe", asked, system.subject, patience=RELAY_PATIENCE)

    async def _observe(self, asked: Any) -> None:
        system, now = self._systems.get(asked[0]), time.monotonic()
        for it in asked[1]:
            system.observe(Sample(*it), now=now)


def _planned(plans: dict[str, tuple[Plan, list[str]]]) -> Object:
    each = [{"name": name, "plan": plan, "changes": changes} for name, (plan, changes) in plans.items()]
    return {"systems": msgspec.to_builtins(each)}
