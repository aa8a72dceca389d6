"""A chat request, and the content of its messages as parts."""

from base64 import b64encode
from typing import Annotated, Any

from msgspec import Meta, Struct

from sova.model.content import Part
from sova.model.errors import ContentTypeNotSupported
from sova.model.json import Object
from sova.protocols.chat.content import inline_file, linked_file, shaped
from sova.protocols.chat.prose import BYTES, data_url, plain

_AUDIO_TYPES = {"wav": "audio/wav", "mp3": "audio/mpeg"}
_AUDIO_FORMATS = {"audio/x-wav": "wav", "audio/mp3": "mp3"} | {it: name for name, it in _AUDIO_TYPES.items()}


class _Said(Struct):
    role: str
    content: str | list[Object] | None = None


class ChatRequest(Struct):
    """The fields that Sova reads."""

    messages: Annotated[list[_Said], Meta(min_length=1)]
    model: str = ""
    stream: bool | None = None
    n: int | None = None
    metadata: Object | None = None
    response_format: Object | None = None
    tool_choice: str | Object | None = None

    @property
    def wants_json(self) -> bool:
        return self.response_format is not None and self.response_format.get("type", "text") != "text"


class _Text(Struct, tag="text"):
    text: str


class _Refusal(Struct, tag="refusal"):
    refusal: str


class _Link(Struct):
    url: str


class _Image(Struct, tag="image_url"):
    image_url: _Link | str


class _Sound(Struct):
    data: str
    format: str


class _Audio(Struct, tag="input_audio"):
    input_audio: _Sound


class _Upload(Struct):
    file_data: str | None = None
    filename: str | None = None


class _File(Struct, tag="file"):
    file: _Upload


_Content = _Text | _Refusal | _Image | _Audio | _File


def read_content(content: Any) -> list[Part]:
    if type(content) is str:
        return [Part(content)]
    return list(map(_read_part, shaped(content or [], list[_Content], "a message's `content`")))


def _read_part(item: _Content) -> Part:
    match item:
        case _Text(text) | _Refusal(text):
            return Part(text)
        case _Image(link):
            return linked_file(link.url if isinstance(link, _Link) else link, "image/*")
        case _Audio(sound):
            return inline_file(sound.data, _AUDIO_TYPES.get(sound.format, f"audio/{sound.format}"))
        case _File(upload):
            if upload.file_data is None:
                raise ContentTypeNotSupported("Sova keeps no uploads for a `file_id` to name; send `file_data`")
            read = linked_file if upload.file_data.startswith("data:") else inline_file
            return read(upload.file_data, BYTES, upload.filename or "")


def write_content(parts: list[Part]) -> str | list[Object]:
    """Text alone is a string, which every server takes."""
    content = list(map(_write_part, parts))
    return content[0]["text"] if len(content) == 1 and "text" in content[0] else content


def _write_part(part: Part) -> Object:
    if part.media_type.startswith("image/") and (part.raw is not None or part.url):
        return {"type": "image_url", "image_url": {"url": part.url or data_url(part)}}
    if part.raw is None:
        return {"type": "text", "text": plain(part)}
    if audio_format := _AUDIO_FORMATS.get(part.media_type):
        return {"type": "input_audio", "input_audio": {"data": b64encode(part.raw).decode(), "format": audio_format}}
    return {"type": "file", "file": {"file_data": data_url(part), "filename": part.filename or "file"}}
