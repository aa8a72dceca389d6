"""An agent at `/agents/{name}/anp`: its description, its DID's document, and one JSON-RPC endpoint for the rest."""

import asyncio

from sova.model import errors, json
from sova.net.asgi import HttpRequest, headers_of
from sova.protocols.anp import identity
from sova.protocols.anp.inbound.places import agent_description
from sova.protocols.anp.inbound.service import Ask, Service
from sova.protocols.anp.wire.description import AD
from sova.protocols.anp.wire.rpc import Rpc
from sova.protocols.site import explained
from sova.telemetry import Access


async def serve(service: Service, request: HttpRequest, name: str, path: str, access: Access) -> None:
    site, rpc, gets = service.site, Rpc(), request.method == "GET"
    try:
        if gets and (path.endswith(identity.DOCUMENT) or not name):
            access.operation = "did"
            await site.hold_back_stranger()
            own = identity.of_agent(site, name) if name else identity.of_node(site)
            await identity.serve_document(request, own, path if name else path.removeprefix(identity.HOME))
        elif not name:
            access.operation = "reply"
            await site.hold_back_stranger()
            service.replies.require_waiting()
            await request.respond(200, rpc.result(service.replies.take(*rpc.read(await request.json()))))
        elif gets and path in ("", AD):
            await _describe(service, request, name, access)
        else:
            ask = Ask(await site.identify(request, access), name, request, access, rpc)
            if path or request.method != "POST":
                raise errors.NotFound(f"there is no such operation; GET /agents/NAME/anp{AD} describes the agent")
            result = await service.answer(ask, *rpc.read(await request.json()))
            await request.respond(200, rpc.result(result), headers=ask.headers)
    except Exception as failure:  # noqa: BLE001 - the request ends here
        error = explained(failure, access)
        if not request.status:
            await request.respond(*rpc.error(error), headers=headers_of(error))


async def _describe(service: Service, request: HttpRequest, name: str, access: Access) -> None:
    access.operation, site, exchange = "description", service.site, service.site.exchange
    agent = await exchange.public_agent(name) or await exchange.agent(await site.identify(request, access), name)
    document = await asyncio.to_thread(agent_description, site, name, await exchange.describe(agent), request.headers)
    await request.respond(200, json.encode(document))
