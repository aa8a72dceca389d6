"""Joins A2A over SLIM to a node. The native library is loaded only if the config has `slim:`."""

from typing import TYPE_CHECKING

from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.settings import BadSetting, within
from sova.protocols.a2a.slim.wire import Place
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.upstream import Misplaced, Reach

if TYPE_CHECKING:
    from sova.protocols.a2a.slim.station import Station


class A2AOverSlim(Plugin):
    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._station: Station | None = None
        if reach.slim:
            from sova.protocols.a2a.slim import station

            self._station = station.Station(reach.slim, reach)
            reach.ways_over_slim = self._station.further_ways

    @classmethod
    def check(cls, settings: AgentSettings) -> None:
        for url in settings.replicas:
            with within("url"):
                if Place.parse(url).node is None and settings.tls:
                    raise BadSetting((), "`tls` is for a URL that names its node; Sova's own has `slim.tls`")

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        if self._station is None:
            return Misplaced("Sova is in no SLIM network; add `slim:` to its config")
        try:
            return self._station.endpoint(Place.parse(url), settings, described)
        except ValueError as error:
            return Misplaced(str(error))

    def attach(self, site: Site) -> None:
        self._site = site

    async def listen(self) -> None:
        if self._station:
            await self._station.serve(self._site)

    async def drain(self) -> None:
        if self._station:
            await self._station.drain()

    async def close(self) -> None:
        if self._station:
            await self._station.close()
