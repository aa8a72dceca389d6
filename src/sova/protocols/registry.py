"""The installed protocols, each loaded on first use, and which of them a request is for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import NamedTuple
from urllib.parse import unquote

from sova.directory.endpoint import Endpoint
from sova.directory.settings import DEFAULT_PROTOCOL, AgentSettings, installed_protocols, protocol_implied_by
from sova.exchange.push import Notice
from sova.model.call import Webhook
from sova.model.description import Description
from sova.model.settings import within
from sova.model.task import Entry, Task
from sova.net.asgi import HttpRequest
from sova.protocols.detection import Detecting
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.upstream import Reach
from sova.telemetry import Access

_AGENTS = "/agents/"
_SERVER_CARD = "/mcp/server-card"
"""It lies beneath MCP's addresses, but is discovery's to serve."""


class Target(NamedTuple):
    protocol: str
    agent: str
    path: str


@cache
def _installed_paths() -> tuple[EntryPoint, ...]:
    return tuple(entry_points(group="sova.paths"))


def check_options(settings: AgentSettings) -> None:
    """Raises BadSetting."""
    if settings.spoken:
        plugin = installed_protocols()[settings.spoken].load()
        plugin.check(settings)
        with within("options"):
            plugin.Options.read(settings.options)


class Protocols:
    def __init__(self, reach: Reach) -> None:
        self._reach = reach
        self._site: Site | None = None
        self._installed = installed_protocols()
        names, paths = {it.value: name for name, it in self._installed.items()}, _installed_paths()
        self._paths = {f"{it.name}/": names.get(it.value, it.name.strip("/")) for it in paths}
        self._plugins = {self._paths[f"{it.name}/"]: it for it in paths} | dict(self._installed)
        self.loaded: dict[str, Plugin] = {}

    def __getitem__(self, name: str) -> Plugin:
        if name not in self.loaded:
            self.loaded[name] = plugin = self._plugins[name].load()(self._reach)
            if self._site is not None:
                plugin.attach(self._site)
        return self.loaded[name]

    async def start(self, site: Site, *, everything: bool = False) -> None:
        """With a transport that protocols share, each must be loaded to take its place on it."""
        for name in self._plugins if everything else (DEFAULT_PROTOCOL,):
            self[name]
        self._site, site.handover.serve = site, self._serve_handed
        for plugin in (plugins := list(self.loaded.values())):
            plugin.attach(site)
        for plugin in plugins:
            await plugin.listen()

    async def _serve_handed(self, request: HttpRequest, access: Access) -> None:
        target = self.target(request.scope["raw_path"].decode())
        assert target is not None
        assert self._site is not None
        access.protocol, access.agent = target.protocol, target.agent
        try:
            await self[target.protocol].serve(request, target.agent, target.path, access)
        finally:
            access.status = request.status
            self._site.telemetry.tracer.finish(access)

    def target(self, path: str) -> Target | None:
        """Beneath an agent's address, A2A has whatever no other protocol has."""
        if path.endswith(_SERVER_CARD):
            return None
        if path.startswith(_AGENTS):
            name, slash, rest = path[len(_AGENTS) :].rstrip("/").partition("/")
            first, agent = rest.partition("/")[0], unquote(name)[:200]
            if first in self._installed and first != DEFAULT_PROTOCOL:
                return Target(first, agent, rest[len(first) :])
            return Target(DEFAULT_PROTOCOL, agent, slash + rest)
        path = path.rstrip("/")
        return next((Target(name, "", path) for it, name in self._paths.items() if f"{path}/".startswith(it)), None)

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        if not settings.protocol:
            return Detecting(lambda: (it.connect(url, settings, None) for it in self._detectable()), settings.timeouts)
        check_options(settings)
        binding = protocol_implied_by(url) if settings.protocol == DEFAULT_PROTOCOL else ""
        return self[binding or settings.protocol].connect(url, settings, described)

    def _detectable(self) -> Iterator[Plugin]:
        """The others are not even loaded for an agent that speaks the default."""
        yield self[DEFAULT_PROTOCOL]
        others = (self[name] for name in self._installed if name != DEFAULT_PROTOCOL)
        yield from sorted((it for it in others if it.detection is not None), key=lambda it: it.detection or 0)

    def render(self, webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterable[Notice]:
        return self[webhook.format.partition("/")[0]].render(webhook, task, entries)

    async def close(self) -> None:
        if self._site is not None:
            await self._site.handover.close()
            await self._site.hang_ups.close()
        for plugin in self.loaded.values():
            await plugin.close()
        await self._reach.close()
