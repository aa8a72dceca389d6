"""A tar of an image, as `docker save` or an OCI tool writes it.

It is read once, from start to end, because a compressed one can be read no other way. Its small JSON files are kept
in memory and the rest are skipped. A member's name is only ever a key, and no link is followed.
"""

import bz2
import gzip
import lzma
import sys
import tarfile
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, cast

from msgspec import Struct

from sova import formats
from sova.discovery.images import oci
from sova.discovery.images.oci import BadImage
from sova.formats.reader import clipped

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SAVED = "manifest.json"
"""Docker's own list of the images."""
MAX_MEMBERS = 50_000
MAX_HEADER_BYTES = 16 * 1024
"""Of a long name or an extended header, which tarfile reads whole."""
MAX_KEPT_BYTES = 64 * 1024 * 1024
MAX_UNPACKED_BYTES = 64 * 1024**3
MAX_DICTIONARY_BYTES = 128 * 1024 * 1024
"""For xz. Its strongest preset needs half of this, and zstd has the same limit of its own."""

_CHUNK = 1024 * 1024
_DAMAGE = (tarfile.TarError, EOFError, OSError, ValueError, IndexError, RecursionError, zlib.error, lzma.LZMAError)


class _Xz:
    """LZMAFile would take as much memory as the file asks for."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._state = file, lzma.LZMADecompressor(memlimit=MAX_DICTIONARY_BYTES)

    def read(self, size: int) -> bytes:
        state, data = self._state, b""
        while len(data) < size and not state.eof:
            packed = self._file.read(_CHUNK) if state.needs_input else b""
            if state.needs_input and not packed:
                raise EOFError("it ends too soon")
            data += state.decompress(packed, size - len(data))
        return data


_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": _Xz,
    b"\x28\xb5\x2f\xfd": zstd.open,
}


def _unpacker(head: bytes) -> Callable[[Any], Any] | None:
    return next((it for magic, it in _UNPACKERS.items() if head.startswith(magic)), None)


def is_archive(head: bytes) -> bool:
    return head[257:262] == b"ustar" or _unpacker(head) is not None


class _Stream:
    """What tarfile reads through. It goes only forward, and within the limits."""

    def __init__(self, file: IO[bytes], stop: threading.Event) -> None:
        unpack = _unpacker(file.read(8))
        file.seek(0)
        self._file, self._is_plain = unpack(file) if unpack else file, unpack is None
        self._stop, self._at, self._kept = stop, 0, 0

    def tell(self) -> int:
        return self._at

    def read(self, size: int) -> bytes:
        if not 0 <= size <= MAX_HEADER_BYTES:
            raise BadImage(f"it has a header longer than {MAX_HEADER_BYTES >> 10} KiB")
        return self.keep(size)

    def keep(self, size: int) -> bytes:
        self._kept += size
        if self._kept > MAX_KEPT_BYTES:
            raise BadImage(f"its headers and JSON files come to more than {MAX_KEPT_BYTES >> 20} MiB")
        return self._next(size)

    def seek(self, to: int) -> None:
        if not self._at <= to <= MAX_UNPACKED_BYTES:
            raise BadImage(f"it is damaged, or unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")
        if self._is_plain:
            self._at = self._file.seek(to)
        while self._at < to and self._next(min(to - self._at, _CHUNK)):
            pass

    def _next(self, size: int) -> bytes:
        if self._stop.is_set():
            raise BadImage("reading it was given up")
        data: bytes = self._file.read(size)
        self._at += len(data)
        return data


def _json_files(stream: _Stream) -> Iterator[tuple[str, bytes]]:
    with tarfile.TarFile(fileobj=cast("IO[bytes]", stream)) as tar:
        for count, member in enumerate(tar):
            if count >= MAX_MEMBERS:
                raise BadImage(f"it has more than {MAX_MEMBERS:,} members")
            if member.isreg() and not member.issparse() and 0 < member.size <= formats.MAX_BYTES:
                head = stream.keep(min(member.size, 64))
                if head.lstrip().startswith((b"{", b"[")):
                    yield member.name.removeprefix("./"), head + stream.keep(member.size - len(head))


class _Saved(Struct, rename="pascal"):
    config: str


class Archive(oci.Blobs):
    def __init__(self, path: Path, stop: threading.Event) -> None:
        """Reads it through, or until `stop` is set."""
        try:
            with path.open("rb") as file:
                self.files = dict(_json_files(_Stream(file, stop)))
        except (*_DAMAGE, zstd.ZstdError) as error:
            raise BadImage(f"it cannot be read as a tar: {clipped(str(error), 100)}") from None

    def file(self, name: str) -> bytes:
        if name not in self.files:
            raise BadImage(f"it is not a whole image: it has no JSON file {clipped(name, 100)}")
        return self.files[name]

    def has(self, it: oci.Descriptor) -> bool:
        return oci.blob_path(it.digest) in self.files

    async def fetch(self, it: oci.Descriptor) -> bytes:
        return self.file(oci.blob_path(it.digest))

    def saved_labels(self) -> Iterator[dict[str, str]]:
        """Of each image in Docker's older form, where a config is named after its digest."""
        for name in dict.fromkeys(it.config for it in oci.decoded(self.file(SAVED), list[_Saved], SAVED)):
            digest = f"sha256:{name.removesuffix('.json')[-64:]}"
            yield oci.decoded(oci.verified(self.file(name), digest), oci.Config, "config").labels
