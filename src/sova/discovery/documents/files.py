"""A curated set: descriptions and catalogues in a file, or in the files of a folder."""

import asyncio
import hashlib
from collections.abc import AsyncGenerator, Hashable
from functools import partial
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


def _content(path: Path) -> tuple[bytes, bytes]:
    """With its digest."""
    with path.open("rb") as file:
        return (data := file.read(formats.MAX_BYTES + 1)), hashlib.sha256(data).digest()


async def _marks(top: Path, _: Crawler) -> Hashable:
    try:
        return await asyncio.to_thread(lambda: tuple((it, _content(it)[1]) for it in _files(top)))
    except OSError:
        return None


class Files(Mechanism):
    steady = True

    def applies(self, target: Target) -> bool:
        path = Path(target.text)
        is_set = target.kind == "file" and not (path / "oci-layout").exists()
        return is_set and (path.suffix.lower() in SUFFIXES or not path.is_file())

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        if target.kind != "file":
            raise NotFound("this mechanism reads a file or a folder")
        top, gap, marks = Path(target.text), "", []
        try:
            for path in await asyncio.to_thread(_files, top):
                try:
                    data, mark = await asyncio.to_thread(_content, path)
                except OSError as error:  # It must not hide the files after it.
                    gap = gap or f"cannot read {error.filename!r}: {error.strerror}"
                    continue
                marks.append((path, mark))
                read = await asyncio.to_thread(reading.read, Page(URL(path.as_uri()), 200, {}, data, False))
                for result in read.results:
                    yield result
                gap = gap or (f"{path.name!r}: {read.gap}" if read.gap else "")
        except OSError as error:
            gap = f"cannot read {error.filename!r}: {error.strerror}"
        finally:
            if crawler.witness is not None:
                crawler.witness.note(partial(_marks, top), tuple(marks))
        if gap:
            raise Unreachable(gap)
