"""From a manifest and what is on offer to a plan. No I/O.

A role chooses members and a slice chooses a service. Budgets, bandwidth and seats tie those choices together, so all
are solved at once. If the intent cannot be met, it is solved again with leave to miss an objective or leave a place
empty, and each time that this was needed becomes a refusal.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, inf
from typing import NamedTuple

from sova.infrastructure.settings import PROFILES, Bandwidth, Profile, SliceSettings
from sova.model.description import Cost
from sova.systems import transports
from sova.systems.manifest import USUAL_PRIORITY, Intent, SystemSettings
from sova.systems.plan import Casting, Member, Plan, Refusal, SlicePlan, listed, milliseconds, percent, price
from sova.systems.solver import TOLERANCE, Option, Slot, solve
from sova.systems.transports import Way

STAYING = 1.0
"""For what is in use. It is more than scores differ by, so nothing is replaced only for being second best."""
SUITED = 0.02
"""For a transport or a service that is made for the slice's profile."""
SERVED = 0.05
"""For a slice's having a service at all."""
PRICED, PER_SECOND = 0.01, 0.01
"""Against a service that costs something, and for each second of its delay."""
MISSING, EMPTY = 10.0, 100.0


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


class _Miss(NamedTuple):
    badness: float
    """From 0 to 1."""
    refusal: Refusal


class _Offer(NamedTuple):
    what: Candidate | Link | None
    option: Option
    miss: _Miss | None = None


@dataclass(slots=True)
class _Place:
    """A role or a slice, and all that it might be given."""

    name: str
    offers: list[_Offer]
    size: int
    priority: int
    key: str
    """Of what it asks of a supply."""
    chosen: list[_Offer] = field(default_factory=list)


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
                it.throughput_key = _key(settings, role, "throughput")
            if intent.latency and intent.latency < it.latency:
                it.latency, it.latency_key = float(intent.latency), _key(settings, role, "latency")
    return wanted


def make_plan(system: str, settings: SystemSettings, world: World, running: Plan) -> Plan:
    return _Planning(system, settings, world, running).plan()


def _key(settings: SystemSettings, role: str | None, objective: str) -> str:
    own = role and getattr(settings.roles[role].intent, objective)
    return f"roles.{role}.intent.{objective}" if own else f"intent.{objective}"


class _Planning:
    def __init__(self, system: str, settings: SystemSettings, world: World, running: Plan) -> None:
        self._system, self._settings, self._world, self._running = system, settings, world, running
        self._wanted = slices_wanted(system, settings)
        self._capacity: dict[str, float] = {}
        self._budgets: dict[str, tuple[str, Cost]] = {}
        self._supplies: dict[str, tuple[str, Supply]] = {}
        self._roles = [self._role(it) for it in settings.roles]
        self._slices = [self._slice(name, it) for name, it in self._wanted.items()]
        self._places = [*self._roles, *self._slices]

    def plan(self) -> Plan:
        exact = self._solve(strict=True)
        if exact is None:
            exact = bool(self._solve(strict=False))
        refusals = {it.key: it for place in self._places for it in self._refusals(place)}
        return Plan(
            {it.name: self._casting(it) for it in self._roles},
            {it.name: self._slice_plan(it) for it in self._slices},
            slice_of(self._system, self._settings, None),
            [*refusals.values(), *self._beyond_named_slice()],
            exact,
        )

    def _solve(self, *, strict: bool) -> bool | None:
        """Whether the choice is known to be the best. None if none was found."""
        menus = [[it for it in place.offers if not it.miss] if strict else _lenient(place) for place in self._places]
        slots = [Slot([it.option for it in menu], place.size) for menu, place in zip(menus, self._places, strict=True)]
        picks, exact = solve(slots, self._capacity)
        for place, menu, picked in zip(self._places, menus, picks or (), strict=False):
            place.chosen = [menu[at] for at in sorted(picked)]
        return None if picks is None else exact

    def _profile(self, role: str) -> Profile | None:
        name = slice_of(self._system, self._settings, role)
        its = self._wanted.get(name) or self._world.slices.get(name)
        return its.profile if its else None

    def _spending(self, cost: Cost | None, role: str | None) -> dict[str, float] | None:
        """None if the price is in a currency that a budget is not."""
        spent: dict[str, float] = {}
        for whose in dict.fromkeys((None, role)):
            for budget in (self._settings.roles[whose].intent if whose else self._settings.intent).cost:
                if cost and cost.per.casefold() == budget.per.casefold():
                    if budget.currency and cost.currency and budget.currency.casefold() != cost.currency.casefold():
                        return None
                    resource = f"cost/{whose or ''}/{budget.per}"
                    self._budgets[resource] = _key(self._settings, whose, "cost"), budget
                    self._capacity[resource], spent[resource] = budget.amount, cost.amount
        return spent

    def _drawing(self, kind: str, name: str, supply: Supply | None, amount: float) -> dict[str, float]:
        if supply is None or not amount:
            return {}
        self._capacity[resource := f"{kind}/{name}"], self._supplies[resource] = supply.free, (name, supply)
        return {resource: amount}

    def _role(self, role: str) -> _Place:
        its, intent, profile = self._settings.roles[role], self._settings.intent_of(role), self._profile(role)
        staying = {it.agent for it in self._running.roles.get(role, Casting()).members}
        offers = []
        for it in self._world.candidates.get(role, ()):
            if (spent := self._spending(it.cost, role)) is not None:
                suited = any(way.suits(profile) for way in it.ways)
                uses = spent | self._drawing("seats", it.name, self._world.seats.get(it.name), its.seats)
                option = Option(it.score + SUITED * suited + STAYING * (it.name in staying), uses)
                offers.append(_Offer(it, option, self._miss(role, intent, it)))
        size = min(its.wanted, len(offers)) or sum(not it.miss for it in offers) or len(offers)
        return _Place(role, offers, size, int(intent.priority or USUAL_PRIORITY), f"roles.{role}.seats")

    def _miss(self, role: str, intent: Intent, it: Candidate) -> _Miss | None:
        if it.doubt:
            return _Miss(1.0, Refusal(f"roles.{role}", f"{it.name} {it.doubt}, and no other agent can stand in"))
        if intent.latency and it.latency and it.latency > intent.latency:
            problem = f"too few agents for {role} answer within {milliseconds(intent.latency)}"
            nearest = milliseconds(ceil(it.latency * 1000) / 1000)
            return _Miss(
                1 - intent.latency / it.latency, Refusal(_key(self._settings, role, "latency"), problem, nearest)
            )
        if intent.reliability and it.reliability is not None and it.reliability < intent.reliability:
            problem = f"too few agents for {role} succeed in {percent(intent.reliability)} of calls"
            nearest = percent(floor(it.reliability * 1000) / 1000)
            return _Miss(1 - it.reliability, Refusal(_key(self._settings, role, "reliability"), problem, nearest))
        return None

    def _slice(self, name: str, wanted: Wanted) -> _Place:
        """Only throughput makes a service a must. Without it, one that costs something is taken only for latency."""
        in_use = it.service if (it := self._running.slices.get(name)) else ""
        offers = [] if wanted.bandwidth else [_Offer(None, Option(0.0, {}))]
        for link in self._world.links:
            spent, miss = self._spending(link.cost, None), self._link_miss(wanted, link)
            if spent is None or name in link.unfit or link.profile not in (None, wanted.profile):
                continue
            uses = spent | self._drawing("bandwidth", link.name, link.bandwidth, wanted.bandwidth)
            uses |= self._drawing("whole", link.name, Supply(1), link.exclusive)
            value = SERVED + SUITED * bool(link.profile) - PRICED * bool(link.cost) - PER_SECOND * (link.delay or 0)
            option = Option(value + STAYING * (link.name == in_use and not link.doubt), uses)
            if wanted.bandwidth:
                offers += [_Offer(link, option, miss)] if link.bandwidth else []
            elif link.doubt:  # It is better than none, as it may recover.
                offers += [_Offer(link, Option(PRICED, uses))] if link.name == in_use else []
            elif wanted.profile and not miss and (wanted.latency < inf or not link.cost):
                offers.append(_Offer(link, option))
        return _Place(name, offers, 1, wanted.priority, wanted.throughput_key)

    def _link_miss(self, wanted: Wanted, link: Link) -> _Miss | None:
        if link.doubt:
            return _Miss(1.0, Refusal(wanted.throughput_key, f"{link.name} {link.doubt}, and no other can stand in"))
        if (round_trip := 2 * (link.delay or 0)) > wanted.latency:
            problem = f"no service with that throughput goes there and back in {milliseconds(wanted.latency)}"
            return _Miss(
                1 - wanted.latency / round_trip, Refusal(wanted.latency_key, problem, milliseconds(round_trip))
            )
        return None

    def _refusals(self, place: _Place) -> Iterator[Refusal]:
        misses = [it.miss for it in place.chosen if it.miss]
        if sum(it.what is not None for it in place.chosen) == place.size and not misses:
            return
        if not place.offers:
            why = self._world.lacking.get(place.name, "none in `infrastructure` offers bandwidth to that profile")
            yield Refusal(place.key, f"no service can give {Bandwidth(self._wanted[place.name].bandwidth)}: {why}")
        elif all(it in place.offers for it in place.chosen) and not misses:
            return  # A slice that can do without a service.
        elif passed_over := [it for it in place.offers if it not in place.chosen and not (it.miss and misses)]:
            yield self._shortage(place, passed_over)
        else:
            yield max(misses, key=lambda it: it.badness).refusal

    def _shortage(self, place: _Place, passed_over: Sequence[_Offer]) -> Refusal:
        """Blames a supply if that alone rules them all out, and otherwise a budget."""
        left = dict(self._capacity)
        for offer in (it for other in self._places for it in other.chosen if not (other is place and it.miss)):
            for resource, amount in offer.option.uses.items():
                left[resource] -= amount
        short = [
            [name for name, it in offer.option.uses.items() if it > left[name] + TOLERANCE] for offer in passed_over
        ]
        if [] in short:
            return Refusal(place.key if place in self._slices else f"roles.{place.name}", "the search was cut short")
        if budget := next((names[0] for names in short if all(it in self._budgets for it in names)), None):
            return self._overspent(budget)
        drawn = [it for names in short for it in names if it in self._supplies and not it.startswith("whole/")]
        if not drawn:
            return Refusal(place.key, "each service that could give it serves one slice, and another has it")
        name, supply = self._supplies[roomiest := max(drawn, key=left.__getitem__)]
        most, is_role = max(0.0, left[roomiest]), place in self._roles
        written = _seats if is_role else _bits
        problem = f"{name} has only {written(most)} left to reserve"
        if supply.held:
            problem += f", and more would break the reservation of {listed(supply.holders)} ({written(supply.held)})"
        if not is_role:  # The slice's other roles keep what they asked for.
            most -= self._wanted[place.name].bandwidth - self._asked(place.key)
        return Refusal(place.key, problem, f"{most:g}" if is_role else _bits(most) if most > 0 else "")

    def _asked(self, key: str) -> float:
        its = self._settings.roles[key.split(".")[1]] if key.startswith("roles.") else self._settings
        return its.intent.throughput or 0.0

    def _overspent(self, resource: str) -> Refusal:
        """The nearest is what the cheapest plan that meets all else would cost."""
        key, budget = self._budgets[resource]
        menus = [[it.option for it in place.offers if not it.miss] for place in self._places]
        slots = [
            Slot([Option(-it.uses.get(resource, 0), it.uses) for it in menu], min(place.size, len(menu)))
            for menu, place in zip(menus, self._places, strict=True)
        ]
        picks, _ = solve(slots, {name: it for name, it in self._capacity.items() if name != resource})
        least = -sum(slot.options[at].value for slot, picked in zip(slots, picks or (), strict=False) for at in picked)
        nearest = price(budget, least) if least > budget.amount else ""
        return Refusal(key, f"what meets the rest of the intent costs more than {price(budget)}", nearest)

    def _beyond_named_slice(self) -> Iterator[Refusal]:
        named, asked = self._settings.slice, self._settings.intent.throughput
        given = self._world.slices.get(named, SliceSettings()).bandwidth
        if named and asked and asked > (given or 0):
            yield Refusal("intent.throughput", f"the slice {named!r} has {given or 'no `bandwidth`'}", str(given or ""))

    def _casting(self, place: _Place) -> Casting:
        its, name = self._settings.roles[place.name], slice_of(self._system, self._settings, place.name)
        running, profile = self._running.roles.get(place.name, Casting()), self._profile(place.name)
        kept = {it.agent: it.way for it in running.members if running.slice == name}
        members = []
        for it in (offer.what for offer in place.chosen if isinstance(offer.what, Candidate)):
            way = transports.choose(it.ways, profile, kept.get(it.name), it.shunned)
            reason = it.reason + (f"; {way.transport} suits {profile}" if way.suits(profile) else "")
            seats = max(its.seats, 1) if it.peer else its.seats
            members.append(Member(it.name, *way, reason, seats, it.peer, it.cost))
        problem = ""
        if len(members) < max(its.wanted, 1):
            why = self._world.lacking.get(place.name, "no agent qualifies")
            if len(place.offers) < len(self._world.candidates.get(place.name, ())):
                why = "others are priced in another currency than the budget"
            why = "others would pass a budget, or lack the seats" if len(members) < place.size else why
            problem = f"it has {len(members)} of {its.wanted} members: {why}" if members else f"it is unfilled: {why}"
        return Casting(members, name, problem)

    def _slice_plan(self, place: _Place) -> SlicePlan:
        wanted, link = self._wanted[place.name], place.chosen[0].what if place.chosen else None
        grade = wanted.profile, wanted.priority, wanted.bandwidth or None
        if not isinstance(link, Link):
            return SlicePlan(
                *grade, reason="no service is reserved, so it is a share of seats and of the gateway alone"
            )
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


def _seats(count: float) -> str:
    return f"{count:g} seats"


def _bits(rate: float) -> str:
    return str(Bandwidth(rate))


def _lenient(place: _Place) -> list[_Offer]:
    """Any member is better than none, and a higher priority goes short last."""
    missing = (
        it._replace(option=Option(it.option.value - MISSING * (1 + it.miss.badness), it.option.uses)) if it.miss else it
        for it in place.offers
    )
    return [*missing, *[_Offer(None, Option(-EMPTY * place.priority, {}))] * place.size]
