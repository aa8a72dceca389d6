"""Joins the parts of Agora to a node."""

from functools import cached_property

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.agora.inbound.http import HttpServer
from sova.protocols.agora.outbound.endpoint import AgoraEndpoint, Options
from sova.protocols.plugin import Plugin
from sova.telemetry import Access


class Agora(Plugin):
    Options = Options
    detection = 90

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AgoraEndpoint:
        return AgoraEndpoint(url, settings, described, self.reach)

    @cached_property
    def _http(self) -> HttpServer:
        return HttpServer(self.site, self.reach.client)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)
