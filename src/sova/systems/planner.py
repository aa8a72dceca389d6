"""From a manifest and what is on offer to a plan. No I/O.

A role chooses members and a slice chooses a service. Budgets, bandwidth and seats tie those choices together, so all
are solved at once. If the intent cannot be met, it is solved again with leave to miss an objective or leave a place
empty, and each time that this was needed becomes a refusal.
"""

from sova.infrastructure.settings import Bandwidth
from sova.systems import transports
from sova.systems.manifest import SystemSettings
from sova.systems.plan import Casting, Member, Plan, SlicePlan, milliseconds, price
from sova.systems.problem import Place, Problem
from sova.systems.refusals import refusals_of
from sova.systems.world import Candidate, Link, World, slice_of


def make_plan(system: str, settings: SystemSettings, world: World, running: Plan) -> Plan:
    posed = Problem(system, settings, world, running)
    if (exact := posed.solve(strict=True)) is None:
        exact = bool(posed.solve(strict=False))
    return Plan(
        {it.name: _casting(posed, it) for it in posed.roles},
        {it.name: _slice_plan(posed, it) for it in posed.slices},
        slice_of(system, settings, None),
        refusals_of(posed),
        exact,
    )


def _casting(posed: Problem, place: Place) -> Casting:
    its, name = posed.settings.roles[place.name], slice_of(posed.system, posed.settings, place.name)
    running, profile = posed.running.roles.get(place.name, Casting()), posed.profile(place.name)
    kept = {it.agent: it.way for it in running.members if running.slice == name}
    members = []
    for it in (offer.what for offer in place.chosen if isinstance(offer.what, Candidate)):
        way = transports.choose(it.ways, profile, kept.get(it.name), it.shunned)
        reason = it.reason + (f"; {way.transport} suits {profile}" if way.suits(profile) else "")
        reason += "; it is away, so its calls wait" if it.away else ""
        seats = max(its.seats, 1) if it.peer else its.seats
        members.append(Member(it.name, *way, reason, seats, it.peer, it.cost))
    problem = ""
    if len(members) < max(its.wanted, 1):
        why = posed.world.lacking.get(place.name, "no agent qualifies")
        if len(place.offers) < len(posed.world.candidates.get(place.name, ())):
            why = "others are priced in another currency than the budget"
        why = "others would pass a budget, or lack the seats" if len(members) < place.size else why
        problem = f"it has {len(members)} of {its.wanted} members: {why}" if members else f"it is unfilled: {why}"
    return Casting(sorted(members, key=lambda it: it.agent), name, problem)


def _slice_plan(posed: Problem, place: Place) -> SlicePlan:
    wanted, link = posed.wanted[place.name], place.chosen[0].what if place.chosen else None
    grade = wanted.profile, wanted.priority, wanted.bandwidth or None
    if not isinstance(link, Link):
        return SlicePlan(*grade, reason="no service is reserved, so it is a share of seats and of the gateway alone")
    facts = [
        link.profile and f"is made for {link.profile}",
        link.bandwidth and f"has {Bandwidth(link.bandwidth.free)} to give",
        link.delay and f"delays by {milliseconds(link.delay)}",
        link.cost and f"costs {price(link.cost)}",
        link.doubt,
    ]
    return SlicePlan(
        *grade, link.name, f"it {', '.join(str(it) for it in facts if it) or 'serves any profile'}", link.cost
    )
