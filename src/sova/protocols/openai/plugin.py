"""Joins the parts of OpenAI-style chat to a node."""

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.openai.inbound.http import HttpServer
from sova.protocols.openai.outbound.endpoint import OpenAiEndpoint
from sova.protocols.openai.outbound.options import OpenAiOptions
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.telemetry import Access


class OpenAi(Plugin):
    Options = OpenAiOptions
    detection = 20
    _http: HttpServer | None = None

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> OpenAiEndpoint:
        return OpenAiEndpoint(url, settings, described, self.reach)

    def attach(self, site: Site) -> None:
        self._http = HttpServer(site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        assert self._http is not None
        await self._http.serve(request, agent, path, access)

    async def close(self) -> None:
        if self._http is not None:
            await self._http.hang_ups.close()
