"""Signals as the payloads of notifications. An empty payload asks every node to look at the store now."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress

Signal = tuple[str, str]
MAX_PAYLOAD = 7_999
"""Bytes: PostgreSQL's limit."""


def pack(signals: Iterable[Signal]) -> list[str]:
    """One that is too long for any payload is lost, as any may be."""
    payloads: list[str] = []
    for line in map(json.dumps, signals):
        if payloads and len(payloads[-1]) + 1 + len(line) <= MAX_PAYLOAD:
            payloads[-1] += "\n" + line
        elif len(line) <= MAX_PAYLOAD:
            payloads.append(line)
    return payloads


def unpack(payloads: Iterable[str]) -> Iterator[Signal]:
    """Anyone who can connect to the database may notify, so what is not a signal is passed over."""
    for payload in payloads:
        for line in payload.splitlines():
            with suppress(ValueError, TypeError):
                channel, key = json.loads(line)
                yield str(channel), str(key)
