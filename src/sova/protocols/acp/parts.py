"""ACP's messages and MIME parts, to and from Sova's. No I/O.

What only ACP has a place for travels in `metadata.acp`, and metadata for which ACP has none in `sova_metadata`.
"""

from base64 import b64decode
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct

from sova.formats.openapi import essence, is_json
from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import CallerFault, InvalidParams, SovaError
from sova.model.json import Object
from sova.protocols.acp import NAME
from sova.protocols.chat.content import shaped
from sova.protocols.chat.prose import BYTES

TEXT, JSON, USER = "text/plain", "application/json", "user"
_FOREIGN = "sova_metadata"
_KINDS = ("citation", "trajectory")
"""The SDK refuses a part whose `metadata` is of any other."""
_Role = Annotated[str, Meta(pattern=r"^(user|agent(/[a-zA-Z0-9_-]+)?)\Z")]


class Said(Struct):
    parts: list[Object]
    role: _Role = USER


class _Part(Struct):
    name: str | None = None
    content_type: str | None = None
    content: str | None = None
    content_encoding: Literal["plain", "base64"] | None = None
    content_url: str | None = None
    sova_metadata: Object | None = None


_FIELDS = frozenset(_Part.__struct_fields__)


def read_part(given: Object, fault: type[SovaError] = InvalidParams) -> Part:
    """One with no content, as a bare citation is, has empty text."""
    it = shaped(given, _Part, "a part", fault)
    own = {key: value for key, value in given.items() if key not in _FIELDS and value is not None}
    metadata = {**(it.sova_metadata or {}), NAME: own} if own else it.sova_metadata
    part = Part(media_type=it.content_type or "", filename=it.name or "", metadata=metadata or None)
    if it.content_url is not None:
        if it.content is not None:
            raise fault("a part has `content` or `content_url`, and not both")
        part.url = it.content_url
    elif it.content_encoding == "base64":
        try:
            part.raw = b64decode(it.content or "", validate=True)
        except ValueError:
            raise fault("a part's `content` is not base64, though its `content_encoding` says so") from None
    else:
        _read_plain(it.content or "", part)
    return part


def _read_plain(content: str, part: Part) -> None:
    """JSON with a name is a file, whose very bytes may matter."""
    usual = TEXT
    if part.media_type != TEXT and not part.filename and is_json(essence(part.media_type)):
        with suppress(CallerFault):
            part.data, usual = json.decode(content.encode()), JSON
    if part.data is UNSET:
        part.text = content
    if part.media_type == usual:
        part.media_type = ""


def write_part(part: Part) -> Object:
    written: Object
    if part.text is not None:
        written = {"content_type": part.media_type or TEXT, "content": part.text}
    elif part.raw is not None:
        written = {"content_type": part.media_type or BYTES, "content": part.raw, "content_encoding": "base64"}
    elif part.url is not None:
        written = {"content_type": part.media_type or BYTES, "content_url": part.url}
    else:
        media_type = part.media_type if is_json(essence(part.media_type)) else JSON
        written = {"content_type": media_type, "content": json.encode(part.data).decode()}
    if part.filename:
        written["name"] = part.filename
    if part.metadata:
        foreign = dict(part.metadata)
        if _is_own(foreign.get(NAME)):
            written |= foreign.pop(NAME)
        if foreign:
            written[_FOREIGN] = foreign
    return written


def _is_own(fields: Any) -> bool:
    if type(fields) is not dict or not fields or not _FIELDS.isdisjoint(fields):
        return False
    return "metadata" not in fields or (type(fields["metadata"]) is dict and fields["metadata"].get("kind") in _KINDS)


def write_message(role: str, parts: Sequence[Part]) -> Object:
    return {"role": role, "parts": [write_part(it) for it in parts]}


def read_input(said: Sequence[Said]) -> Message:
    """One message with all the parts. Its metadata says who said how many, unless one user said them all."""
    message = Message(parts=[read_part(part) for it in said for part in it.parts])
    if len(said) > 1 or (said and said[0].role != USER):
        message.metadata = {NAME: {"input": [{"role": it.role, "parts": len(it.parts)} for it in said]}}
    return message


class _Share(Struct):
    role: _Role
    parts: Annotated[int, Meta(ge=0)]


def write_input(message: Message) -> list[Object]:
    own = message.metadata.get(NAME) if message.metadata else None
    if type(own) is dict:
        with suppress(InvalidParams):
            shares = shaped(own.get("input"), list[_Share], "")
            ends = [0, *accumulate(it.parts for it in shares)]
            if ends[-1] == len(message.parts):
                spans = zip(shares, pairwise(ends), strict=True)
                return [write_message(it.role, message.parts[start:end]) for it, (start, end) in spans]
    return [write_message(USER, message.parts)]
