"""Filters and the trie, against Paho's matcher."""

import itertools
import random

import pytest
from paho.mqtt.client import topic_matches_sub

from sova.config import Config
from sova.exchange.topics.trie import Trie
from sova.model.errors import ConfigError
from sova.security.filters import TopicFilter


def _joined(levels, most):
    words = (it for count in range(1, most + 1) for it in itertools.product(levels, repeat=count))
    return [text for it in words if (text := "/".join(it)) and "#" not in it[:-1]]


TOPICS = _joined(["a", "b", "c", ""], 4)
MATCHED = {
    TopicFilter.parse(it): {topic for topic in TOPICS if topic_matches_sub(it, topic)}
    for it in _joined(["a", "b", "+", "#"], 3)
}


def test_a_filter_matches_what_paho_says():
    for it, matched in MATCHED.items():
        assert set(filter(it.covers, TOPICS)) == matched, it


def test_filters_overlap_and_cover_as_their_topics_do():
    for (one, its), (other, theirs) in itertools.product(MATCHED.items(), repeat=2):
        assert one.overlaps(other) == bool(its & theirs), (one, other)
        assert its >= theirs or not one.covers(other), (one, other)


def test_the_trie_finds_the_filters_that_are_in_it_and_ends_empty():
    chance, trie, held = random.Random(1), Trie(), set()
    for it in chance.choices(list(MATCHED), k=500):
        (trie.remove if it in held else trie.add)([it], it)
        held ^= {it}
        topic = chance.choice(TOPICS)
        assert trie.match(topic) == {it for it in held if topic in MATCHED[it]}
    for it in held:
        trie.remove([it], it)
    assert not trie


CALLERS = {"callers": {"a": {"publish": ["x/#"]}}}
BROKER = CALLERS | {"mqtt": "mqtt://127.0.0.1:1"}


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"callers": {"a": {"publish": ["a/#/b"]}}}, "callers.a.publish.0: .* comes last"),
        ({"callers": {"a": {"subscribe": ["a+"]}}}, "whole level"),
        ({"callers": {"a": {"key": "12345678", "admin": True, "publish": ["a"]}}}, "every topic"),
        ({"rules": {"r": {"deny": "topic == 'a'"}}}, "say which it is about"),
        ({"rules": {"r": {"allow": "agent.name == 'a'", "topics": ["#"]}}}, "topics or about agents"),
        ({"topics": {"subscribers": {"s": {"agent": "a", "topics": "a", "caller": "b"}}}}, "no such caller"),
        (CALLERS | {"topics": {"mqtt": {"take": {"t": {"topics": "x", "caller": "a"}}}}}, "no broker"),
        (BROKER | {"topics": {"mqtt": {"take": {"t": {"topics": "x"}}}}}, "`caller` is missing"),
        (BROKER | {"topics": {"mqtt": {"give": {"t": {"topics": ["x/#", "+/y"], "caller": "a"}}}}}, "cross twice"),
    ],
)
def test_a_mistake_in_the_config_is_named(config, problem):
    with pytest.raises(ConfigError, match=problem):
        Config.read(config)
