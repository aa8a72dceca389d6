"""What the protocols that share the CoAP listener do alike: identity, the access log, and errors.

In its `listen`, a plug-in calls `add_route` if `site.coap` is set. `site.coap.url(host)` is the listener's address.
"""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from types import MappingProxyType
from typing import TypeAlias

from sova.model.call import Caller
from sova.net.coap.request import Answer, Request
from sova.protocols.site import Site, explained
from sova.security.identity.shown import Shown
from sova.telemetry import Access

Handler: TypeAlias = Callable[[Request, Caller, Access], Awaitable[Answer]]
"""It sets `access.agent` and `access.operation`, and may raise. It can be cancelled, so `send` must be cancellable."""


def add_route(site: Site, protocol: str, prefix: str, handle: Handler) -> None:
    """For paths such as `/agents/*/wot` and those beneath it. `protocol` labels the log and the metrics."""

    async def serve(request: Request) -> Answer:
        access = Access.start(protocol, request.client)
        try:
            return await handle(request, await identify(site, request, access), access)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            return Answer.refusing(explained(failure, access))
        finally:
            site.telemetry.finish(access)

    assert site.coap is not None
    site.coap.route(prefix, serve)


async def identify(site: Site, request: Request, access: Access) -> Caller:
    shown = _CoapShown(request)
    caller, _ = await site.let_in(shown, access)
    request.confirm = partial(site.gate.confirm, shown)
    return caller


class _CoapShown(Shown):
    """It has no headers, and so nothing to sign or to bind a token to."""

    headers = MappingProxyType[str, str]({})
    over_coap, port = True, 0

    def __init__(self, request: Request) -> None:
        self.client, self.oscore = request.client, request.oscore

    def url(self) -> str:
        return ""

    async def body(self) -> bytes:
        return b""

    def certificate(self) -> bytes | None:
        return None

    def chain(self) -> Sequence[bytes]:
        return ()
