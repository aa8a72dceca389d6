"""The input of a run, and the content of its messages as parts."""

from base64 import b64encode
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from sova.model.content import Part
from sova.model.json import Object
from sova.protocols.chat.content import inline_file, linked_file, shaped
from sova.protocols.chat.prose import BYTES, is_file, plain

_Id = Annotated[str, Meta(min_length=1)]
_MEDIA = ("image", "audio", "video")


class Said(Struct):
    id: str
    role: str
    content: str | list[Object] | Object | None = None


class Context(Struct):
    description: str
    value: str


class Resume(Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunInput(Struct, rename="camel"):
    """The fields that Sova reads."""

    thread_id: _Id
    run_id: _Id
    messages: list[Said]
    tools: list[Object] | None = None
    context: list[Context] | None = None
    resume: list[Resume] | None = None


class _Source(Struct, rename="camel"):
    type: Literal["data", "url", "file"]
    value: str
    mime_type: str | None = None


class _Text(Struct):
    text: str


class _Media(Struct):
    type: Literal["image", "audio", "video", "document"]
    source: _Source
    metadata: Any = None


def read_content(content: str | list[Object] | Object | None) -> list[Part]:
    if isinstance(content, list):
        return list(map(_read_part, content))
    return [] if content is None else [as_part(content)]


def as_part(value: Any) -> Part:
    return Part(value) if type(value) is str else Part(data=value)


def _read_part(item: Object) -> Part:
    if item.get("type") == "text":
        return Part(shaped(item, _Text, "a text part").text)
    media = shaped(item, _Media, "a content part")
    source, name = media.source, media.metadata.get("filename") if type(media.metadata) is dict else None
    if source.type == "file":  # A provider's handle, which nobody else may read.
        return Part(data=item)
    media_type = source.mime_type or (f"{media.type}/*" if media.type in _MEDIA else "")
    read = inline_file if source.type == "data" else linked_file
    return read(source.value, media_type, name if type(name) is str else "")


def write_content(parts: list[Part]) -> str | list[Object]:
    """Data goes as JSON text, because an agent may skip a document in silence."""
    if len(parts) == 1 and not is_file(parts[0]):
        return plain(parts[0])
    return [_write_file(it) if is_file(it) else {"type": "text", "text": plain(it)} for it in parts]


def _write_file(part: Part) -> Object:
    kind = part.media_type.partition("/")[0]
    if part.raw is None:
        source = {"type": "url", "value": part.url, **({"mimeType": part.media_type} if part.media_type else {})}
    else:
        source = {"type": "data", "value": b64encode(part.raw).decode(), "mimeType": part.media_type or BYTES}
    named = {"metadata": {"filename": part.filename}} if part.filename else {}
    return {"type": kind if kind in _MEDIA else "document", "source": source, **named}
