"""Reading any URL, the pointers in robots.txt, and what all well-known documents share."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any, ClassVar

from yarl import URL

from sova.discovery.crawler import Crawler, Page
from sova.discovery.documents import reading
from sova.discovery.mechanism import Lead, Mechanism, Sighting, Unclear
from sova.discovery.target import Target
from sova.discovery.window import Window, serve_document
from sova.model.description import Link
from sova.model.errors import NotFound, Unreachable
from sova.net.asgi import HttpRequest
from sova.telemetry import Access

MAX_PAGES = 10_000

_ABSENT = (404, 410)
_PREFLIGHT = (
    (b"access-control-allow-origin", b"*"),
    (b"access-control-allow-methods", b"GET"),
    (b"access-control-allow-headers", b"Content-Type, If-None-Match, A2A-Version"),
)


async def fetched(url: URL, crawler: Crawler) -> Page | None:
    """None if it is certainly not there."""
    page = await crawler.request("GET", url, {"Accept": reading.ACCEPT})
    if page is None:
        raise Unclear("its robots.txt forbids fetching it")
    if page.status in _ABSENT:
        return None
    if page.is_ailing:
        raise Unreachable(f"it answered with HTTP status {page.status}")
    return page


async def pages(page: Page, crawler: Crawler) -> AsyncGenerator[Sighting | Lead, None]:
    """What a page tells, and those that continue it."""
    visited, gap = {page.url}, None
    while True:
        if page.status != 200:
            raise Unclear(f"it answered with HTTP status {page.status}")
        read = await asyncio.to_thread(reading.read, page)
        for result in read.results:
            yield result
        gap = gap or read.gap
        if read.next is None:
            break
        if read.next in visited or len(visited) >= MAX_PAGES:
            raise Unreachable(f"its pages go round in a circle, or number more than {MAX_PAGES:,}")
        visited.add(read.next)
        if (following := await fetched(read.next, crawler)) is None:
            raise Unreachable("one of its pages is missing")
        page = following._replace(secure=page.secure and following.secure)
    if gap:
        raise gap


def is_site(target: Target) -> bool:
    return target.url is not None and target.url.path_qs == "/"


class Published(Mechanism):
    """Serves documents, which any web page may read."""

    async def serve(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        if request.method == "OPTIONS":
            await request.respond(204, b"", headers=_PREFLIGHT)
        elif request.method in ("GET", "HEAD"):
            await window.site.hold_back_stranger()
            await self.show(request, path, window, access)
        else:
            raise NotFound("this is a document; GET it")

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        raise NotImplementedError


class WellKnown(Published):
    paths: ClassVar[Sequence[str]]
    """The first that holds a document is read."""
    steady = True

    def applies(self, target: Target) -> bool:
        return is_site(target)

    def places(self, url: URL) -> list[URL]:
        if url.path.endswith((".json", *self.paths)):
            return [url]
        return [url.with_path(url.raw_path.rstrip("/") + it, encoded=True, keep_query=True) for it in self.paths]

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        unclear, found = None, False
        for url in self.places(web_address(target)):
            try:
                if page := await fetched(url, crawler):
                    async for result in pages(page, crawler):
                        found = True
                        yield result
                    return
            except Unclear as error:
                if found:
                    raise
                unclear = unclear or error
        if unclear:
            raise unclear

    async def serve(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        if not path.endswith(tuple(self.paths)):
            raise NotFound("there is nothing here")
        await super().serve(request, path, window, access)


def web_address(target: Target) -> URL:
    if target.url is None:
        raise NotFound("this mechanism reads a domain or a URL")
    return target.url


class Document(Mechanism):
    """The URL itself, or a domain's home page."""

    steady = True

    def applies(self, target: Target) -> bool:
        return target.url is not None

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        if page := await fetched(web_address(target), crawler):
            async for result in pages(page, crawler):
                yield result
        elif not is_site(target):
            raise Unclear("there is no such document")


class Robots(WellKnown):
    paths = ("/robots.txt",)
    steady = False

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        url = web_address(target)
        for href in (await crawler.robots(url)).agentmaps[: reading.MAX_POINTERS]:
            if lead := reading.lead(url, Link(href)):
                yield lead

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        """Whatever needs a key is closed to crawlers as it is."""
        catalog = f"{window.site.base_url(request.headers)}/.well-known/ard.json"
        await serve_document(request, f"User-agent: *\nDisallow: /api/\n\nAgentmap: {catalog}\n".encode(), "text/plain")
