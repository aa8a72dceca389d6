"""One node's part in one limit. No I/O; time is passed in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from sova.infrastructure.sharing.sheet import Outcome, Sheet

IDLE = 60.0
"""Seconds without a call, after which a node gives all back and forgets the limit."""


class Look(NamedTuple):
    """What was read along with a sheet."""

    holder: str
    """The stake's name on it."""
    nodes: Collection[str]
    """Exactly those that are alive."""
    now: float
    """By the database's clock."""
    at_work: Mapping[str, int] | None = None
    """Tasks on the replica, by the node that carries them. Read only when a dead node holds seats."""


class Stake(ABC):
    def __init__(self, key: str, stir: Callable[["Stake"], object], *, now: float) -> None:
        """`stir` asks for a `plan` soon."""
        self.key, self._stir = key, stir
        self.used_at = now
        self.contended = False
        """Some node was short when the sheet was last seen."""
        self.leaving = False

    @abstractmethod
    def plan(self, sheet: Sheet, look: Look, *, now: float) -> Outcome:
        """Rewrites the sheet, and at once lets go of whatever it gives back there."""

    @abstractmethod
    def conclude(self, outcome: Outcome, *, stored: bool, now: float) -> None:
        """It is not called if nobody can tell whether the sheet was stored."""

    @abstractmethod
    def is_due(self, *, now: float) -> bool:
        """Asked every tick: whether it has something to say though nobody is short."""

    @abstractmethod
    def void(self) -> None:
        """It holds nothing any more."""

    @property
    @abstractmethod
    def in_use(self) -> bool: ...
