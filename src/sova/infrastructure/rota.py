"""Waiters grouped by caller, with the callers taking turns. No I/O."""

from collections import OrderedDict
from collections.abc import Mapping
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")

LOOKAHEAD = 32
"""Callers among whom the next is chosen, so that choosing takes the same time however many wait."""


class Rota(Generic[T]):
    def __init__(self) -> None:
        self.size = 0
        self._waiting: OrderedDict[str, OrderedDict[T, None]] = OrderedDict()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, caller: str, waiter: T) -> None:
        self._waiting.setdefault(caller, OrderedDict())[waiter] = None
        self.size += 1

    def next(self, at_work: Mapping[str, int]) -> T:
        """The oldest of the caller that has the least at work. Among equals, of the one whose turn it is."""
        caller = next(iter(self._waiting))
        if caller in at_work:
            caller = min(islice(self._waiting, LOOKAHEAD), key=lambda it: at_work.get(it, 0))
        return next(iter(self._waiting[caller]))

    def remove(self, caller: str, waiter: T, *, served: bool) -> None:
        own = self._waiting[caller]
        del own[waiter]
        self.size -= 1
        if not own:
            del self._waiting[caller]
        elif served:
            self._waiting.move_to_end(caller)
