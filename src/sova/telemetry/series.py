"""Counters and histograms for the event loop alone. The library's take a lock for each number that a call changes."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector


class Count:
    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0

    def inc(self) -> None:
        self.value += 1


class Spread:
    __slots__ = ("_bounds", "counts", "total")

    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self.counts, self.total = bounds, [0] * (len(bounds) + 1), 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(self._bounds, seconds)] += 1
        self.total += seconds


class Counts(Collector):
    def __init__(self, name: str, meaning: str, labels: Sequence[str]) -> None:
        self._name, self._meaning, self._labels = name, meaning, labels
        self.series: dict[tuple[str, ...], Count] = {}

    def labels(self, *values: str) -> Count:
        return self.series.setdefault(values, Count())

    def collect(self) -> Iterable[CounterMetricFamily]:
        family = CounterMetricFamily(self._name, self._meaning, labels=self._labels)
        for values, it in self.series.items():
            family.add_metric(values, it.value)
        yield family


class Spreads(Collector):
    def __init__(self, name: str, meaning: str, labels: Sequence[str], bounds: Sequence[float]) -> None:
        self._name, self._meaning, self._labels, self._bounds = name, meaning, labels, bounds
        self.series: dict[tuple[str, ...], Spread] = {}

    def labels(self, *values: str) -> Spread:
        return self.series.setdefault(values, Spread(self._bounds))

    def collect(self) -> Iterable[HistogramMetricFamily]:
        family = HistogramMetricFamily(self._name, self._meaning, labels=self._labels)
        bounds = [*(str(float(it)) for it in self._bounds), "+Inf"]
        for values, it in self.series.items():
            family.add_metric(values, list(zip(bounds, accumulate(it.counts), strict=True)), it.total)
        yield family
