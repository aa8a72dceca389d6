"""Writing to the terminal. Results go to standard output, and everything else to standard error."""

import os
import re
import shlex
import shutil
import stat
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec

from sova.model import json

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Text from an agent must not move the cursor, retitle the window or reorder a line."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def is_kept(stream: TextIO) -> bool:
    """Whether it is a file. A pipe may end at a terminal."""
    try:
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    except OSError:
        return False


def show(text: str, end: str = "\n") -> None:
    print(inert(text), end=end, flush=True)


def say(text: str, end: str = "\n") -> None:
    print(inert(text), end=end, file=sys.stderr, flush=True)


def show_json(value: Any, *, indent: int = 0) -> None:
    text = msgspec.json.format(json.encode(value), indent=indent or -1).decode()
    escaped = _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    sys.stdout.buffer.write(f"{escaped}\n".encode())  # JSON is UTF-8, whatever the locale.
    sys.stdout.flush()


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], *, empty: str) -> None:
    """Plain columns, never cut short, so that an id can be copied and a script can use `awk`."""
    lines = [headings, *([" ".join(inert(cell).split()) for cell in row] for row in rows)]
    if len(lines) == 1:
        say(empty)
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        show("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def command_line(*words: str) -> str:
    """A `sova` command that works as printed, even if Sova's environment is not on the PATH."""
    script, found = Path(sys.argv[0]), shutil.which("sova")
    if script.name != "sova":
        return shlex.join([sys.executable, "-m", "sova", *words])
    return shlex.join(["sova" if found and script.samefile(found) else str(script.absolute()), *words])


def shortened(text: str, width: int = 70) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"
