"""All that can be read in a value, wherever it stands. No I/O."""

import base64
import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DATA_URL = re.compile(r"data:[^,]{0,255};base64,", re.IGNORECASE)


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
    """A file is text if it reads as text, whatever type it claims. Latin-1 is told from the rest by having no NUL."""
    try:
        return file.decode("utf-16" if file.startswith(_UTF_16) else "utf-8")
    except UnicodeDecodeError:
        return None if b"\0" in file else file.decode(errors="replace")


def enclosed(value: Any) -> bytes | None:
    """The file in a `data:` URL, or in the `blob` of an MCP resource."""
    coded = value.get("blob") if type(value) is dict else None
    if type(value) is str and (start := _DATA_URL.match(value)):
        coded = value[start.end() :]
    if type(coded) is str:
        with suppress(ValueError):
            return base64.b64decode(f"{coded}==")
    return None


def lines(texts: Iterable[str]) -> bytes:
    return "\n".join(texts).encode(errors="replace")
