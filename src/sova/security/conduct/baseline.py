"""What is usual for one caller or agent, learned a window at a time. No I/O, and no clock: the owner ends each window.

Only windows with a call in them teach anything, so a job that runs once a night is usual when it does.
"""

from dataclasses import dataclass
from math import sqrt
from typing import NamedTuple

from sova.security.conduct.reporters import CROWD
from sova.security.conduct.settings import ConductSettings, Signal

MEMORY = 500
"""Windows, roughly, that a baseline stands for."""
DEVIATIONS = 4
CALM = 3
"""Usual or idle windows in a row that end an episode."""
FLOORS: dict[Signal, float] = {"rate": 60, "errors": 10, "sizes": 256 * 1024, "targets": 5}
"""In one window. So little is never unusual."""
MIN_WITNESSED = 3
"""Failures that make a reporter a witness."""
MAX_TARGETS, MAX_WITNESSES = 128, 64


@dataclass(slots=True)
class Tally:
    calls: int = 0
    errors: int = 0
    largest: int = 0
    new_targets: int = 0

    def value(self, signal: Signal) -> float:
        if signal == "errors":
            return self.errors / self.calls
        return self.calls if signal == "rate" else self.largest if signal == "sizes" else self.new_targets


@dataclass(slots=True)
class Usual:
    mean: float = 0.0
    variance: float = 0.0
    calm: int = CALM

    def learn(self, value: float, weight: float) -> None:
        gap = value - self.mean
        self.mean += weight * gap
        self.variance = (1 - weight) * (self.variance + weight * gap * gap)

    def limit(self, signal: Signal, factor: int) -> float:
        if signal == "errors":
            return (1 + self.mean) / 2  # Halfway from the usual share to all.
        return max(FLOORS[signal], factor * self.mean, self.mean + DEVIATIONS * sqrt(self.variance))


class Anomaly(NamedTuple):
    signal: Signal
    value: float
    usual: float
    begins: bool
    """It is the first of its episode."""
    witnesses: int
    """Known reporters who each saw it, if they are most of those who called."""

    def __str__(self) -> str:
        value, usual = self.value, self.usual
        return {
            "rate": f"{value:,.0f} calls in one window, where {usual:,.0f} is usual",
            "errors": f"{value:.0%} of calls went wrong, where {usual:.0%} is usual",
            "sizes": f"{value:,.0f} bytes at once, where {usual:,.0f} is usual",
            "targets": f"{value:,.0f} new agents called in one window, where {usual:,.0f} is usual",
        }[self.signal]


class Baseline:
    __slots__ = ("_by_reporter", "_tally", "_targets", "_usual", "idle", "windows")

    def __init__(self) -> None:
        self.windows = self.idle = 0
        self._tally, self._usual = Tally(), {signal: Usual() for signal in FLOORS}
        self._by_reporter: dict[str, Tally] = {}
        self._targets: dict[int, bool] = {}
        """Whether it has reached each. Hashes take less room than names that a caller makes up."""

    def count(self, *, error: bool, size: int, reporter: str | None = None) -> None:
        _add(self._tally, error, size)
        if reporter is not None and reporter != CROWD:
            if (its := self._by_reporter.get(reporter)) is None:
                if len(self._by_reporter) >= MAX_WITNESSES:
                    return
                its = self._by_reporter[reporter] = Tally()
            _add(its, error, size)

    def count_target(self, name: str, *, reached: bool = True) -> None:
        if (key := hash(name)) in self._targets:
            self._targets[key] |= reached
        else:
            self._targets[key] = reached
            self._tally.new_targets += 1
            if len(self._targets) > MAX_TARGETS:
                del self._targets[next(iter(self._targets))]

    def has_reached(self, name: str) -> bool:
        return self._targets.get(hash(name), False)

    def end_window(self, settings: ConductSettings) -> list[Anomaly]:
        tally, reporters = self._tally, self._by_reporter
        if not tally.calls:
            self.idle += 1
            if self.idle == CALM:
                for usual in self._usual.values():
                    usual.calm = CALM
            return []
        self._tally, self._by_reporter, self.idle = Tally(), {}, 0
        self.windows += 1
        anomalies, warm = [], self.windows > settings.warm_up
        for signal, usual in self._usual.items():
            value, limit = tally.value(signal), usual.limit(signal, settings.factor)
            if warm and _exceeds(tally, signal, limit, FLOORS["errors"]):
                saw = sum(_exceeds(it, signal, limit, MIN_WITNESSED) for it in reporters.values())
                anomalies.append(
                    Anomaly(signal, value, usual.mean, usual.calm >= CALM, saw * (2 * saw > len(reporters)))
                )
                # One burst must not become the norm. A change that lasts does, by steps.
                usual.calm, value = 0, limit
            else:
                usual.calm += 1
            usual.learn(value, 1 / min(self.windows, MEMORY))
        return anomalies


def _add(tally: Tally, error: bool, size: int) -> None:
    tally.calls += 1
    tally.errors += error
    if size > tally.largest:
        tally.largest = size


def _exceeds(tally: Tally, signal: Signal, limit: float, least_errors: float) -> bool:
    return tally.value(signal) > limit and (signal != "errors" or tally.errors >= least_errors)
