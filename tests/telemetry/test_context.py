"""Reading and writing trace context, sampling, and the settings. No I/O."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from sova.model.settings import BadSetting
from sova.model.trace import FIELDS, Position, position_in, trace_of
from sova.telemetry import settings as tracing
from sova.telemetry.sampling import Sampler
from sova.telemetry.settings import TracingSettings, in_effect
from tests.telemetry.context import B3_MULTI, PARENT, TRACE, W3C

QUICK = settings(max_examples=200, derandomize=True, deadline=None)
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}


def hexadecimal(bits):
    return st.integers(1, 2**bits - 1).map(lambda it: f"{it:0{bits // 4}x}")


@QUICK
@given(hexadecimal(128), hexadecimal(64), st.booleans(), st.sampled_from(["tracecontext", "b3", "b3multi"]))
def test_what_is_written_is_read_back(trace_id, span_id, sampled, form):
    position = Position(trace_id, span_id, sampled, formats=(form,))
    assert position_in(trace_of(position.fields())) == position


@QUICK
@given(st.integers(0, 60), st.integers(0, 2), st.text("0f1A-g", max_size=3), st.sampled_from(["00", "cc", "ff"]))
def test_a_traceparent_is_read_as_opentelemetry_reads_it(at, cut, put, version):
    whole = version + W3C["traceparent"][2:]
    headers = {"traceparent": whole[:at] + put + whole[at + cut :]}
    theirs = trace.get_current_span(TraceContextTextMapPropagator().extract(headers)).get_span_context()
    ours = position_in(headers)
    expected = (theirs.trace_id, theirs.span_id, theirs.trace_flags.sampled) if theirs.is_valid else None
    assert (ours and (int(ours.trace_id, 16), int(ours.span_id, 16), ours.sampled)) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"b3": f"{TRACE}-{PARENT}"}, (TRACE, None)),
        ({"b3": f"{TRACE}-{PARENT}-d-{PARENT}"}, (TRACE, True)),
        ({"b3": f"{TRACE[16:]}-{PARENT}-0"}, ("0" * 16 + TRACE[16:], False)),
        ({"b3": "1"}, None),
        ({"b3": f"{'0' * 32}-{PARENT}-1"}, None),
        (B3_MULTI | {"x-b3-sampled": "false"}, (TRACE, False)),
        (B3_MULTI | {"x-b3-sampled": "0", "x-b3-flags": "1"}, (TRACE, True)),
        ({"x-b3-traceid": TRACE}, None),
        ({"traceparent": "junk", "b3": f"{TRACE}-{PARENT}-1"}, (TRACE, True)),
        ({"traceparent": f"00-{TRACE}-{'0' * 16}-01"}, None),
    ],
)
def test_the_forms_of_b3_and_ids_that_are_not_valid(fields, expected):
    found = position_in(trace_of(fields))
    assert (found and (found.trace_id, found.sampled)) == expected


@QUICK
@given(st.dictionaries(st.sampled_from([*FIELDS, "cookie"]), st.text() | st.integers() | st.just("a" * 513)))
def test_only_what_is_fit_for_a_header_is_passed_on(fields):
    passed = trace_of(fields) or {}
    assert all(name in FIELDS and it.isascii() and it.isprintable() and len(it) <= 512 for name, it in passed.items())
    assert position_in(passed) is None


@pytest.mark.parametrize(("given", "passed"), [("03", "03"), ("02", "02"), ("01", "01"), ("ff", "03")])
def test_the_random_flag_is_kept_and_unknown_ones_are_not(given, passed):
    position = position_in({"traceparent": f"00-{TRACE}-{PARENT}-{given}"})
    assert position.fields() == {"traceparent": f"00-{TRACE}-{PARENT}-{passed}"}


def test_a_long_tracestate_loses_whole_entries_and_the_largest_first():
    def passed(*entries, between=","):
        return trace_of(W3C | {"tracestate": between.join(entries)}).get("tracestate")

    small = [f"k{it}={'v' * 97}" for it in range(6)]
    assert passed("a=1", "b=2", between=",\t") == "a=1,b=2"
    assert passed("big=" + "v" * 200, *small[:4]) == ",".join(small[:4])
    assert passed(*small) == ",".join(small[:5])
    assert "tracestate" not in trace_of({"b3": f"{TRACE}-{PARENT}", "tracestate": "a=1"})


class Clock:
    now = 100.0

    def sampler(self, chance, follow=None):
        return Sampler(chance, follow, clock=lambda: self.now, draw=random.Random(1).random)


def taken(sampler, wish, caller="alice", count=1000, is_message=True):
    return sum(sampler.takes(wish, caller, is_message=is_message) for _ in range(count))


def test_a_callers_wish_is_followed_within_a_budget_that_others_do_not_share():
    clock = Clock()
    sampler = clock.sampler(0)
    assert [taken(sampler, True, name) for name in "aabcdef"] == [20, 0, 20, 20, 20, 20, 0]
    clock.now += 1
    assert [taken(sampler, True, name) for name in ("", "f")] == [0, 20]


def test_chance_decides_where_no_wish_counts():
    assert 70 < taken(Clock().sampler(0.01), None, count=10_000) < 130
    assert taken(Clock().sampler(1), False) == 0
    assert taken(Clock().sampler(1, follow=0), False) == 1000
    assert taken(Clock().sampler(0, follow=0), True) == 0


def test_by_default_a_lone_message_is_traced_and_a_flood_is_not():
    clock = Clock()
    sampler = clock.sampler(None)
    assert taken(sampler, None, count=1, is_message=False) == 0
    for _ in range(3):
        clock.now += 1
        assert taken(sampler, None, count=1) == 1
    assert taken(sampler, True, count=10_000) < 150


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        (ENDPOINT, {}),
        ({"OTEL_TRACES_EXPORTER": "console, otlp"}, {}),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, None),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, None),
        (ENDPOINT | {"OTEL_TRACES_SAMPLER": "always_on"}, {"sample": 1, "follow": 0}),
        (ENDPOINT | {"OTEL_TRACES_SAMPLER": "parentbased_always_off"}, {"sample": 0}),
        (
            ENDPOINT | {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.25"},
            {"sample": "25%"},
        ),
        (ENDPOINT | {"OTEL_PROPAGATORS": "baggage, b3"}, {"propagate": "b3"}),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, {"protocol": "grpc"}),
    ],
)
def test_the_standard_variables(variables, expected):
    assert in_effect(None, variables) == (None if expected is None else TracingSettings.read(expected))


def test_the_config_counts_before_a_variable_and_a_useless_one_is_named(caplog):
    variables = {"OTEL_TRACES_SAMPLER": "parentbased_always_on", "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}
    config = TracingSettings.read({"sample": 0})
    assert in_effect(config, variables) == config
    assert "OTEL_EXPORTER_OTLP_PROTOCOL is passed over" in caplog.text


@pytest.mark.parametrize(
    ("value", "problem"),
    [
        ("collector:4318", "url: expected a URL"),
        ("http://me:secret@collector", "a key goes in `headers`"),
        *(({"sample": it}, "sample: expected a share") for it in (5, "-1%", "nan", True)),
        ({"follow": -1}, "0 or more"),
        ({"propagate": ["b4"]}, "not a choice"),
        ({"headers": {"key": "a\r\nb: c"}}, "one line"),
    ],
)
def test_a_bad_setting_is_named(value, problem):
    with pytest.raises(BadSetting, match=problem):
        TracingSettings.read(value)


def test_without_the_extra_the_config_is_refused_and_a_variable_only_warns(monkeypatch, caplog):
    monkeypatch.setattr(tracing, "find_spec", lambda _: None)
    with pytest.raises(BadSetting, match=r"sova-gateway\[tracing\]"):
        TracingSettings.read("http://127.0.0.1:1")
    assert in_effect(None, ENDPOINT) is None
    assert "sova-gateway[tracing]" in caplog.text
