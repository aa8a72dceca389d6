"""The mechanisms that a node publishes through, each loaded on first use."""

import asyncio
import re
from collections.abc import Mapping
from functools import cache, partial
from importlib.metadata import entry_points
from typing import Any

from sova.background import Background
from sova.discovery import mechanism
from sova.discovery.mechanism import Mechanism
from sova.discovery.window import Window
from sova.model.settings import Settings, within
from sova.net.asgi import HttpRequest
from sova.telemetry import Access

_AGENT = re.compile("^/agents/[^/]+")


def read_publishing(given: Mapping[str, Any]) -> dict[str, Settings | None]:
    """Each mechanism's settings, or None for one that is turned off. Raises BadSetting."""
    read: dict[str, Settings | None] = {}
    for name, section in given.items():
        mechanism.require(name, name)
        with within(name):
            kind = mechanism.installed()[name].load().Publishing
            read[name] = None if section is False else kind.read(None if section is True else section)
    return read


@cache
def _paths() -> Mapping[str, str]:
    """Each with its mechanism. Finding them reads every installed package's metadata."""
    names = {entry.value: name for name, entry in mechanism.installed().items()}
    return {f"{it.name}/": names[it.value] for it in entry_points(group="sova.discovery.paths")}


class Publisher:
    def __init__(self, window: Window) -> None:
        self.window = window
        self._paths = _paths()
        self._loaded: dict[str, Mechanism] = {}
        self._settings: dict[str, Settings | None] = {}
        self._announcers: dict[str, asyncio.Task[None]] = {}
        self._background = Background()

    def _mechanism(self, name: str) -> Mechanism:
        return self._loaded.get(name) or self._loaded.setdefault(name, mechanism.load(name))

    async def configure(self, given: Mapping[str, Any]) -> None:
        """Those that answer requests do so unless they are turned off. Those that announce must be named."""
        earlier, self._settings = self._settings, read_publishing(given)
        self.window.serving.clear()
        self.window.serving.update(it for it in mechanism.installed() if self._settings.get(it, True) is not None)
        for name in [it for it in self._announcers if earlier[it] != self._settings.get(it)]:
            announcer = self._announcers.pop(name)
            announcer.cancel()
            await asyncio.wait([announcer])
        for name, settings in self._settings.items():
            if settings is not None and name not in self._announcers:
                publish = partial(self._mechanism(name).publish, self.window, settings)
                self._announcers[name] = self._background.spawn(
                    self.window.directory.lead.run(f"publish/{name}", publish)
                )

    def owner_of(self, path: str) -> str | None:
        path = _AGENT.sub("/agents/NAME", f"{path}/")
        name = next((name for it, name in self._paths.items() if path.startswith(it)), None)
        return name if name in self.window.serving else None

    async def serve(self, name: str, request: HttpRequest, path: str, access: Access) -> None:
        access.protocol, access.operation = "discovery", name
        it = self._mechanism(name)
        it.settings = self._settings.get(name) or it.Publishing()
        await it.serve(request, path, self.window, access)

    async def close(self) -> None:
        await self._background.close()
