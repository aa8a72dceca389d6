"""The descriptions inside a Python wheel. No standard says where they go, so they are known by their usual names."""

import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from email.parser import HeaderParser
from pathlib import Path

from sova import formats
from sova.discovery.images import labels
from sova.discovery.images.oci import BadImage
from sova.formats.reader import clipped
from sova.model.description import Description, Package

MAX_DOCUMENTS = 16
MAX_DIRECTORY_BYTES = 16 * 1024 * 1024
"""Of the list of members, which zipfile reads whole."""

_DOCUMENT = re.compile(r"(.*/)?(agent[-_]card|server-card|ai-catalog|(?P<vague>agent|server|ard))\.json")
_METADATA = re.compile(r"[^/]+\.dist-info/METADATA")
_MCP_NAME = re.compile(r"mcp-name: ?([a-zA-Z0-9.-]{1,200}/[a-zA-Z0-9._-]{1,200}?)(?=-->|\s|<|$)")
"""How a README ties its package to a name in the MCP Registry."""


class _Bounded(io.FileIO):
    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > MAX_DIRECTORY_BYTES:
            raise BadImage(f"its list of files is longer than {MAX_DIRECTORY_BYTES >> 20} MiB")
        return super().read(size)


def read(path: Path) -> list[Description]:
    try:
        with _Bounded(path) as file, zipfile.ZipFile(file) as wheel:
            if not (metadata := next(filter(_METADATA.fullmatch, wheel.namelist()), None)):
                raise BadImage("it is not a wheel: it has no METADATA")
            return list(_documents(wheel)) or _named(_member(wheel, metadata).decode(errors="replace"))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        raise BadImage(f"it cannot be read as a wheel: {clipped(str(error), 100)}") from None


def _member(wheel: zipfile.ZipFile, name: str) -> bytes:
    about = wheel.getinfo(name)
    # zipfile unpacks the other methods with no limit, whatever size is declared.
    if about.file_size > formats.MAX_BYTES or about.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadImage(f"its {clipped(name)} is longer than {formats.MAX_BYTES >> 20} MiB, or not packed by deflate")
    with wheel.open(about) as member:
        return member.read(formats.MAX_BYTES)


def _documents(wheel: zipfile.ZipFile) -> Iterator[Description]:
    matches = list(filter(None, map(_DOCUMENT.fullmatch, wheel.namelist())))
    if len(matches) > MAX_DOCUMENTS:
        raise BadImage(f"it has more than {MAX_DOCUMENTS} files that are named as descriptions")
    for match in matches:
        try:
            yield from formats.read(_member(wheel, match[0]))
        except formats.Unusable as error:
            if not match["vague"]:  # Many a server.json has nothing to do with agents.
                raise BadImage(f"its {clipped(match[0])}: {error}") from None


def _named(metadata: str) -> list[Description]:
    if not (match := _MCP_NAME.search(metadata)):
        return []
    headers = HeaderParser().parsestr(metadata)
    name, version, summary = (str(headers.get(it, "")) for it in ("Name", "Version", "Summary"))
    told = {labels.MCP_NAME: match[1], f"{labels.OCI}version": version, f"{labels.OCI}description": summary}
    return labels.read(told, Package("pypi", name, version))
