"""Which node of a cluster serves a request.

Any node serves Sova's own tools, and the node that holds a request's stream is the one that waits for its caller's
answer or cancellation. A server behind Sova has its own state for a session, so all of one goes to one node.
"""

from functools import partial

from sova.directory.homes import is_rooted
from sova.protocols.mcp.inbound.ask import Ask
from sova.protocols.mcp.inbound.proxy import READ
from sova.protocols.mcp.inbound.sessions import Session
from sova.protocols.mcp.wire import rpc


async def handed_over(ask: Ask, session: Session | None, body: bytes, *, proxied: bool) -> bool:
    handover, request = ask.site.handover, ask.request
    if session is not None and not proxied and _may_concern_others(ask, session):
        await handover.tell_others(request, ask.caller, ask.access, body)
        return False
    where, endless = partial(_where, ask, session, proxied=proxied), request.method == "GET" or ask.method == rpc.LISTEN
    return await handover.passed(request, ask.caller, ask.access, body, where, endless=endless)


def _may_concern_others(ask: Ask, session: Session) -> bool:
    if ask.method == rpc.CANCELLED:
        return type(target := ask.params.get("requestId")) in (str, int) and target not in session.running
    is_answer = not ask.method and ask.id is not None
    return ask.request.method == "DELETE" or (is_answer and ask.id not in session.answers)


async def _where(ask: Ask, session: Session | None, *, proxied: bool) -> str | None:
    exchange, handover = ask.site.exchange, ask.site.handover
    if ask.method == "tasks/update":  # Answers to some of its questions wait in memory for the rest.
        return handover.node_for(ask.caller.owner, repr(ask.params.get("taskId")))
    if not proxied:
        return None
    agent = await exchange.agent(ask.caller, ask.agent)
    if is_rooted(agent):
        return await exchange.homes.home_of(agent)
    if session is not None:
        return await exchange.homes.home_of(agent) or handover.node_for(
            session.client.session, preferred=session.opened_at
        )
    asked_at = (ask.state() or ())[1:] if ask.method in READ else ()
    return next((it for it in asked_at if it in ask.site.cluster.nodes), None)
