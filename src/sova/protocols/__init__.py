"""Protocols, one folder each. They register under the entry point group `sova.protocols`."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from typing import Protocol

from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings
from sova.exchange.exchange import Exchange
from sova.exchange.push import Notice
from sova.model.call import Caller, Webhook
from sova.model.description import Description
from sova.model.errors import ConfigError, SovaError
from sova.model.task import Entry, Task
from sova.net.address import Address
from sova.net.asgi import HttpRequest
from sova.net.client import Client
from sova.net.tls import ServerTls
from sova.security.gate import Gate
from sova.telemetry import Access, Telemetry

log = logging.getLogger(__name__)

_HOST = re.compile(r"[A-Za-z0-9._-]+(:[0-9]{1,5})?|\[::1\](:[0-9]{1,5})?")


def explained(failure: Exception, access: Access) -> SovaError:
    """What to tell the caller of a request that failed. Only the log sees the cause of a fault in Sova."""
    if not isinstance(failure, SovaError):
        log.error("a request failed inside Sova", exc_info=failure)
        failure = SovaError("Sova failed to serve the request; its log has the cause", task_id=access.task)
    access.error = failure.reason
    return failure


@dataclass(slots=True)
class Site:
    """What a node offers to the protocols that serve its callers."""

    exchange: Exchange
    gate: Gate
    telemetry: Telemetry
    listen: Address
    tls: ServerTls | None = None
    grpc: Address | None = None
    public_url: str | None = None
    public_grpc: Address | None = None

    @property
    def scheme(self) -> str:
        return "https" if self.tls else "http"

    def agent_url(self, name: str, headers: Mapping[str, str]) -> str:
        """From `public_url`, or else from the name by which the caller reached Sova."""
        host = headers.get("host", "")
        base = self.public_url or f"{self.scheme}://{host if _HOST.fullmatch(host) else self.listen}"
        return f"{base.rstrip('/')}/agents/{name}"

    def identify(self, request: HttpRequest, access: Access) -> Caller:
        old_http = request.scope["http_version"] == "1.0"
        caller = self.gate.identify(request.headers, client=access.client, port=self.listen.port, old_http=old_http)
        access.caller = caller.owner
        return caller


class Plugin(Protocol):
    def __init__(self, client: Client) -> None: ...

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint: ...

    def render(self, webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterable[Notice]:
        """The notices for a webhook whose format starts with this protocol's name and a slash."""

    async def start(self, site: Site) -> None:
        """Opens any listeners of its own."""

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        """Answers a request for `/agents/{agent}{path}`, errors included."""

    async def drain(self) -> None:
        """Stops listening, and returns when its calls in progress have ended."""

    async def close(self) -> None: ...


class Protocols:
    """The installed protocols, each loaded on first use."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._installed = {entry.name: entry for entry in entry_points(group="sova.protocols")}
        self.names = tuple(self._installed)
        self.loaded: dict[str, Plugin] = {}

    def __getitem__(self, name: str) -> Plugin:
        if name not in self.loaded:
            if name not in self._installed:
                raise ConfigError(f"there is no protocol {name!r}; choose from {', '.join(self._installed)}")
            self.loaded[name] = self._installed[name].load()(self._client)
        return self.loaded[name]

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        return self[settings.protocol].connect(url, settings, described)

    def render(self, webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterable[Notice]:
        return self[webhook.format.partition("/")[0]].render(webhook, task, entries)

    async def close(self) -> None:
        for plugin in self.loaded.values():
            await plugin.close()
