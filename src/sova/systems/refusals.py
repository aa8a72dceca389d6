"""Why a solved problem falls short, and the nearest that would not. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from sova.infrastructure.settings import Bandwidth, SliceSettings
from sova.systems.plan import Refusal, listed, price
from sova.systems.problem import Offer, Place, Problem
from sova.systems.solver import TOLERANCE, Amounts, Option, Slot, solve


def refusals_of(posed: Problem) -> list[Refusal]:
    left = dict(posed.capacity)
    for resource, amount in (pair for place in posed.places for it in place.chosen for pair in it.option.uses.items()):
        left[resource] -= amount
    overspent = cache(partial(_overspent, posed))
    by_key = {it.key: it for place in posed.places for it in _refusals(posed, place, left, overspent)}
    return [*by_key.values(), *_beyond_named_slice(posed)]


def _refusals(posed: Problem, place: Place, left: Amounts, overspent: Callable[[str], Refusal]) -> Iterator[Refusal]:
    misses = [it.miss for it in place.chosen if it.miss]
    if sum(it.what is not None for it in place.chosen) == place.size and not misses:
        return
    taken = {id(it.what) for it in place.chosen}
    if not place.offers:
        why = posed.world.lacking.get(place.name, "none in `infrastructure` offers bandwidth to that profile")
        yield Refusal(place.key, f"no service can give {Bandwidth(posed.wanted[place.name].bandwidth)}: {why}")
    elif not misses and taken <= {id(it.what) for it in place.offers}:
        return  # A slice that can do without a service.
    elif passed_over := [it for it in place.offers if id(it.what) not in taken and not (it.miss and misses)]:
        yield _shortage(posed, place, passed_over, dict(left), overspent)
    else:
        yield max(misses, key=lambda it: it.badness).refusal


def _shortage(
    posed: Problem,
    place: Place,
    passed_over: Sequence[Offer],
    left: dict[str, float],
    overspent: Callable[[str], Refusal],
) -> Refusal:
    """Blames a supply if that alone rules them all out, and otherwise a budget."""
    for resource, amount in (pair for it in place.chosen if it.miss for pair in it.option.uses.items()):
        left[resource] += amount
    short = [[name for name, it in offer.option.uses.items() if it > left[name] + TOLERANCE] for offer in passed_over]
    if [] in short:
        return Refusal(place.key if place in posed.slices else f"roles.{place.name}", "the search was cut short")
    if budget := next((names[0] for names in short if all(it in posed.budgets for it in names)), None):
        return overspent(budget)
    drawn = [it for names in short for it in names if it in posed.supplies and not it.startswith("whole/")]
    if not drawn:
        return Refusal(place.key, "each service that could give it serves one slice, and another has it")
    name, supply = posed.supplies[roomiest := max(drawn, key=left.__getitem__)]
    most, is_role = max(0.0, left[roomiest]), place in posed.roles
    written = _seats if is_role else _bits
    problem = f"{name} has only {written(most)} left to reserve"
    if supply.held:
        problem += f", and more would break the reservation of {listed(supply.holders)} ({written(supply.held)})"
    if not is_role:  # The slice's other roles keep what they asked for.
        most -= posed.wanted[place.name].bandwidth - _asked(posed, place.key)
    return Refusal(place.key, problem, f"{most:g}" if is_role else _bits(most) if most > 0 else "")


def _asked(posed: Problem, key: str) -> float:
    its = posed.settings.roles[key.split(".")[1]] if key.startswith("roles.") else posed.settings
    return its.intent.throughput or 0.0


def _overspent(posed: Problem, resource: str) -> Refusal:
    """The nearest is what the cheapest plan that meets all else would cost."""
    key, budget = posed.budgets[resource]
    menus = [[it.option for it in place.offers if not it.miss] for place in posed.places]
    slots = [
        Slot([Option(-it.uses.get(resource, 0), it.uses) for it in menu], min(place.size, len(menu)))
        for menu, place in zip(menus, posed.places, strict=True)
    ]
    picks, _ = solve(slots, {name: it for name, it in posed.capacity.items() if name != resource})
    least = -sum(slot.options[at].value for slot, picked in zip(slots, picks or (), strict=False) for at in picked)
    nearest = price(budget, least) if least > budget.amount else ""
    return Refusal(key, f"what meets the rest of the intent costs more than {price(budget)}", nearest)


def _beyond_named_slice(posed: Problem) -> Iterator[Refusal]:
    named, asked = posed.settings.slice, posed.settings.intent.throughput
    given = posed.world.slices.get(named, SliceSettings()).bandwidth
    if named and asked and asked > (given or 0):
        yield Refusal("intent.throughput", f"the slice {named!r} has {given or 'no `bandwidth`'}", str(given or ""))


def _seats(count: float) -> str:
    return f"{count:g} seats"


def _bits(rate: float) -> str:
    return str(Bandwidth(rate))
