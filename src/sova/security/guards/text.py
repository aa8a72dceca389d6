"""All that can be read in a value, wherever it stands. No I/O."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def nodes(value: Any) -> Iterator[Any]:
    """The value and everything in it, keys too, in the order in which it is written."""
    stack: list[Iterator[Any]] = [iter((value,))]
    while stack:
        for it in stack[-1]:
            yield it
            if isinstance(it, Struct):
                stack.append(iter(astuple(it)))
            elif type(it) is dict:
                stack.append(half for pair in it.items() for half in pair)
            elif type(it) in (list, tuple):
                stack.append(iter(it))
            else:
                continue
            break
        else:
            stack.pop()


def decoded(file: bytes) -> str | None:
    """A file is text if it reads as text, whatever type it claims."""
    try:
        return file.decode("utf-16" if file.startswith(_UTF_16) else "utf-8")
    except UnicodeDecodeError:
        return None


def lines(texts: Iterable[str]) -> bytes:
    return "\n".join(texts).encode(errors="replace")
