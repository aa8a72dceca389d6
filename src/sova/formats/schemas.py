"""The JSON Schemas of skills: making them stand alone, and fit for a stricter dialect."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from sova.formats.reader import Node, clipped
from sova.model import json
from sova.model.json import Object

MAX_INLINED_BYTES = 2 * 1024 * 1024
"""References can multiply a document's size, so what they add is bounded."""
MAX_SCHEMA_DEPTH = 40

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_NUMBER = (int, float, Decimal)
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "unit", "contentMediaType"), (str,)),
    **dict.fromkeys(("readOnly", "writeOnly", "uniqueItems", "deprecated"), (bool,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _NUMBER),
    "examples": (list,),
}


class References:
    """Follows `$ref` within one document. Nothing is fetched."""

    def __init__(self, document: Node) -> None:
        self._document, self._left = document, MAX_INLINED_BYTES

    def inlined(self, value: Any, within: tuple[str, ...] = (), depth: int = 0) -> Any:
        """A reference that leads outside, back into itself or past the limits becomes the schema that allows all."""
        if within:
            self._left -= 8 + (len(value) if type(value) is str else 0)
        if type(value) is list:
            return [self.inlined(it, within, depth + 1) for it in value] if depth < MAX_SCHEMA_DEPTH else []
        if type(value) is not dict:
            return value
        if depth >= MAX_SCHEMA_DEPTH:
            return {}
        if within:
            self._left -= sum(map(len, value))
        reference = value.get("$ref")
        fields = {key: self.inlined(it, within, depth + 1) for key, it in value.items()}
        if type(reference) is not str:
            return fields
        del fields["$ref"]
        target = {} if reference in within else self._target(reference)
        return self.inlined(target, (*within, reference), depth + 1) | fields

    def _target(self, reference: str) -> Object:
        if self._left < 0:
            self._document.odd("", "has references that expand too far, and the rest were not followed")
            return {}
        target: Any = self._document.value if reference.startswith("#") else None
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(key) if type(target) is dict else None
        if type(target) is not dict:
            self._document.odd("", f"has a reference that was not followed: {clipped(reference)}")
        return target if type(target) is dict else {}


def of_parameters(parameters: Iterable[Node], body: Object | None = None) -> Object | None:
    """One schema for named parameters, as OpenAPI, OpenRPC and agents.json list them, and a request's body."""
    properties: Object = {}
    required = []
    for it in parameters:
        if name := it.text("name"):
            described = {key: text for key in ("type", "description") if (text := it.text(key))}
            properties[name] = described | (it.object("schema") or {})
            required += [name] if it.flag("required") else []
    if not properties:
        return body
    schema = {"type": "object", "properties": properties | ({"body": body} if body else {})}
    return schema | ({"required": required} if required else {})


def portable(schema: Object, *, one_type: bool = False) -> Object:
    """Valid in JSON Schema 2020-12 and, with `one_type`, in WoT. Keywords in an older or wrong form are dropped."""
    return _portable(References(Node(schema)).inlined(schema), one_type)


def _portable(schema: Any, one_type: bool) -> Object:
    kept: Object = {}
    for key, value in schema.items() if type(schema) is dict else ():
        if key in ("properties", "patternProperties"):
            if type(value) is dict:
                kept[key] = {name: _portable(it, one_type) for name, it in value.items()}
        elif key in ("oneOf", "anyOf", "allOf"):
            if type(value) is list and value:
                kept[key] = [_portable(it, one_type) for it in value]
        elif key in ("items", "not", "additionalProperties") and type(value) is dict:
            kept[key] = _portable(value, one_type)
        elif _is_sound(key, value, one_type):
            kept[key] = value
    return kept


def _is_sound(key: str, value: Any, one_type: bool) -> bool:
    if key in ("type", "required", "enum") and type(value) is list:
        is_set = len(set(map(json.encode_sorted, value))) == len(value) > 0
        if key == "type":
            return is_set and not one_type and all(it in _TYPES for it in value)
        return is_set and (key == "enum" or all(type(it) is str for it in value))
    if key == "type":
        return value in _TYPES
    if key in ("minItems", "maxItems", "minLength", "maxLength"):
        return type(value) is int and value >= 0
    if key == "multipleOf":
        return type(value) in _NUMBER and value > 0
    if key == "additionalProperties":
        return type(value) is bool
    if key in _KINDS:
        return type(value) in _KINDS[key]
    return key not in ("required", "enum", "items", "not", "definitions") and not key.startswith("$")
