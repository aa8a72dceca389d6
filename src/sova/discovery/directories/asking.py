"""Reading another directory. Whatever may have been missed is an error, so that nothing is taken to be gone."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from yarl import URL

from sova import formats
from sova.discovery.crawler import Crawler, Page
from sova.discovery.documents.links import MAX_PAGES, web_address
from sova.discovery.documents.reading import next_link
from sova.discovery.mechanism import Sighting, Unclear
from sova.discovery.target import Target
from sova.model import json
from sova.model.description import Description
from sova.model.errors import Unreachable
from sova.model.json import Object

T = TypeVar("T")


class Absent(Unclear):
    """The directory does not have that path."""


def base_of(target: Target, *endings: str) -> URL:
    """The target without the first of the endings that it has. A query may be a credential, so it stays."""
    url = web_address(target)
    path = url.raw_path.rstrip("/")
    ending = next((it for it in endings if path.endswith(it)), "")
    return url.with_path(path.removesuffix(ending), encoded=True, keep_query=True)


def beneath(base: URL, path: str, query: Mapping[str, str | int] = {}) -> URL:
    """`path` is encoded already. Parameters that are empty are left out."""
    url = base.with_path(base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)
    return url.update_query({name: it for name, it in query.items() if it != ""})


async def ask(crawler: Crawler, url: URL, body: Object | None = None) -> Page:
    """A GET or, with a body, a POST."""
    if body is None:
        page = await crawler.request("GET", url)
    else:
        page = await crawler.request("POST", url, {"Content-Type": "application/json"}, json.encode(body))
    if page is None:
        raise Unclear("its robots.txt forbids asking it")
    if page.status != 200:
        kind = Absent if page.status in (404, 405, 501) else Unreachable if page.is_ailing else Unclear
        raise kind(f"it answered with HTTP status {page.status}")
    return page


def items_of(document: Any, key: str = "") -> list[Object]:
    """The objects under that key or, with none, those that the document is a list of."""
    items = document.get(key) if key and type(document) is dict else None if key else document
    if type(items) is not list or any(type(it) is not dict for it in items):
        raise Unclear(f"its answer has no list of {key or 'agents'}")
    return items


def text_at(value: Any, *keys: str) -> str:
    for key in keys:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is str else ""


def linked(page: Page, document: Any) -> URL | None:
    return next_link(page)


async def pages(
    first: T, fetch: Callable[[T], Awaitable[Page]], following: Callable[[Page, Any], T | None]
) -> AsyncGenerator[tuple[Page, Any], None]:
    """Each page with its JSON. `following` gives what to fetch next: a URL, a token or an offset."""
    place, visited = first, {first}
    while True:
        page = await fetch(place)
        document = await asyncio.to_thread(page.json)
        yield page, document
        if not (onward := following(page, document)):
            return
        if onward in visited or len(visited) >= MAX_PAGES:
            raise Unreachable(f"its pages go round in a circle, or number more than {MAX_PAGES:,}")
        visited.add(place := onward)


class Harvest:
    """Reads entries, and keeps what is wrong with any until the others have been given."""

    def __init__(self, restate: Callable[[Any], Any] = lambda it: it) -> None:
        """`restate` gives the document that an item's entry is to keep."""
        self._restate = restate
        self._gap: Unreachable | None = None

    async def of(self, page: Page, items: Iterable[Object], proofs: Iterable[str] = ()) -> list[Sighting]:
        where, proved = str(page.url.with_query(None)), page.proofs.union(proofs)
        return [Sighting(it, where, proved) for it in await asyncio.to_thread(self._descriptions, items)]

    def _descriptions(self, items: Iterable[Object]) -> list[Description]:
        found = []
        for item in items:
            try:
                found += formats.read_value(self._restate(item))
            except formats.Unusable as error:
                self.skipped(error)
        return found

    def skipped(self, why: object) -> None:
        self._gap = self._gap or Unclear(f"an entry was skipped: {why}")

    def finish(self) -> None:
        if self._gap:
            raise self._gap
