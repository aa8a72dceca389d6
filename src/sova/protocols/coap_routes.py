"""What the protocols that share the CoAP listener do alike: identity, copies, the access log, and errors.

In its `listen`, a plug-in calls `add_route` if `site.coap` is set. `site.coap.url(host)` is the listener's address.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from types import MappingProxyType
from typing import TypeAlias

from msgspec.structs import replace

from sova.exchange.ticket import Ticket
from sova.model.call import Call, Caller
from sova.model.ids import derived_id
from sova.net.coap.request import EXCHANGE_LIFETIME, Answer, Request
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


async def send_once(site: Site, request: Request, call: Call) -> Ticket:
    """With no id, a message is known by its request. Copies of that are over within minutes, so if it names an
    older task, the device has restarted and numbers its requests as before."""
    if (message := call.request.message).id:
        return await site.exchange.send(call)
    message.id, is_new, now = derived_id(call.caller.owner, request.key), not message.task_id, time.time()
    again = replace(call.request, message=replace(message))
    ticket = await site.exchange.send(call)
    if not is_new or now - ticket.run.record.created_at < EXCHANGE_LIFETIME:
        return ticket
    again.message.id = derived_id(message.id, str(now // EXCHANGE_LIFETIME))
    return await site.exchange.send(Call(call.caller, call.agent, again, link_above=call.link_above))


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
