"""Prometheus metrics. However many agents there are, and whatever callers send, the number of series is bounded."""

import asyncio
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import Generic, Protocol, TypeVar

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from sova.model.lifecycle import SETTLED, State
from sova.telemetry.series import Count, Counts, Spread, Spreads
from sova.telemetry.siblings import Siblings

CONTENT_TYPE = b"text/plain; version=0.0.4; charset=utf-8"
OTHER = "(other)"
"""Stands for whatever is past a bound. No agent can have this name."""
MAX_LABELLED = 1_000
"""Sets of labels for one metric that is not about agents."""
MAX_READINGS = 10_000
"""For one metric that is read at a scrape."""
MAX_NAMED, IDLE = 200, 3600.0
"""Agents with counters of their own, which they keep until they have been idle for so many seconds. Those from the
config are counted apart, so that agents that register themselves cannot crowd them out."""
LAG_INTERVAL = 0.25
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300, 1800)
_BRIEF_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

Readings = Callable[[], Iterable[tuple[Sequence[str], float]]]
M = TypeVar("M", Count, Spread)


class _Read(Collector):
    def __init__(self, family: Callable[[], GaugeMetricFamily | CounterMetricFamily], read: Readings) -> None:
        self._family, self._read = family, read

    def collect(self) -> Iterable[GaugeMetricFamily | CounterMetricFamily]:
        family = self._family()
        for labels, value in islice(self._read(), MAX_READINGS):
            family.add_metric(labels, value)
        yield family


class _Shown(Collector):
    def __init__(self, whole: Iterable[prometheus.Metric], shows: Callable[[str], bool]) -> None:
        self._whole, self._shows = whole, shows

    def collect(self) -> Iterable[prometheus.Metric]:
        for family in self._whole:
            family.samples = [
                it for it in family.samples if "agent" not in it.labels or self._shows(it.labels["agent"])
            ]
            yield family


class _Family(Protocol[M]):
    series: dict[tuple[str, ...], M]

    def labels(self, *values: str) -> M: ...


class _Bounded(dict[tuple[str, ...], M], Generic[M]):
    """Sova's own labels come from fixed sets. This holds a plugin to that too."""

    def __init__(self, family: _Family[M]) -> None:
        self._family: _Family[M] = family

    def __missing__(self, labels: tuple[str, ...]) -> M:
        if len(self) >= MAX_LABELLED:
            return self._family.labels(*[OTHER] * len(labels))
        return self.setdefault(labels, self._family.labels(*labels))

    def __call__(self, *labels: str) -> M:
        return self[labels]


class _Families:
    def __init__(self, registry: prometheus.CollectorRegistry) -> None:
        self._registry = registry
        self.turns = self.counter("turns", "Times that a task paused or finished.", "agent", "state")
        self.retries = self.counter("retries", "Sends that were tried again.", "agent")
        self.duplicates = self.counter("duplicates", "Repeated messages that were not run again.", "agent")
        self.seconds = self.histogram("agent", "Time from sending a message to its task's pause or end.", "agent")

    def counter(self, name: str, meaning: str, *labels: str) -> Counts:
        self._registry.register(counts := Counts(f"sova_{name}", meaning, labels))
        return counts

    def histogram(self, name: str, meaning: str, *labels: str, buckets: Sequence[float] = _BUCKETS) -> Spreads:
        self._registry.register(spreads := Spreads(f"sova_{name}_seconds", meaning, labels, buckets))
        return spreads


class AgentMetrics:
    """Its counters start at 0 together, since Prometheus sees no rise in one that first appears at 1."""

    def __init__(self, families: _Families, name: str, *, configured: bool) -> None:
        self._families, self._name, self.configured = families, name, configured
        self.used = True
        self.used_at = 0.0
        self.retries, self.duplicates = families.retries.labels(name), families.duplicates.labels(name)
        self._turns = {it: families.turns.labels(name, it.value) for it in sorted(SETTLED)}
        self._seconds = families.seconds.labels(name)

    def on_turn(self, state: State, seconds: float | None) -> None:
        self._turns[state].inc()
        if seconds is not None:
            self._seconds.observe(seconds)

    def remove(self) -> None:
        families = self._families
        for family in (families.retries, families.duplicates, families.seconds):
            del family.series[(self._name,)]
        for state in self._turns:
            del families.turns.series[self._name, state.value]


class Metrics:
    def __init__(self) -> None:
        self._registry = prometheus.CollectorRegistry()
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=self._registry)
        self._families = make = _Families(self._registry)
        self.siblings: Siblings | None = None
        self._agents: dict[str, AgentMetrics] = {}
        self._named: Counter[bool] = Counter()
        self._seconds = _Bounded(make.histogram("request", "Time to the end of the answer.", "protocol", "operation"))
        self.waited = _Bounded(make.histogram("queue", "Time waited by tasks that had to wait for a seat.", "slice"))
        self.held = _Bounded(make.histogram("held", "Time waited by the requests that the gateway held back.", "slice"))
        self._requests = _Bounded(make.counter("requests", "Requests answered.", "protocol", "operation", "outcome"))
        self.pushes = _Bounded(make.counter("pushes", "Attempts to notify a webhook.", "outcome"))
        self.embedded = prometheus.Counter("sova_embedded", "Descriptions embedded.", registry=self._registry)
        self.commits = make.histogram(
            "commit", "Time that the store took for a commit.", buckets=_BRIEF_BUCKETS
        ).labels()
        self._lag = make.histogram("loop_lag", "How late the event loop ran a timer.", buckets=_BRIEF_BUCKETS).labels()

    def of(self, agent: str, source: str) -> AgentMetrics:
        """Ask anew each time, since an idle agent's are removed."""
        if (it := self._agents.get(agent)) is None:
            configured = source == "config"
            if self._named[configured] >= MAX_NAMED:
                return self._others
            self._named[configured] += 1
            it = self._agents[agent] = AgentMetrics(self._families, agent, configured=configured)
        it.used = True
        return it

    @functools.cached_property
    def _others(self) -> AgentMetrics:
        return AgentMetrics(self._families, OTHER, configured=False)

    def forget_idle(self, *, now: float) -> None:
        for name, it in list(self._agents.items()):
            if it.used:
                it.used, it.used_at = False, now
            elif now - it.used_at >= IDLE:
                self._agents.pop(name).remove()
                self._named[it.configured] -= 1

    async def watch_loop(self) -> None:
        """Runs until it is cancelled."""
        while True:
            due = time.monotonic() + LAG_INTERVAL
            await asyncio.sleep(LAG_INTERVAL)
            self._lag.observe(max(time.monotonic() - due, 0))

    def request(self, protocol: str, operation: str, outcome: str, seconds: float) -> None:
        self._requests[protocol, operation, outcome].inc()
        self._seconds[protocol, operation].observe(seconds)

    def scraped(self, name: str, meaning: str, labels: Sequence[str], read: Readings) -> None:
        """Adds a metric that is read at each scrape: a counter if its name ends in `_total`, or else a gauge."""
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        self._registry.register(_Read(lambda: kind(f"sova_{name}", meaning, labels=labels), read))

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        prometheus.Gauge(f"sova_{name}", meaning, registry=self._registry).set_function(read)

    def render(self, shows: Callable[[str], bool] = lambda _: True) -> bytes:
        """With only the agents whose names it `shows`."""
        return _rendered(self.collect(), shows)

    async def scrape(self, shows: Callable[[str], bool]) -> bytes:
        """As `render`, of every worker."""
        return _rendered(await self.siblings.gather(), shows) if self.siblings else self.render(shows)

    def collect(self) -> Iterable[prometheus.Metric]:
        self.forget_idle(now=time.monotonic())
        return self._registry.collect()


def _rendered(families: Iterable[prometheus.Metric], shows: Callable[[str], bool]) -> bytes:
    return prometheus.generate_latest(_Shown(families, functools.cache(shows)))
