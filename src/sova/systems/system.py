"""A system that runs, or is about to."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from sova.model.content import Value
from sova.systems.manifest import SystemSettings
from sova.systems.plan import Plan
from sova.systems.scout import Found
from sova.systems.watch import Meter, Watch

MAX_HISTORY = 100


class Change(Value):
    at: float
    why: str
    changes: Sequence[str]


class Kept(Value):
    """What outlasts a restart."""

    plan: Plan
    history: list[Change] = []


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
