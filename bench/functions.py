"""Two agents as Sova hosts them. `sdk_agent` is the same pair on the official a2a-sdk."""

from collections.abc import AsyncIterator

import sova

CHUNK = "token "


@sova.agent
async def echo(text: str) -> str:
    """Repeats the message."""
    return text


@sova.agent
async def count(text: str) -> AsyncIterator[str]:
    """Streams as many chunks as the message says."""
    for _ in range(int(text)):
        yield CHUNK
