"""What a system declares: its roles, and what it expects of them."""

import re
from collections.abc import Collection, Mapping
from math import isfinite
from typing import Any, Literal, NamedTuple, Self

import msgspec

from sova.directory.search import Filter, Near
from sova.directory.search.entry import MAX_LIMIT, check_search
from sova.directory.settings import DeclaredFacts
from sova.discovery.federation.settings import PeerSettings
from sova.infrastructure.service import Service
from sova.infrastructure.settings import (
    DEFAULT_SLICE,
    PROFILES,
    Bandwidth,
    Profile,
    SliceSettings,
    with_profile_in_small_letters,
)
from sova.model.description import Cost
from sova.model.errors import InvalidParams
from sova.model.settings import NAME, BadSetting, Duration, Settings, suggest, within
from sova.security.callers import CallerSettings
from sova.security.policy import Visibility
from sova.security.trust.levels import Level

MAX_SYSTEMS, MAX_ROLES, MAX_MEMBERS = 100, 200, MAX_LIMIT
URLLC_LATENCY = 0.1
"""Seconds. An objective this tight, or tighter, asks for URLLC."""
MMTC_MEMBERS = 100
USUAL_PRIORITY = SliceSettings().priority

_PART = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")
_PRIORITIES = {"low": 1, "normal": 2, "high": 3}


class Reliability(float):
    """The share of calls that do not fail."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        match = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) ?(%?)", str(value).strip())
        if not match or not 0 < (share := float(match[1]) / (100 if match[2] else 1)) <= 1:
            raise ValueError("expected the share of calls that must not fail, like 99.9%")
        return cls(share)


class Priority(int):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not re.fullmatch("[1-9]", level := str(_PRIORITIES.get(str(value), value))):
            raise ValueError("expected low, normal, high, or a slice's priority from 1 to 9")
        return cls(level)


class Budget(Cost):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return msgspec.convert(value if isinstance(value, Mapping) else {"amount": value}, cls, strict=False)
        except msgspec.ValidationError:
            raise ValueError(
                "expected an amount a call, or something like {amount: 2, currency: EUR, per: hour}"
            ) from None


class Count(int):
    """Zero stands for all that qualify."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if value != "all" and not (re.fullmatch(r"[0-9]{1,4}", str(value)) and 1 <= int(value) <= MAX_MEMBERS):
            raise ValueError(f"expected 1 to {MAX_MEMBERS:,}, or all")
        return cls(0 if value == "all" else value)


class Pattern(str):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, str) or not NAME.fullmatch(value.removesuffix("*")):
            raise ValueError('expected the name of an agent, which may end in *, like "sensor-*"')
        return cls(value)


class Resources(dict[str, float]):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls(DeclaredFacts.parse({"resources": value}).resources)
        except BadSetting as error:
            raise BadSetting(error.key[1:], error.problem) from None


class Circle(Near):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            circle = msgspec.convert(value, cls, strict=False)
        except msgspec.ValidationError:
            circle = None
        if not (circle and abs(circle.latitude) <= 90 and abs(circle.longitude) <= 180 and circle.km >= 0):
            raise ValueError("expected something like {latitude: 52.5, longitude: 13.4, km: 20}")
        if not isfinite(circle.km):
            raise ValueError("`km` must be a distance")
        return circle


class Place(Settings, frozen=True, kw_only=True):
    region: str = ""
    """The region that a member's facts must give."""
    country: str = ""
    """The country that a member's facts must give, such as DE."""
    near: Circle | None = None
    """A circle that a member must be in, like {latitude: 52.5, longitude: 13.4, km: 20}."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"region": value} if isinstance(value, str) else value

    def __post_init__(self) -> None:
        if not re.fullmatch("([A-Za-z]{2})?", self.country):
            raise BadSetting(("country",), "expected a two-letter code, such as DE")


class Intent(Settings, frozen=True, kw_only=True):
    latency: Duration | None = None
    """What 95% of calls stay within, from when Sova has stored a message until the task pauses or finishes."""
    throughput: Bandwidth | None = None
    """Reserved at a service that declares its `bandwidth`. A system's and its roles' add up."""
    reliability: Reliability | None = None
    """The share of calls that neither fail nor find the role unavailable, like 99.9%."""
    priority: Priority | None = None
    """The slice's priority: low, normal, high, or 1 to 9."""
    cost: tuple[Budget, ...] = ()
    """The most that declared prices may add up to: an amount a call, or like {amount: 2, currency: EUR, per: hour}."""
    peers: bool | None = None
    """Whether peers' agents may serve. By default, only those that a role names."""
    profile: Profile | None = None
    """The slice's profile, in place of the one that follows from the rest."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return with_profile_in_small_letters(value)

    def __post_init__(self) -> None:
        if len({it.per.casefold() for it in self.cost}) < len(self.cost):
            raise BadSetting(("cost",), "give one budget for each `per`")

    @property
    def implied_profile(self) -> Profile | None:
        if self.profile or (self.latency and self.latency <= URLLC_LATENCY):
            return self.profile or "urllc"
        return "embb" if self.throughput else None


class RoleSettings(Settings, frozen=True, kw_only=True):
    need: str = ""
    """What a member must do, in a few words."""
    agents: tuple[Pattern, ...] = ()
    """The only agents that may fill it, the preferred first. A name may end in *."""
    resources: Resources | None = None
    """What a member must have, like {gpu: 1}."""
    location: Place = Place()
    """Where a member must be."""
    trust: Level = "accepted"
    """The least level of trust that a member must have."""
    count: Count | None = None
    """How many members it has, or `all` that qualify. By default 1, or `all` with `call: all`."""
    call: Literal["one", "all"] = "one"
    """Whether a call goes to `one` member, or to `all`, whose answers are gathered."""
    wait: Duration | None = None
    """With `call: all`, how long members have to answer before they are canceled. By default, 24 hours."""
    seats: int = 0
    """Seats that are kept for its slice on each replica of each member. One is always left to share."""
    intent: Intent = Intent()
    """Its own objectives, in place of the system's."""
    share: tuple[str, ...] = ()
    """The other systems that may call it."""
    visibility: Visibility = "private"
    """Who may see and call it, as for an agent."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"need": value} if isinstance(value, str) else value

    def __post_init__(self) -> None:
        if not (self.need.strip() or self.agents):
            raise ValueError("give a `need` in words, or name its `agents`")
        if self.wait and self.call != "all":
            raise BadSetting(("wait",), "this is for a role with `call: all`")
        if self.seats < 0:
            raise BadSetting(("seats",), "expected 0 or more")
        if self.agents and self.wanted > len(self.agents) and not any(it.endswith("*") for it in self.agents):
            raise BadSetting(("count",), f"`agents` names only {len(self.agents)}")
        try:
            check_search(self.need, self.filter, 1)
        except InvalidParams as error:
            raise ValueError(str(error)) from None

    @property
    def wanted(self) -> int:
        """Zero for all that qualify."""
        return int(self.call == "one") if self.count is None else int(self.count)

    @property
    def filter(self) -> Filter:
        at, names = self.location, list(map(str, self.agents)) or None
        return Filter(names=names, resources=self.resources or {}, region=at.region, country=at.country, near=at.near)


class SystemSettings(Settings, frozen=True, kw_only=True):
    roles: dict[str, RoleSettings]
    """Its roles, by name."""
    slice: str = ""
    """One from `slices`, in place of one that is made to meet the intent."""
    intent: Intent = Intent()
    """Objectives for the system, and for each role that does not give its own."""
    callers: tuple[str, ...] = ()
    """The callers that belong to it. If it names any, its roles are closed to the rest."""
    applications: tuple[str, ...] = ()
    """Agents that call its roles for their own callers."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and isinstance(value.get("slice"), Mapping) and "intent" not in value:
            return {**value, "slice": None, "intent": value["slice"]}
        return value

    def __post_init__(self) -> None:
        if not 1 <= len(self.roles) <= MAX_ROLES:
            raise BadSetting(("roles",), f"give 1 to {MAX_ROLES}, such as `hospital: {{need: allocate beds}}`")
        for name in self.roles:
            with within("roles", name):
                _check_part(name)
        if self.slice and (key := next((it for it in ("priority", "profile") if getattr(self.intent, it)), "")):
            raise BadSetting(("intent", key), "the `slice` that is named has its own; remove one of the two")

    def intent_of(self, role: str) -> Intent:
        """Budgets and throughput are not handed down, since the system's are for all its roles together."""
        own = self.roles[role].intent
        kept = ("latency", "reliability", "priority", "peers")
        return msgspec.structs.replace(own, **{it: getattr(self.intent, it) for it in kept if getattr(own, it) is None})

    def grade_of(self, role: str | None) -> tuple[Profile | None, int] | None:
        """The profile and priority of the slice that is to be made for a role, or for the system, if one is."""
        its = self.roles[role] if role else None
        own = its.intent if its else Intent()
        if self.slice and not (own.implied_profile or own.priority):
            return None
        crowd: Profile | None = "mmtc" if its and its.wanted >= MMTC_MEMBERS else None
        profile = own.implied_profile or self.intent.implied_profile or crowd
        if not (profile or own.priority or self.intent.priority or (its and its.seats)):
            return None
        usual = PROFILES[profile]["priority"] if profile else USUAL_PRIORITY
        return profile, int(own.priority or self.intent.priority or usual)


class Manifest(Settings, frozen=True, kw_only=True):
    """What `sova plan` and `sova apply` are given."""

    systems: dict[str, SystemSettings]

    def __post_init__(self) -> None:
        if not self.systems:
            raise BadSetting(("systems",), "name at least one")


class Outset(NamedTuple):
    """What the config gives systems to go on."""

    systems: Mapping[str, SystemSettings]
    slices: Mapping[str, SliceSettings]
    services: Mapping[str, Service]
    callers: Mapping[str, CallerSettings]
    peers: Mapping[str, PeerSettings]
    names: Collection[str]
    """Of its agents and services."""


def _check_part(name: str) -> None:
    if not _PART.fullmatch(name):
        raise ValueError("this cannot be the name of a system or a role; use up to 40 letters, digits, _ and -")


def check_systems(systems: Mapping[str, SystemSettings], slices: Collection[str], agents: Collection[str]) -> None:
    """Raises BadSetting."""
    if len(systems) > MAX_SYSTEMS:
        raise BadSetting(("systems",), f"a node runs {MAX_SYSTEMS} at most")
    for name, it in systems.items():
        with within("systems", name):
            _check_part(name)
            if it.slice not in ("", DEFAULT_SLICE, *slices):
                raise BadSetting(
                    ("slice",), f"`slices` has no such slice; {suggest(it.slice, [*slices, DEFAULT_SLICE])}"
                )
            if taken := next((other for other in slices if other.startswith(f"{name}.")), None):
                raise ValueError(f"its slices are named after it, and `slices` has {taken!r}; rename one of the two")
            for role in it.roles:
                if f"{name}.{role}" in agents:
                    raise BadSetting(("roles", role), f"an agent is named {name}.{role}; rename one of the two")
