"""How an agent's calls have gone, in the eyes of those who made them. No I/O; time is passed in.

Each reporter has one voice, however much it calls. Reputation is the share of the voices that speak of failure, counted
with one more that does not, so a lone reporter can take it to a half and no further.
"""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from sova.security.conduct.reporters import CROWD

FULL_VOICE = 3.0
"""Recent calls after which a reporter's weight stops growing."""
KEPT_PER_CALL = 0.98
"""A busy reporter speaks of its last fifty calls or so."""
MAX_REPORTERS = 32
FADED = 0.01


class Record(Struct, array_like=True, gc=False):
    """It is stored."""

    calls: float = 0.0
    failures: float = 0.0
    at: float = 0.0


class Repute(NamedTuple):
    failure_rate: float
    """From 0 to just under 1."""
    reporters: int


class Reputation(Struct, gc=False):
    half_life: float
    records: dict[str, Record] = {}
    """By reporter, the latest last."""

    def add(self, reporter: str, *, failed: bool, now: float) -> None:
        it = self.records.pop(reporter, None) or Record(at=now)
        kept = KEPT_PER_CALL * _kept(it, now, self.half_life)
        it.calls, it.failures, it.at = it.calls * kept + 1, it.failures * kept + failed, now
        self.records[reporter] = it
        self._trim()

    def merge(self, other: "Reputation") -> None:
        """With another node's. A reporter has one voice however many nodes hear it, so its latest record counts."""
        both = sorted([*other.records.items(), *self.records.items()], key=lambda it: it[1].at)
        self.records = dict(sorted(dict(both).items(), key=lambda it: it[1].at))
        self._trim()

    def _trim(self) -> None:
        while len(self.records) > MAX_REPORTERS + (CROWD in self.records):  # The crowd takes nobody's place.
            del self.records[next(name for name in self.records if name != CROWD)]

    def repute(self, *, now: float) -> Repute:
        """Anyone can join the crowd, the agent too, so its voice counts only against."""
        voices = {
            name: (min(calls / FULL_VOICE, 1.0), it.failures / it.calls)
            for name, it in self.records.items()
            if (calls := it.calls * _kept(it, now, self.half_life)) > FADED
        }
        known = _failure_rate(it for name, it in voices.items() if name != CROWD)
        return Repute(max(known, _failure_rate(voices.values())), len(voices))


def _failure_rate(voices: Iterable[tuple[float, float]]) -> float:
    against, total = 0.0, 1.0
    for weight, share in voices:
        against, total = against + weight * share, total + weight
    return against / total


def _kept(record: Record, now: float, half_life: float) -> float:
    return 0.5 ** ((now - record.at) / half_life) if now > record.at else 1.0
