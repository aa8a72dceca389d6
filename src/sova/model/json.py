"""JSON that survives a round trip: no integer or decimal loses a digit."""

from decimal import Decimal, InvalidOperation
from typing import Any, TypeAlias, TypeVar

import msgspec

from sova.model.errors import InvalidRequest, MalformedJson

T = TypeVar("T")
Object: TypeAlias = dict[str, Any]

MAX_REQUEST_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 128
"""Far above real documents, and far below what would exhaust the stack of any recursive reader."""
MAX_CONTAINERS = 1_000_000
"""More than 16 MiB of map coordinates has. Empty ones would take forty times their size in memory."""
_LONG = 64 * 1024
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"{['))


def _number(text: str) -> float | Decimal:
    value = float(text)
    # A double keeps any 15 digits, and `repr` is slow.
    if (len(text) <= 16 and 1e-300 < abs(value) < 1e300) or repr(value) == text:
        return value
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise ValueError("a number's exponent is out of range") from None
    if Decimal(repr(value)) == exact:
        return value
    # Without a point it would be written as an integer, which cannot be read back past 4,300 digits.
    return exact if exact.as_tuple().exponent else Decimal(f"{exact}.0")


def decoder(of: type[T]) -> msgspec.json.Decoder[T]:
    return msgspec.json.Decoder(of, float_hook=_number)


encode = msgspec.json.Encoder(decimal_format="number").encode
encode_sorted = msgspec.json.Encoder(decimal_format="number", order="deterministic").encode
decode_trusted = msgspec.json.Decoder(float_hook=_number).decode


def decode(data: bytes) -> Any:
    """Reads a document from outside. Raises MalformedJson, or InvalidRequest if it is past a limit."""
    if len(data) > _LONG:
        brackets = _count(data, b"{") + _count(data, b"[")
    else:
        brackets = data.count(b"{") + data.count(b"[") if len(data) > 2 * MAX_DEPTH else 0
    if brackets > MAX_CONTAINERS:
        _check_breadth(data)
    try:
        value = decode_trusted(data.removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedJson(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise _too_deep() from None
    if brackets > MAX_DEPTH:
        _check_depth(value)
    return value


def _count(data: bytes, bracket: bytes) -> int:
    """A long document is mostly one text or file, through which `find` is ten times as quick as `count`."""
    at = -1
    for found in range(MAX_DEPTH):
        if (at := data.find(bracket, at + 1)) < 0:
            return found
    return data.count(bracket)


def _check_breadth(data: bytes) -> None:
    """Counts the brackets outside strings, before any of them has become an object."""
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    if sum(map(len, pieces.split(b'"')[::2])) > MAX_CONTAINERS:
        raise InvalidRequest(f"the JSON holds more than {MAX_CONTAINERS:,} objects and arrays; send it as a file")


def _check_depth(value: Any) -> None:
    level = [value] if type(value) in (dict, list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) in (dict, list)
        ]
        if not level:
            return
    raise _too_deep()


def _too_deep() -> InvalidRequest:
    return InvalidRequest(f"the JSON is nested more than {MAX_DEPTH} levels deep")
