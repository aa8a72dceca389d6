"""JSON and CBOR bodies, as the same values. CBOR can hold bytes as well, which JSON writes in base64."""

import base64
import functools
import io
import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NoReturn

from sova.model import json
from sova.model.errors import ContentTypeNotSupported, InvalidRequest

TEXT, LINKS, BYTES, JSON, CBOR = 0, 40, 42, 50, 60
"""Content-Formats."""
MAX_ITEMS = json.MAX_CONTAINERS
MAX_NUMBER_BYTES = 1780
"""Python will not write an integer of more than 4,300 digits."""
_OTHER_TAGS = (0, 1, 5, 25, 28, 29, 30, 35, 36, 37, 52, 54, 100, 256, 258, 260, 261, 1004, 43000)
"""Those that cbor2 would make objects of, some at a great cost."""
_PLAIN = frozenset({str, int, bool, type(None)})


def encode(value: Any, form: int) -> bytes:
    if form != CBOR:
        return json.encode(value)
    import cbor2

    return cbor2.dumps(value)


def decode(body: bytes, form: int | None, *, keep_bytes: bool = False) -> Any:
    """A value that JSON can hold, so byte strings become base64 unless they are kept. Raises a CallerFault."""
    if form == JSON:
        return json.decode(body)
    if form != CBOR:
        raise ContentTypeNotSupported(f"set the Content-Format to {JSON} for JSON or {CBOR} for CBOR")
    value = _plain(_read_cbor(body), bytes)
    return value if keep_bytes else without_bytes(value)


def decode_text(body: bytes) -> str:
    try:
        return body.decode()
    except UnicodeDecodeError:
        raise InvalidRequest(f"the text is not UTF-8; send bytes with the Content-Format {BYTES}") from None


def without_bytes(value: Any) -> Any:
    return _plain(value, lambda it: base64.b64encode(it).decode())


def _read_cbor(body: bytes) -> Any:
    import cbor2

    if len(body) > MAX_ITEMS:
        _check_breadth(body)
    stream = io.BytesIO(body)
    try:
        value = cbor2.load(
            stream,
            semantic_decoders=_tags(),
            max_depth=json.MAX_DEPTH,
            allow_duplicate_keys=False,
            strict_hashable_types=True,
        )
    except cbor2.CBORDecodeError as error:
        raise InvalidRequest(f"the body is not CBOR that JSON could hold: {str(error)[:100]}") from None
    if stream.read(1):
        raise InvalidRequest("the body goes on after its CBOR value")
    return value


def _check_breadth(body: bytes) -> None:
    """Steps from one item's head to the next (RFC 8949, section 3), before any has become an object."""
    at = 0
    for _ in range(MAX_ITEMS + 1):
        if at >= len(body):
            return
        major, info = divmod(body[at], 32)
        width = 1 << (info - 24) if 24 <= info < 28 else 0
        if major in (2, 3) and info < 28:
            at += int.from_bytes(body[at + 1 : at + 1 + width]) if width else info
        at += 1 + width
    raise InvalidRequest(f"the CBOR holds more than {MAX_ITEMS:,} items; send it as a file")


@functools.cache
def _tags() -> dict[int, Any]:
    def refuse(*_: object) -> NoReturn:
        raise ValueError("this tag has no JSON form")

    def large(digits: object, _: bool) -> int:
        if type(digits) is not bytes or len(digits) > MAX_NUMBER_BYTES:
            raise ValueError("this is no number, or too long a one")
        return int.from_bytes(digits)

    return {**dict.fromkeys(_OTHER_TAGS, refuse), 2: large, 3: lambda digits, it: -1 - large(digits, it)}


def _plain(value: Any, on_bytes: Callable[[bytes], Any]) -> Any:
    kind = type(value)
    if kind in _PLAIN or (kind is float and math.isfinite(value)) or (kind is Decimal and value.is_finite()):
        return value
    if kind is bytes:
        return on_bytes(value)
    if kind is list:
        return [_plain(it, on_bytes) for it in value]
    if kind is dict and all(type(key) is str for key in value):
        return {key: _plain(it, on_bytes) for key, it in value.items()}
    raise InvalidRequest("the CBOR holds what JSON cannot: a tag, undefined, NaN, infinity or a key that is not text")
