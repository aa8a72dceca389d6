"""Which requests are traced. No I/O.

Chance decides, and never the trace id, which a caller can choose. A caller's own wish is followed within a budget.
"""

from collections import Counter
from collections.abc import Callable

DEFAULT_CHANCE, DEFAULT_FOLLOW = 0.01, 20
CALLERS_AT_ONCE = 5
"""All callers together get this many times what one may, so that no single one uses up the others' budget."""


class Sampler:
    def __init__(
        self, chance: float | None, follow: int | None, *, clock: Callable[[], float], draw: Callable[[], float]
    ) -> None:
        self._chance = DEFAULT_CHANCE if chance is None else chance
        self._follow = DEFAULT_FOLLOW if follow is None else follow
        self._clock, self._draw = clock, draw
        self._has_floor = chance is None
        """Or someone who tries tracing with a few calls would see nothing."""
        self._floor_at = self._renew_at = 0.0
        self._followed: Counter[str] = Counter()
        self._left = 0

    def takes(self, wish: bool | None, caller: str, *, is_message: bool) -> bool:
        """`caller` is empty for a request with no identity, whose wish counts for nothing."""
        if wish is not None and caller and self._follow and (not wish or self._grants(caller)):
            return wish
        if self._has_floor and is_message and (now := self._clock()) >= self._floor_at:
            self._floor_at = now + 1
            return True
        return self._draw() < self._chance

    def _grants(self, caller: str) -> bool:
        if (now := self._clock()) >= self._renew_at:
            self._renew_at, self._left = now + 1, self._follow * CALLERS_AT_ONCE
            self._followed.clear()
        if not self._left or self._followed[caller] >= self._follow:
            return False
        self._left -= 1
        self._followed[caller] += 1
        return True
