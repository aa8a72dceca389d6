"""The one route that peers follow. Its settings are `publish.federation`."""

from collections import Counter

from sova.discovery.federation import wire
from sova.discovery.federation.federation import Federation
from sova.discovery.federation.settings import ExportSettings
from sova.discovery.mechanism import Mechanism
from sova.discovery.window import Window
from sova.model import json
from sova.model.call import Standing, principal_of
from sova.model.errors import Forbidden, InvalidParams, NotFound, Overloaded, ShuttingDown
from sova.net.asgi import HttpRequest
from sova.telemetry import Access

MAX_OPEN = 32
"""Requests of one peer. It needs one, and those that it has given up on last until their wait is over."""


class Sync(Mechanism):
    Publishing = ExportSettings

    def __init__(self) -> None:
        self._open = Counter[str]()

    async def serve(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        caller = await window.site.identify(request, access)
        if caller.standing is not Standing.PEER:
            raise Forbidden("this is for a caller that has `peer: true`")
        if (request.method, path) != ("POST", wire.PATH):
            raise NotFound(f"there is nothing here; peers POST to {wire.PATH}")
        try:
            ask = wire.read(wire.Ask, asked := await request.body())
        except wire.Refused as error:
            raise InvalidParams(f"the request is not a follower's: {error}") from None
        if self._open[who := principal_of(caller.owner)] >= MAX_OPEN:
            raise Overloaded("too many of this peer's requests are open")
        federation = Federation.of(window.directory)
        self._open[who] += 1
        try:
            await federation.exports.wait(ask, caller, self.settings)
            if window.directory.registry.feed.closed:
                raise ShuttingDown("Sova is restarting; ask again")
            await request.check_credential()
            page = json.encode(await federation.exports.page(ask, caller, self.settings))
        finally:
            self._open -= Counter([who])
        proof = federation.identity.prove(asked, request.headers.get("authorization", ""), page)
        await request.respond(200, page, headers=[(wire.PROOF.lower().encode(), proof.encode())])
