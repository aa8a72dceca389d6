"""Getting a protocol document from the sources that a peer names. It is only ever read as text."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from yarl import URL

from sova.model.errors import SovaError
from sova.net.address import HttpUrl
from sova.net.client import Client, Route
from sova.protocols.agora.wire.documents import MAX_DOCUMENT, hash_of, inline

MAX_SOURCES = 4
FETCH_TIMEOUT = 2.0
"""Seconds, for each."""


async def document_at(sources: Sequence[str], key: str, client: Client, route: Route) -> str | None:
    """The first that has that hash. Why a source failed is not told, or a caller could probe with it."""
    for source in sources[:MAX_SOURCES]:
        with suppress(SovaError, TimeoutError, ValueError):
            data = inline(source) if source.startswith("data:") else await _fetched(source, client, route)
            if 0 < len(data) <= MAX_DOCUMENT and hash_of(document := data.decode()) == key:
                return document
    return None


async def _fetched(source: str, client: Client, route: Route) -> bytes:
    async with asyncio.timeout(FETCH_TIMEOUT):
        with await client.request("GET", URL(HttpUrl.parse(source)), route, {}) as response:
            return await response.read(MAX_DOCUMENT) if response.status == 200 else b""
