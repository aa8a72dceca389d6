"""Joins the parts of ACP to a node."""

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.acp import inbound
from sova.protocols.acp.outbound import AcpEndpoint
from sova.protocols.plugin import Plugin
from sova.telemetry import Access


class Acp(Plugin):
    detection = 60

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AcpEndpoint:
        return AcpEndpoint(url, settings, described, self.reach)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await inbound.serve(self.site, request, agent, path, access)
