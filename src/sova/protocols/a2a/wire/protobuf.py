"""Between ProtoJSON and protobuf messages, for gRPC.

Protobuf has no room for unknown fields, holds every number in `data` and `metadata` as a double, and limits
nesting. What does not fit is moved or rewritten, and the nearest `metadata` says so.
"""

import functools
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

import msgspec
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.types import a2a_pb2
from google.protobuf import json_format, message_factory
from google.protobuf.message import DecodeError, Message
from google.protobuf.struct_pb2 import Struct
from google.protobuf.timestamp_pb2 import Timestamp

from sova.model import json
from sova.model.json import Object
from sova.protocols.a2a.wire import V03_PROTO, V10, Dialect
from sova.protocols.a2a.wire.operation import Operation
from sova.protocols.a2a.wire.shape import UNKNOWN, Malformed, annotate

AS_TEXT = "sova.asText"
"""The metadata key that lists the paths of values which were written as strings of JSON."""
MAX_NESTING = 28
"""A level of JSON takes three of the hundred that protobuf parsers allow."""
MAX_EXACT = 2**53
_FREE_FORM = ("google.protobuf.Struct", "google.protobuf.Value")


class Method(NamedTuple):
    dialect: Dialect
    operation: Operation
    path: str
    request: type[Message]
    response: type[Message]


def _methods(dialect: Dialect, module: Any) -> dict[Operation, Method]:
    service = module.DESCRIPTOR.services_by_name["A2AService"]
    methods = {}
    for operation, name in dialect.methods.items():
        method = service.methods_by_name[name]
        request, response = map(message_factory.GetMessageClass, (method.input_type, method.output_type))
        methods[operation] = Method(dialect, operation, f"/{service.full_name}/{name}", request, response)
    return methods


METHODS = {V10: _methods(V10, a2a_pb2), V03_PROTO: _methods(V03_PROTO, a2a_v0_3_pb2)}


def decode(data: bytes, kind: type[Message]) -> Object:
    try:
        source: Object = _with_integers(json_format.MessageToDict(kind.FromString(data)))
    except (DecodeError, ValueError, json_format.Error) as error:
        raise Malformed(f"is not a valid {kind.DESCRIPTOR.name}: {error}", "the message") from None
    return source


def encode(source: Object, kind: type[Message]) -> bytes:
    fitted = fit(source, kind, doubles=True)
    if kind.DESCRIPTOR.name == "AgentCard":  # It has maps, and whatever its agent wrote in them.
        return json_format.ParseDict(
            msgspec.to_builtins(fitted), kind(), ignore_unknown_fields=True
        ).SerializeToString()
    return kind(**_arguments(fitted, kind.DESCRIPTOR)).SerializeToString()


@functools.cache
def _fields_of(descriptor: Any) -> dict[str, tuple[str, Any]]:
    """By JSON name: each field's own name, and the type of its messages if it holds any that are not a map's."""
    return {
        it.json_name: (it.name, None if it.message_type and it.message_type.GetOptions().map_entry else it.message_type)
        for it in descriptor.fields
    }


def _arguments(value: Any, descriptor: Any) -> Any:
    """For a message's constructor, which is several times as fast as `ParseDict`, and needs no base64."""
    if (make := _WELL_KNOWN.get(descriptor.full_name)) is not None:
        return make(value)
    if type(value) is list:
        return [_arguments(it, descriptor) for it in value]
    fields, arguments = _fields_of(descriptor), {}
    for key, it in value.items():
        name, inner = fields[key]
        arguments[name] = it if inner is None else _arguments(it, inner)
    return arguments


def _struct(value: Object) -> Struct:
    made = Struct()
    made.update(value)
    return made


def _timestamp(value: datetime) -> Timestamp:
    made = Timestamp()
    made.FromDatetime(value)
    return made


_WELL_KNOWN: dict[str, Callable[[Any], Message]] = {
    "google.protobuf.Struct": _struct,
    "google.protobuf.Value": lambda value: _struct({"": value}).fields[""],
    "google.protobuf.Timestamp": _timestamp,
}


def fit(source: Object, kind: type[Message], *, doubles: bool = False) -> Object:
    """The same object, in a form that a strict ProtoJSON parser accepts and, with `doubles`, keeps exact."""
    return _Fitter(doubles).message(source, kind.DESCRIPTOR, "")


class _Fitter:
    def __init__(self, doubles: bool) -> None:
        self._doubles = doubles
        self._unknown: Object = {}
        self._as_text: list[str] = []

    def message(self, source: Object, descriptor: Any, path: str) -> Object:
        if "metadata" not in _fields_of(descriptor):
            return self._fields(source, descriptor, path)
        inner = _Fitter(self._doubles)
        target = inner._fields(source, descriptor, "")
        for key, note in ((UNKNOWN, inner._unknown), (AS_TEXT, inner._as_text)):
            if note:
                annotate(target, key, note)
        return target

    def _fields(self, source: Object, descriptor: Any, path: str) -> Object:
        fields, target = _fields_of(descriptor), {}
        for key, value in source.items():
            if key in fields:
                inner = fields[key][1]
                target[key] = value if inner is None else self._value(value, inner, path + key)
            else:
                self._unknown[path + key] = self._free(value, path + key, 2)
        return target

    def _value(self, value: Any, descriptor: Any, path: str) -> Any:
        if descriptor.full_name in _FREE_FORM:
            return self._free(value, path, 0)
        if type(value) is list:
            return [self._value(item, descriptor, f"{path}.{at}") for at, item in enumerate(value)]
        return self.message(value, descriptor, f"{path}.") if type(value) is dict else value

    def _free(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if (
            not self._doubles
            or value is None
            or kind in (str, float, bool)
            or (kind is int and abs(value) <= MAX_EXACT)
        ):
            return value
        if kind is Decimal and Decimal(repr(float(value))) == value:  # CBOR gives these even for 0.5.
            return float(value)
        if kind is dict and depth < MAX_NESTING:
            return {key: self._free(item, f"{path}.{key}", depth + 1) for key, item in value.items()}
        if kind is list and depth < MAX_NESTING:
            return [self._free(item, f"{path}.{at}", depth + 1) for at, item in enumerate(value)]
        self._as_text.append(path)
        return json.encode(value).decode()


def _with_integers(value: Any) -> Any:
    """A double does not remember that it was 3 and not 3.0, and agents that expect 3 are the more common."""
    if type(value) is dict:
        return {key: _with_integers(item) for key, item in value.items()}
    if type(value) is list:
        return [_with_integers(item) for item in value]
    return int(value) if type(value) is float and value.is_integer() and abs(value) <= MAX_EXACT else value
