"""Chooses so many options from each slot, for the most value within shared capacities. No I/O.

It is branch and bound. Each scarce resource is first given a price, and options are ranked by their value less the
price of what they use. That ranking leads the search to a good choice at once, and bounds what a branch can reach
whatever the prices are, so they need only be roughly right.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from math import inf
from typing import NamedTuple, TypeAlias

MAX_STEPS = 50_000
"""Options tried, which takes about a tenth of a second. Then the best choice so far stands."""
PRICING_ROUNDS, COOLING = 40, 0.8
TOLERANCE = 1e-9
MAX_FLOORS = 16
"""Resources for which the search looks ahead. Each costs memory at every turn, and only makes the search shorter."""

Amounts: TypeAlias = Mapping[str, float]


class Option(NamedTuple):
    value: float
    uses: Amounts


class Slot(NamedTuple):
    options: Sequence[Option]
    size: int
    """How many different options it takes."""


class Solution(NamedTuple):
    picks: list[list[int]] | None
    """For each slot, the places of its chosen options. None if no choice was found."""
    exact: bool
    """The search was finished, so there is no better choice, or none at all."""


class _Ranked(NamedTuple):
    places: list[int]
    options: list[Option]
    sums: list[float]
    """Of the priced values of the options before each."""


def solve(slots: Sequence[Slot], capacity: Amounts) -> Solution:
    """A resource with no capacity is unlimited."""
    if any(len(it.options) < it.size for it in slots):
        return Solution(None, exact=True)
    capacity = _scarce(slots, capacity)
    slots = [Slot([_within(it, capacity) for it in slot.options], slot.size) for slot in slots]
    prices = _prices(slots, capacity)
    ranked = [_rank(it, prices) for it in slots]
    tightest_first = sorted(range(len(slots)), key=lambda at: len(slots[at].options) - slots[at].size)
    turns = [(at, left) for at in tightest_first for left in range(slots[at].size, 0, -1)]
    path, exact = _search(turns, ranked, _floors(turns, slots), capacity, prices)
    if path is None:
        return Solution(None, exact)
    picks: list[list[int]] = [[] for _ in slots]
    for (at, _), rank in zip(turns, path, strict=True):
        picks[at].append(ranked[at].places[rank])
    return Solution(picks, exact)


def _scarce(slots: Sequence[Slot], capacity: Amounts) -> dict[str, float]:
    """The capacities that some choice would pass, each with a little room for rounding."""
    most: dict[str, float] = dict.fromkeys(capacity, 0.0)
    for slot in slots:
        amounts: defaultdict[str, list[float]] = defaultdict(list)
        for name, amount in (pair for it in slot.options for pair in it.uses.items() if pair[0] in capacity):
            amounts[name].append(amount)
        for name, its in amounts.items():
            most[name] += sum(sorted(its, reverse=True)[: slot.size])
    return {name: it * (1 + TOLERANCE) for name, it in capacity.items() if most[name] > it}


def _within(option: Option, capacity: Amounts) -> Option:
    return Option(option.value, {name: it for name, it in option.uses.items() if it and name in capacity})


def _priced(option: Option, prices: Amounts) -> float:
    return option.value - sum(prices[name] * it for name, it in option.uses.items())


def _prices(slots: Sequence[Slot], capacity: Amounts) -> dict[str, float]:
    """Raises the price of what the best choice overdraws and lowers the rest, in ever smaller steps."""
    options = [it for slot in slots for it in slot.options]
    unit: dict[str, float] = {}
    for option in options:
        for name, amount in option.uses.items():
            unit[name] = max(amount, unit.get(name, 0))
    prices = best = dict.fromkeys(capacity, 0.0)
    step = max((it.value for it in options), default=0) - min((it.value for it in options), default=0)
    lowest = inf
    for _ in range(PRICING_ROUNDS if capacity else 0):
        chosen = [it for slot in slots for it in sorted(slot.options, key=lambda it: -_priced(it, prices))[: slot.size]]
        bound = sum(_priced(it, prices) for it in chosen) + sum(prices[it] * capacity[it] for it in capacity)
        if bound < lowest:
            lowest, best = bound, prices
        excess = {name: -it for name, it in capacity.items()}
        for option in chosen:
            for name, amount in option.uses.items():
                excess[name] += amount
        nudges = {name: step * max(-1, min(1, it / unit[name])) / unit[name] for name, it in excess.items()}
        if (nudged := {name: max(0.0, it + nudges[name]) for name, it in prices.items()}) == prices:
            break
        prices, step = nudged, step * COOLING
    return best


def _rank(slot: Slot, prices: Amounts) -> _Ranked:
    values = [_priced(it, prices) for it in slot.options]
    places = sorted(range(len(values)), key=lambda at: -values[at])
    return _Ranked(places, [slot.options[at] for at in places], [0.0, *accumulate(values[at] for at in places)])


def _floors(turns: Sequence[tuple[int, int]], slots: Sequence[Slot]) -> list[Amounts]:
    """For each turn and one more, the least that it and the later ones must use."""
    cheapest: list[dict[str, list[float]]] = []
    watched = dict(Counter(name for slot in slots for it in slot.options for name in it.uses).most_common(MAX_FLOORS))
    for slot in slots:
        users = Counter(name for it in slot.options for name in it.uses)
        unavoidable = (name for name in watched if users[name] > len(slot.options) - slot.size)
        cheapest.append({name: sorted(it.uses.get(name, 0) for it in slot.options) for name in unavoidable})
    floors: list[Amounts] = [{}]
    for at, left in reversed(turns):
        more = {name: floors[-1].get(name, 0) + amounts[left - 1] for name, amounts in cheapest[at].items()}
        floors.append({**floors[-1], **more} if more else floors[-1])
    return floors[::-1]


def _search(
    turns: Sequence[tuple[int, int]],
    ranked: Sequence[_Ranked],
    floors: Sequence[Amounts],
    capacity: Amounts,
    prices: Amounts,
) -> tuple[list[int] | None, bool]:
    """A turn is a slot, with how many it has yet to take. Its options are taken in order, so no set comes twice."""
    if any(it > capacity[name] for name, it in floors[0].items()):
        return None, True
    later = [sum(prices[name] * it for name, it in capacity.items())]  # What the slots after each turn can add.
    for (at, left), (_, left_before) in zip(turns[:0:-1], turns[-2::-1], strict=True):
        later.append(later[-1] + (ranked[at].sums[left] if left_before == 1 else 0))
    later.reverse()
    room = dict(capacity)
    path: list[int] = []
    totals = [(0.0, 0.0)]  # Plain and priced.
    best: list[int] | None = None
    best_value, rank, steps = -inf, 0, MAX_STEPS + sum(len(it.options) for it in ranked)
    while (steps := steps - 1) > 0:
        depth, (value, priced) = len(path), totals[-1]
        if depth == len(turns):
            if value > best_value:
                best, best_value = path.copy(), value
        else:
            at, left = turns[depth]
            _, options, sums = ranked[at]
            if rank + left <= len(options) and (
                priced + sums[rank + left] - sums[rank] + later[depth] > best_value + TOLERANCE
            ):
                option, floor = options[rank], floors[depth + 1]
                if all(it + floor.get(name, 0) <= room[name] for name, it in option.uses.items()):
                    for name, amount in option.uses.items():
                        room[name] -= amount
                    path.append(rank)
                    totals.append((value + option.value, priced + sums[rank + 1] - sums[rank]))
                    rank = rank + 1 if left > 1 else 0
                else:
                    rank += 1
                continue
        if not path:
            return best, True
        rank, options = path.pop(), ranked[turns[depth - 1][0]].options
        totals.pop()
        undone = options[rank]
        for name, amount in undone.uses.items():
            room[name] += amount
        while rank < len(options) and options[rank] == undone:  # Its twin would fare no better.
            rank += 1
    return best, False
