"""A system as an admin sees it: each objective beside its measurement. No I/O; time is passed in."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from sova.infrastructure.settings import Bandwidth
from sova.model.description import Cost
from sova.model.json import Object
from sova.systems.manifest import Budget
from sova.systems.plan import Member, Plan, milliseconds, percent, price
from sova.systems.system import Change, System
from sova.systems.watch import Reading


class Objective(Struct):
    """Numbers are in seconds, bits a second, shares of 1, members, or a budget's unit."""

    role: str
    """Empty for the system's own."""
    name: Literal["members", "latency", "reliability", "throughput", "cost"]
    target: float | None
    measured: float | None
    met: bool | None
    """None while nothing has been measured."""
    target_text: str
    measured_text: str


class Report(Struct):
    name: str
    source: Literal["config", "applied"]
    status: Literal["planning", "ok", "degraded"]
    problems: list[str]
    objectives: list[Objective]
    calls: dict[str, Object]
    """Of each role, lately."""
    plan: Plan
    history: Sequence[Change]
    applications: Sequence[str]
    callers: Sequence[str]


def report(system: System, troubles: Mapping[str, str], *, configured: bool, now: float) -> Report:
    """`troubles` are those of the services that its slices use, by slice."""
    plan, readings = system.plan, {it: system.meters[it].read(now=now) for it in system.settings.roles}
    objectives = list(_objectives(system, readings, troubles)) if system.planned.is_set() else []
    problems = [
        *(f"roles.{role}: {it.problem}" for role, it in plan.roles.items() if it.problem),
        *map(str, plan.refusals),
        *(f"the slice {name} is degraded: {it}" for name, it in troubles.items()),
    ]
    short = problems or any(it.met is False for it in objectives)
    status: Literal["planning", "ok", "degraded"] = (
        "planning" if not system.planned.is_set() else "degraded" if short else "ok"
    )
    source: Literal["config", "applied"] = "config" if configured else "applied"
    calls = {role: it._asdict() for role, it in readings.items()}
    users = system.settings.applications, system.settings.callers
    return Report(system.name, source, status, problems, objectives, calls, plan, list(system.history), *users)


def _objectives(system: System, readings: Mapping[str, Reading], troubles: Mapping[str, str]) -> Iterator[Objective]:
    settings, plan = system.settings, system.plan

    def throughput(role: str, target: float, its_slice: str, bits: float | None) -> Objective:
        """Callers decide how much is carried, so it is met while it is reserved."""
        made = plan.slices.get(its_slice)
        refused = any(it.key == "intent.throughput" for it in plan.refusals)
        met = its_slice not in troubles and (bool(made.service) if made else not refused)
        carried = f"{Bandwidth(round(bits or 0))} carried, {'reserved' if met else 'not reserved'}"
        return Objective(role, "throughput", target, bits or 0.0, met, str(Bandwidth(target)), carried)

    if target := settings.intent.throughput:
        bits = sum(readings[role].throughput or 0 for role, it in plan.roles.items() if it.slice == plan.slice)
        yield throughput("", float(target), plan.slice, bits)
    everyone = [it for casting in plan.roles.values() for it in casting.members]
    yield from (_cost("", it, everyone, [its.cost for its in plan.slices.values()]) for it in settings.intent.cost)
    for role, casting in plan.roles.items():
        intent, wanted, reading = settings.intent_of(role), settings.roles[role].wanted, readings[role]
        count = len(casting.members)
        yield Objective(role, "members", wanted or None, count, not casting.problem, str(wanted or "all"), str(count))
        if limit := intent.latency:
            taken = reading.latency
            met, shown = (None, "no calls") if taken is None else (taken <= limit, milliseconds(taken))
            yield Objective(role, "latency", float(limit), taken, met, milliseconds(limit), shown)
        if least := intent.reliability:
            share = reading.reliability
            met, shown = (None, "no calls") if share is None else (share >= least, percent(share))
            yield Objective(role, "reliability", float(least), share, met, percent(least), shown)
        if target := intent.throughput:
            yield throughput(role, float(target), casting.slice, reading.throughput)
        yield from (_cost(role, it, casting.members, []) for it in intent.cost)


def _cost(role: str, budget: Budget, members: Sequence[Member], services: Sequence[Cost | None]) -> Objective:
    costs = filter(None, (*(it.cost for it in members), *services))
    total = round(sum(it.amount for it in costs if it.per.casefold() == budget.per.casefold()), 9)
    return Objective(role, "cost", budget.amount, total, total <= budget.amount, price(budget), price(budget, total))
