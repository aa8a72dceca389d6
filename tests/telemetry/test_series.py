"""Sova's own counters and histograms read exactly as the library's would."""

import random

import prometheus_client as prometheus

from sova.telemetry.series import Counts, Spreads

BOUNDS = (0.001, 0.0025, 0.5, 1, 1800)


def lines(family):
    return sorted(it for it in prometheus.generate_latest(family).splitlines() if b"_created" not in it)


def test_counts_and_spreads_are_written_as_the_library_writes_them():
    draw = random.Random(1)
    counts = Counts("calls", "Calls.", ["agent"]), prometheus.Counter("calls", "Calls.", ["agent"], registry=None)
    spreads = (
        Spreads("seconds", "Time.", ["agent"], BOUNDS),
        prometheus.Histogram("seconds", "Time.", ["agent"], buckets=BOUNDS, registry=None),
    )
    for seconds in [0, *BOUNDS, 1801, *(draw.lognormvariate(-3, 4) for _ in range(200))]:
        agent = draw.choice(["a", "b", '"\n'])
        for count, spread in zip(counts, spreads, strict=True):
            count.labels(agent).inc()
            spread.labels(agent).observe(seconds)

    for ours, theirs in counts, spreads:
        assert lines(ours) == lines(theirs)
