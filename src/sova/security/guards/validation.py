"""JSON Schema, for schemas and data that nobody vouches for. No I/O.

Numbers are exact, patterns take linear time, no reference is fetched, and a check has a budget of processor time.
"""

import decimal
import difflib
import functools
import re
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

import attrs
import msgspec
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators  # type: ignore[import-untyped]
from jsonschema.exceptions import best_match  # type: ignore[import-untyped]
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from sova.model import json
from sova.security.guards.guard import CannotCheck
from sova.security.guards.patterns import Pattern
from sova.security.guards.text import nodes

MAX_PATTERNS = 256
MAX_NAME = 60

_decode_exact = msgspec.json.Decoder(float_hook=Decimal).decode
_WIDE = decimal.Context(prec=10_000, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)
_budget = threading.local()
_KEYWORDS = {
    *Draft202012Validator.VALIDATORS,
    "dependencies",
    "$recursiveRef",
    "additionalItems",
    "minContains",
    "maxContains",
}
_UNRESOLVED = "the schema has a `$ref` to something outside itself, or to nothing"

Errors = Iterator[ValidationError]


class Validator:
    def __init__(self, schema: Any) -> None:
        """Raises CannotCheck."""
        dialect = schema.get("$schema") if type(schema) is dict else None
        draft = validators.validator_for(schema, Draft202012Validator) if type(dialect) is str else Draft202012Validator
        schema = _exact(schema)
        try:
            draft.check_schema(schema, format_checker=None)
        except SchemaError as error:
            raise CannotCheck(f"the schema is not valid, at {error.json_path[:200]}") from None
        except RecursionError:
            raise CannotCheck("the schema is nested too deeply") from None
        self._names = {it for it in nodes(schema) if type(it) is str}
        if {"patternProperties", "unevaluatedProperties"} <= self._names:  # The library would backtrack.
            raise CannotCheck("the schema has both `patternProperties` and `unevaluatedProperties`")
        self._validator = _hardened(draft)(schema, registry=Registry())

    def problem(self, value: Any, *, deadline: float) -> str:
        """Names the path and the rule, and never a value. `deadline` is by `time.thread_time`. Raises CannotCheck."""
        _budget.deadline = deadline
        try:
            first = next(self._validator.iter_errors(_exact(value)), None)
        except (Unresolvable, AttributeError):  # Draft 4 lets a `$ref` be any value.
            raise CannotCheck(_UNRESOLVED) from None
        except (RecursionError, decimal.DecimalException):
            raise CannotCheck("the schema refers to itself without end, or a number is too long") from None
        return "" if first is None else self._told(best_match([first]))

    def _told(self, error: Any) -> str:
        """A key that the schema does not name is the data's own, and so is not shown."""
        steps = (
            f"[{it}]" if type(it) is int else f".{it[:MAX_NAME]}" if it in self._names else ".*"
            for it in error.absolute_path
        )
        path, rule = "$" + "".join(steps), error.validator_value
        if error.validator == "required" and type(rule) is list:
            return f"{path}.{next(it for it in rule if it not in error.instance)[:MAX_NAME]} is missing"
        if error.validator == "type":
            return f"{path} is not of type {rule if type(rule) is str else ' or '.join(map(str, rule))}"
        return f"{path} breaks the rule `{error.validator}`" if error.validator else f"{path} is not allowed"


def check_usable(schema: Any) -> None:
    """Raises CannotCheck for what would otherwise show only when data gets that far."""
    if "$schema" in schema and validators.validator_for({"$schema": str(schema["$schema"])}, None) is None:
        raise CannotCheck("its `$schema` names no draft; write it as the draft does, or leave it out for 2020-12")
    _check_spelling(Resource.from_contents(schema, DRAFT202012))
    for it in (it for it in nodes(schema) if type(it) is dict):
        if type(it.get("pattern")) is str:
            _compiled(it["pattern"])
        for pattern in it["patternProperties"] if type(it.get("patternProperties")) is dict else ():
            _compiled(pattern)
        if type(reference := it.get("$ref")) is str and not _leads_somewhere(reference, schema):
            raise CannotCheck(_UNRESOLVED)


def _check_spelling(schema: Resource[Any]) -> None:
    """JSON Schema passes over a keyword that it does not know, so a misspelt one would check nothing."""
    for word in schema.contents.keys() - _KEYWORDS if type(schema.contents) is dict else ():
        if word[:2] != "x-" and (close := difflib.get_close_matches(word, _KEYWORDS, 1, 0.87)):
            raise CannotCheck(f"the schema has `{word}`, which checks nothing; did you mean `{close[0]}`?")
    for it in schema.subresources():
        _check_spelling(it)


def _leads_somewhere(reference: str, schema: Any) -> bool:
    """A pointer is from the nearest `$id`, which may be any. An anchor is found only when it is needed."""
    if not reference.startswith("#/"):
        return reference.startswith("#")
    for root in (it for it in nodes(schema) if it is schema or (type(it) is dict and it.keys() & {"$id", "id"})):
        with suppress(Unresolvable, TypeError, ValueError):
            return bool(Registry().resolver_with_root(Resource.opaque(root)).lookup(reference))
    return False


def _exact(value: Any) -> Any:
    """With a Decimal for every fraction, since 0.1 as a float is more than 0.1."""
    return _decode_exact(json.encode(value))


@functools.cache
def _hardened(draft: Any) -> Any:
    own = {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _additional_properties,
        "multipleOf": _multiple_of,
        "uniqueItems": _unique_items,
    }
    keywords = {name: _timed(own.get(name, it)) for name, it in draft.VALIDATORS.items()}
    kind = validators.extend(draft, keywords, type_checker=draft.TYPE_CHECKER.redefine("integer", _is_integer))
    kind.evolve = attrs.evolve  # The library's own goes back to a stock validator at any `$schema`.
    return kind


def _timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
    def timed(*arguments: Any) -> Any:
        _spend()
        return keyword(*arguments)

    return timed


def _spend() -> None:
    if time.thread_time() > _budget.deadline:
        raise CannotCheck("that takes longer than the guard's `timeout`")


def _is_integer(_: Any, value: Any) -> bool:
    return type(value) is int or (type(value) is Decimal and value == value.to_integral_value())


@functools.lru_cache(MAX_PATTERNS)
def _compiled(pattern: str) -> Pattern:
    try:
        return Pattern.parse(
            re.sub(r"\\u([0-9a-fA-F]{4})|\\.", lambda it: rf"\x{{{it[1]}}}" if it[1] else it[0], pattern)
        )
    except ValueError:
        raise CannotCheck("the schema has a pattern that is not in RE2's syntax") from None


def _matches(pattern: str, text: str) -> bool:
    _spend()
    return _compiled(pattern).occurs_in(text.encode())


def _pattern(_: Any, pattern: str, value: Any, schema: Any) -> Errors:
    if type(value) is str and not _matches(pattern, value):
        yield ValidationError("")


def _pattern_properties(validator: Any, patterns: Any, value: Any, schema: Any) -> Errors:
    for key in value if type(value) is dict else ():
        for pattern in (it for it in patterns if _matches(it, key)):
            yield from validator.descend(value[key], patterns[pattern], path=key, schema_path=pattern)


def _additional_properties(validator: Any, allowed: Any, value: Any, schema: Any) -> Errors:
    named, patterns = schema.get("properties", ()), schema.get("patternProperties", ())
    for key in value if type(value) is dict else ():
        if key not in named and not any(_matches(it, key) for it in patterns):
            yield from [ValidationError("")] if allowed is False else validator.descend(value[key], allowed, path=key)


def _multiple_of(_: Any, divisor: Any, value: Any, schema: Any) -> Errors:
    if type(value) in (int, Decimal) and _WIDE.remainder(Decimal(value), Decimal(divisor)):
        yield ValidationError("")


def _unique_items(_: Any, unique: bool, value: Any, schema: Any) -> Errors:
    if unique and type(value) is list and len(set(map(_frozen, value))) < len(value):
        yield ValidationError("")


def _frozen(value: Any) -> Hashable:
    _spend()
    if type(value) is dict:
        return frozenset((key, _frozen(it)) for key, it in value.items())
    if type(value) is list:
        return tuple(map(_frozen, value))
    return (type(value) is bool, value)
