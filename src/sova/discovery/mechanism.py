"""What a discovery mechanism supplies. It overrides the side or sides that it has."""

import functools
from collections.abc import AsyncGenerator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, ClassVar, NamedTuple

from sova.discovery.crawler import Crawler
from sova.discovery.target import Target
from sova.discovery.window import Window
from sova.model.description import Description
from sova.model.errors import NotFound, Unreachable
from sova.model.settings import BadSetting, Settings, suggest
from sova.net.asgi import HttpRequest
from sova.telemetry import Access


class Sighting(NamedTuple):
    description: Description
    """Whole. Its `original` must read back to it through `sova.formats`, because that is what an entry stores."""
    where: str
    """The URL, DNS name, image or container at which it was seen."""
    proofs: frozenset[str] = frozenset()
    """What was verified on the way: `tls`, `dnssec`, `dane`, `digest`, `signed-record` or `endpoint-proof`."""


class Lead(NamedTuple):
    """Somewhere else to look. Only a `domain` or a `url` is followed, so that no stranger can name a local file."""

    target: Target
    proofs: frozenset[str] = frozenset()
    """Of the pointer itself, which hold for what it leads to if that is fetched over TLS."""
    about: Sighting | None = None
    """What the pointer says of the agent, which stands in if the target cannot be read."""


class Unclear(Unreachable):
    """An answer that a host with nothing there may give too, such as a 403 or a web page.

    It is reported only if nothing else was found, and what was seen there before is not taken to be gone.
    """


class Mechanism:
    Finding: ClassVar[type[Settings]] = Settings
    """What a source's `options` may hold."""
    Publishing: ClassVar[type[Settings]] = Settings
    """What its section of `publish` may hold."""
    settings: Any
    """That section, while it serves a request."""
    steady: ClassVar[bool] = False
    """What it finds follows from the answers to `crawler.request` alone, so while those are the same it is not run."""

    def applies(self, target: Target) -> bool:
        """Whether to try it on a target that names no mechanism."""
        return False

    async def find(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[Sighting | Lead, None]:
        """Gives nothing where the mechanism is not in use. Raises a SovaError if there may be more than it gave."""
        raise NotFound("Sova publishes through this mechanism, but cannot search it")
        yield

    async def changes(self, target: Target, crawler: Crawler, options: Any) -> AsyncGenerator[None, None]:
        """For one that can watch a source: yields whenever a new look is due. If it raises, it is started again."""
        return
        yield

    async def publish(self, window: Window, settings: Any) -> None:
        """For one that announces: runs for as long as `publish` has these settings, and withdraws when cancelled.

        In a cluster it runs on one node at a time, so it should not withdraw if `window.carries_on`.
        """

    async def serve(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        """Answers a request for one of its paths. An error that it lets out is written in Sova's own form."""
        raise NotFound("there is nothing here")


@functools.cache
def installed() -> Mapping[str, EntryPoint]:
    return {it.name: it for it in sorted(entry_points(group="sova.discovery"), key=lambda it: it.name)}


def require(name: str, *key: str) -> None:
    """For a name that stands at that key of the config."""
    if name not in installed():
        raise BadSetting(key, f"there is no such mechanism; {suggest(name, list(installed()))}")


def load(name: str) -> Mechanism:
    made: Mechanism = installed()[name].load()()
    return made
