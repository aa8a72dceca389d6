"""An A2A agent whose description was given to Sova, and which need not serve a card."""

from contextlib import suppress

from sova.directory.settings import AgentSettings
from sova.model.description import SLIM, Description
from sova.model.errors import AgentFault, Unreachable
from sova.protocols.a2a.outbound.endpoint import A2AEndpoint
from sova.protocols.a2a.outbound.grpc import Channels
from sova.protocols.a2a.wire.shape import Malformed
from sova.protocols.upstream import Reach, read_http_status

_NOBODY_BEHIND = (502, 503, 504)


class DescribedEndpoint(A2AEndpoint):
    def __init__(self, url: str, settings: AgentSettings, about: Description, reach: Reach, channels: Channels) -> None:
        super().__init__(url, settings, reach, channels)
        self._about_it = about
        with suppress(Malformed):  # It is said when the agent is called.
            self._adopt(about, self._given)

    async def describe(self) -> Description:
        """Any answer from where it is called shows that it is there, even a refusal, or one that is not HTTP/1."""
        if not self._ways:
            raise Unreachable("its description names no JSON-RPC, HTTP+JSON, gRPC or WebSocket interface")
        url = next(it.candidate.url for it in self._ways if it.candidate.binding != SLIM)
        with suppress(AgentFault), await self._client.request("GET", url, self._route, {}) as it:
            if it.status in _NOBODY_BEHIND:
                raise Unreachable(str(read_http_status(it.status)))
        return self._about_it
