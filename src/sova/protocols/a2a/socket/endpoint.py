"""An agent that an operator gave by a `ws://` or `wss://` URL."""

from sova.model.description import Description
from sova.model.errors import InvalidAgentResponse, NothingThere, OutcomeUnknown
from sova.protocols.a2a.outbound.endpoint import A2AEndpoint
from sova.protocols.a2a.socket.outbound import SocketBinding


class SocketEndpoint(A2AEndpoint):
    _bare: Description | None = None

    async def describe(self) -> Description:
        """Its card, from the same host over HTTP. One that serves none is known by its handshake alone."""
        if self._bare is None:
            try:
                return await super().describe()
            except (NothingThere, InvalidAgentResponse, OutcomeUnknown):
                if self._card is not None:
                    raise
        bare = self._bare or Description(self._given.name or "agent", streams=True)
        if not self._ways:
            self._adopt(bare, self._given)
        binding = self._ways[0].binding
        assert isinstance(binding, SocketBinding)
        await binding.shared()
        self._bare = bare
        return bare
