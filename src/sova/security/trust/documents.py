"""Key sets, DID documents, badges and status lists, fetched within bounds and remembered for a while."""

import asyncio
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import TypeAlias

from yarl import URL

from sova.background import Background
from sova.model.errors import SovaError
from sova.net.address import HttpUrl
from sova.net.client import Client, Route
from sova.net.tls import ClientTls
from sova.security.trust.evidence import Doubt
from sova.security.trust.settings import MAX_BADGE_BYTES

FETCH_TIMEOUT = 5.0
HURRY = 2.0
"""Seconds from the start of a fetch for which a start or a reload waits for it."""
RETRY = 5.0
"""Seconds for which a host that has failed is not asked again, so that a thousand entries wait for it only once."""
GRACE = 3600.0
"""Seconds for which the last good copy keeps an entry verified while its source is down."""
MAX_KEPT_BYTES = 16 * 1024 * 1024
_OVERHEAD = 1024

_Key: TypeAlias = tuple[str, bool, tuple[str, ...]]
"""A URL, whether it is trusted, and the credentials that it is shown."""


def route_to(url: str, headers: Mapping[str, str] | None = None, tls: ClientTls | None = None) -> Route:
    """Trusts the origin of a URL that the operator named."""
    own = URL(url)
    return Route(lambda it: (it.scheme, it.host, it.port) == (own.scheme, own.host, own.port), headers or {}, tls)


@dataclass(slots=True)
class _Copy:
    body: bytes = b""
    good_at: float = -inf
    asked_at: float = -inf
    problem: str = ""


class Documents:
    def __init__(self, client: Client, clock: Callable[[], float]) -> None:
        self.failed_at = -inf
        self.unsettled_until = -inf
        """By then the fetches that were not waited for have ended. What was appraised earlier may lack them."""
        self._client, self._clock = client, clock
        self._copies: dict[_Key, _Copy] = {}
        self._asking: dict[_Key, tuple[asyncio.Task[_Copy], float]] = {}
        self._background = Background()
        self._size = 0

    def expire(self) -> None:
        """Everything is asked for again at its next use."""
        for copy in self._copies.values():
            copy.asked_at = -inf

    async def get(self, url: str, route: Route, *, fresh: float, lenient: bool, hurried: bool) -> bytes:
        """A copy that is at most `fresh` seconds old or, if `lenient` and the host is down, an older one."""
        try:
            target = URL(HttpUrl.parse(url))
        except ValueError:
            raise Doubt("is not at an HTTP URL") from None
        key = (url, route.trusts(target), tuple(route.credentials.values()))
        copy = self._copies.get(key) or _Copy()
        if self._clock() - copy.asked_at >= (RETRY if copy.problem else fresh):
            if key not in self._asking:
                self._asking[key] = self._background.spawn(self._renew(key, target, route, copy)), time.monotonic()
            asking, began = self._asking[key]
            await asyncio.wait([asking], timeout=began + HURRY - time.monotonic() if hurried else None)
            if asking.done():
                copy = asking.result()
            else:
                self.unsettled_until = self._clock() + FETCH_TIMEOUT - HURRY
                copy = replace(copy, problem="its host has not answered yet")
        if copy.problem and not (lenient and self._clock() - copy.good_at < GRACE):
            raise Doubt(f"cannot be fetched: {copy.problem}")
        return copy.body

    async def _renew(self, key: _Key, url: URL, route: Route, earlier: _Copy) -> _Copy:
        try:
            self._keep(key, copy := await self._fetch(url, route, earlier))
            return copy
        finally:
            del self._asking[key]

    async def _fetch(self, url: URL, route: Route, earlier: _Copy) -> _Copy:
        try:
            async with asyncio.timeout(FETCH_TIMEOUT):
                with await self._client.request("GET", url, route, {}, redirects=0) as response:
                    if response.status == 200:
                        return _Copy(await response.read(MAX_BADGE_BYTES), self._clock(), self._clock())
            problem = f"the answer has HTTP status {response.status}"
            if response.status < 500 and response.status != 429:  # The host is up, and has withdrawn it.
                earlier = _Copy()
        except (SovaError, TimeoutError) as error:
            problem = str(error) or "its host does not answer"
        self.failed_at = self._clock()
        return _Copy(earlier.body, earlier.good_at, self.failed_at, problem)

    def _keep(self, key: _Key, copy: _Copy) -> None:
        self._forget(key)
        self._copies[key] = copy
        self._size += len(copy.body) + len(key[0]) + _OVERHEAD
        while self._size > MAX_KEPT_BYTES:
            self._forget(next(iter(self._copies)))

    def _forget(self, key: _Key) -> None:
        if copy := self._copies.pop(key, None):
            self._size -= len(copy.body) + len(key[0]) + _OVERHEAD

    async def close(self) -> None:
        await self._background.close()
