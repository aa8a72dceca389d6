from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.config import Config
from sova.directory.settings import AgentSettings
from sova.infrastructure.compute import scaling
from sova.infrastructure.compute.scaling import Scale, needed
from sova.infrastructure.compute.settings import ScaleSettings
from sova.infrastructure.slices import Seating
from sova.model.errors import ConfigError
from sova.model.settings import Duration

seeded = settings(max_examples=150, derandomize=True, deadline=None)
limits = st.builds(
    lambda a, b, idle: ScaleSettings(min=min(a, b), max=max(a, b, 1), idle=Duration(idle)),
    st.integers(0, 5),
    st.integers(0, 5),
    st.sampled_from([0.5, 3, 20]),
)
looks = st.lists(st.tuples(st.sampled_from([0, 1 / 64, 0.25, 1, 8]), st.integers(0, 7)), max_size=40)


def seats_all(tasks, seating, replicas):
    """Seats them one by one, as the pool does, reserved seats first."""
    taken, left = [Counter() for _ in range(replicas)], Counter(tasks)
    for own_only in (True, False):
        for replica in taken:
            for name in left:
                while left[name] and seating.has_seat(name, replica):
                    if own_only and replica[name] >= seating.reserved.get(name, 0):
                        break
                    replica[name] += 1
                    left[name] -= 1
    return not left.total()


@seeded
@given(
    st.dictionaries(st.sampled_from("abc"), st.integers(0, 12)),
    st.builds(Seating, st.dictionaries(st.sampled_from("ab"), st.integers(1, 3)), st.integers(1, 4)),
)
def test_the_need_is_the_fewest_replicas_that_seat_everyone(tasks, seating):
    need = needed(tasks, seating, 100)
    assert seats_all(tasks, seating, need)
    assert need == 0 or not seats_all(tasks, seating, need - 1)
    assert needed(tasks, seating, 2) == min(need, 2)


@seeded
@given(limits, looks)
def test_the_size_follows_the_need_with_hysteresis(limits, looks):
    scale, now, history = Scale(), 0.0, []
    for pause, need in looks:
        now += pause
        before, scale = scale.size, scale.after(need, limits, now=now)
        history.append((now, need, scale.size))
        assert max(limits.min, min(need, 1)) <= scale.size <= limits.max

        # What has been needed at every look since GROW_AFTER ago, or the last look before that.
        old = [at for at, (time, *_) in enumerate(history) if now - time >= scaling.GROW_AFTER]
        steady = min(it for _, it, _ in history[old[-1] :]) if old else 0
        assert scale.size >= min(steady, limits.max)
        assert scale.size <= max(before, steady, limits.min, 1)

        used = max(min(it, size) for time, it, size in history if now - time < limits.idle)
        assert scale.size == max(used, limits.min)


def test_the_back_off_doubles_up_to_a_minute(monkeypatch):
    monkeypatch.undo()
    assert [scaling.pause_after(it) for it in (1, 2, 3, 7, 10_000)] == [1, 2, 4, 60, 60]


@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ({"start": "a", "url": "http://a:1", "scale": {"max": 2}}, "scale.max: each replica needs its own port"),
        ({"start": "a", "scale": {"min": 2}}, "scale.min: .* no more than `max`"),
        ({"start": "a", "urls": ["http://a:1"]}, "no `urls`"),
        ({"start": "a", "env": {"A=B": "c"}}, "env: a name cannot hold ="),
        ({"url": "http://a:{port}"}, "only for an agent with a `start`"),
        ({"url": "http://a:1", "scale": {"max": 2}}, "scale: this is for"),
        ({"kubernetes": {"deployment": "a", "server": "https://k"}}, "`url` is missing"),
        ({"url": "http://a:1", "kubernetes": "a"}, "not in a pod"),
        ({"url": "http://a:1", "kubernetes": {"deployment": "../a", "server": "https://k"}}, "deployment: expected"),
        ({"url": "http://a:1", "kubernetes": {"deployment": "a", "server": "http://k", "token": "t"}}, "only over TLS"),
    ],
)
def test_a_bad_setting_is_named(given, advice, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(ConfigError, match=advice):
        AgentSettings.read(given)


def test_two_agents_cannot_size_one_deployment():
    agent = {"url": "http://a:1", "kubernetes": {"deployment": "a", "server": "https://k"}}
    with pytest.raises(ConfigError, match="'one' sizes the same Deployment"):
        Config.read({"agents": {"one": agent, "two": agent}})
