"""A system that runs, or is about to."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from sova.model.content import Value
from sova.model.ids import derived_id
from sova.systems.manifest import SystemSettings
from sova.systems.plan import Plan, difference
from sova.systems.scout import Found
from sova.systems.watch import SHOWN_CALLS, Meter, Watch

MAX_HISTORY = 100


class Change(Value):
    at: float
    why: str
    changes: Sequence[str]


class Kept(Value):
    """What outlasts a restart."""

    plan: Plan
    history: list[Change] = []
    terms: dict[str, str] = {}
    """A digest of what each role asked of its members."""


class Sample(NamedTuple):
    """How a call to a role went."""

    role: str
    member: str
    """Empty if it says nothing of one."""
    is_whole: bool
    """It is the call as its caller saw it, and not one member's part in a gathering."""
    failed: bool
    seconds: float
    size: int
    rerouted: bool


@dataclass(slots=True, eq=False)
class System:
    name: str
    settings: SystemSettings
    plan: Plan = field(default_factory=Plan)
    history: deque[Change] = field(default_factory=lambda: deque(maxlen=MAX_HISTORY))
    watch: Watch = field(default_factory=Watch)
    meters: defaultdict[str, Meter] = field(default_factory=lambda: defaultdict(Meter))
    found: dict[str, Found] = field(default_factory=dict)
    """By role, as of the last search."""
    searched_at: dict[str, float] = field(default_factory=dict)
    planned: asyncio.Event = field(default_factory=asyncio.Event)
    """Its plan is one for these settings."""
    restored: bool = False
    """Its members were chosen for these roles before Sova last stopped."""
    unrelayed: deque[Sample] = field(default_factory=lambda: deque(maxlen=SHOWN_CALLS))
    """For the node that leads it."""

    @property
    def subject(self) -> str:
        return f"systems/{self.name}"

    def observe(self, it: Sample, *, now: float) -> None:
        if it.is_whole:
            self.meters[it.role].add(it.seconds, it.size, failed=it.failed, now=now)
        if record := self.watch.records.get((it.role, it.member)):
            record.on_call(it.seconds, failed=it.failed, rerouted=it.rerouted, now=now)

    def adopt(self, plan: Plan, why: str, *, at: float) -> list[str]:
        """Returns what has changed, which the history then has too."""
        known = {it.key for it in self.plan.refusals}
        changes = [*difference(self.plan, plan), *(f"! {it}" for it in plan.refusals if it.key not in known)]
        if changes:
            self.history.append(Change(at, why, changes))
        self.plan = plan
        self.watch.follow(plan)
        self.planned.set()
        return changes

    def kept(self) -> Kept:
        return Kept(self.plan, list(self.history), self._terms())

    def restore(self, kept: Kept) -> None:
        """A role that was edited while Sova was stopped has no members until it is planned."""
        terms = self._terms()
        roles = {name: it for name, it in kept.plan.roles.items() if kept.terms.get(name) == terms.get(name)}
        self.plan, self.restored = replace(kept.plan, roles=roles), True
        self.history += kept.history
        self.watch.follow(self.plan)

    def follow(self, kept: Kept) -> None:
        """Takes the plan that another node has made, which may have had a newer config."""
        roles = {name: it for name, it in kept.plan.roles.items() if name in self.settings.roles}
        self.plan, self.restored = replace(kept.plan, roles=roles), kept.terms == self._terms()
        self.history, self.found = deque(kept.history, MAX_HISTORY), {}
        self.watch.follow(self.plan)
        if roles.keys() == self.settings.roles.keys():
            self.planned.set()

    def _terms(self) -> dict[str, str]:
        asked = {name: (it, self.settings.intent_of(name).peers) for name, it in self.settings.roles.items()}
        return {name: derived_id(repr(it)) for name, it in asked.items()}
