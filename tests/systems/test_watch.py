"""The reconciler's decisions, at their real timings, on a clock that the test turns."""

import random
from itertools import pairwise

import pytest

from sova.systems.manifest import SystemSettings
from sova.systems.plan import Casting, Member, Plan, SlicePlan
from sova.systems.watch import Sight, Watch, link_key

TICK = 0.2
SETTINGS = SystemSettings.read({"roles": {"x": "it"}, "intent": {"latency": "50ms", "reliability": "90%"}})


@pytest.fixture(autouse=True)
def hurry():
    """Not here."""


def plan(binding="GRPC"):
    casting = Casting([Member("a", "a2a", binding)], "s.urllc")
    return Plan({"x": casting}, {"s.urllc": SlicePlan("urllc", 3, service="link")})


def watched(seconds, latency=lambda now: 0.01, *, failed=lambda now: False, sight=lambda now: Sight(), probing=False):
    """When each cause came, with one call or probe a tick."""
    watch, running, causes = Watch(), plan(), []
    watch.follow(running)
    for now in (it * TICK for it in range(int(seconds / TICK))):
        record = watch.records["x", "a"]
        if probing:
            record.probes.add(latency(now), now=now)
        else:
            record.on_call(latency(now), failed=failed(now), rerouted=False, now=now)
        for it in watch.decide(SETTINGS, running, sight(now), now=now):
            causes.append((now, it.why))
            running = plan("JSONRPC") if watch.marks.get(("transport", "x", "a", "grpc"), now=now) else running
    return causes, watch


@pytest.mark.parametrize("probing", [False, True])
def test_a_lasting_breach_is_acted_on_within_five_seconds(probing):
    causes, _ = watched(16, lambda now: 0.2 if now >= 10 else 0.01, probing=probing)
    assert 11.5 < causes[0][0] < 14
    assert causes[0][1] == "a takes 200ms by a2a/GRPC, over 50ms"


def test_a_slow_probe_over_http_is_not_held_against_grpc():
    both = Sight(transports={"a": frozenset({"grpc", "http"})})
    assert watched(60, lambda _: 0.2, sight=lambda _: both, probing=True)[0] == []


def test_spikes_and_a_rare_failure_change_nothing():
    rng = random.Random(3)
    causes, _ = watched(
        600, lambda now: 0.5 if now % 7 < 1 else rng.uniform(0.01, 0.049), failed=lambda _: rng.random() < 0.01
    )
    assert causes == []


def test_the_remedies_come_cheapest_first():
    causes, watch = watched(12, lambda _: 0.2, sight=lambda _: Sight(transports={"a": frozenset({"grpc", "http"})}))
    assert [why for _, why in causes] == [
        "a takes 200ms by a2a/GRPC, over 50ms",
        "a takes 200ms by a2a/JSONRPC, over 50ms",
        "a takes 200ms by a2a/JSONRPC, over 50ms, on link",
    ]
    assert watch.marks.get(("agent", "x", "a", ""), now=12).latency == 0.2
    assert watch.marks.get(link_key("link"), now=12)


def test_a_transport_that_was_the_lesser_evil_is_gone_back_to_but_not_for_ever():
    def transports(latency):
        watch, binding, taken = Watch(), "GRPC", ["grpc"]
        watch.follow(plan())
        for now in (it * TICK for it in range(140)):
            watch.records["x", "a"].on_call(latency(binding, now), failed=False, rerouted=False, now=now)
            watch.decide(SETTINGS, plan(binding), Sight(transports={"a": frozenset({"grpc", "http"})}), now=now)
            if watch.marks.get(("transport", "x", "a", taken[-1]), now=now):
                binding, name = ("JSONRPC", "http") if binding == "GRPC" else ("GRPC", "grpc")
                taken.append(name)
        return taken

    assert transports(lambda binding, _: 0.14 if binding == "GRPC" else 0.3) == ["grpc", "http", "grpc"]
    assert transports(lambda binding, _: 0.14 if binding == "GRPC" else 0.16) == ["grpc", "http"]
    assert len(transports(lambda _, now: 0.1 * 2**now)) == 4


def test_a_member_that_fails_is_blamed_and_cleared_when_it_mends():
    causes, _ = watched(29, failed=lambda now: 2 <= now < 2.5)
    assert [why for _, why in causes] == ["a succeeds in 76.9% of calls, short of 90%", "a meets its objectives again"]


def test_a_link_that_comes_and_goes_is_avoided_for_longer_each_time():
    causes, _ = watched(3600, sight=lambda now: Sight(links={"link": "lost"} if now % 5 < 3 else {}))
    gaps = [later - earlier for (earlier, _), (later, _) in pairwise(causes)]
    assert causes[0] == (1, "link is degraded (lost)")
    assert gaps[:6] == pytest.approx([30, 60, 120, 240, 480, 900], abs=5)


def test_a_blink_of_a_link_is_ignored_and_a_death_is_told_at_once_and_once():
    assert watched(60, sight=lambda now: Sight(links={"link": "lost"} if now % 5 < 0.7 else {}))[0] == []
    assert watched(60, sight=lambda now: Sight({("x", "a"): "is down"} if now >= 1 else {}))[0] == [(1, "a is down")]
