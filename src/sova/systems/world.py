"""What the planner is given: what is on offer, and the slices that a manifest calls for. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from sova.infrastructure.settings import PROFILES, Profile, SliceSettings
from sova.model.description import Cost
from sova.systems.manifest import USUAL_PRIORITY, SystemSettings
from sova.systems.transports import Way


class Candidate(NamedTuple):
    """An agent that can do what a role needs."""

    name: str
    score: float
    ways: Sequence[Way]
    reason: str = ""
    cost: Cost | None = None
    latency: float | None = None
    reliability: float | None = None
    """Both as measured, if they have been."""
    doubt: str = ""
    """Why it is to be used only if no other can be."""
    shunned: Collection[str] = ()
    """Transports."""
    peer: str = ""
    away: bool = False
    """Its calls would wait in its mailbox."""


class Supply(NamedTuple):
    """Seats at an agent, or a service's bandwidth."""

    free: float = inf
    held: float = 0.0
    holders: Sequence[str] = ()


class Link(NamedTuple):
    """A network service that is not wholly taken."""

    name: str
    bandwidth: Supply | None = None
    profile: Profile | None = None
    delay: float | None = None
    cost: Cost | None = None
    exclusive: bool = False
    doubt: str = ""
    unfit: Collection[str] = ()
    """Slices whose demands its driver would refuse."""


class World(NamedTuple):
    candidates: Mapping[str, Sequence[Candidate]]
    """By role."""
    links: Sequence[Link] = ()
    seats: Mapping[str, Supply] = {}
    slices: Mapping[str, SliceSettings] = {}
    """The operator's."""
    lacking: Mapping[str, str] = {}
    """By role or slice, what is known of why there is no more on offer."""


@dataclass(slots=True)
class Wanted:
    """A slice that is to be made."""

    profile: Profile | None
    priority: int
    bandwidth: float = 0.0
    latency: float = inf
    throughput_key: str = ""
    latency_key: str = ""


def slice_of(system: str, settings: SystemSettings, role: str | None) -> str:
    if (grade := settings.grade_of(role)) is None:
        return settings.slice
    profile, priority = grade
    usual = PROFILES[profile]["priority"] if profile else USUAL_PRIORITY
    return f"{system}.{profile or 'plain'}" + (f"-{priority}" if priority != usual else "")


def slices_wanted(system: str, settings: SystemSettings) -> dict[str, Wanted]:
    """Roles with the same profile and priority share a slice, and their throughputs add up."""
    wanted: dict[str, Wanted] = {}
    for role in (None, *settings.roles):
        if grade := settings.grade_of(role):
            it = wanted.setdefault(slice_of(system, settings, role), Wanted(*grade))
            intent = settings.intent_of(role) if role else settings.intent
            if intent.throughput:
                it.bandwidth += intent.throughput
                it.throughput_key = key_of(settings, role, "throughput")
            if intent.latency and intent.latency < it.latency:
                it.latency, it.latency_key = float(intent.latency), key_of(settings, role, "latency")
    return wanted


def key_of(settings: SystemSettings, role: str | None, objective: str) -> str:
    own = role and getattr(settings.roles[role].intent, objective)
    return f"roles.{role}.intent.{objective}" if own else f"intent.{objective}"
