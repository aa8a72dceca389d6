"""A manifest and its world as places to fill, each with its offers, their values and what they use up. No I/O."""

from dataclasses import dataclass, field
from math import ceil, floor, inf
from typing import NamedTuple

from sova.infrastructure.settings import Profile
from sova.model.description import Cost
from sova.systems.manifest import USUAL_PRIORITY, Intent, SystemSettings
from sova.systems.plan import Casting, Plan, Refusal, milliseconds, percent
from sova.systems.solver import Option, Slot, solve
from sova.systems.world import Candidate, Link, Supply, Wanted, World, key_of, slice_of, slices_wanted

STAYING = 1.0
"""For what is in use. It is more than scores differ by, so nothing is replaced only for being second best."""
SUITED = 0.02
"""For a transport or a service that is made for the slice's profile."""
SERVED = 0.05
"""For a slice's having a service at all."""
PRICED, PER_SECOND = 0.01, 0.01
"""Against a service that costs something, and for each second of its delay."""
AWAY = 3.0
"""Against an agent whose calls would wait for it. It outweighs staying and any score."""
MISSING, EMPTY = 10.0, 100.0


class Miss(NamedTuple):
    badness: float
    """From 0 to 1."""
    refusal: Refusal


class Offer(NamedTuple):
    what: Candidate | Link | None
    option: Option
    miss: Miss | None = None


@dataclass(slots=True)
class Place:
    """A role or a slice, and all that it might be given."""

    name: str
    offers: list[Offer]
    size: int
    priority: int
    key: str
    """Of what it asks of a supply."""
    chosen: list[Offer] = field(default_factory=list)


class Problem:
    def __init__(self, system: str, settings: SystemSettings, world: World, running: Plan) -> None:
        self.system, self.settings, self.world, self.running = system, settings, world, running
        self.wanted = slices_wanted(system, settings)
        self.capacity: dict[str, float] = {}
        self.budgets: dict[str, tuple[str, Cost]] = {}
        self.supplies: dict[str, tuple[str, Supply]] = {}
        self.roles = [self._role(it) for it in settings.roles]
        self.slices = [self._slice(name, it) for name, it in self.wanted.items()]
        self.places = [*self.roles, *self.slices]

    def solve(self, *, strict: bool) -> bool | None:
        """Whether the choice is known to be the best. None if none was found."""
        menus = [[it for it in place.offers if not it.miss] if strict else _lenient(place) for place in self.places]
        slots = [Slot([it.option for it in menu], place.size) for menu, place in zip(menus, self.places, strict=True)]
        picks, exact = solve(slots, self.capacity)
        for place, menu, picked in zip(self.places, menus, picks or (), strict=False):
            place.chosen = [menu[at] for at in sorted(picked)]
        return None if picks is None else exact

    def profile(self, role: str) -> Profile | None:
        name = slice_of(self.system, self.settings, role)
        its = self.wanted.get(name) or self.world.slices.get(name)
        return its.profile if its else None

    def _spending(self, cost: Cost | None, role: str | None) -> dict[str, float] | None:
        """None if the price is in a currency that a budget is not."""
        spent: dict[str, float] = {}
        for whose in dict.fromkeys((None, role)):
            for budget in (self.settings.roles[whose].intent if whose else self.settings.intent).cost:
                if cost and cost.per.casefold() == budget.per.casefold():
                    if budget.currency and cost.currency and budget.currency.casefold() != cost.currency.casefold():
                        return None
                    resource = f"cost/{whose or ''}/{budget.per}"
                    self.budgets[resource] = key_of(self.settings, whose, "cost"), budget
                    self.capacity[resource], spent[resource] = budget.amount, cost.amount
        return spent

    def _drawing(self, kind: str, name: str, supply: Supply | None, amount: float) -> dict[str, float]:
        if supply is None or not amount:
            return {}
        self.capacity[resource := f"{kind}/{name}"], self.supplies[resource] = supply.free, (name, supply)
        return {resource: amount}

    def _role(self, role: str) -> Place:
        its, intent, profile = self.settings.roles[role], self.settings.intent_of(role), self.profile(role)
        staying = {it.agent for it in self.running.roles.get(role, Casting()).members}
        offers = []
        for it in self.world.candidates.get(role, ()):
            if (spent := self._spending(it.cost, role)) is not None:
                suited = any(way.suits(profile) for way in it.ways)
                uses = spent | self._drawing("seats", it.name, self.world.seats.get(it.name), its.seats)
                option = Option(it.score + SUITED * suited + STAYING * (it.name in staying) - AWAY * it.away, uses)
                offers.append(Offer(it, option, self._miss(role, intent, it)))
        size = min(its.wanted, len(offers)) or sum(not it.miss for it in offers) or len(offers)
        return Place(role, offers, size, int(intent.priority or USUAL_PRIORITY), f"roles.{role}.seats")

    def _miss(self, role: str, intent: Intent, it: Candidate) -> Miss | None:
        if it.doubt:
            return Miss(1.0, Refusal(f"roles.{role}", f"{it.name} {it.doubt}, and no other agent can stand in"))
        if intent.latency and it.away:
            return Miss(1.0, Refusal(f"roles.{role}", f"{it.name} is away, and no other agent can stand in"))
        if intent.latency and it.latency and it.latency > intent.latency:
            problem = f"too few agents for {role} answer within {milliseconds(intent.latency)}"
            nearest = milliseconds(ceil(it.latency * 1000) / 1000)
            return Miss(
                1 - intent.latency / it.latency, Refusal(key_of(self.settings, role, "latency"), problem, nearest)
            )
        if intent.reliability and it.reliability is not None and it.reliability < intent.reliability:
            problem = f"too few agents for {role} succeed in {percent(intent.reliability)} of calls"
            nearest = percent(floor(it.reliability * 1000) / 1000)
            return Miss(1 - it.reliability, Refusal(key_of(self.settings, role, "reliability"), problem, nearest))
        return None

    def _slice(self, name: str, wanted: Wanted) -> Place:
        """Only throughput makes a service a must. Without it, one that costs something is taken only for latency."""
        in_use = it.service if (it := self.running.slices.get(name)) else ""
        offers = [] if wanted.bandwidth else [Offer(None, Option(0.0, {}))]
        for link in self.world.links:
            spent, miss = self._spending(link.cost, None), self._link_miss(wanted, link)
            if spent is None or name in link.unfit or link.profile not in (None, wanted.profile):
                continue
            uses = spent | self._drawing("bandwidth", link.name, link.bandwidth, wanted.bandwidth)
            uses |= self._drawing("whole", link.name, Supply(1), link.exclusive)
            value = SERVED + SUITED * bool(link.profile) - PRICED * bool(link.cost) - PER_SECOND * (link.delay or 0)
            option = Option(value + STAYING * (link.name == in_use and not link.doubt), uses)
            if wanted.bandwidth:
                offers += [Offer(link, option, miss)] if link.bandwidth else []
            elif link.doubt:  # It is better than none, as it may recover.
                offers += [Offer(link, Option(PRICED, uses))] if link.name == in_use else []
            elif wanted.profile and not miss and (wanted.latency < inf or not link.cost):
                offers.append(Offer(link, option))
        return Place(name, offers, 1, wanted.priority, wanted.throughput_key)

    def _link_miss(self, wanted: Wanted, link: Link) -> Miss | None:
        if link.doubt:
            return Miss(1.0, Refusal(wanted.throughput_key, f"{link.name} {link.doubt}, and no other can stand in"))
        if (round_trip := 2 * (link.delay or 0)) > wanted.latency:
            problem = f"no service with that throughput goes there and back in {milliseconds(wanted.latency)}"
            return Miss(1 - wanted.latency / round_trip, Refusal(wanted.latency_key, problem, milliseconds(round_trip)))
        return None


def _lenient(place: Place) -> list[Offer]:
    """Any member is better than none, and a higher priority goes short last."""
    missing = (
        it._replace(option=Option(it.option.value - MISSING * (1 + it.miss.badness), it.option.uses)) if it.miss else it
        for it in place.offers
    )
    return [*missing, *[Offer(None, Option(-EMPTY * place.priority, {}))] * place.size]
