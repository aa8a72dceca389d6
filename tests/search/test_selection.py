import pytest

from sova.directory.search import Candidate, Observed, select
from sova.model.description import Cost


def seen(*, seconds=0.1, successes=20, failures=0):
    observed = Observed()
    for _ in range(successes):
        observed.on_success(seconds, now=0)
    for _ in range(failures):
        observed.on_failure(now=0)
    return observed


def order(*candidates, now=0):
    return [it.name for it in select(candidates, now=now)]


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({"observed": seen(failures=5)}, {"observed": seen()}),
        ({"observed": seen(seconds=2)}, {"observed": seen()}),
        ({"observed": seen(successes=0, failures=3)}, {}),
        ({"load": 0.9}, {"load": 0.1}),
        ({"cost": Cost(5, "EUR")}, {"cost": Cost(0, "eur")}),
    ],
)
def test_behaviour_separates_near_equals(worse, better):
    assert order(Candidate("worse", 0.605, **worse), Candidate("better", 0.6, **better)) == ["better", "worse"]


def test_relevance_leads():
    awful = Candidate("apt", 0.7, seen(seconds=60, failures=500), 1.0, Cost(100))
    assert order(Candidate("slick", 0.5, seen(seconds=0.001), 0.0, Cost(0)), awful) == ["apt", "slick"]


def test_costs_in_other_units_are_not_compared():
    assert (
        order(Candidate("yen", 0.601, cost=Cost(150, "JPY")), Candidate("euro", 0.6, cost=Cost(1, "EUR")))[0] == "yen"
    )


def test_failures_are_forgiven_with_time():
    candidates = Candidate("failed", 0.61, seen(failures=50)), Candidate("new", 0.6)
    assert order(*candidates, now=60) == ["new", "failed"]
    assert order(*candidates, now=3600) == ["failed", "new"]


def test_latency_follows_recent_calls():
    observed = seen(seconds=5, successes=1000)
    for _ in range(400):
        observed.on_success(0.1, now=0)
    assert observed.latency == pytest.approx(0.1, abs=0.01)


def test_a_score_is_explained():
    [choice] = select([Candidate("it", 0.5, seen(successes=0, failures=1), 0.5, Cost(2, "EUR"))], now=0)
    assert choice.score == pytest.approx(0.4525)
    assert choice.explanation == (
        "+0.500 relevance, -0.037 fails about 50% of calls, -0.010 is 50% busy, +0.000 costs 2 EUR per call"
    )
    assert select([], now=0) == []
