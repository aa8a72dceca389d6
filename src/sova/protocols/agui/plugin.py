"""Joins the parts of AG-UI to a node. It is never detected, because its one request runs the agent."""

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.agui.inbound.http import HttpServer
from sova.protocols.agui.outbound.endpoint import AgUiEndpoint, AgUiOptions
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.telemetry import Access


class AgUi(Plugin):
    Options = AgUiOptions
    _http: HttpServer | None = None

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AgUiEndpoint:
        return AgUiEndpoint(url, settings, described, self.reach)

    def attach(self, site: Site) -> None:
        self._http = HttpServer(site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        assert self._http is not None
        await self._http.serve(request, agent, path, access)

    async def close(self) -> None:
        if self._http is not None:
            await self._http.hang_ups.close()
