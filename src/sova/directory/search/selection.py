"""Which of the agents that meet a need to prefer. No I/O; time is passed in.

A score is relevance less a few penalties, each a share of the best candidate's relevance. Together they come to at
most a quarter of it, so they reorder near-equals and never lift a poor match over a good one.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sova.model.content import Value
from sova.model.description import Cost
from sova.security.conduct.reputation import Reputation

HALF_LIFE = 300.0
"""Seconds, for what is known of latency."""
KEPT_PER_CALL = 0.98
"""A busy agent is judged by its last fifty calls or so."""
WEIGHTS = {"reputation": 0.15, "latency": 0.04, "load": 0.04, "cost": 0.02}
LATENCY_NOISE = 0.02
"""Seconds. Differences far below this do not matter."""


@dataclass(slots=True)
class Observed:
    """How long an agent's recent calls took, as sums in which older calls count for less."""

    successes: float = 0.0
    seconds: float = 0.0
    """Taken by the successes."""
    counted_at: float = 0.0

    def on_success(self, seconds: float, *, now: float) -> None:
        self._age(now)
        self.successes += 1
        self.seconds += seconds

    @property
    def latency(self) -> float | None:
        """The mean, in seconds."""
        return self.seconds / self.successes if self.successes else None

    def _age(self, now: float) -> None:
        kept = KEPT_PER_CALL * self._kept(now)
        self.successes *= kept
        self.seconds *= kept
        self.counted_at = now

    def _kept(self, now: float) -> float:
        return 0.5 ** ((now - self.counted_at) / HALF_LIFE) if now > self.counted_at else 1.0


class Candidate(Value):
    name: str
    relevance: float
    observed: Observed | None = None
    load: float | None = None
    """From 0, idle, to 1, full."""
    cost: Cost | None = None
    reputation: Reputation | None = None


class Factor(Value):
    name: str
    effect: float
    """What it adds to the score."""
    reason: str


class Choice(Value):
    name: str
    score: float
    factors: Sequence[Factor]
    """Their effects add up to the score."""

    @property
    def explanation(self) -> str:
        return ", ".join(f"{it.effect:+.3f} {it.reason}" for it in self.factors)


def select(candidates: Sequence[Candidate], *, now: float) -> list[Choice]:
    """Best first. What is not known of an agent is not held against it, so that a new one gets tried."""
    scale = max((it.relevance for it in candidates), default=0.0) or 1.0
    fastest = min((it.observed.latency or 0.0 for it in candidates if it.observed and it.observed.successes), default=0)
    cheapest: dict[tuple[str, str], float] = {}
    for cost in filter(None, (it.cost for it in candidates)):
        cheapest[_unit(cost)] = min(cost.amount, cheapest.get(_unit(cost), cost.amount))

    def penalty(name: str, share: float, reason: str) -> Factor:
        return Factor(name, 0.0 - scale * WEIGHTS[name] * min(share, 1.0), reason)

    def choice(it: Candidate) -> Choice:
        factors = [Factor("relevance", it.relevance, "relevance")]
        rate, reporters = it.reputation.repute(now=now) if it.reputation else (0.0, 0)
        if rate:
            by = f"{reporters} callers" if reporters > 1 else "one caller"
            factors.append(penalty("reputation", rate, f"fails about {rate:.0%} of calls, going by {by}"))
        if it.observed and (latency := it.observed.latency) is not None:
            excess = _excess(latency + LATENCY_NOISE, fastest + LATENCY_NOISE)
            factors.append(penalty("latency", excess, f"answers in {latency * 1000:,.0f} ms"))
        if it.load is not None:
            factors.append(penalty("load", it.load, f"is {it.load:.0%} busy"))
        if it.cost:
            price = f"{it.cost.amount:g} {it.cost.currency}".strip()
            excess = _excess(it.cost.amount, cheapest[_unit(it.cost)])
            factors.append(penalty("cost", excess, f"costs {price} per {it.cost.per}"))
        return Choice(it.name, sum(factor.effect for factor in factors), factors)

    return sorted(map(choice, candidates), key=lambda it: -it.score)


def _excess(value: float, best: float) -> float:
    """0 for the best, a half for twice the best, and never over 1."""
    return 1 - best / value if value > best else 0.0


def _unit(cost: Cost) -> tuple[str, str]:
    """Costs compare only within one."""
    return cost.currency.casefold(), cost.per.casefold()
