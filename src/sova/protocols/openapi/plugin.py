"""Joins the calling of OpenAPI operations and agents.json flows to a node."""

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.settings import BadSetting
from sova.protocols.openapi.documents import Shelf
from sova.protocols.openapi.endpoint import ApiEndpoint
from sova.protocols.plugin import Plugin
from sova.protocols.upstream import Reach


class OpenApi(Plugin):
    detection = 30

    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._shelf = Shelf()

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> ApiEndpoint:
        if described is not None and described.format not in ("openapi", "agents-json"):
            raise BadSetting(("description",), "for this protocol, it must be an OpenAPI document or an agents.json")
        return ApiEndpoint(url, settings, described, self.reach, self._shelf)
