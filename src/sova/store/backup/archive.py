"""A backup on disk: a line that says what it is, then pieces in MessagePack, each after its length, in Zstandard."""

import os
import sys
import tempfile
from pathlib import Path

import msgspec

from sova.model.errors import ConfigError
from sova.store.backup.pieces import End, Heading, Piece, Pieces
from sova.store.files.folder import sync_folder
from sova.store.migrations import require_known

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_KIND = b"Sova backup "
_FIRST_LINE = _KIND + b"1\n"
MAX_PIECE = 2**30
"""Bytes. Neither database holds a larger row."""
_BATCH = 2**18


def write(pieces: Pieces, path: Path) -> End:
    """Only its owner can read the file, which gets its name once it is whole and on disk."""
    encode, batch = msgspec.msgpack.Encoder().encode, bytearray()
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    descriptor, draft = tempfile.mkstemp(".partial", f".{path.name[:100]}.", path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(_FIRST_LINE)
            for piece in pieces:
                data = encode(piece)
                batch += len(data).to_bytes(4) + data
                if len(batch) >= _BATCH:
                    file.write(compressor.compress(batch))
                    batch.clear()
            file.write(compressor.compress(batch, compressor.FLUSH_FRAME))
            file.flush()
            os.fsync(descriptor)
        Path(draft).replace(path)
        sync_folder(path.parent)
    finally:
        Path(draft).unlink(missing_ok=True)
    assert isinstance(piece, End)
    return piece


def is_backup(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_KIND)) == _KIND


def check(path: Path) -> Heading:
    """Reads all of it. Raises ConfigError if it is damaged or too new."""
    heading = next(pieces := read(path))
    if not isinstance(heading, Heading):
        raise _damaged(path)
    require_known(heading.format, "the backup")
    for _ in pieces:
        pass
    return heading


def read(path: Path) -> Pieces:
    """The `End` comes only once the checksum has proved all before it."""
    decode = msgspec.msgpack.Decoder(Piece).decode
    with path.open("rb") as file:
        if not (first := file.readline(100)).startswith(_KIND):
            raise ConfigError(f"{path} is not a backup; give a file that `sova store backup` wrote")
        if first != _FIRST_LINE:
            raise ConfigError(f"{path} is from a newer Sova, or damaged; restore it with the Sova that wrote it")
        try:
            with zstd.open(file) as stream:
                while (size := int.from_bytes(stream.read(4))) <= MAX_PIECE:
                    piece = decode(stream.read(size))
                    if (ended := type(piece) is End) and stream.read(1):
                        break
                    yield piece
                    if ended:
                        return
        except (EOFError, zstd.ZstdError, msgspec.DecodeError, UnicodeError):
            pass
    raise _damaged(path)


def _damaged(path: Path) -> ConfigError:
    return ConfigError(f"{path} is damaged or cut short; use another backup")
