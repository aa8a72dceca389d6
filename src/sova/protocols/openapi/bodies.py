"""A value as a request's body: JSON, a form, multipart, text or bytes. A file is a Part, or base64 text."""

import base64
import re
import secrets
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from msgspec import UNSET

from sova.formats import schemas
from sova.formats.openapi import FORM, MULTIPART, Body, Parameter, essence
from sova.formats.reader import clipped
from sova.model import json
from sova.model.content import Part
from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.protocols.openapi.styles import Style, as_text

_BYTES = "application/octet-stream"
_MEDIA_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+( *;[ -~]*)?", re.ASCII)
_QUOTED = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "\\\\"})


@dataclass(slots=True)
class Writer:
    kind: str
    media_types: Sequence[str]
    styles: dict[str, Style] = field(default_factory=dict)
    """Of the fields that declare one. Any other field that holds an object is sent as JSON."""
    part_types: dict[str, str] = field(default_factory=dict)
    files: dict[str, bool] = field(default_factory=dict)
    """The fields that hold files, and whether each takes several."""

    @classmethod
    def of_body(cls, body: Body, references: schemas.References) -> Self:
        writer = cls(body.kind, body.media_types)
        for name, it in body.encoding.members():
            writer.part_types[name] = it.text("contentType").partition(",")[0]
            if it.has("style", "explode", "allowReserved"):
                writer.styles[name] = Style.declared(name, "query", it)
        if body.kind == "multipart" and body.shape:
            writer._find_files(body.shape.fields, references)
        return writer

    @classmethod
    def of_fields(cls, fields: Sequence[Parameter], consumed: Sequence[str], references: schemas.References) -> Self:
        """For the `formData` of OpenAPI 2.0."""
        styles = {it.name: Style.declared(it.name, "query", it.declared, is_swagger=True) for it in fields}
        writer, kinds = cls("form", [FORM], styles), set(map(essence, consumed))
        writer._find_files({it.name: it.declared.value for it in fields}, references)
        if writer.files or (MULTIPART in kinds and FORM not in kinds):
            writer.kind = "multipart"
        return writer

    def _find_files(self, fields: Object, references: schemas.References) -> None:
        for name, schema in fields.items():
            for it, _ in references.branches(schema):
                if schemas.is_binary(it) or schemas.is_binary(references.resolved(it.get("items"))):
                    self.files[name] = "items" in it

    def with_files(self, value: Any, files: Sequence[Part]) -> Any:
        """The message's own files fill the places that its arguments left empty, in order."""
        left = list(files)
        if self.kind in ("binary", "text") and value is UNSET:
            value = left.pop(0)
        elif self.files and (value is UNSET or type(value) is dict):
            value = dict(value or {})
            for name, several in self.files.items():
                if left and value.get(name) is None:
                    value[name], left = (left, []) if several else (left[0], left[1:])
        if left:
            raise InvalidParams("the message has more files than the operation has places for")
        return value

    def write(self, value: Any) -> tuple[str, bytes]:
        """The media type, and the bytes."""
        if self.kind == "json":
            return _usable(self.media_types[0], "application/json"), json.encode(value)
        if self.kind in ("binary", "text"):
            return self._whole(value)
        if type(value) is not dict:
            raise InvalidParams("the body is a form, so it must be an object")
        fields = {name: it for name, it in value.items() if it is not None}
        if self.kind == "form":
            pairs = (pair for name, it in fields.items() for pair in self._style(name).pairs(self._flat(name, it)))
            return FORM, "&".join(map("=".join, pairs)).encode()
        boundary = secrets.token_hex(16).encode()
        parts = (b"--%b\r\n%b\r\n" % (boundary, part) for name, it in fields.items() for part in self._parts(name, it))
        return f"{MULTIPART}; boundary={boundary.decode()}", b"".join([*parts, b"--%b--\r\n" % boundary])

    def _whole(self, value: Any) -> tuple[str, bytes]:
        declared = self.media_types[0]
        if self.kind == "text" and type(value) is not Part:
            if type(value) is not str:
                raise InvalidParams(f"the body is {clipped(declared)}, so it must be text")
            named = _usable(essence(declared), "text/plain")
            return named if value.isascii() else f"{named}; charset=utf-8", value.encode()
        file = _file("body", value)
        is_taken = any("*" in it or essence(it) == essence(file.media_type) for it in self.media_types)
        return _usable(file.media_type if is_taken else "", _usable(declared, _BYTES)), file.raw or b""

    def _style(self, name: str) -> Style:
        return self.styles.get(name) or Style(name)

    def _flat(self, name: str, value: Any) -> Any:
        if name in self.styles:
            return value
        return [as_text(it) for it in value] if type(value) is list else as_text(value)

    def _parts(self, name: str, value: Any) -> Iterator[bytes]:
        declared = self.part_types.get(name, "")
        if name in self.styles and name not in self.files:
            yield from (_part(key, "", it.encode()) for key, it in self.styles[name].pairs(value, str))
            return
        for it in value if type(value) is list else [value]:
            if name in self.files:
                file = _file(name, it)
                media_type = _usable(file.media_type, _usable(declared, _BYTES))
                yield _part(name, media_type, file.raw or b"", file.filename or name)
            else:
                implied = "application/json" if type(it) in (dict, list) else ""
                yield _part(name, _usable(declared, implied), as_text(it).encode())


def _usable(media_type: str, otherwise: str) -> str:
    return media_type if _MEDIA_TYPE.fullmatch(media_type) else otherwise


def _file(name: str, value: Any) -> Part:
    try:
        return value if type(value) is Part else Part(raw=base64.b64decode(value, validate=True))
    except (TypeError, ValueError):
        raise InvalidParams(f"{clipped(name)!r} is a file; give it in base64, or as a part of the message") from None


def _part(name: str, media_type: str, content: bytes, filename: str = "") -> bytes:
    head = f'Content-Disposition: form-data; name="{name.translate(_QUOTED)}"'
    head += f'; filename="{filename.translate(_QUOTED)}"' if filename else ""
    head += f"\r\nContent-Type: {media_type}" if media_type else ""
    return b"%b\r\n\r\n%b" % (head.encode(), content)
