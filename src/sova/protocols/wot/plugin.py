"""Joins the parts of the Web of Things to a node."""

from functools import cached_property, partial

from sova.background import Background
from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.errors import NotFound
from sova.net.asgi import HttpRequest
from sova.protocols.coap_routes import add_route
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.wot import NAME
from sova.protocols.wot.inbound import coap
from sova.protocols.wot.inbound.http import HttpServer
from sova.protocols.wot.inbound.mqtt import MqttServer
from sova.protocols.wot.inbound.service import Service
from sova.protocols.wot.outbound.endpoint import ThingEndpoint
from sova.protocols.wot.outbound.events import Followers
from sova.protocols.wot.outbound.transport import Options
from sova.telemetry import Access


class Wot(Plugin):
    Options = Options
    detection = 40
    _service: Service | None = None
    _followers: Followers | None = None
    _has_things = False

    @cached_property
    def _background(self) -> Background:
        return Background()

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> ThingEndpoint:
        return ThingEndpoint(url, settings, described, self.reach, self._on_thing)

    def _on_thing(self) -> Background:
        """A node with no Thing does not look for subscribers to their events."""
        self._has_things = True
        if self._service is not None and self._followers is None:
            self._followers = Followers(self._service.site, self._background)
        return self._background

    def attach(self, site: Site) -> None:
        self._service = Service(site)
        self._http = HttpServer(self._service)
        if self._has_things:
            self._on_thing()

    async def listen(self) -> None:
        assert self._service is not None
        site = self._service.site
        if site.coap:
            add_route(site, NAME, f"/agents/*/{NAME}", partial(coap.serve, self._service))
        if site.mqtt:
            MqttServer(self._service, site.mqtt, self._background)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, agent, path, access)

    async def serve_socket(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        from sova.protocols.wot.inbound import lmos

        assert self._service is not None
        if path:
            raise NotFound(f"the socket is at /agents/NAME/{NAME}")
        await lmos.serve(self._service, request, agent, access)

    async def drain(self) -> None:
        if self._service is not None:
            await self._service.taps.close()

    async def close(self) -> None:
        await self.drain()
        await self._background.close()
