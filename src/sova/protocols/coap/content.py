"""One part as a whole body, by its Content-Format. No I/O."""

from aiocoap.numbers import ContentFormat
from msgspec import UNSET

from sova.model.content import Part
from sova.model.errors import ContentTypeNotSupported
from sova.net.coap import bodies
from sova.net.coap.bodies import BYTES, CBOR, JSON, TEXT


def read_part(body: bytes, form: int | None) -> Part:
    """With no Content-Format it is text. Raises a CallerFault."""
    if form in (None, TEXT):
        return Part(bodies.decode_text(body))
    if form in (JSON, CBOR):
        return Part(data=bodies.decode(body, form))
    known = ContentFormat(form)
    if not known.is_known() or known.encoding != "identity":
        raise ContentTypeNotSupported(f"the Content-Format {form} is unknown; {BYTES} is for any bytes")
    return Part(raw=body, media_type=known.media_type)


def write_part(part: Part, structured: int) -> tuple[bytes, int]:
    """`structured` is JSON or CBOR, for data."""
    if part.text is not None:
        return part.text.encode(), TEXT
    if part.data is not UNSET:
        return bodies.encode(part.data, structured), structured
    if part.raw is None:
        raise ContentTypeNotSupported("the agent cannot take a link to a file; send the file's bytes")
    try:
        return part.raw, int(ContentFormat.by_media_type(part.media_type))
    except KeyError:
        return part.raw, BYTES
