"""Python values as parts, and parts as Python values."""

import itertools
import mimetypes
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec import UNSET

from sova.model import json
from sova.model.content import Part
from sova.model.errors import SovaError
from sova.protocols.python.models import write_model

_ANY_BYTES = "application/octet-stream"
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=write_model).encode


@dataclass(frozen=True, slots=True)
class File:
    content: bytes = field(repr=False)
    name: str = ""
    media_type: str = ""
    """If it is left out, it is guessed from the name when the file is sent."""

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        return cls(Path(path).read_bytes(), os.fsencode(Path(path).name).decode(errors="replace"))

    @classmethod
    def of(cls, chunks: Sequence[Part]) -> Self:
        return cls(b"".join(it.raw or b"" for it in chunks), chunks[0].filename, chunks[0].media_type)

    def as_part(self) -> Part:
        media_type = self.media_type or mimetypes.guess_type(self.name)[0] or _ANY_BYTES
        return Part(raw=self.content, filename=self.name, media_type=media_type)

    def save(self, folder: str | os.PathLike[str] = ".") -> Path:
        """Writes it into the folder. It never overwrites: a name that is taken gets a number."""
        folder, name = Path(folder), self._safe_name()
        for number in itertools.count(1):
            path = folder / (name if number == 1 else f"{name.stem}-{number}{name.suffix}")
            try:
                if not folder.is_dir():
                    folder.mkdir(parents=True)
                with path.open("xb") as file:
                    file.write(self.content)
                return path
            except OSError as error:
                if not (isinstance(error, FileExistsError) and folder.is_dir()):
                    raise SovaError(f"cannot save {path}: {error.strerror}") from None
        raise AssertionError

    def _safe_name(self) -> Path:
        """Whoever sent it chooses no folder, and makes no hidden file."""
        name = re.sub(r"[^\w .+=@,()-]", "_", re.split(r"[/\\]", self.name)[-1])[-60:].lstrip(". -")
        return Path(name or "file" + (mimetypes.guess_extension(self.media_type) or ".bin"))


class Content:
    """Parts, read by kind."""

    @property
    def parts(self) -> list[Part]:
        raise NotImplementedError

    @property
    def text(self) -> str:
        return text_of(self.parts)

    @property
    def data(self) -> Any:
        """The value of the last data part, or None."""
        return next((it.data for it in reversed(self.parts) if it.data is not UNSET), None)

    @property
    def files(self) -> list[File]:
        return [File.of([it]) for it in self.parts if it.raw is not None]

    @property
    def urls(self) -> list[str]:
        """Files that were given by address. `Client.download` saves those that Sova keeps."""
        return [it.url for it in self.parts if it.url is not None]


def text_of(parts: Iterable[Part], between: str = "\n") -> str:
    return between.join(it.text for it in parts if it.text is not None)


def chunks_by_file(parts: Iterable[Part]) -> list[list[Part]]:
    """A2A does not mark a file's chunks. They are taken to be parts in a row with no other name or type."""
    files: list[list[Part]] = []
    for part in (it for it in parts if it.raw is not None):
        first = files[-1][0] if files else None
        if first and part.filename in ("", first.filename) and part.media_type in ("", first.media_type):
            files[-1].append(part)
        else:
            files.append([part])
    return files


def parts_of(value: object) -> list[Part]:
    """Raises TypeError for what JSON cannot hold. A list is data, unless it has a file or a part in it."""
    if value is None:
        return []
    if isinstance(value, str):
        return [Part(text=str.__str__(value))]  # The encoder takes no subclass.
    if isinstance(value, bytes | bytearray | memoryview):
        return [File(bytes(value)).as_part()]
    if isinstance(value, File | os.PathLike):
        return [(value if isinstance(value, File) else File.read(value)).as_part()]
    if isinstance(value, Part):
        return [value]
    if isinstance(value, list | tuple) and any(isinstance(it, bytes | File | os.PathLike | Part) for it in value):
        return [part for it in value for part in parts_of(it)]
    return [data_part(value)]


def data_part(value: object) -> Part:
    """It holds a copy in JSON's own types, so a later change to the value changes nothing."""
    return Part(data=json.decode(_encode(value)))
