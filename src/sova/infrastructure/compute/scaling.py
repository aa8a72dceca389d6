"""How many replicas an agent should have. No I/O; time is passed in.

The first is wanted at once. Each further one is wanted when it has been needed for GROW_AFTER without a break, and
any is wanted until it has not been needed for the idle time. So a blip starts nothing, and a lull stops nothing.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sova.infrastructure.compute.settings import ScaleSettings
from sova.infrastructure.slices import Seating

GROW_AFTER = 1.0
FIRST_PAUSE, MAX_PAUSE = 1.0, 60.0


def needed(tasks: Mapping[str, int], seating: Seating, most: int) -> int:
    """The fewest replicas that seat these tasks, at work or waiting, by slice. Reserved seats are not lent."""
    seatable = {name: count for name, count in tasks.items() if seating.shared or seating.reserved.get(name)}
    for replicas in range(most):
        unreserved = sum(max(0, count - replicas * seating.reserved.get(it, 0)) for it, count in seatable.items())
        if unreserved <= replicas * seating.shared:
            return replicas
    return most


@dataclass(frozen=True, slots=True)
class Scale:
    needed_at: tuple[float, ...] = ()
    """For each replica that is wanted, when it was last needed."""
    short_since: tuple[float, ...] = ()
    """For each that is needed, since when."""

    @property
    def size(self) -> int:
        return len(self.needed_at)

    def holding(self, size: int, *, now: float) -> "Scale":
        """For replicas that were found running."""
        return Scale((now,) * max(size, self.size), self.short_since)

    def after(self, need: int, limits: ScaleSettings, *, now: float) -> "Scale":
        need = min(max(need, limits.min), limits.max)
        since = self.short_since[:need] + (now,) * (need - len(self.short_since))
        at_once = max(1, limits.min, self.size)
        granted = sum(number < at_once or now - it >= GROW_AFTER for number, it in enumerate(since))
        spare = (it for it in self.needed_at[granted : limits.max] if now - it < limits.idle)
        return Scale((*(now,) * granted, *spare), since)


def pause_after(failures: int) -> float:
    """Seconds until the next start, after so many failures in a row."""
    return min(FIRST_PAUSE * 2.0 ** min(failures - 1, 16), MAX_PAUSE)
