"""What the runtimes share: listing, asking a workload for its card, and following changes."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any, ClassVar, TypeAlias, TypeVar

import msgspec

from sova import formats
from sova.background import Background
from sova.discovery.crawler import Crawler
from sova.discovery.documents.links import fetched
from sova.discovery.mechanism import Lead, Mechanism, Sighting
from sova.discovery.runtimes.workload import PORT, Workload
from sova.discovery.target import Target
from sova.model.description import Description
from sova.model.errors import NotFound, SovaError, Unreachable
from sova.net.address import Address
from sova.protocols.a2a.wire.card import WELL_KNOWN

T = TypeVar("T")
Watch: TypeAlias = Callable[[], AsyncGenerator[None, None]]
"""Yields once it is connected, and then for each change."""

log = logging.getLogger(__name__)

PATIENCE = 10.0
"""For a runtime's answer."""
CARD_PATIENCE = 2.0
"""For a workload's. It is near, and each look waits for the slowest."""
RENEW_AFTER = 300
"""Seconds. A watch that has died without a word is replaced by then."""
RECONNECT = 1.0
SETTLE = 0.2
"""One action gives several events, which then cost one look."""
SECOND_LOOKS = (1.0, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
"""Waits after a change. No event tells when an agent that has started begins to listen."""
MAX_PORTS = 8
MAX_LIST_BYTES = 64 * 1024 * 1024
MAX_EVENT_BYTES = 4 * 1024 * 1024

_CARDS = (*WELL_KNOWN, "/.well-known/card.json")


class Runtime(Mechanism):
    """Each workload is a lead of its own, so that a broken one keeps no other from being found or removed."""

    name: ClassVar[str]
    """Of the mechanism, and the scheme of its targets."""

    def __init__(self) -> None:
        self._listed: dict[str, Workload] = {}

    async def workloads(self, place: str, crawler: Crawler, options: Any) -> list[Workload]:
        """`place` is what follows the scheme."""
        raise NotImplementedError

    def watches(self, place: str, crawler: Crawler, options: Any) -> list[Watch]:
        raise NotImplementedError

    def applies(self, target: Target) -> bool:
        return target.kind == "name" and target.text.startswith(f"{self.name}:")

    def _place(self, target: Target) -> str:
        if not self.applies(target):
            raise NotFound(f"this mechanism reads a target that begins with {self.name}:")
        return target.text.partition(":")[2]

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        if target.kind == "url" and (workload := self._listed.get(target.text)):
            for about in await asyncio.to_thread(workload.described) or await _asked(workload, crawler):
                yield Sighting(about, workload.where)
            return
        for workload in await self.workloads(self._place(target), crawler, options):
            self._listed[url := workload.where.replace(":", "://", 1)] = workload
            yield Lead(Target("url", url, self.name))

    async def changes(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[None, None]:
        changed, background, waits = asyncio.Event(), Background(), list[float]()
        try:
            for watch in self.watches(self._place(target), crawler, options):
                background.spawn(self._follow(watch, changed))
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(waits.pop(0) if waits else None):
                        await changed.wait()
                    await asyncio.sleep(SETTLE)
                    changed.clear()
                    waits = list(SECOND_LOOKS)
                yield
        finally:
            await background.close()

    async def _follow(self, watch: Watch, changed: asyncio.Event) -> None:
        """Each connection begins with a look, so what happened during a break needs no replay."""
        reported = ""
        while True:
            try:
                async with asyncio.timeout(RENEW_AFTER), aclosing(watch()) as events:
                    async for _ in events:
                        reported = ""
                        changed.set()
            except TimeoutError:
                continue
            except SovaError as error:
                if reported != str(error):
                    log.warning("watching %s broke off, and will be tried again: %s", self.name, reported := str(error))
            await asyncio.sleep(RECONNECT)


async def _asked(workload: Workload, crawler: Crawler) -> list[Description]:
    if not (addresses := workload.addresses()[:MAX_PORTS]):
        raise Unreachable(f"it has no description in its labels, and no port to ask for a card; give it {PORT}")
    background = Background()
    try:
        problems = []
        for attempt in [background.spawn(_card(workload, it, crawler)) for it in addresses]:
            try:
                return await attempt
            except SovaError as error:
                problems.append(error)
        raise Unreachable(f"its card cannot be had: {problems[0]}")
    finally:
        await background.close()


async def _card(workload: Workload, address: Address, crawler: Crawler) -> list[Description]:
    try:
        async with asyncio.timeout(CARD_PATIENCE):
            for path in _CARDS:
                if page := await fetched(workload.url(address).with_path(path), crawler):
                    break
            else:
                raise NotFound("it serves none")
    except TimeoutError:
        raise Unreachable(f"it did not answer within {CARD_PATIENCE:g} seconds") from None
    if page.status != 200:
        raise Unreachable(f"it answered with HTTP status {page.status}")
    return [workload.placed(it, address) for it in await asyncio.to_thread(formats.read, page.body)]


async def lines(chunk: Callable[[], Awaitable[bytes]]) -> AsyncGenerator[bytes, None]:
    """Both runtimes send an event as one line of JSON."""
    rest = b""
    while arrived := await chunk():
        *whole, rest = (rest + arrived).split(b"\n")
        if len(rest) > MAX_EVENT_BYTES:
            raise Unreachable(f"an event is longer than {MAX_EVENT_BYTES >> 20} MiB")
        for line in filter(bytes.strip, whole):
            yield line


def decoded(data: bytes, kind: type[T], runtime: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        raise Unreachable(f"the answer is not one that {runtime} gives") from None
