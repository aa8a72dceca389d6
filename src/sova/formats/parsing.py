"""From bytes to JSON values, for documents written in JSON or YAML."""

import re
from collections.abc import Iterator
from typing import Any

from sova.formats.reader import Unusable
from sova.model import json
from sova.model.errors import CallerFault

MAX_BYTES = 8 * 1024 * 1024
"""Twice the largest record that an OASF directory takes."""
MAX_YAML_BYTES = 512 * 1024
"""The YAML parser is pure Python, and takes a few seconds for this much."""

_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]{0,99})(\.[0-9]{1,99})?", re.IGNORECASE | re.ASCII)
_SLIPS = (
    (rb"(?m)^```", "remove the ``` lines around it"),
    (rb"(?m)^ *(//|/\*)", "JSON has no comments; remove that one"),
    (rb"(?m)(^|:)\xc2\xa0", "it has a no-break space; type a plain one"),
)
"""What copying from a page or a chat leaves, of which the parser's own words would say nothing."""


def parse(data: bytes) -> Any:
    if len(data) > MAX_BYTES:
        raise Unusable(f"the document is longer than {MAX_BYTES >> 20} MiB")
    try:
        return json.decode(data if _JSON.match(data) else _yaml_as_json(data))
    except CallerFault as error:
        problem = re.sub(r"\(byte (\d+)\)", lambda it: f"(line {_line_at(data, int(it[1]))})", str(error))
        raise Unusable(problem.replace("the body", "the document").replace("JSON is malformed: ", "")) from None


def _line_at(data: bytes, offset: int) -> int:
    return data.removeprefix(b"\xef\xbb\xbf").count(b"\n", 0, offset) + 1


def _yaml_as_json(data: bytes) -> bytes:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import MarkedYAMLError, YAMLError

    if len(data) > MAX_YAML_BYTES:
        raise Unusable(f"the document is not JSON, and YAML is read only up to {MAX_YAML_BYTES >> 10} KiB")
    try:
        return json.encode(_Yaml(YAML(typ="safe", pure=True).parse(data)).document())
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        problem = f"line {line}: {error.problem}"
        for pattern, advice in _SLIPS:
            if slip := re.search(pattern, data):
                problem = f"line {_line_at(data, slip.end())}: {advice}"
                break
        raise Unusable(f"the document is neither JSON nor YAML: {problem}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError):  # The parser asserts on an unknown `%YAML` version.
        raise Unusable("the document is neither JSON nor YAML text") from None
    except RecursionError:
        raise _too_deep() from None


def _too_deep() -> Unusable:
    return Unusable(f"the YAML is nested more than {json.MAX_DEPTH} levels deep")


class _Yaml:
    """Builds values from the parser's events. A loader would expand aliases with no limit, and invent dates."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def document(self) -> Any:
        starts = (it for it in self._events if type(it).__name__ == "DocumentStartEvent")
        values = [self._value(next(self._events), 0) for _ in starts]
        values = [it for it in values if it is not None]
        return values[0] if len(values) == 1 else values

    def _until_end(self) -> Iterator[Any]:
        while not type(event := next(self._events)).__name__.endswith("EndEvent"):
            yield event

    def _value(self, event: Any, depth: int) -> Any:
        kind, before = type(event).__name__, self._size
        if depth > json.MAX_DEPTH:
            raise _too_deep()
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                raise Unusable(f"line {event.start_mark.line + 1}: the alias names no finished anchor")
            value, size = self._anchors[event.anchor]
            self._size += size
            if self._size > MAX_BYTES:
                raise Unusable(f"the document's aliases expand to more than {MAX_BYTES >> 20} MiB")
            return value
        self._size += 4 + len(getattr(event, "value", ""))
        if kind == "ScalarEvent":
            value = _scalar(event.value) if event.style is None and event.tag is None else event.value
        elif kind == "SequenceStartEvent":
            value = [self._value(it, depth + 1) for it in self._until_end()]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _mapping(self, depth: int) -> json.Object:
        mapping: json.Object = {}
        for event in self._until_end():
            key, written = self._value(event, depth), next(self._events)
            value = self._value(written, depth)
            if key == "version" and type(value) is float:  # 1.10 is not 1.1.
                value = getattr(written, "value", value)
            if key != "<<":
                mapping[key if type(key) is str else json.encode(key).decode()] = value
                continue
            for merged in value if type(value) is list else [value]:
                for name, item in merged.items() if type(merged) is dict else ():
                    mapping.setdefault(name, item)
        return mapping


def _scalar(text: str) -> Any:
    if text in ("", "~"):
        return None
    return json.decode_trusted(text.lower()) if _LITERAL.fullmatch(text) else text
