"""What a store is taken apart into. Backups hold these, so a field's name never changes."""

from collections.abc import Generator
from typing import Annotated, Any, TypeAlias

import msgspec

FileId: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Za-z_-]{1,200}\Z")]
"""It becomes a name in the data folder."""


class Heading(msgspec.Struct, tag="heading"):
    """Comes first."""

    format: str
    made_at: float
    audit_head: bytes


class Table(msgspec.Struct, tag="table"):
    """Its rows follow, each as a list."""

    name: str
    columns: list[str]


class File(msgspec.Struct, tag="file"):
    """Its bytes follow, in blocks."""

    id: FileId


class Gone(msgspec.Struct, tag="gone"):
    """A file that has a row, and whose bytes were no longer there when their turn came."""

    id: str


class End(msgspec.Struct, tag="end"):
    rows: dict[str, int] = {}
    files: int = 0
    lost_files: int = 0
    """That the store still listed, and the data folder did not have."""
    files_elsewhere: int = 0
    """Whose bytes are in a bucket."""


Piece: TypeAlias = Heading | Table | list[Any] | File | bytes | Gone | End
Pieces: TypeAlias = Generator[Piece, None, None]
