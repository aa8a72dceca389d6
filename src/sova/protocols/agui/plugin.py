"""Joins the parts of AG-UI to a node."""

from functools import cached_property

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.agui.inbound.http import HttpServer
from sova.protocols.agui.outbound.endpoint import AgUiEndpoint, AgUiOptions
from sova.protocols.plugin import Plugin
from sova.telemetry import Access


class AgUi(Plugin):
    Options = AgUiOptions
    detection = 95

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AgUiEndpoint:
        return AgUiEndpoint(url, settings, described, self.reach)

    @cached_property
    def _http(self) -> HttpServer:
        return HttpServer(self.site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)
