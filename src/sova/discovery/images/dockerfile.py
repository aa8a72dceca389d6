"""Labels as a builder takes them. No I/O."""

import re
import shlex

from sova.discovery.images.labels import Labels
from sova.model.errors import TooLarge

MAX_ARGUMENT_BYTES = 120 * 1024
"""Linux takes 128 KiB in one argument, and xargs that much in all."""

_BREAK = re.compile(r".{8000}.*?[^\\\s](?=[^\s#])")
"""Builders refuse a line over 64 KiB. None may end in a backslash, or start as a comment does."""


def instructions(labels: Labels) -> str:
    return "\n".join(f'LABEL {key}="{_quoted(value)}"' for key, value in labels.items())


def _quoted(value: str) -> str:
    text, lines, start = re.sub(r'[\\"$]', r"\\\g<0>", value), [], 0
    while match := _BREAK.match(text, start):
        lines.append(match[0])
        start = match.end()
    return "\\\n".join([*lines, text[start:]])


def arguments(labels: Labels) -> str:
    """Quoted so that both a shell and xargs read them."""
    words = [f"--label={key}={value}" for key, value in labels.items()]
    if sum(len(it.encode()) for it in words) > MAX_ARGUMENT_BYTES:
        problem = f"the description is too long for a command line, which holds {MAX_ARGUMENT_BYTES >> 10} KiB"
        raise TooLarge(f"{problem}; use LABEL lines, or --layout")
    return shlex.join(words)
