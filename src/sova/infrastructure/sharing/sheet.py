"""Who holds how much of one limit, and what a holder should take or give back. No I/O.

A holder changes only its own line, takes only what nobody holds, and lets go before it writes that it has. So the sum
stays within the limit however writes are delayed or lost. It keeps what it has until another is short, so that calls
under the limit need no word with anyone.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import Struct


class Holding(Struct, array_like=True, gc=False):
    held: int = 0
    wants: int = 0
    weight: int = 1
    turn: int = 0
    """Later than all the others' whenever it began or ceased to hold, or to want."""
    busy: int = 0
    """Seats in use. It is kept up only while a dead node holds some, and is zero otherwise."""

    @property
    def short(self) -> bool:
        return self.wants > self.held


class Sheet(Struct, omit_defaults=True):
    """It is stored."""

    kinds: dict[str, dict[str, Holding]] = {}
    """By kind, then by holder. Each slice's reserved seats are a kind, and all else is of the kind ""."""
    spent: float = 0.0
    counted_at: float = 0.0
    """These two are a rate limit's bucket."""

    def holdings(self) -> list[tuple[str, Holding]]:
        return [it for holdings in self.kinds.values() for it in holdings.items()]

    def left_by_the_dead(self, nodes: Collection[str]) -> int:
        return sum(it.held for holder, it in self.holdings() if node_of(holder) not in nodes)

    def bury(self, nodes: Collection[str], *, keep: int) -> None:
        """Dead nodes want nothing more, and hold at most `keep`. Reserved seats are the first to be freed."""
        for _, holdings in sorted(self.kinds.items()):
            for holder, it in list(holdings.items()):
                if node_of(holder) not in nodes:
                    it.held, it.wants = min(it.held, keep), 0
                    keep -= it.held
                    if not it.held:
                        del holdings[holder]


class Need(NamedTuple):
    limit: int
    busy: int = 0
    """What it cannot give back yet. More than it holds, if it has adopted tasks that were at work."""
    wants: int = 0
    weight: int = 1
    keeps: int = 0
    """How much it would rather keep, though it does not want it now."""


class Outcome(NamedTuple):
    ceilings: dict[str, int]
    """By kind, how much it may use once the sheet is stored."""
    calls_out: bool
    """Others should look at the sheet at once."""


def node_of(holder: str) -> str:
    return holder.rpartition("/")[0]


def divide(amount: int, holdings: Mapping[str, Holding]) -> dict[str, int]:
    """What each is due: first one apiece, so that none starves, and then by weight, up to what it wants.

    If there is not even one apiece, it goes to those that have waited longest, from those that have held longest.
    """

    def place(holder: str) -> tuple[bool, int, str]:
        it = holdings[holder]
        return it.held > 0, -it.turn if it.held else it.turn, holder

    served = sorted((holder for holder, it in holdings.items() if it.wants), key=place)[: max(0, amount)]
    dues, amount = dict.fromkeys(holdings, 0), amount - len(served)
    weights = sum(holdings[it].weight for it in served)
    for holder in sorted(served, key=lambda it: ((holdings[it].wants - 1) / holdings[it].weight, it)):
        it = holdings[holder]
        more = min(it.wants - 1, amount * it.weight // weights)
        dues[holder], amount, weights = 1 + more, amount - more, weights - it.weight
    return dues


def settle(sheet: Sheet, me: str, needs: Mapping[str, Need], nodes: Collection[str], *, leaving: bool) -> Outcome:
    """Rewrites my lines. Beyond its due, a holder that is not `leaving` takes its part of what nobody wants."""
    ceilings, calls_out = {}, False
    total = sum(it.limit for it in needs.values())
    for kind in sorted({*needs, *sheet.kinds}, reverse=True):
        need, holdings = needs.get(kind, Need(0)), sheet.kinds.setdefault(kind, {})
        before = holdings.get(me) or Holding()
        wants = 0 if leaving else need.wants
        mine = holdings[me] = Holding(before.held, wants, need.weight, before.turn, before.busy)
        next_turn = 1 + max(it.turn for it in holdings.values())
        if wants and not before.wants:
            mine.turn = next_turn

        live = {holder: it for holder, it in holdings.items() if node_of(holder) in nodes}
        amount = need.limit - sum(it.held for holder, it in holdings.items() if holder not in live)
        dues = divide(amount, live)
        target = dues[me] + max(0, amount - sum(dues.values())) // max(len(nodes), len(live))
        free = need.limit - sum(it.held for it in holdings.values())
        pressed = free < 0 or any(it.short for it in live.values() if it is not mine)
        free = min(free, total - sum(it.held for _, it in sheet.holdings()))
        ceiling = 0 if leaving else target if pressed else max(target, min(before.held, need.keeps))
        ceilings[kind] = min(ceiling, before.held + max(0, free))

        mine.held = max(need.busy, ceilings[kind])
        if bool(mine.held) != bool(before.held):
            mine.turn = next_turn
        if mine != before:
            calls_out |= mine.held < dues[me] or (mine.short and not before.short)
            calls_out |= pressed and mine.held < before.held
        if not mine.short and not pressed and (mine.held, False) == (before.held, before.short):
            holdings[me] = mine = before  # Nobody cares what it wants, so that is not worth a write.
        if not (mine.held or mine.wants):
            del holdings[me]
        if not holdings:
            del sheet.kinds[kind]
    return Outcome(ceilings, calls_out)
