"""Joins the parts of Agora to a node."""

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.agora.inbound.http import HttpServer
from sova.protocols.agora.outbound.endpoint import AgoraEndpoint, Options
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.telemetry import Access


class Agora(Plugin):
    Options = Options
    detection = 90
    _http: HttpServer | None = None

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AgoraEndpoint:
        return AgoraEndpoint(url, settings, described, self.reach)

    def attach(self, site: Site) -> None:
        self._http = HttpServer(site, self.reach.client)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        assert self._http is not None
        await self._http.serve(request, agent, path, access)

    async def close(self) -> None:
        if self._http is not None:
            await self._http.hang_ups.close()
