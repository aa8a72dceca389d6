"""The JSON Schemas of skills: making them stand alone, and fit for a stricter dialect."""

from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import unquote

from sova.formats.reader import Node, clipped
from sova.model import json
from sova.model.json import Object

MAX_INLINED_BYTES = 2 * 1024 * 1024
"""References can multiply a document's size, so what they add is bounded."""
MAX_RESOLVED_BYTES = 16 * 1024 * 1024
"""The same for the references that say how to call an operation, which no call can do without."""
MAX_GROWTH = 32
"""How many times its size they may add to one schema that is written. An agent may have thousands."""
MAX_SCHEMA_DEPTH = 40

_TYPES = ("string", "number", "integer", "boolean", "object", "array", "null")
_MAPS = ("properties", "patternProperties")
_NUMBER = (int, float, Decimal)
_KINDS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("title", "description", "format", "pattern", "unit", "contentMediaType"), (str,)),
    **dict.fromkeys(("readOnly", "writeOnly", "uniqueItems", "deprecated"), (bool,)),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _NUMBER),
    "examples": (list,),
}


class Shape(NamedTuple):
    """The top level of an object, over all the branches of its schema."""

    fields: Object
    required: list[str]
    is_open: bool
    """It takes fields that it does not name."""


class References:
    """Follows `$ref` within one document. Nothing is fetched."""

    def __init__(self, document: Node, most: int = MAX_INLINED_BYTES) -> None:
        self._document, self._left = document, most
        self._resolved = 0

    @property
    def exhausted(self) -> bool:
        return self._resolved > MAX_RESOLVED_BYTES

    def resolved(self, value: Any) -> Object:
        """Follows a reference at the top only."""
        for _ in range(MAX_SCHEMA_DEPTH):
            if type(value) is not dict or type(reference := value.get("$ref")) is not str:
                return value if type(value) is dict else {}
            target = self._target(reference, too_far=self.exhausted)
            self._resolved += len(json.encode(target))
            value = target | {key: it for key, it in value.items() if key != "$ref"}
        return {}

    def branches(self, schema: Any) -> Iterator[tuple[Object, bool]]:
        """A schema and those that it is composed of, each with whether it always applies."""
        waiting, seen = [(schema, True)], set()
        while waiting:
            it, applies = waiting.pop()
            if id(it) not in seen:
                seen.add(id(it))
                yield (it := self.resolved(it)), applies
                for key in ("allOf", "anyOf", "oneOf"):
                    waiting += [(inner, applies and key == "allOf") for inner in reversed(_listed(it.get(key)))]

    def shape(self, schema: Object) -> Shape | None:
        """None if the schema is not of an object."""
        fields: Object = {}
        required, is_object, is_open = [], not schema, False
        for it, applies in self.branches(schema):
            own = it["properties"] if type(it.get("properties")) is dict else {}
            fields |= own
            required += [name for name in _listed(it.get("required")) if applies and type(name) is str]
            is_object |= bool(own) or "object" in (it.get("type"), *_listed(it.get("type")))
            is_open |= any(
                it.get(key, False) is not False
                for key in ("additionalProperties", "patternProperties", "discriminator")
            )
        sent = [name for name in dict.fromkeys(required) if not self.resolved(fields.get(name)).get("readOnly")]
        return Shape(dict.fromkeys(sent) | fields, sent, is_open or not fields) if is_object else None

    def inlined(self, value: Any, within: tuple[str, ...] = (), depth: int = 0, *, is_map: bool = False) -> Any:
        """A reference that leads outside, back into itself or past the limits becomes the schema that allows all.

        A schema that is kept keeps its own lists and maps of names, since an empty `enum` or `properties` may allow
        nothing."""
        if within:
            self._left -= 8 + (len(value) if type(value) is str else 0)
        if type(value) is list:
            return [self.inlined(it, within, depth + 1) for it in value] if depth <= MAX_SCHEMA_DEPTH else []
        if type(value) is not dict:
            return value
        if depth >= MAX_SCHEMA_DEPTH and not is_map:
            self._document.odd("", f"has a schema deeper than {MAX_SCHEMA_DEPTH} levels, and the rest was left out")
            return {}
        if within:
            self._left -= sum(map(len, value))
        reference = value.get("$ref")
        fields = {
            key: self.inlined(it, within, depth + 1, is_map=not is_map and key in _MAPS) for key, it in value.items()
        }
        if type(reference) is not str:
            return fields
        del fields["$ref"]
        target = {} if reference in within else self._target(reference, too_far=self._left < 0)
        return self.inlined(target, (*within, reference), depth + 1) | fields

    def _target(self, reference: str, *, too_far: bool) -> Object:
        if too_far:
            self._document.odd("", "has references that expand too far, and the rest were not followed")
            return {}
        target: Any = self._document.value if reference.startswith("#") else None
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if type(target) is list and key.isdecimal() and len(key) < 9:
                target = target[int(key)] if int(key) < len(target) else None
            else:
                target = target.get(key) if type(target) is dict else None
        if type(target) is not dict:
            self._document.odd("", f"has a reference that was not followed: {clipped(reference)}")
        return target if type(target) is dict else {}


def _listed(value: Any) -> list[Any]:
    return value if type(value) is list else []


def of_parameters(parameters: Iterable[Node]) -> Object | None:
    """One schema for named parameters, as OpenRPC lists them."""
    named = {name: it for it in parameters if (name := it.text("name"))}
    required = [name for name, it in named.items() if it.flag("required")]
    return of_fields({name: of_parameter(it) for name, it in named.items()}, required)


def of_parameter(parameter: Node) -> Object:
    described = {key: text for key in ("type", "description") if (text := parameter.text(key))}
    return described | (parameter.object("schema") or {})


def of_fields(properties: Object, required: list[str]) -> Object | None:
    schema: Object = {"type": "object", "properties": properties}
    return schema | ({"required": required} if required else {}) if properties else None


def is_binary(schema: Object) -> bool:
    """In the words of OpenAPI 2.0, 3.0 or 3.1."""
    media_type = schema.get("contentMediaType")
    is_opaque = type(media_type) is str and not media_type.startswith("text/") and not media_type.endswith("json")
    return "contentEncoding" not in schema and (
        is_opaque or schema.get("format") == "binary" or schema.get("type") == "file"
    )


def in_base64(schema: Object) -> Object:
    """Arguments are JSON, which has no other way to hold a file."""
    if is_binary(schema):
        return schema | {"type": "string", "contentEncoding": "base64"}
    return {key: _in_base64(it) for key, it in schema.items()}


def _in_base64(value: Any) -> Any:
    if type(value) is list:
        return [_in_base64(it) for it in value]
    return in_base64(value) if type(value) is dict else value


def portable(schema: Object, *, one_type: bool = False) -> Object:
    """Valid in JSON Schema 2020-12 and, with `one_type`, in WoT. Keywords in an older or wrong form are dropped."""
    most = min(MAX_GROWTH * len(json.encode(schema)), MAX_INLINED_BYTES)
    return _portable(References(Node(schema), most).inlined(schema), one_type)


def _portable(schema: Any, one_type: bool) -> Object:
    kept: Object = {}
    for key, value in schema.items() if type(schema) is dict else ():
        if key in _MAPS:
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
