"""Joins the parts of ANP to a node."""

from functools import cached_property
from typing import TYPE_CHECKING

from sova.directory.settings import AgentSettings
from sova.model.description import Description
from sova.model.settings import BadSetting
from sova.net.asgi import HttpRequest
from sova.protocols.anp import identity
from sova.protocols.anp.inbound import http
from sova.protocols.anp.inbound.service import Service
from sova.protocols.anp.outbound.endpoint import AnpEndpoint
from sova.protocols.anp.outbound.peer import Options, Peer
from sova.protocols.anp.outbound.replies import Replies
from sova.protocols.plugin import Plugin
from sova.protocols.site import Site
from sova.protocols.upstream import Reach
from sova.security.did import Resolver
from sova.telemetry import Access

if TYPE_CHECKING:
    from sova.protocols.anp.inbound.sessions import Sessions
    from sova.security.own_did import OwnDid


class Anp(Plugin):
    Options = Options
    detection = 5
    """Before MCP, because a server on the SDK answers 401 to every request but those for its description."""
    _service: Service | None = None

    def __init__(self, reach: Reach) -> None:
        super().__init__(reach)
        self._resolver, self._replies = Resolver(reach.client), Replies(reach.cluster)

    @classmethod
    def check(cls, settings: AgentSettings) -> None:
        if settings.options.get("encrypt") is True and not identity.can_encrypt():
            raise BadSetting(("options", "encrypt"), identity.NO_EXTRA)

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> AnpEndpoint:
        peer = Peer(url, settings, self.reach, self._own)
        if not peer.options.encrypt:
            return AnpEndpoint(peer, settings, described)
        from sova.protocols.anp.outbound.encrypted import EncryptedEndpoint

        self._replies.expected = True
        return EncryptedEndpoint(peer, settings, described, self._resolver, self._replies)

    def _own(self) -> "OwnDid | None":
        return identity.of_node(self._service.site) if self._service else None

    @cached_property
    def _sessions(self) -> "Sessions":
        from sova.protocols.anp.inbound.sessions import Sessions

        return Sessions(self._resolver)

    def attach(self, site: Site) -> None:
        self._service = Service(site, self._replies, lambda: self._sessions)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        assert self._service is not None
        await http.serve(self._service, request, agent, path, access)

    async def close(self) -> None:
        await self._resolver.close()
