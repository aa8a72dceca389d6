"""The WebSocket binding at an agent's own address."""

from collections.abc import Mapping
from dataclasses import replace

from sova.model.call import Caller
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net import websocket
from sova.net.asgi import HttpRequest
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.socket.answering import Answerer
from sova.protocols.a2a.wire import dialect_of
from sova.protocols.site import Site
from sova.telemetry import Access

IDLE = 300.0
"""Seconds, as the binding recommends."""
_PER_CONNECTION = ("a2a-version", "a2a-extensions", "x-a2a-extensions")


async def serve(site: Site, request: HttpRequest, agent: str, access: Access) -> None:
    access.operation = "socket"
    caller = await site.identify(request, access)
    await site.exchange.agent(caller, agent)
    await _Inbound(site, request, caller, access).serve()


class _Inbound(Answerer):
    def __init__(self, site: Site, request: HttpRequest, caller: Caller, opening: Access) -> None:
        given = {name.lower(): it for name, it in request.query().items()} | request.headers
        headers = {name: given[name] for name in _PER_CONNECTION if name in given}
        headers["host"] = request.headers.get("host", "")
        version = dialect_of(headers.get("a2a-version") or "0.3")
        socket = websocket.accept(request, wire.SUBPROTOCOL, site.public_url)
        socket.idle, socket.confirm = IDLE, self._confirm
        super().__init__(site, socket, opening.agent, headers, version, opening.client)
        self._request, self._caller, self._opening = request, caller, opening

    def caller(self, params: Object, service_params: Mapping[str, str]) -> Caller:
        if self._caller.slice != self._opening.slice:  # A reload has moved it.
            self._caller = replace(self._caller, slice=self._opening.slice)
            if (marks := self._site.slices[self._caller.slice].lane.marks) is not None:
                self._request.mark(marks)
        return self._caller

    async def _confirm(self) -> None:
        try:
            await self._request.check_credential()
        except SovaError as error:
            self._opening.error = error.reason
            self.fail_all(error)
            raise
