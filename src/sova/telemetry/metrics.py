"""Prometheus metrics. Labels come from fixed sets or from the operator's names for agents and slices."""

import functools
from collections.abc import Callable, Iterable, Sequence

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)

Readings = Callable[[], Iterable[tuple[Sequence[str], float]]]


class _Read(Collector):
    def __init__(self, family: Callable[[], GaugeMetricFamily | CounterMetricFamily], read: Readings) -> None:
        self._family, self._read = family, read

    def collect(self) -> Iterable[GaugeMetricFamily | CounterMetricFamily]:
        family = self._family()
        for labels, value in self._read():
            family.add_metric(labels, value)
        yield family


class _Shown(Collector):
    def __init__(self, whole: Collector, shows: Callable[[str], bool]) -> None:
        self._whole, self._shows = whole, shows

    def collect(self) -> Iterable[prometheus.Metric]:
        for family in self._whole.collect():
            family.samples = [
                it for it in family.samples if "agent" not in it.labels or self._shows(it.labels["agent"])
            ]
            yield family


class Metrics:
    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=self._registry)
        self._seconds = self._histogram("request", "Time to the end of the answer.", "protocol", "operation")
        self.waited = self._histogram("queue", "Time waited by the tasks that had to wait for a seat.", "slice")
        self._requests = self._counter("requests", "Requests answered.", "protocol", "operation", "outcome")
        self.turns = self._counter("turns", "Times that a task paused or finished.", "agent", "state")
        self.retries = self._counter("retries", "Sends that were tried again.", "agent")
        self.duplicates = self._counter("duplicates", "Repeated messages that were not run again.", "agent")
        self.pushes = self._counter("pushes", "Attempts to notify a webhook.", "outcome")
        self.embedded = prometheus.Counter("sova_embedded", "Descriptions embedded.", registry=self._registry)

    def _histogram(self, name: str, meaning: str, *labels: str) -> Callable[..., prometheus.Histogram]:
        it = prometheus.Histogram(f"sova_{name}_seconds", meaning, labels, buckets=_BUCKETS, registry=self._registry)
        return functools.cache(it.labels)

    def _counter(self, name: str, meaning: str, *labels: str) -> Callable[..., prometheus.Counter]:
        return functools.cache(prometheus.Counter(f"sova_{name}", meaning, labels, registry=self._registry).labels)

    def request(self, protocol: str, operation: str, outcome: str, seconds: float) -> None:
        self._requests(protocol, operation, outcome).inc()
        self._seconds(protocol, operation).observe(seconds)

    def scraped(self, name: str, meaning: str, labels: Sequence[str], read: Readings) -> None:
        """Adds a metric that is read at each scrape: a counter if its name ends in `_total`, or else a gauge."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        self._registry.register(_Read(lambda: kind(f"sova_{name}", meaning, labels=labels), read))

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        prometheus.Gauge(f"sova_{name}", meaning, registry=self._registry).set_function(read)

    def render(self, shows: Callable[[str], bool] = lambda _: True) -> bytes:
        """With only the agents whose names it `shows`."""
        return prometheus.generate_latest(_Shown(self._registry, functools.cache(shows)))
