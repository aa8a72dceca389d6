"""An agent at `/agents/{name}/agora`. A conversation is a context of the caller's, so it is as durable as its tasks."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote, unquote

from msgspec import UNSET

from sova.directory.agent import Agent
from sova.model import errors, json
from sova.model.call import Caller
from sova.model.content import Message, Part
from sova.model.json import Object
from sova.model.lifecycle import FINAL, PAUSED, State
from sova.model.task import Task
from sova.net.asgi import Headers, HttpRequest, headers_of
from sova.net.client import Client, Route
from sova.protocols.agora import NAME
from sova.protocols.agora.sources import document_at
from sova.protocols.agora.wire import envelope
from sova.protocols.agora.wire.conversation import LOOK_BACK, Place, place_of, showing
from sova.protocols.agora.wire.documents import MAX_DOCUMENT, Offers, read_hash
from sova.protocols.agora.wire.envelope import DOCUMENT, HASH, NEGOTIATION, OFFERED, ProtocolRejected, Query
from sova.protocols.chat.caller import error_of, id_headers, question
from sova.protocols.chat.content import shaped
from sova.protocols.chat.native import speaks
from sova.protocols.chat.prose import text_of
from sova.protocols.site import Site, explained, keyed_message_id
from sova.protocols.talk import Function, result_of
from sova.telemetry import Access

MAX_OFFERS = 64
"""Agents whose documents are kept at hand."""


@dataclass(slots=True)
class _Ask:
    caller: Caller
    agent: Agent
    request: HttpRequest
    access: Access
    told: Object
    """Fields for the answer, whether or not it is a success."""
    headers: Headers = ()


class HttpServer:
    def __init__(self, site: Site, client: Client) -> None:
        self._site, self._exchange, self._client = site, site.exchange, client
        self._offers: dict[str, Offers] = {}

    async def serve(self, request: HttpRequest, name: str, path: str, access: Access) -> None:
        told: Object = {}
        try:
            if request.method == "GET" and path == envelope.LISTING:
                await self._list(request, name, access)
                return
            caller = await self._site.identify(request, access)
            ask = _Ask(caller, await self._exchange.agent(caller, name), request, access, told)
            body = await self._route(ask, path)
            answer = {"status": envelope.SUCCESS, "body": body, **told}
            await request.respond(200, json.encode(answer), headers=ask.headers)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if not request.status:
                status, written = envelope.refusal(error)
                await request.respond(status, json.encode(written | told), headers=headers_of(error))

    async def _route(self, ask: _Ask, path: str) -> str:
        match ask.request.method, *path.split("/")[1:]:
            case ("POST",):
                return await self._query(ask, None)
            case "POST", "conversations", conversation:
                return await self._query(ask, unquote(conversation))
            case "DELETE", "conversations", conversation:
                await self._close(ask, unquote(conversation))
                return ""
        raise errors.NotFound(f"there is no such operation; POST to /agents/NAME/{NAME}")

    async def _list(self, request: HttpRequest, name: str, access: Access) -> None:
        access.operation, exchange = "protocols", self._exchange
        agent = await exchange.public_agent(name) or await exchange.agent(
            await self._site.identify(request, access), name
        )
        await request.respond(200, json.encode((await self._offers_of(agent)).listing))

    async def _offers_of(self, agent: Agent) -> Offers:
        about, offers = await self._exchange.describe(agent), self._offers.get(agent.id)
        if offers is None or offers.description is not about:
            offers = self._offers[agent.id] = await asyncio.to_thread(Offers, about)
            if len(self._offers) > MAX_OFFERS:
                del self._offers[next(iter(self._offers))]
        return offers

    async def _latest(self, ask: _Ask, conversation: str, count: int) -> list[Task]:
        page = await self._exchange.conversation(ask.caller, ask.agent, conversation, count)
        if not (conversation and page.tasks):
            raise errors.NotFound("there is no such conversation; begin one with `multiround: true`")
        return [task for _, task in page.tasks]

    async def _close(self, ask: _Ask, conversation: str) -> None:
        ask.access.operation = "close"
        if conversation == NEGOTIATION:
            return
        [task] = await self._latest(ask, conversation, 1)
        if task.status.state not in FINAL:
            with suppress(errors.NotCancelable):
                run = await self._exchange.task(ask.caller, ask.agent.name, task.id, "cancel")
                await self._exchange.cancel(ask.caller, run)

    async def _query(self, ask: _Ask, conversation: str | None) -> str:
        ask.access.operation = "query"
        query = shaped(await ask.request.json(), Query, "the request")
        if conversation == NEGOTIATION or (query.protocol_hash == NEGOTIATION and not await self._is_native(ask)):
            ask.access.operation, ask.told["conversationId"] = NEGOTIATION, NEGOTIATION
            return await asyncio.to_thread((await self._offers_of(ask.agent)).proposal, query.body)
        message_id, place = keyed_message_id(ask.caller, ask.request.headers), Place({})
        if conversation is not None:
            place = place_of(message_id, await self._latest(ask, conversation, LOOK_BACK))
        message, function = await self._message(ask, query, place)
        message.id, message.task_id = message_id, message.task_id or place.answers
        message.context_id = conversation or message.context_id
        return await self._send(ask, message, function, goes_on=query.multiround or conversation is not None)

    async def _is_native(self, ask: _Ask) -> bool:
        return speaks(ask.agent, await self._exchange.describe(ask.agent), NAME)

    async def _message(self, ask: _Ask, query: Query, place: Place) -> tuple[Message, Function | None]:
        """With the function that it calls, if its protocol is one of Sova's."""
        before = place.protocol
        named = query.protocol_hash or before.get(HASH)
        if type(named) is not str:
            return Message(parts=[Part(query.body)]), None
        if not (key := NEGOTIATION if named == NEGOTIATION else read_hash(named)):
            raise errors.InvalidParams("`protocolHash` must be null, `negotiation`, or a SHA-1 in base64 or hex")
        protocol: Object = {HASH: key}
        if offer := (await self._offers_of(ask.agent)).by_hash.get(key):
            message = _called(offer.function, query.body, answers=bool(place.answers))
            message.metadata = {**(message.metadata or {}), NAME: protocol | {OFFERED: True}}
            return message, offer.function
        if key == before.get(HASH) and OFFERED in before:
            raise ProtocolRejected(f"that protocol's skill has changed; take another from {envelope.LISTING}")
        parts = [Part(query.body)]
        if key in (NEGOTIATION, before.get(HASH)):  # The agent has been shown the document already.
            protocol = before if key == before.get(HASH) else protocol
        elif await self._is_native(ask):
            protocol[DOCUMENT] = await self._document(query, key)
        elif (skills := (await self._exchange.describe(ask.agent)).skills) and all(it.input_schema for it in skills):
            raise ProtocolRejected(f"the agent reads no prose; use a protocol from {envelope.LISTING} or a negotiation")
        else:
            parts.append(showing(await self._document(query, key)))
        return Message(parts=parts, metadata={NAME: protocol}), None

    async def _document(self, query: Query, key: str) -> str:
        if document := await document_at(query.protocol_sources or (), key, self._client, Route()):
            return document
        problem = f"no source that Sova may fetch has a document with that hash, of up to {MAX_DOCUMENT >> 10} KiB"
        raise ProtocolRejected(f"{problem}; send it as a data URI")

    async def _send(self, ask: _Ask, message: Message, function: Function | None, *, goes_on: bool) -> str:
        ticket = await self._site.send(ask.caller, ask.agent.name, message, ask.request, ask.access)
        run = ticket.run
        ask.headers = id_headers(run)
        with self._site.hang_ups.watched(ask.request, run):
            await ticket.answer()
        turn = ticket.round()
        state = turn.status.state
        ask.told |= {"taskId": run.record.id, "state": state.value}
        if goes_on or state in PAUSED:
            ask.told["conversationId"] = quote(run.record.context_id, safe="")
        if function is not None and (state is State.COMPLETED or state in PAUSED):
            result = result_of(turn, run.task, as_value=function.gives_value)
            return json.encode(None if result is UNSET else result).decode()
        if state in PAUSED:
            return text_of(turn.parts) or question(turn.status)
        if state is not State.COMPLETED:
            raise error_of(turn.status, run.task.metadata, run.record.id)
        return text_of(turn.parts)


def _called(function: Function, body: str, *, answers: bool) -> Message:
    """The answer to a question need not follow the protocol."""
    try:
        return function.message(json.decode(body.encode()))
    except errors.CallerFault as error:
        if answers:
            return Message(parts=[Part(body)])
        raise errors.InvalidParams(f"`body` does not follow its protocol: {error}") from None
