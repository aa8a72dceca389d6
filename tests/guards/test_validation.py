"""JSON Schema with exact numbers, for schemas that may be hostile."""

import time

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.model import json
from sova.security.guards.guard import CannotCheck
from sova.security.guards.validation import Validator

DRAFT_7 = "http://json-schema.org/draft-07/schema#"


def problem(schema, value, budget=30):
    return Validator(schema).problem(value, deadline=time.thread_time() + budget)


@pytest.mark.parametrize(
    ("schema", "fits", "breaks"),
    [
        ('{"maximum": 0.1}', "0.1", "0.10000000000000000001"),
        ('{"minimum": 0.10000000000000000001}', "0.10000000000000000001", "0.1"),
        ('{"multipleOf": 0.01}', "19.99", "19.991"),
        ('{"multipleOf": 0.01}', "123456789012345678901234567890123.45", "123456789012345678901234567890123.451"),
        ('{"type": "integer"}', "1e400", "9007199254740993.5"),
        ('{"type": "number"}', "0.12345678901234567890123", '"1"'),
        ('{"const": 9007199254740993}', "9007199254740993.0", "9007199254740992"),
        ('{"uniqueItems": true}', "[1, true, [0], [false]]", '[{"a": 1}, {"a": 1.0}]'),
        ('{"pattern": "^\\\\u00e9+$"}', '"\\u00e9"', '"e"'),
    ],
)
def test_numbers_and_text_are_exact(schema, fits, breaks):
    schema, fits, breaks = (json.decode(it.encode()) for it in (schema, fits, breaks))
    assert problem(schema, fits) == ""
    assert problem(schema, breaks)


def test_the_path_is_named_and_no_value_or_key_of_the_datas_own():
    line = {"properties": {"total": {"type": "number"}}, "required": ["total"]}
    schema = {"additionalProperties": {"items": {"$ref": "#/$defs/line"}}, "$defs": {"line": line}}
    assert problem(schema, {"Ada": [{"total": 1}, {"total": "secret"}]}) == "$.*[1].total is not of type number"
    assert problem(schema, {"Ada": [{}]}) == "$.*[0].total is missing"
    assert problem({"additionalProperties": False}, {"Ada": 1}) == "$ breaks the rule `additionalProperties`"


@pytest.mark.parametrize("inner", [{}, {"$schema": DRAFT_7}])
def test_no_pattern_backtracks(inner):
    worst, text = "^(a+)+$", "a" * 100 + "!"
    assert problem({"items": {**inner, "pattern": worst}}, [text]) == "$[0] breaks the rule `pattern`"
    assert problem({"items": {**inner, "patternProperties": {worst: {}}, "additionalProperties": False}}, [{text: 1}])


def test_a_schema_that_cannot_be_checked_says_so():
    doubling = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(60)} | {"60": {}}
    for schema, why in [
        ({"$ref": "https://schemas.invalid/a"}, "outside itself"),
        ({"$ref": "#"}, "without end"),
        ({"$ref": "#/$defs/0", "$defs": doubling}, "timeout"),
        ({"pattern": "(?=a)"}, "RE2"),
    ]:
        with pytest.raises(CannotCheck, match=why):
            problem(schema, "a", budget=0.05 if why == "timeout" else 30)


KEYS = st.sampled_from(["a", "ab", "b"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-4, 4) | st.sampled_from([0.5, 2.0]) | KEYS,
    lambda it: st.lists(it, max_size=3) | st.dictionaries(KEYS, it),
    max_leaves=5,
)
LEAVES = {
    "type": st.sampled_from(["integer", "number", "string", "object", "array"]),
    "multipleOf": st.sampled_from([2, 0.5]),
    "pattern": st.sampled_from(["^a", "b$"]),
    "uniqueItems": st.booleans(),
}
SCHEMAS = st.recursive(
    st.booleans() | st.fixed_dictionaries({}, optional=LEAVES),
    lambda it: st.fixed_dictionaries(
        {},
        optional={
            "properties": st.dictionaries(KEYS, it),
            "patternProperties": st.dictionaries(LEAVES["pattern"], it),
            "additionalProperties": it,
            "anyOf": st.lists(it, min_size=1, max_size=2),
        },
    ),
    max_leaves=4,
)


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(SCHEMAS, st.lists(VALUES, min_size=4, max_size=4))
def test_the_replaced_keywords_agree_with_the_librarys(schema, values):
    ours, stock = Validator(schema), jsonschema.Draft202012Validator(schema)
    assert [not ours.problem(it, deadline=float("inf")) for it in values] == list(map(stock.is_valid, values))
