"""One part as a whole body, by its Content-Format. No I/O."""

import functools

from aiocoap.numbers import ContentFormat
from msgspec import UNSET

from sova.model.content import Part
from sova.model.errors import ContentTypeNotSupported
from sova.net.coap import bodies
from sova.net.coap.bodies import BYTES, CBOR, JSON, TEXT


@functools.cache
def _media_types() -> dict[int, str]:
    return {int(it): it.media_type for it in ContentFormat._value2member_map_.values() if _is_plain(it)}


def _is_plain(form: ContentFormat) -> bool:
    return bool(form.is_known() and form.encoding == "identity")


def read_part(body: bytes, form: int | None) -> Part:
    """With no Content-Format it is text. Raises a CallerFault."""
    if form in (None, TEXT):
        return Part(bodies.decode_text(body))
    if form in (JSON, CBOR):
        return Part(data=bodies.decode(body, form))
    if form not in _media_types():
        raise ContentTypeNotSupported(f"the Content-Format {form} is unknown; {BYTES} is for any bytes")
    return Part(raw=body, media_type=_media_types()[form])


def write_part(part: Part, structured: int) -> tuple[bytes, int]:
    """`structured` is JSON or CBOR, for data."""
    if part.text is not None:
        return part.text.encode(), TEXT
    if part.data is not UNSET:
        return bodies.encode(part.data, structured), structured
    if part.raw is None:
        raise ContentTypeNotSupported("the agent cannot take a link to a file; send the file's bytes")
    return part.raw, next((form for form, it in _media_types().items() if it == part.media_type), BYTES)
