"""Joins topics to a node."""

from sova.net.asgi import HttpRequest
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.topics.http import Http
from sova.protocols.topics.mqtt import Bridge
from sova.telemetry import Access


class TopicsPlugin(Plugin):
    _bridge: Bridge | None = None

    def attach(self, site: Site) -> None:
        self._site, self._http = site, Http(site)

    async def listen(self) -> None:
        if self._site.mqtt:
            self._bridge = Bridge(self._site, self._site.mqtt.settings)
            await self._bridge.start()

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        await self._http.serve(request, access)

    async def drain(self) -> None:
        self._http.draining = True
        await self._site.topics.beat()
        if self._bridge:
            self._bridge.broker.pause()

    async def close(self) -> None:
        if self._bridge:
            await self._bridge.close()
