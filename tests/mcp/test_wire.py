import base64
from decimal import Decimal

import pytest
import toon_format
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import InvalidParams
from sova.model.lifecycle import State
from sova.model.task import Entry, Status, Task
from sova.protocols import toon
from sova.protocols.mcp.wire import headers, questions, tool

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
words = st.text(max_size=8)
numbers = st.integers(-(2**70), 2**70) | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=3),
    max_leaves=6,
)
payloads = st.binary(max_size=9).map(lambda it: base64.b64encode(it).decode()) | st.just("not base64!")


def shaped(**fields):
    return st.fixed_dictionaries(fields, optional={"annotations": values, "mimeType": words, "later": values})


blocks = st.one_of(
    shaped(type=st.just("text"), text=words),
    shaped(type=st.sampled_from(["image", "audio"]), data=payloads),
    shaped(type=st.just("resource_link"), uri=words, name=words),
    shaped(type=st.just("resource"), resource=shaped(uri=words, text=words) | shaped(uri=words, blob=payloads)),
    values,
)
results = st.fixed_dictionaries(
    {"content": st.lists(blocks, max_size=4)},
    optional={"structuredContent": values, "isError": st.booleans(), "_meta": st.just({"a": 1}), "later": values},
)


@quick
@given(results)
def test_any_result_comes_back_from_its_stored_task_as_it_was(result):
    task = Task(Status(State.WORKING))
    for report in tool.report_result(result):
        task.apply(json.decoder(Entry).decode(json.encode(Entry(1, report))).event)
    assert json.encode_sorted(tool.restored_result(task)) == json.encode_sorted(result)


@quick
@given(st.text() | st.just("=?base64?aGk=?="))
def test_any_text_survives_a_header(text):
    value = headers.encoded(text)
    assert value.isascii() and value.isprintable() and headers.decoded(value.strip()) == text


@quick
@given(st.lists(numbers | st.decimals(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_toon_writes_each_number_with_the_value_that_json_has(numbers):
    written = toon.render(numbers).partition(": ")[2].split(",")
    assert list(map(Decimal, written)) == [Decimal(json.encode(it).decode()) for it in numbers]


def test_data_that_is_too_large_for_toon_stays_json():
    assert toon.render(["x" * (toon.MAX_BYTES - 4)]).startswith("[1]: x")
    assert toon.render(["x" * (toon.MAX_BYTES - 3)]).startswith('["x')


def test_toon_is_read_back_by_its_library_and_takes_any_exponent():
    rows = [{"id": 2**53 + 1, "name": "a, b"}, {"id": 2, "name": "true"}]
    assert toon_format.loads(toon.render({"rows": rows})) == {"rows": rows}
    assert toon.render(json.decode(b"1e999999999")) == "1e+999999999"


def answer(text, **fields):
    form = {"method": "elicitation/create", "params": {"requestedSchema": {"type": "object", "properties": fields}}}
    return questions.read_answers(Message(parts=[Part(text)]), {"key": form})["key"]


@pytest.mark.parametrize(
    ("text", "kind", "value"),
    [("12", "string", "12"), ("12", "integer", 12), ("1.5", "number", 1.5), ("No.", "boolean", False)],
)
def test_text_fills_a_forms_only_field_in_its_type(text, kind, value):
    assert answer(text, it={"type": kind}) == {"action": "accept", "content": {"it": value}}


def test_a_form_with_no_fields_is_accepted_only_by_a_yes():
    actions = [answer(it)["action"] for it in ("yes", "no", '{"action": "cancel"}')]
    assert actions == ["accept", "decline", "cancel"]
    with pytest.raises(InvalidParams, match="yes or no"):
        answer("rather not")


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"it": {"type": "integer"}}, "type integer"),
        ({"it": {"type": "string", "enum": ["red"]}}, "one of"),
        ({"a": {}, "b": {}}, "has a, b"),
    ],
)
def test_text_that_does_not_fit_a_form_is_refused_with_advice(fields, advice):
    with pytest.raises(InvalidParams, match=advice):
        answer("blue", **fields)
