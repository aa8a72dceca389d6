"""An agent at `/agents/{name}/anp`: its description, its DID's document, and one JSON-RPC endpoint for the rest."""

import asyncio
from functools import partial

from sova.directory.agent import Agent
from sova.model import errors, json
from sova.net.asgi import HttpRequest, headers_of
from sova.protocols.anp import identity
from sova.protocols.anp.inbound.places import agent_description
from sova.protocols.anp.inbound.service import Ask, Service
from sova.protocols.anp.wire.description import AD
from sova.protocols.anp.wire.rpc import GET_BUNDLE, SEND, Rpc
from sova.protocols.site import Site, explained
from sova.telemetry import Access

IN_SESSION = (GET_BUNDLE, SEND)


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
            await _take_reply(service, request, rpc, access)
        elif gets and path in ("", AD):
            await _describe(service, request, name, access)
        else:
            ask = Ask(await site.identify(request, access), name, request, access, rpc)
            if path or request.method != "POST":
                raise errors.NotFound(f"there is no such operation; GET /agents/NAME/anp{AD} describes the agent")
            method, params = rpc.read(body := await request.json())
            if method in IN_SESSION and site.handover.applies(request):
                where = partial(_keeper_of_sessions, site, await site.exchange.agent(ask.caller, name))
                if await site.handover.passed(request, ask.caller, access, json.encode(body), where):
                    return
            result = await service.answer(ask, method, params)
            await request.respond(200, rpc.result(result), headers=ask.headers)
    except Exception as failure:  # noqa: BLE001 - the request ends here
        error = explained(failure, access)
        if not request.status:
            await request.respond(*rpc.error(error), headers=headers_of(error))


async def _keeper_of_sessions(site: Site, agent: Agent) -> str | None:
    """A session is never copied, since two nodes would then use the same keys and nonces."""
    if site.cluster.holder(duty := f"anp/{agent.id}") is None:
        await site.cluster.take(duty)
    return site.cluster.holder(duty)


async def _take_reply(service: Service, request: HttpRequest, rpc: Rpc, access: Access) -> None:
    replies, handover = service.replies, service.site.handover
    replies.require_waiting()
    method, params = rpc.read(body := await request.json())
    where = partial(replies.awaited_at, params)
    if not (handover.applies(request) and await handover.passed(request, None, access, json.encode(body), where)):
        await request.respond(200, rpc.result(replies.take(method, params)))


async def _describe(service: Service, request: HttpRequest, name: str, access: Access) -> None:
    access.operation, site, exchange = "description", service.site, service.site.exchange
    agent = await exchange.public_agent(name) or await exchange.agent(await site.identify(request, access), name)
    document = await asyncio.to_thread(agent_description, site, name, await exchange.describe(agent), request.headers)
    await request.respond(200, json.encode(document))
