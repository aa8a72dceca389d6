"""The calls that were timed, and figures of them. No I/O; time is passed in."""

from bisect import bisect_left
from collections import defaultdict
from math import ceil, inf

from msgspec import Struct

MAX_CALLS = 500_000
"""Of each role. Then the older half is forgotten."""


class Figures(Struct, frozen=True):
    calls: int
    failed: int
    p50: float | None
    p99: float | None
    """Seconds, of those that completed."""


def figures(taken: list[float | None]) -> Figures:
    ranked = sorted(it for it in taken if it is not None)
    p50, p99 = (ranked[ceil(share * len(ranked)) - 1] if ranked else None for share in (0.5, 0.99))
    return Figures(len(taken), len(taken) - len(ranked), p50, p99)


class Calls:
    def __init__(self) -> None:
        self._at = defaultdict[str, list[float]](list)
        self._taken = defaultdict[str, list[float | None]](list)

    def add(self, name: str, seconds: float | None, *, now: float) -> None:
        """`seconds` is None for a call that failed."""
        at, taken = self._at[name], self._taken[name]
        at.append(now)
        taken.append(seconds)
        if len(at) > MAX_CALLS:
            del at[: MAX_CALLS // 2], taken[: MAX_CALLS // 2]

    def between(self, name: str, start: float = -inf, end: float = inf) -> list[float | None]:
        at = self._at[name]
        return self._taken[name][bisect_left(at, start) : bisect_left(at, end)]
