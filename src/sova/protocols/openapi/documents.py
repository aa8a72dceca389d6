"""Fetching a document, and reading it once."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from yarl import URL

from sova import formats
from sova.formats.parsing import parse
from sova.formats.reader import Node, Unusable
from sova.model import json
from sova.model.description import Description
from sova.model.errors import InvalidAgentResponse, NothingThere, Unreachable
from sova.protocols.openapi.flows import Flows, Override, overridden, read_flows
from sova.protocols.openapi.operations import Api, read_api
from sova.protocols.openapi.server import Access
from sova.protocols.upstream import read_http_status

_VALIDATORS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
_ACCEPT = "application/json, application/yaml;q=0.9, */*;q=0.8"


class Document(NamedTuple):
    description: Description
    content: Api | Flows


def read_document(data: bytes, overrides: Sequence[Override] = ()) -> Document:
    """Raises Unusable."""
    value = parse(data)
    description = formats.read_value(value)[0]
    description.original = data
    node = Node(value if type(value) is dict else {})
    if description.format == "openapi" and node.has("openapi", "swagger"):
        return Document(description, read_api(Node(overridden(value, overrides))))
    if description.format == "agents-json" and node.has("agentsJson"):
        return Document(description, read_flows(node))
    raise Unusable("it is neither an OpenAPI document nor an agents.json")


class Reading:
    """Reads in a thread when first asked, and goes on if the one who asked gives up."""

    def __init__(self, data: bytes, overrides: Sequence[Override]) -> None:
        self.data, self._overrides = data, overrides
        self._result: asyncio.Future[Document | str] | None = None

    async def document(self) -> Document:
        """Raises Unusable."""
        if self._result is None:
            self._result = asyncio.get_running_loop().run_in_executor(None, self._read)
        result = await asyncio.shield(self._result)
        if isinstance(result, str):
            raise Unusable(result)
        return result

    def _read(self) -> Document | str:
        try:
            return read_document(self.data, self._overrides)
        except Unusable as error:
            return str(error)


class Shelf:
    """Replicas and agents that have the same document share one reading of it."""

    def __init__(self) -> None:
        self._readings: WeakValueDictionary[tuple[bytes, bytes], Reading] = WeakValueDictionary()

    def reading(self, data: bytes, overrides: Sequence[Override] = ()) -> Reading:
        return self._readings.setdefault((data, json.encode(overrides)), Reading(data, overrides))


class Remote:
    """A document at a URL."""

    def __init__(self, url: URL, access: Access, shelf: Shelf, overrides: Sequence[Override] = ()) -> None:
        self.url, self._access, self._shelf, self._overrides = url, access, shelf, overrides
        self.document: Document | None = None
        """The last that could be used."""
        self.asked_at = 0.0
        self._reading: Reading | None = None
        self._conditions: dict[str, str] = {}
        self._lock = asyncio.Lock()

    async def cached(self) -> Document:
        if self.document is None:
            async with self._lock:
                return self.document or await self.fetch()
        return self.document

    async def fetch(self) -> Document:
        """The same object until the document changes. Raises NothingThere if the server has none that can be used."""
        self.asked_at = time.monotonic()
        try:
            self._reading = await self._download()
            self.document = await self._reading.document()
        except (Unusable, InvalidAgentResponse) as error:
            raise NothingThere(self._access.veil.words(str(error))) from None
        return self.document

    async def _download(self) -> Reading:
        with await self._access.get(self.url, {"Accept": _ACCEPT, **self._conditions}) as response:
            if response.status == 304 and self._reading:
                return self._reading
            if response.status != 200:
                is_ailing = response.status in (429, 502, 503, 504)
                hint = f"it answered with HTTP status {response.status}"
                problem = str(read_http_status(response.status)) if response.status in (401, 403) else hint
                raise (Unreachable if is_ailing else NothingThere)(problem)
            if response.headers.get("Content-Type", "").startswith(("text/html", "text/event-stream")):
                raise Unusable("it is a web page or a stream")
            data = await response.read(formats.MAX_BYTES)
        validators = ((name, response.headers.get(it, "")) for name, it in _VALIDATORS.items())
        self._conditions = {name: it for name, it in validators if it and it.isascii() and it.isprintable()}
        return self._shelf.reading(data, self._overrides)
