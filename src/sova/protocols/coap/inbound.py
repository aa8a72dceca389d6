"""Serves the binding: an agent at `/agents/NAME`, its tasks beneath, and the list of agents."""

from contextlib import suppress

from sova.directory.listings import Listing
from sova.exchange.run import Run
from sova.exchange.ticket import Feed, Ticket
from sova.model import content, errors
from sova.model.call import Call, Caller
from sova.model.content import Message
from sova.model.lifecycle import FINAL, State
from sova.net.coap import bodies
from sova.net.coap.bodies import CBOR, JSON, LINKS, TEXT
from sova.net.coap.request import Answer, Code, NotAcceptable, Request, diagnostic
from sova.protocols.coap import wire
from sova.protocols.coap.content import read_part
from sova.protocols.coap.links import CORE, Link, write_links
from sova.protocols.coap_routes import add_route, send_once
from sova.protocols.site import Site, trace_of
from sova.telemetry import Access

LINK_ABOVE = 2**20
"""A larger file would take over a thousand round trips, so the answer links to it."""
MAX_LISTED = 2000
"""Agents that one listing looks through. Their links take about 200 blocks."""
MAX_TITLE = 100
_AGENTS = "/agents/"
_QUERY = frozenset({"id", "context", "wait", "full"})


class Server:
    def __init__(self, site: Site) -> None:
        self._site, self._exchange = site, site.exchange
        add_route(site, "coap", "/agents/*", self._serve)
        add_route(site, "coap", CORE, self._list)

    async def _serve(self, request: Request, caller: Caller, access: Access) -> Answer:
        _, agent, *rest = request.path
        access.agent = agent[:100]
        if rest and (rest[0] != "tasks" or len(rest) != 2):
            raise errors.NotFound("an agent is at /agents/NAME, and its tasks at /agents/NAME/tasks/ID")
        if not request.query.keys() <= _QUERY or request.query.get("wait", "0") not in ("0", "1"):
            raise errors.InvalidParams("the query may hold only id=, context=, wait=0 and full")
        task_id = rest[1] if rest else ""
        if request.method == Code.POST:
            access.operation = "send"
            return await self._send(request, caller, agent, task_id, access)
        if request.method == Code.GET and not task_id:
            access.operation, form = "card", request.wanted
            described = await self._exchange.describe(await self._exchange.agent(caller, agent))
            return Answer.of(Code.CONTENT, wire.write_description(described), form)
        if request.method not in (Code.GET, Code.DELETE) or not task_id:
            raise errors.UnknownMethod("an agent takes GET and POST, and a task DELETE as well")
        form, cancels = request.wanted, request.method == Code.DELETE
        access.operation = "cancel" if cancels else "subscribe" if request.notify else "get"
        run = await self._exchange.task(caller, agent, task_id, "cancel" if cancels else "get")
        access.task = run.record.id
        if cancels:
            await self._exchange.cancel(caller, run)
        elif request.notify:
            await _follow(request, run, form)
        return _shown(Code.DELETED if cancels else Code.CONTENT, request, run, form)

    async def _send(self, request: Request, caller: Caller, agent: str, task_id: str, access: Access) -> Answer:
        structured = request.format in (JSON, CBOR)
        in_text = request.accept == TEXT or (request.accept is None and request.format in (None, TEXT))
        form = TEXT if in_text else request.wanted
        call = Call(caller, agent, _read(request, task_id, structured=structured), link_above=LINK_ABOVE)
        ticket = await send_once(self._site, request, call)
        run = ticket.run
        access.task = run.record.id
        answer = await ticket.answer(wait=request.query.get("wait") != "0")
        reply = answer if type(answer) is Message else None
        if form == TEXT:
            return _in_text(ticket, reply, agent)
        return _shown(Code.CHANGED, request, run, form, reply)

    async def _list(self, request: Request, caller: Caller, access: Access) -> Answer:
        access.operation = "discover"
        if request.path != (".well-known", "core"):
            raise errors.NotFound(f"there is nothing beneath {CORE}")
        if request.method != Code.GET:
            raise errors.UnknownMethod(f"{CORE} takes only GET")
        if request.accept not in (None, LINKS):
            raise NotAcceptable(f"{CORE} is only in the link format, {LINKS}")
        links = (_link(it) for it in await self._candidates(request.query.get("href", "*"), caller) if it.callable)
        return Answer(Code.CONTENT, write_links(it for it in links if it.matches(request.query)), LINKS)

    async def _candidates(self, href: str, caller: Caller) -> list[Listing]:
        """Names come in order, so a filter on the path needs only those from its prefix on."""
        listings, found = self._site.listings, []
        prefix = href.removeprefix(_AGENTS).removesuffix("*") if href.startswith(_AGENTS) else ""
        if prefix and prefix.isprintable():
            with suppress(errors.NotFound):
                found.append(await listings.get(prefix, caller))
        if href.endswith("*") and prefix.isprintable():
            found += [it for it in await listings.page(prefix, MAX_LISTED + 1, caller) if _starts(it, prefix)]
        if len(found) > MAX_LISTED:
            raise errors.InvalidParams(f"there are more than {MAX_LISTED:,} agents; add ?href={_AGENTS}PREFIX*")
        return found


def _starts(listing: Listing, prefix: str) -> bool:
    return listing.record.name.startswith(prefix)


def _link(it: Listing) -> Link:
    title = (it.description.description or it.description.name)[:MAX_TITLE]
    return Link(_AGENTS + it.record.name, {"rt": wire.RESOURCE_TYPE, "ct": f"{TEXT} {JSON} {CBOR}", "title": title})


def _read(request: Request, task_id: str, *, structured: bool) -> content.Request:
    if not request.body:
        raise errors.InvalidParams("the request has no payload; send the message as text, JSON or CBOR")
    if structured:
        it = wire.read_request(bodies.decode(request.body, request.format, keep_bytes=True))
        it.trace = trace_of(it.trace or {})
    else:
        it = content.Request(Message(parts=[read_part(request.body, request.format)]))
    message = it.message
    message.id = _one("id", message.id, request.query.get("id", ""))
    message.context_id = _one("context", message.context_id, request.query.get("context", ""))
    message.task_id = _one("task", message.task_id, task_id)
    return it


def _one(name: str, in_body: str, in_address: str) -> str:
    if in_body and in_address and in_body != in_address:
        raise errors.InvalidParams(f"the body and the address give different values for `{name}`; give it once")
    return in_body or in_address


def _shown(code: Code, request: Request, run: Run, form: int, reply: Message | None = None) -> Answer:
    return Answer.of(code, wire.write_answer(run.task, reply, full="full" in request.query), form)


async def _follow(request: Request, run: Run, form: int) -> None:
    """Returns when the task has finished. Each notification is the whole task, so a slow observer skips states."""
    assert request.notify is not None
    if run.record.state in FINAL:
        return
    sent = None
    async for batch in Feed.subscribe(run):
        if run.record.state in FINAL:
            return
        if batch and (answer := _shown(Code.CONTENT, request, run, form)) != sent:
            await request.notify(sent := answer)


def _in_text(ticket: Ticket, reply: Message | None, agent: str) -> Answer:
    """The code says whether the task is done, and the location names one that is not."""
    task, parts = ticket.run.task, reply.parts if reply else ticket.round().parts
    state = task.status.state
    text = "\n".join(it.text for it in parts if it.text is not None)
    if state in FINAL and state is not State.COMPLETED:
        return Answer(Code.BAD_GATEWAY, diagnostic(state.name, task.id, text))
    if any(it.text is None for it in parts):
        raise NotAcceptable("the answer is not all text; read the task as JSON or CBOR", task_id=task.id)
    if state is State.COMPLETED:
        return Answer(Code.CHANGED, text.encode(), TEXT)
    return Answer(Code.CREATED, text.encode(), TEXT, ("agents", agent, "tasks", task.id))
