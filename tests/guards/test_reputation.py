"""Who can move an agent's reputation, and how far."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.model.call import Grant, Voucher
from sova.security.conduct.reporters import reporter_of
from sova.security.conduct.reputation import MAX_REPORTERS, Reputation

quick = settings(max_examples=30, derandomize=True, deadline=None, database=None)
HISTORY = st.lists(st.tuples(st.integers(0, 40).map(lambda it: Voucher("key", f"m{it}", name=f"m{it}")), st.booleans()))
MASKS = {
    "strangers": lambda n: Voucher("https://idp.test", f"u{n}"),
    "anonymous": lambda n: Voucher("sova", "anonymous", f"u{n}"),
    "through agents": lambda n: Voucher("key", "eve", name="eve", grant=Grant(chain=[f"a{n}"])),
    "for callers": lambda n: Voucher("key", f"c{n}", name=f"c{n}", grant=Grant(chain=["evil"])),
    "users": lambda n: Voucher("key", "eve", f"u{n}", name="eve"),
    "one entry": lambda n: Voucher("https://idp.test", f"u{n}", name="staff"),
    "itself": lambda n: Voucher("key", "it", f"u{n}", name="it"),
    "itself by a detour": lambda n: Voucher("key", f"c{n}", name=f"c{n}", grant=Grant(chain=["it", f"a{n}"])),
}
UNNAMED = [name for name in MASKS if name not in ("users", "one entry")]


def reputation_after(calls):
    reputation = Reputation(half_life=3600)
    for who, failed in calls:
        if (reporter := reporter_of(who, "it")) is not None:
            reputation.add(reporter, failed=failed, now=0)
    return reputation


def rate(calls, now=0):
    return reputation_after(calls).repute(now=now).failure_rate


@quick
@given(HISTORY, st.sampled_from(list(MASKS)), st.booleans())
def test_a_thousand_identities_weigh_what_one_does(history, mask, failed):
    many, one = ([(MASKS[mask](n * spread), failed) for n in range(1000)] for spread in (1, 0))
    assert rate(history + many) == rate(history + one)


@quick
@given(HISTORY, st.lists(st.tuples(st.sampled_from(UNNAMED), st.integers(0, 999), st.booleans()), max_size=200))
def test_no_caller_that_an_agent_can_pose_as_raises_it(history, posed):
    assert rate(history + [(MASKS[mask](n), failed) for mask, n, failed in posed]) >= rate(history) - 1e-12


@quick
@given(st.integers(0, 30), st.sampled_from(list(MASKS)))
def test_one_reporter_has_one_voice(content, mask):
    history = [(Voucher("key", f"m{n}", name=f"m{n}"), False) for n in range(content) for _ in range(5)]
    assert rate(history + [(MASKS[mask](n), True) for n in range(500)]) <= 1 / (content + 2) + 1e-12


def test_it_follows_outcomes_fades_and_stays_small():
    failures = [(Voucher("key", f"m{n}", name=f"m{n}"), True) for n in range(200) for _ in range(5)]
    assert len(reputation_after(failures).records) == MAX_REPORTERS
    assert rate(failures[:15]) == pytest.approx(3 / 4)
    assert rate(failures) > rate(failures, now=5 * 3600) > rate(failures, now=12 * 3600) == 0
