"""Joins the parts of MCP to a node."""

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.mcp.inbound.http import HttpServer
from sova.protocols.mcp.outbound import dialer
from sova.protocols.mcp.outbound.endpoint import McpEndpoint
from sova.protocols.mcp.outbound.links import Keeper
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.upstream import Reach
from sova.telemetry import Access


class Mcp(Plugin):
    Options = dialer.Options
    detection = 10

    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._keeper = Keeper()

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> McpEndpoint:
        return McpEndpoint(url, settings, described, self.reach, self._keeper)

    def attach(self, site: Site) -> None:
        self._http = HttpServer(site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)

    async def drain(self) -> None:
        self._http.drain()

    async def close(self) -> None:
        await self._keeper.close()
