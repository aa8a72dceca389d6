"""A curated set: descriptions and catalogues in a file, or in the files of a folder."""

import asyncio
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from yarl import URL

from sova import formats
from sova.discovery.crawler import Crawler, Page
from sova.discovery.documents import reading
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.target import Target
from sova.model.errors import NotFound, Unreachable

SUFFIXES = (".json", ".jsonld", ".yaml", ".yml")


def _files(top: Path) -> list[Path]:
    """Hidden files and folders are passed over, but for `.well-known`."""
    if not top.is_dir():
        return [top]
    found: list[Path] = []
    for path in sorted(top.iterdir()):
        is_shown = not path.name.startswith(".") or path.name == ".well-known"
        is_folder = path.is_dir() and not path.is_symlink()
        if is_shown and (is_folder or (path.is_file() and path.suffix.lower() in SUFFIXES)):
            found += _files(path)
    return found


def _read(path: Path) -> reading.Reading:
    with path.open("rb") as file:
        return reading.read(Page(URL(path.as_uri()), 200, {}, file.read(formats.MAX_BYTES + 1), False))


class Files(Mechanism):
    def applies(self, target: Target) -> bool:
        path = Path(target.text)
        is_set = target.kind == "file" and not (path / "oci-layout").exists()
        return is_set and (path.suffix.lower() in SUFFIXES or not path.is_file())

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        if target.kind != "file":
            raise NotFound("this mechanism reads a file or a folder")
        gap = ""
        try:
            for path in await asyncio.to_thread(_files, Path(target.text)):
                read = await asyncio.to_thread(_read, path)
                for result in read.results:
                    yield result
                gap = gap or (f"{path.name!r}: {read.gap}" if read.gap else "")
        except OSError as error:
            gap = f"cannot read {error.filename!r}: {error.strerror}"
        if gap:
            raise Unreachable(gap)
