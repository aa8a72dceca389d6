"""Values as bodies. UNSET is the value of an empty one, since null is a value too."""

from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import UNSET

from sova.formats.openapi import essence, is_json, is_text
from sova.model import json
from sova.model.content import Part
from sova.model.errors import ContentTypeNotSupported, InvalidParams
from sova.net.coap import bodies
from sova.protocols.talk import value_of

JSON, CBOR = "application/json", "application/cbor"
_FORMATS = {
    "text/plain": 0,
    "image/gif": 21,
    "image/jpeg": 22,
    "image/png": 23,
    "application/xml": 41,
    "application/octet-stream": 42,
    JSON: 50,
    CBOR: 60,
    "application/senml+json": 110,
    "application/senml+cbor": 112,
    "application/td+json": 432,
}
"""CoAP's numbers for media types."""


class Content(NamedTuple):
    body: bytes = b""
    media_type: str = JSON

    def part(self) -> Part | None:
        """Raises a CallerFault. Text that is not UTF-8 is passed on as bytes."""
        media_type = essence(self.media_type)
        if not self.body:
            return None
        if is_json(media_type):
            return Part(data=json.decode(self.body))
        if is_cbor(media_type):
            return Part(data=bodies.decode(self.body, bodies.CBOR))
        if is_text(media_type):
            with suppress(UnicodeError):
                return Part(self.body.decode(), media_type=media_type)
        return Part(raw=self.body, media_type=media_type)

    def value(self) -> Any:
        """Of a consumer's request. `curl -d` sends JSON under a form's type."""
        media_type = essence(self.media_type)
        part = (self if media_type not in ("", "application/x-www-form-urlencoded") else Content(self.body)).part()
        if part and part.raw is not None:
            raise ContentTypeNotSupported(f"the body must be JSON, CBOR or text, not {media_type[:100]}")
        return value_of(part)


def is_cbor(media_type: str) -> bool:
    return media_type.endswith(("/cbor", "+cbor"))


def written(value: Any, media_type: str) -> Content:
    """Bytes are base64 in JSON. Raises InvalidParams if the media type cannot hold the value."""
    plain = essence(media_type)
    if value is UNSET:
        return Content(b"", media_type)
    if is_json(plain):
        return Content(json.encode(value), media_type)
    if is_cbor(plain):
        return Content(bodies.encode(value, bodies.CBOR), media_type)
    if type(value) is bytes:
        return Content(value, media_type)
    if not is_text(plain):
        raise InvalidParams(f"the thing takes {plain[:100]} here, so send a file")
    return Content(value.encode() if type(value) is str else json.encode(value), media_type)


def answering(accepted: str, sent: str) -> str:
    """The media type for an answer: the one asked for, or else that of the request."""
    if "cbor" in accepted and ("json" not in accepted or accepted.index("cbor") < accepted.index("json")):
        return CBOR
    return CBOR if "cbor" in sent and "json" not in accepted else JSON


def content_format(media_type: str) -> int | None:
    return _FORMATS.get(essence(media_type))


def media_type_of(form: int) -> str:
    return next((name for name, it in _FORMATS.items() if it == form), "application/octet-stream")
