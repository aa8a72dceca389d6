"""What is done to the city, scene by scene, and how long Sova takes to answer it."""

import time
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct

from sova.demo import link
from sova.demo.calls import Figures, figures
from sova.demo.city import HOSPITAL, LINKS, RESEARCH, ROLES, SIGNALS, City, Trip
from sova.demo.settings import AIR_SENSORS, RESEARCHERS
from sova.systems.system import Change

SCENES = ("calm", "flood", "hospital dies", "link degrades", "hazard", "flood ends")
PATIENCE = 20.0
"""Seconds for which a scene waits for the city to recover."""
HIGH_WATER = 80


class Event(NamedTuple):
    at: float
    text: str
    kind: str = "outcome"
    """Or `blow`, which the demo dealt, or `plan`, from Sova's own history."""


class Findings(Struct):
    """Times are in seconds, and None for what did not happen."""

    slices: bool
    ready: float
    calm: dict[str, Figures] = {}
    flooded: dict[str, Figures] = {}
    """By role. That of the signals leaves out the trips that may have gone over the degraded link."""
    flood_rate: float = 0.0
    trips: int = 0
    failed_trips: int = 0
    rebound: float | None = None
    """From the kill until the plan named another hospital."""
    readmitted: float | None = None
    """Until a whole trip had ended with a bed from that one."""
    replanned: float | None = None
    later_changes: int = 0
    watched: float = 0.0
    """For so long after the link degraded, further changes to the signals were counted."""
    detour: float | None = None


class Story:
    def __init__(self, city: City, tell: Callable[[Event], None], *, scene: float, ready: float) -> None:
        self.city, self.scene_seconds = city, scene
        self.began = time.time()
        self.scenes: list[float] = []
        """When each began."""
        self.events: list[Event] = []
        self.findings = Findings(city.slices, ready)
        self._on_event, self._told_until = tell, self.began
        self._degraded_at = 0.0

    async def play(self) -> Findings:
        for scene in (self._calm, self._flood, self._kill, self._degrade, self._hazard, self._ebb):
            self.scenes.append(time.time())
            await scene()
            await self._until(lambda: False, self.scenes[-1] + self.scene_seconds - time.time())
        await self.city.look()
        self._conclude()
        return self.findings

    async def _calm(self) -> None:
        self._tell(f"Ambulances run, and {len(AIR_SENSORS)} sensors come and go.")

    async def _flood(self) -> None:
        self.city.flood(on=True)
        self._tell(f"Research floods: {len(RESEARCHERS)} callers, each with no pause.", "blow")

    async def _kill(self) -> None:
        victim, began = (await self.city.member(HOSPITAL)).agent, time.time()
        self.city.processes.kill(victim)
        self._tell(f"The process of {victim} is killed.", "blow")
        trip = await self._trip(lambda it: it.began > began and it.hospital != victim)
        await self.city.look()
        self._relate()
        self.findings.rebound = next((it.at - began for it in self._changes(HOSPITAL, began)), None)
        if trip:
            self.findings.readmitted = trip.ended - began
            self._tell(f"After {trip.ended - began:.1f} s a patient has {trip.bed}.", at=trip.ended)
        else:
            self._tell(f"No other hospital has taken a patient in {PATIENCE:g} s.")

    async def _degrade(self) -> None:
        name, began = LINKS[(await self.city.member(SIGNALS)).binding], time.time()
        self.city.degrade(name)
        self._degraded_at = began
        self._tell(f"The {name} link to the signals slows by {link.DELAY * 1e3:g} ms each way.", "blow")
        if await self._until(lambda: self._changes(SIGNALS, began), PATIENCE):
            taken = self._changes(SIGNALS, began)[0].at - began
            link_now = LINKS[(await self.city.member(SIGNALS)).binding]
            self._tell(f"After {taken:.1f} s the signals are called over the {link_now} link.")
        else:
            self._tell(f"The signals have not changed link in {PATIENCE:g} s.")

    async def _hazard(self) -> None:
        road, began = self.city.trips[-1].route, time.time()
        self.city.set_water({road: HIGH_WATER})
        self._tell(f"The river rises: {HIGH_WATER} cm of water on the {road}.", "blow")
        if trip := await self._trip(lambda it: it.route != road):
            self.findings.detour = trip.ended - began
            self._tell(f"Research's sensor warns the ambulance, which takes the {trip.route}.")
        else:
            self._tell(f"No ambulance has gone another way in {PATIENCE:g} s.")

    async def _ebb(self) -> None:
        self.city.flood(on=False)
        self._tell("The flood of calls ends.", "blow")

    async def _trip(self, wanted: Callable[[Trip], bool]) -> Trip | None:
        """The first such."""
        await self._until(lambda: any(map(wanted, self.city.trips)), PATIENCE)
        return next(filter(wanted, self.city.trips), None)

    async def _until(self, condition: Callable[[], object], seconds: float) -> bool:
        def look() -> object:
            self._relate()
            return condition()

        return await self.city.until(look, seconds)

    def _relate(self) -> None:
        for it in self.city.systems["sth"].history:
            if it.at > self._told_until:
                self._told_until = it.at
                made = [change.partition(": ")[2] for change in it.changes if not change.startswith("!")]
                self._tell(f"Sova: {it.why}; {', '.join(made) or 'nothing better is on offer'}.", "plan", at=it.at)

    def _changes(self, role: str, since: float) -> list[Change]:
        system, _, name = role.partition(".")
        later = (it for it in self.city.systems[system].history if it.at >= since)
        return [it for it in later if any(change.startswith(f"~ role {name}:") for change in it.changes)]

    def _tell(self, text: str, kind: str = "outcome", *, at: float = 0.0) -> None:
        self.events.append(event := Event(at or time.time(), text, kind))
        self.events.sort()
        self._on_event(event)

    def _conclude(self) -> None:
        found, calls, start, end = self.findings, self.city.calls, self.scenes[1], self.scenes[-1]
        degraded, mended = self._degraded_at, end
        if changes := self._changes(SIGNALS, degraded):
            found.replanned, found.later_changes = changes[0].at - degraded, len(changes) - 1
            mended = max(degraded, *(it.ended for it in self.city.trips if it.began <= changes[0].at))
        found.watched = time.time() - degraded
        for role in ROLES:
            spans = [(start, degraded), (mended, end)] if role == SIGNALS else [(start, end)]
            found.calm[role] = figures(calls.between(role, self.began, start))
            found.flooded[role] = figures([it for span in spans for it in calls.between(role, *span)])
        found.flood_rate = sum(found.flooded[it].calls - found.flooded[it].failed for it in RESEARCH) / (end - start)
        trips = figures(calls.between("ambulance", self.began))
        found.trips, found.failed_trips = trips.calls, trips.failed
