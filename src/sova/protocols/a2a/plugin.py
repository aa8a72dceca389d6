"""Joins the parts of A2A to a node."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings
from sova.exchange.push import Notice
from sova.model.call import Webhook
from sova.model.description import Description
from sova.model.task import Entry, Task
from sova.net.asgi import HttpRequest
from sova.protocols.a2a.inbound.grpc import GrpcServer
from sova.protocols.a2a.inbound.http import HttpServer
from sova.protocols.a2a.inbound.push import notices
from sova.protocols.a2a.outbound.candidates import handshake_url
from sova.protocols.a2a.outbound.described import DescribedEndpoint
from sova.protocols.a2a.outbound.endpoint import A2AEndpoint
from sova.protocols.a2a.outbound.grpc import Channels
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.upstream import Reach
from sova.telemetry import Access

if TYPE_CHECKING:
    from sova.protocols.a2a.socket.dial_in import Harbour


class A2A(Plugin):
    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._channels = Channels(reach.client)
        self._grpc: GrpcServer | None = None
        self._dialled: Harbour | None = None

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        if settings.dial_in:
            return self._harbour().endpoint(url.partition(":")[2], settings, described)
        if described is not None:
            return DescribedEndpoint(url, settings, described, self.reach, self._channels)
        if handshake_url(url) != url:
            from sova.protocols.a2a.socket.endpoint import SocketEndpoint

            return SocketEndpoint(url, settings, self.reach, self._channels)
        return A2AEndpoint(url, settings, self.reach, self._channels)

    def _harbour(self) -> "Harbour":
        from sova.protocols.a2a.socket.dial_in import Harbour

        self._dialled = self._dialled or Harbour(self.reach.cluster)
        return self._dialled

    def render(self, webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterable[Notice]:
        return notices(webhook, task, entries)

    def attach(self, site: Site) -> None:
        self._site, self._http = site, HttpServer(site)

    async def listen(self) -> None:
        site = self._site
        if site.grpc is not None:
            server = GrpcServer(site)
            site.grpc = await server.start(site.grpc)
            self._grpc = server

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)

    async def serve_socket(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        from sova.protocols.a2a.socket import inbound, wire

        if path == wire.DIAL_IN_PATH:
            await self._harbour().serve(self._site, request, agent, access)
        elif path:
            await super().serve_socket(request, agent, path, access)
        else:
            await inbound.serve(self._site, request, agent, access)

    async def drain(self) -> None:
        if self._grpc is not None:
            await self._grpc.stop(wait=True)

    async def close(self) -> None:
        if self._grpc is not None:
            await self._grpc.stop(wait=False)
        if self._dialled is not None:
            await self._dialled.close()
        await self._channels.close()
