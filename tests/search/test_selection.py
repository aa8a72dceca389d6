import pytest

from sova.directory.search import Candidate, Observed, select
from sova.model.description import Cost
from sova.security.conduct.reputation import Reputation


def seen(*, seconds=0.1, successes=20):
    observed = Observed()
    for _ in range(successes):
        observed.on_success(seconds, now=0)
    return observed


def reputed(*, failures, successes=0, reporters=1):
    reputation = Reputation(half_life=300)
    for reporter in range(reporters):
        for failed in [False] * successes + [True] * failures:
            reputation.add(str(reporter), failed=failed, now=0)
    return reputation


def order(*candidates, now=0):
    return [it.name for it in select(candidates, now=now)]


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        ({"reputation": reputed(failures=5, successes=20)}, {"reputation": reputed(failures=0, successes=20)}),
        ({"observed": seen(seconds=2)}, {"observed": seen()}),
        ({"reputation": reputed(failures=3)}, {}),
        ({"load": 0.9}, {"load": 0.1}),
        ({"cost": Cost(5, "EUR")}, {"cost": Cost(0, "eur")}),
    ],
)
def test_behaviour_separates_near_equals(worse, better):
    assert order(Candidate("worse", 0.605, **worse), Candidate("better", 0.6, **better)) == ["better", "worse"]


def test_relevance_leads():
    awful = Candidate("apt", 0.7, seen(seconds=60), 1.0, Cost(100), reputed(failures=50, reporters=30))
    assert order(Candidate("slick", 0.5, seen(seconds=0.001), 0.0, Cost(0)), awful) == ["apt", "slick"]


def test_costs_in_other_units_are_not_compared():
    assert (
        order(Candidate("yen", 0.601, cost=Cost(150, "JPY")), Candidate("euro", 0.6, cost=Cost(1, "EUR")))[0] == "yen"
    )


def test_failures_are_forgiven_with_time():
    candidates = Candidate("failed", 0.61, reputation=reputed(failures=50)), Candidate("new", 0.6)
    assert order(*candidates, now=60) == ["new", "failed"]
    assert order(*candidates, now=3600) == ["failed", "new"]


def test_one_caller_cannot_bury_an_agent_as_many_can():
    rival = Candidate("rival", 0.55)
    assert order(Candidate("it", 0.6, reputation=reputed(failures=10_000)), rival) == ["it", "rival"]
    assert order(Candidate("it", 0.6, reputation=reputed(failures=5, reporters=5)), rival) == ["rival", "it"]


def test_latency_follows_recent_calls():
    observed = seen(seconds=5, successes=1000)
    for _ in range(400):
        observed.on_success(0.1, now=0)
    assert observed.latency == pytest.approx(0.1, abs=0.01)


def test_a_score_is_explained():
    [choice] = select([Candidate("it", 0.5, None, 0.5, Cost(2, "EUR"), reputed(failures=9))], now=0)
    assert choice.score == pytest.approx(0.4525)
    assert choice.explanation == (
        "+0.500 relevance, -0.037 fails about 50% of calls, going by one caller, "
        "-0.010 is 50% busy, +0.000 costs 2 EUR per call"
    )
    assert select([], now=0) == []
