"""XML-RPC's documents and values. The standard library does the work, once it is kept from what it does badly."""

import base64
import re
from datetime import datetime
from decimal import Decimal
from typing import Any
from xml.parsers import expat
from xmlrpc import client

from sova.plugin import Part

MAX_DOCUMENT = 1024 * 1024  # Parsing holds up the event loop.
MAX_DEPTH = 64
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Unfit(Exception):
    """What is not XML-RPC, or cannot be said in it."""


def read(document: bytes) -> tuple[str | None, list[Part]]:
    """A call's method, or None for a response, and a part for each value. A fault is raised as `client.Fault`."""
    if len(document) > MAX_DOCUMENT:
        raise Unfit(f"it is longer than {MAX_DOCUMENT} bytes")
    reader = client.Unmarshaller(use_builtin_types=True)
    reader.xml(None, None)  # type: ignore[arg-type]  # No encoding: expat has decoded the text already.
    parser = expat.ParserCreate()
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.data
    parser.StartDoctypeDeclHandler = refuse_doctype
    try:
        parser.Parse(document, True)
        values = reader.close()
    except client.Fault as fault:
        if isinstance(fault.faultCode, int) and isinstance(fault.faultString, str):
            raise
        raise Unfit("its fault is not a code and a string") from None
    except (expat.ExpatError, client.ResponseError, ArithmeticError, LookupError, TypeError, ValueError):
        raise Unfit("it is not well-formed XML-RPC") from None
    return reader.getmethodname(), [part_of(value) for value in values]


def refuse_doctype(*_: object) -> None:
    raise Unfit("it has a DOCTYPE, whose entities could expand without bound")


def write(values: tuple[Any, ...] | client.Fault, method: str | None = None) -> bytes:
    """A call of the method or, without one, a response."""
    try:
        document = client.dumps(values, method, methodresponse=method is None, allow_none=True)
    except (OverflowError, TypeError):
        raise Unfit("it has a number that is neither a 32-bit integer nor a double") from None
    if NOT_XML.search(document):
        raise Unfit("it has a character that XML forbids")
    return document.replace("\r", "&#13;").encode()  # A parser would read a bare one as a line feed.


def value_of(part: Part) -> Any:
    if part.url is not None:
        raise Unfit("it has a file by link")
    if part.text is not None:
        return part.text
    return part.data if part.raw is None else part.raw


def part_of(value: Any) -> Part:
    if isinstance(value, str):
        return Part(text=value)
    if isinstance(value, bytes):
        return Part(raw=value, media_type="application/octet-stream")
    return Part(data=as_json(value))


def as_json(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise Unfit(f"its values are nested more than {MAX_DEPTH} deep")
    match value:
        case list():
            return [as_json(item, depth + 1) for item in value]
        case dict() if not all(isinstance(name, str) for name in value):
            raise Unfit("it has a member with no name")
        case dict():
            return {name: as_json(item, depth + 1) for name, item in value.items()}
        case bytes():
            return base64.b64encode(value).decode()
        case datetime():
            return value.isoformat()
        case float() | Decimal() if not Decimal(value).is_finite():
            raise Unfit("it has a number that is not finite")
    return value
