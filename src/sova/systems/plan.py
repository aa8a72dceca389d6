"""What a plan says, and how two differ. The store keeps these types under their field names. No I/O."""

from collections.abc import Iterator, Sequence

from sova.infrastructure.settings import Bandwidth, Profile, SliceSettings
from sova.model.content import Value
from sova.model.description import Cost
from sova.systems.transports import Way

MAX_NAMED = 5


class Member(Value):
    agent: str
    protocol: str
    binding: str = ""
    reason: str = ""
    seats: int = 0
    peer: str = ""
    """That holds its seats, if this node does not."""
    cost: Cost | None = None

    @property
    def way(self) -> Way:
        return Way(self.protocol, self.binding)


class Casting(Value):
    members: Sequence[Member] = ()
    slice: str = ""
    """Empty if calls stay in their callers' own."""
    problem: str = ""
    """Why it has fewer members than it wants."""


class SlicePlan(Value):
    profile: Profile | None
    priority: int
    bandwidth: float | None = None
    service: str = ""
    reason: str = ""
    cost: Cost | None = None

    @property
    def settings(self) -> SliceSettings:
        bandwidth = Bandwidth(self.bandwidth) if self.bandwidth and self.service else None
        preset = SliceSettings.read({"profile": self.profile})
        uses = (self.service,) if self.service else ()
        return SliceSettings(
            profile=self.profile,
            priority=self.priority,
            weight=preset.weight,
            wait=preset.wait,
            uses=uses,
            bandwidth=bandwidth,
        )

    def __str__(self) -> str:
        asked = f", {Bandwidth(self.bandwidth)}" if self.bandwidth else ""
        on = f", on {self.service}" if self.service else ""
        return f"{self.profile or 'no profile'}, priority {self.priority}{asked}{on}"


class Refusal(Value):
    key: str
    """Of the constraint, within its system."""
    problem: str
    nearest: str = ""
    """A value for it that can be met. Empty if none can."""

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}" + (
            f"; the nearest that can be met is {self.nearest}" if self.nearest else ""
        )


class Plan(Value):
    """With refusals, it is the best that can be done within the budgets and the reservations of others."""

    roles: dict[str, Casting] = {}
    slices: dict[str, SlicePlan] = {}
    """Those that are made for the system."""
    slice: str = ""
    """The system's own."""
    refusals: Sequence[Refusal] = ()
    exact: bool = True
    """False if the search was cut short, so that a better plan may exist."""


def difference(old: Plan, new: Plan) -> list[str]:
    return [*_role_changes(old, new), *_slice_changes(old, new)]


def _role_changes(old: Plan, new: Plan) -> Iterator[str]:
    yield from (f"- role {name}" for name in old.roles if name not in new.roles)
    for name, casting in new.roles.items():
        earlier = old.roles.get(name)
        before = {it.agent: it for it in earlier.members} if earlier else {}
        after = {it.agent: it for it in casting.members}
        came = listed([f"{it.agent} by {it.way}" for it in casting.members if it.agent not in before])
        left = listed([it for it in before if it not in after])
        if earlier is None:
            yield f"+ role {name}: {came or 'unfilled'}"
            continue
        if came or left:
            words = f"{came} in place of {left}" if came and left else f"gains {came}" if came else f"loses {left}"
            yield f"~ role {name}: {words}"
        pairs = [(before[it], after[it]) for it in after if it in before]
        if moved := [f"{now.agent} by {now.way} in place of {was.way}" for was, now in pairs if was.way != now.way]:
            yield f"~ role {name}: {listed(moved)}"
        if seated := [f"{now.seats} seats at {now.agent}" for was, now in pairs if was.seats != now.seats]:
            yield f"~ role {name}: {listed(seated)}"
        if earlier.slice != casting.slice:
            yield f"~ role {name}: in {casting.slice or 'no slice'} in place of {earlier.slice or 'no slice'}"


def _slice_changes(old: Plan, new: Plan) -> Iterator[str]:
    yield from (f"- slice {name}" for name in old.slices if name not in new.slices)
    for name, it in new.slices.items():
        if name not in old.slices:
            yield f"+ slice {name}: {it}"
        elif str(it) != str(old.slices[name]):
            yield f"~ slice {name}: {it}, in place of {old.slices[name]}"


def listed(items: Sequence[str], between: str = ", ") -> str:
    more = f" and {len(items) - MAX_NAMED} more" if len(items) > MAX_NAMED else ""
    return between.join(items[:MAX_NAMED]) + more


def milliseconds(seconds: float) -> str:
    return f"{round(seconds * 1000, 1):g}ms"


def percent(share: float) -> str:
    return f"{round(share * 100, 4):g}%"


def price(cost: Cost, amount: float | None = None) -> str:
    return " ".join(
        filter(None, (f"{cost.amount if amount is None else amount:.10g}", cost.currency, f"per {cost.per}"))
    )
