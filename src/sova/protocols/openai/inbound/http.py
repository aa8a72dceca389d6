"""`/v1/models` and `/v1/chat/completions`, and the same for one agent beneath `/agents/{name}/openai`."""

from collections.abc import Callable, Mapping
from urllib.parse import unquote

from sova.directory.listings import Listing, absent
from sova.exchange.ticket import Ticket
from sova.model import errors, json
from sova.model.call import Call, Caller
from sova.model.content import Message, Part, Request
from sova.model.description import Description
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.asgi import Headers, HttpRequest, headers_of, status_of
from sova.protocols.chat import prose
from sova.protocols.chat.caller import frames, id_headers
from sova.protocols.chat.content import INSTRUCTING, add_background, shaped
from sova.protocols.chat.native import lift, speaks
from sova.protocols.openai import NAME
from sova.protocols.openai.inbound.answer import Answer, ProseAnswer
from sova.protocols.openai.inbound.conversation import ID_FIELDS, Chat, Ids, Place
from sova.protocols.openai.inbound.retries import Retries
from sova.protocols.openai.wire.errors import write_error
from sova.protocols.openai.wire.handle import take_handles, write_handle
from sova.protocols.openai.wire.messages import ChatRequest, read_content
from sova.protocols.site import Site, explained, keyed_message_id, trace_of
from sova.telemetry import Access

MAX_MODELS = 1000
"""On one page. A client puts them all in a menu."""
_ABOUT_THE_CALL = ("messages", "stream", "stream_options")


class HttpServer:
    def __init__(self, site: Site) -> None:
        self._site, self._exchange = site, site.exchange
        self._retries = Retries(site.cluster)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        try:
            self._site.gate.drop_placeholder(request.headers)
            caller = await self._site.identify(request, access)
            route = request.method, path.removeprefix("/v1")
            if route == ("POST", "/chat/completions"):
                access.operation = "chat"
                await self._chat(request, caller, agent, access)
            elif route == ("GET", "/models"):
                access.operation = "models"
                await request.respond(200, json.encode(await self._models(caller, agent, request.query())))
            elif route[0] == "GET" and route[1].startswith("/models/"):
                access.operation = "model"
                name = unquote(route[1].removeprefix("/models/"))
                await request.respond(200, json.encode(await self._model(caller, name)))
            else:
                raise errors.UnknownMethod("Sova serves GET /v1/models and POST /v1/chat/completions, and no more")
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if not request.status:
                status = status_of(error)
                await request.respond(status, write_error(error, status), headers=_error_headers(error, request))

    async def _models(self, caller: Caller, agent: str, query: Mapping[str, str]) -> Object:
        if agent:
            return {"object": "list", "data": [await self._model(caller, agent)]}
        page = await self._site.listings.page(query.get("after", ""), MAX_MODELS + 1, caller)
        more = {"has_more": True, "last_id": page[MAX_MODELS - 1].record.name} if len(page) > MAX_MODELS else {}
        return {"object": "list", "data": [_as_model(it) for it in page[:MAX_MODELS] if it.callable], **more}

    async def _model(self, caller: Caller, name: str) -> Object:
        listing = await self._site.listings.get(name, caller)
        if not listing.callable:
            raise absent(name)
        return _as_model(listing)

    async def _chat(self, request: HttpRequest, caller: Caller, name: str, access: Access) -> None:
        ticket, answer, streams = await self._send(request, caller, name, access)
        run = ticket.run
        access.task = run.record.id

        def on_gone() -> None:
            sent = run.turns()[-1][1].request.message
            self._retries.on_hang_up(caller.owner, run.record.agent_id, request.headers, sent, run.record.id)

        with self._site.hang_ups.watched(request, run, on_gone):
            if streams:
                await request.stream(frames(await ticket.feed(), answer, access), id_headers(run))
            else:
                await ticket.answer()
                whole = answer.whole(ticket.round(), run.task.metadata)
                await request.respond(200, json.encode(whole), headers=id_headers(run))

    async def _send(self, http: HttpRequest, caller: Caller, name: str, access: Access) -> tuple[Ticket, Answer, bool]:
        body, headers = await http.json(), http.headers
        ask = shaped(body, ChatRequest, "the request")
        if not (name := name or ask.model):
            raise errors.InvalidParams("name an agent as the `model`; /v1/models lists them")
        access.agent = name[:200]
        agent = await self._exchange.agent(caller, name)
        agent.on_call()
        description = await self._exchange.describe(agent)
        ids, handle, render = Ids.read(headers, ask.metadata), take_handles(body["messages"]), _renderer(ask, headers)
        _drop_routing(body)
        message = Message(keyed_message_id(caller, headers))
        if speaks(agent, description, NAME):
            message.parts, message.context_id = [lift(body["messages"])], ids.context or ids.chat
            message.task_id = ids.task
            call = Call(caller, name, Request(message, trace=trace_of(headers), metadata={NAME: body}))
            ticket = await self._exchange.send(call, cancellable=False)
            return ticket, Answer(ticket.run.record, name), bool(ask.stream)
        _check_for_agent(ask)
        *earlier, last = body["messages"]
        message.parts = read_content(last.get("content"))
        await self._retries.check(caller.owner, agent.id, headers, message)
        place = await Chat(self._exchange, caller, agent, earlier, message).place(ids, handle)
        call = Call(caller, name, _request(place, earlier, body, description, headers))
        ticket = await self._exchange.send(call, cancellable=False)
        record = ticket.run.record
        marked = write_handle(record.id, place.turn) if place.turn and not ask.wants_json else ""
        return ticket, ProseAnswer(record, name, render, marked), bool(ask.stream)


def _as_model(listing: Listing) -> Object:
    record = listing.record
    created = int(record.id.replace("-", "")[:12], 16) // 1000  # A version 7 UUID starts with its time.
    about = {"description": listing.description.description}
    return {"id": record.name, "object": "model", "created": created, "owned_by": "sova", **about}


def _renderer(ask: ChatRequest, headers: Mapping[str, str]) -> Callable[[Part], str]:
    wanted = headers.get("sova-data-format", "json").lower()
    if wanted not in ("json", "toon"):
        raise errors.InvalidParams("Sova-Data-Format must be json or toon")
    return prose.plain if ask.wants_json else prose.markdown_with_toon if wanted == "toon" else prose.markdown


def _drop_routing(body: Object) -> None:
    """What is meant for Sova goes no further."""
    body.pop("model", None)
    if metadata := body.pop("metadata", None):
        others = {key: value for key, value in metadata.items() if key not in ID_FIELDS}
        body.update({"metadata": others} if others else {})


def _check_for_agent(ask: ChatRequest) -> None:
    if ask.messages[-1].role != "user":
        raise errors.InvalidParams("this agent answers a user, so the last message must have the role `user`")
    if ask.n not in (None, 1):
        raise errors.Unsupported("this agent gives one answer; leave `n` out")
    if ask.tool_choice not in (None, "auto", "none"):
        raise errors.Unsupported("this agent cannot be made to call the client's tools; leave `tool_choice` out")


def _request(place: Place, earlier: list[Object], body: Object, to: Description, headers: Mapping[str, str]) -> Request:
    fields = {key: value for key, value in body.items() if key not in _ABOUT_THE_CALL}
    request = Request(place.message, trace=trace_of(headers), metadata={NAME: fields} if fields else None)
    if earlier and not place.repeat:
        unseen = earlier[place.seen :]
        # Instructions may have changed since the agent was told them, so they are always at hand.
        shown = unseen or [it for it in earlier if it["role"] in INSTRUCTING]
        add_background(request, ((it["role"], read_content(it.get("content"))) for it in shown), to, aloud=bool(unseen))
    return request


def _error_headers(error: SovaError, request: HttpRequest) -> Headers:
    """Stock clients repeat a 5xx by themselves. They may, only if that cannot run the work twice."""
    under_way = isinstance(error, errors.ShuttingDown) and error.task_id and "idempotency-key" not in request.headers
    repeatable = isinstance(error, errors.Unavailable) and not under_way
    task = [(b"sova-task-id", error.task_id.encode())] if error.task_id else []
    return [*headers_of(error), (b"x-should-retry", b"true" if repeatable else b"false"), *task]
