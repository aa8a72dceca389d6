"""All that can be read in a value, wherever it stands. No I/O."""

import base64
import codecs
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

MAX_ESCAPINGS = 3
"""Times that JSON may have been put into a string of other JSON."""
SLICE = 1 << 16
"""Characters that are unescaped at once, which holds the GIL."""
_UTF_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DATA_URL = re.compile(r"data:[^,]{0,255};base64,", re.IGNORECASE)
_ESCAPE = r'(?:u[0-9a-fA-F]{4}|["\\/bfnrt])'
_ESCAPED, _STRAY = re.compile(rf"\\{_ESCAPE}"), re.compile(rf"\\(?!{_ESCAPE})")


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
            return base64.urlsafe_b64decode(f"{coded}==")  # It takes both alphabets.
    return None


def unescaped(text: str) -> Iterator[str]:
    """As it reads to an agent that takes it, or a piece of it, for JSON. Nothing if it has no escape."""
    for _ in range(MAX_ESCAPINGS):
        if "\\" not in text or not _ESCAPED.search(text):
            return
        yield (text := "".join(map(_unescaped, _slices(text.replace("\\\\", "\\u005c")))))


def _slices(text: str) -> Iterator[str]:
    """Cut only before a backslash."""
    start = 0
    while (end := text.find("\\", start + SLICE)) > 0:
        yield text[start:end]
        start = end
    yield text[start:]


def _unescaped(text: str) -> str:
    """It is made one valid string, so that no Python runs for each escape. msgspec would refuse half a surrogate."""
    quoted = _STRAY.sub(" ", text).replace('\\"', '"').replace('"', '\\"')
    return str(json.loads(f'"{quoted}"', strict=False))


def lines(texts: Iterable[str]) -> bytes:
    return "\n".join(texts).encode(errors="replace")
