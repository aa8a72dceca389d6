"""Joins the parts of OpenAI-style chat to a node."""

from functools import cached_property

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.net.asgi import HttpRequest
from sova.protocols.openai.inbound.http import HttpServer
from sova.protocols.openai.outbound.endpoint import OpenAiEndpoint
from sova.protocols.openai.outbound.options import OpenAiOptions
from sova.protocols.plugin import Plugin
from sova.telemetry import Access


class OpenAi(Plugin):
    Options = OpenAiOptions
    detection = 20

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> OpenAiEndpoint:
        return OpenAiEndpoint(url, settings, described, self.reach)

    @cached_property
    def _http(self) -> HttpServer:
        return HttpServer(self.site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)
