"""Fetching from strangers: by the egress policy, robots.txt and a rate for each host, within limits, and cached."""

import asyncio
import copy
import hashlib
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

from yarl import URL

from sova import formats
from sova.discovery.robots import Robots
from sova.discovery.witness import Witness
from sova.model import json
from sova.model.errors import AgentFault, CallerFault, SovaError, Unreachable
from sova.net.address import HttpUrl, is_loopback
from sova.net.client import MAX_REDIRECTS, Client, Route

TIMEOUT = 10.0
PER_SECOND, BURST = 5.0, 20
"""Requests to one origin. The burst lets one look at a host try all its well-known paths."""
NAMED_PER_SECOND = 100.0
"""To the origin that the operator named."""
MAX_ROBOTS_BYTES = 512 * 1024
MAX_CACHED_BYTES = 64 * 1024 * 1024
MAX_FRESHNESS = 3600
_PROOFS = (frozenset[str](), frozenset({"tls"}))
"""Shared, since each of very many sightings keeps one."""
_VALIDATORS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
_LINK = re.compile(r'<([^<>]*)>((?:[^<",]|"(?:[^"\\]|\\.)*+")*+)')
_PARAMETER = re.compile(r';\s*+([^\s;=]++)\s*+=\s*+(?:"((?:[^"\\]|\\.)*+)"|([^\s;]*+))')


class Page(NamedTuple):
    url: URL
    """After redirects."""
    status: int
    headers: Mapping[str, str]
    body: bytes
    secure: bool
    """Every step to it was over TLS."""

    @property
    def proofs(self) -> frozenset[str]:
        return _PROOFS[self.secure]

    @property
    def is_ailing(self) -> bool:
        """Its status says nothing of whether the document is there."""
        return self.status >= 500 or self.status in (408, 429)

    @property
    def links(self) -> list[tuple[str, str]]:
        """The target and relation of each, from every `Link` header, as RFC 8288 has them."""
        found = []
        for link in _LINK.finditer(", ".join(it for name, it in self.headers.items() if name.lower() == "link")):
            relations = (it[2] or it[3] or "" for it in _PARAMETER.finditer(link[2]) if it[1].lower() == "rel")
            found += [(link[1], it) for it in next(relations, "").lower().split()]
        return found

    def json(self) -> Any:
        """None if it is not JSON."""
        try:
            return json.decode(self.body)
        except CallerFault:
            return None


class Cache:
    """Outlasts a survey, so that a source which has not changed costs its host a 304 or nothing.

    It is for one route, since it holds what that route's credentials and trust have opened.
    """

    def __init__(self) -> None:
        self._pages: OrderedDict[URL, tuple[Page, float]] = OrderedDict()
        self._size = 0

    def get(self, url: URL) -> tuple[Page | None, bool]:
        """With whether it is still fresh."""
        page, fresh_until = self._pages.get(url) or (None, 0.0)
        return page, time.monotonic() < fresh_until

    def expire(self) -> None:
        """Each page will be checked with its host before it is used again."""
        self._pages = OrderedDict((url, (page, 0.0)) for url, (page, _) in self._pages.items())

    def put(self, url: URL, page: Page, control: str) -> None:
        if earlier := self._pages.pop(url, None):
            self._size -= _weight(earlier[0])
        if "no-store" not in control:
            age = re.search(r"max-age=(\d{1,9})", control) if "no-cache" not in control else None
            self._pages[url] = page, time.monotonic() + min(int(age[1]) if age else 0, MAX_FRESHNESS)
            self._size += _weight(page)
        while self._size > MAX_CACHED_BYTES:
            self._size -= _weight(self._pages.popitem(last=False)[1][0])


def _weight(page: Page) -> int:
    return len(page.body) + 2048


async def _mark(page: Page | None) -> Hashable:
    """All that a mechanism reads of it."""
    if page is None:
        return None
    content = (await asyncio.to_thread(hashlib.sha256, page.body)).digest()
    return page.url, page.status, page.secure, page.headers.get("Content-Type"), tuple(page.links), content


async def _asked_again(ask: Callable[["Crawler"], Awaitable[Page | None]], crawler: "Crawler") -> Hashable:
    try:
        return await _mark(await ask(crawler))
    except SovaError as error:
        return str(error)


@dataclass(slots=True)
class _Host:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    robots: Robots | None = None
    problem: str = ""
    """Why its robots.txt cannot be had. It is not asked again, so a dead host costs one time limit."""
    free_at: float = 0.0
    """When its requests so far will have been spaced out."""


class Crawler:
    """For one survey."""

    def __init__(self, client: Client, route: Route, cache: Cache | None = None) -> None:
        """`route` trusts the origin that the operator named, and holds any credential for it."""
        self.client, self.route = client, route
        self._cache = cache or Cache()
        self._hosts: dict[URL, _Host] = {}
        self.witness: Witness[Crawler] | None = None

    def before(self, witness: "Witness[Crawler]") -> Self:
        """The same crawler, but that it notes each answer there."""
        twin = copy.copy(self)
        twin.witness = witness
        return twin

    async def get(self, url: URL, headers: Mapping[str, str] = {}, *, limit: int = formats.MAX_BYTES) -> Page | None:
        """None if there is no such document, or it is not for crawlers. Raises Unreachable if that cannot be told."""
        page = await self.request("GET", url, headers, limit=limit)
        if page is not None and page.is_ailing:
            raise Unreachable(f"it answered with HTTP status {page.status}")
        return page if page is not None and page.status == 200 else None

    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str] = {},
        body: bytes | None = None,
        *,
        limit: int = formats.MAX_BYTES,
        redirects: int = MAX_REDIRECTS,
    ) -> Page | None:
        """Whatever the status. None if robots.txt forbids it, which binds only where the operator did not send Sova."""

        def ask(crawler: Crawler) -> Awaitable[Page | None]:
            return crawler._follow(method, url, headers, body, limit, redirects)

        if self.witness is None:
            return await ask(self)
        try:
            page = await ask(self)
        except SovaError as error:
            self.witness.note(partial(_asked_again, ask), str(error))
            raise
        self.witness.note(partial(_asked_again, ask), await _mark(page))
        return page

    async def _follow(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int, redirects: int
    ) -> Page | None:
        secure = True
        for _ in range(redirects + 1):
            secure = secure and url.scheme == "https"
            if not self.route.trusts(url) and not (await self.robots(url)).allows(url):
                return None
            page = await self._fetch(method, url, headers, body, limit)
            if not (redirects and method == "GET" and page.status in (301, 302, 303, 307, 308)):
                return page._replace(secure=secure)
            try:
                earlier, url = url, URL(HttpUrl.parse(url.join(URL(page.headers["location"])).with_user(None)))
            except (KeyError, ValueError):
                raise Unreachable("it redirects to no usable address") from None
            if url.origin() != earlier.origin():
                headers = {name: it for name, it in headers.items() if name.lower() != "authorization"}
        raise Unreachable(f"it redirects more than {redirects} times")

    async def robots(self, url: URL) -> Robots:
        """As RFC 9309 has it: none means that all is allowed, and one that cannot be had means to come back later."""
        host = self._hosts.setdefault(url.origin(), _Host())
        async with host.lock:
            if host.robots is None and not host.problem:
                try:
                    host.robots = await self._fetch_robots(url.origin() / "robots.txt")
                except Unreachable as error:
                    host.problem = str(error)
        if host.robots is None:
            raise Unreachable(host.problem)
        return host.robots

    async def _fetch_robots(self, url: URL) -> Robots:
        try:
            page = await self._fetch("GET", url, {}, None, MAX_ROBOTS_BYTES, follow=True)
        except Unreachable as error:
            raise Unreachable(f"its robots.txt cannot be read: {error}") from None
        if page.is_ailing:
            raise Unreachable(f"its robots.txt answered with HTTP status {page.status}")
        return await asyncio.to_thread(Robots, page.body.decode(errors="replace") if page.status < 300 else "")

    async def _fetch(
        self, method: str, url: URL, headers: Mapping[str, str], body: bytes | None, limit: int, *, follow: bool = False
    ) -> Page:
        shareable = method == "GET" and headers.keys() <= {"Accept"}
        known, fresh = self._cache.get(url) if shareable else (None, False)
        if known and fresh:
            return known
        asked = {name: known.headers[it] for name, it in _VALIDATORS.items() if it in known.headers} if known else {}
        sent = {
            "Accept": "application/json, */*;q=0.5",
            **headers,
            **{k: v for k, v in asked.items() if v.isprintable()},
        }
        await self._wait_turn(url)
        try:
            async with asyncio.timeout(TIMEOUT):
                hops = MAX_REDIRECTS if follow else 0
                with await self.client.request(method, url, self.route, sent, body, redirects=hops) as response:
                    page = Page(url, response.status, response.headers, await response.read(limit), False)
        except (AgentFault, TimeoutError) as error:
            raise Unreachable(str(error) or f"it did not answer within {TIMEOUT:g} seconds") from None
        control = page.headers.get("Cache-Control", "").lower()
        page = known if known and page.status == 304 else page
        if shareable and page.status == 200:
            self._cache.put(url, page, control)
        return page

    async def _wait_turn(self, url: URL) -> None:
        if (trusted := self.route.trusts(url)) and is_loopback(url.host or ""):
            return
        host, now = self._hosts.setdefault(url.origin(), _Host()), time.monotonic()
        delay = host.robots.delay if host.robots and not trusted else 0
        gap = max(delay, 1 / (NAMED_PER_SECOND if trusted else PER_SECOND))
        turn = max(host.free_at, now - (0 if delay else BURST * gap))
        host.free_at = turn + gap
        await asyncio.sleep(turn - now)
