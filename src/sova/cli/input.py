"""What a command is given in a file or through a pipe."""

from typing import BinaryIO

from sova.model.errors import InvalidParams, TooLarge


def read_bytes(file: BinaryIO, limit: int, what: str) -> bytes:
    if len(data := file.read(limit + 1)) > limit:
        raise TooLarge(f"{what} is longer than {limit >> 20} MiB")
    return data


def read_text(file: BinaryIO, limit: int, what: str = "it") -> str:
    """UTF-8, or with its mark UTF-16, which is what PowerShell's `>` writes."""
    data = read_bytes(file, limit, what)
    try:
        return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeError:
        raise InvalidParams(f"{what} is not UTF-8 text") from None
