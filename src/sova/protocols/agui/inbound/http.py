"""An agent at `/agents/{name}/agui`. A run is one turn of a task, and a thread is the caller's own context."""

from collections.abc import AsyncIterator
from contextlib import suppress

from sova.exchange.ticket import Ticket
from sova.model import errors, json
from sova.model.call import Call, Caller
from sova.model.content import Message, Part, Request
from sova.model.ids import derived_id, digest
from sova.model.json import Object
from sova.model.round import rounds
from sova.net.asgi import HttpRequest
from sova.protocols.agui import NAME
from sova.protocols.agui.inbound.interrupts import Resumed, resumed
from sova.protocols.agui.inbound.writers import CANCELLED, PartWriter, RunWriter
from sova.protocols.agui.wire.events import without_nulls
from sova.protocols.agui.wire.input import RunInput, Said, as_part, read_content
from sova.protocols.chat.caller import frames, id_headers
from sova.protocols.chat.content import History, add_background, add_history, shaped
from sova.protocols.chat.native import lift, speaks
from sova.protocols.site import Site, trace_of
from sova.telemetry import Access

_FOR_THE_AGENT = ("tools", "state", "forwardedProps")
_UNSPOKEN = ("activity", "reasoning")
_FORGETFUL = "openai"
"""The protocol whose agents take the whole history each time, as AG-UI clients send it."""


class HttpServer:
    """An error before the stream is an HTTP error, for which AG-UI has no form of its own."""

    def __init__(self, site: Site) -> None:
        self._site, self._exchange = site, site.exchange

    async def serve(self, request: HttpRequest, name: str, path: str, access: Access) -> None:
        caller = await self._site.identify(request, access)
        if path or request.method != "POST":
            raise errors.NotFound("POST a RunAgentInput to /agents/NAME/agui")
        access.operation = "run"
        ticket, writer = await self._send(request, caller, name)
        if ticket is None:
            await request.stream(_once(writer.opening() + writer.finished(CANCELLED)))
            return
        access.task = ticket.run.record.id
        with self._site.hang_ups.watched(request, ticket.run):
            await request.stream(frames(await ticket.feed(), writer, access), id_headers(ticket.run))

    async def _send(self, http: HttpRequest, caller: Caller, name: str) -> tuple[Ticket | None, RunWriter]:
        """There is no ticket for a run that only gives up an interrupt."""
        exchange, body = self._exchange, await http.json()
        ask = shaped(body, RunInput, "the run's input")
        agent = await exchange.agent(caller, name)
        agent.on_call()
        description = await exchange.describe(agent)
        message_id = derived_id(caller.owner, content=json.encode([ask.run_id, [it.id for it in ask.messages[-1:]]]))
        about = await resumed(exchange, caller, name, ask, message_id) if ask.resume else None
        request = Request(Message(message_id, context_id=ask.thread_id), trace=trace_of(http.headers))
        mark = ""
        if speaks(agent, description, NAME):
            _pass_on(request, body, about)
        else:
            mark = f"sova-{digest(agent.id, content=ask.thread_id.encode()).hex()[:8]}-"
            if not await self._translate(caller, request, ask, body, about):
                return None, RunWriter(ask, about.run.record.id if about else "", 0)
            if speaks(agent, description, _FORGETFUL):
                add_history(request, _said(ask, ask.messages[:-1]))
            else:
                add_background(request, _said(ask, [] if request.message.task_id else _unseen(ask, mark)), description)
        turn = about.turn + 1 if about and request.message.task_id else 1
        if about and about.is_retry:  # With other content, it would be taken for the answer to a later question.
            request.message = rounds(about.run.log)[about.turn].request.message
        ticket = await exchange.send(Call(caller, name, request), cancellable=False)
        task_id = ticket.run.record.id
        return ticket, PartWriter(ask, task_id, turn, mark) if mark else RunWriter(ask, task_id, turn)

    async def _translate(
        self, caller: Caller, request: Request, ask: RunInput, body: Object, about: Resumed | None
    ) -> bool:
        """Whether there is anything to send."""
        message, last = request.message, ask.messages[-1] if ask.messages else None
        if last and last.role == "user" and not (about and _was_sent(about, last.id, message.id)):
            message.parts, message.metadata = read_content(last.content), {NAME: {"id": last.id}}
        if answers := [it for it in ask.resume or () if it.status == "resolved"]:
            assert about is not None
            payloads = [as_part(it.payload) for it in answers if it.payload is not None]
            message.parts, message.task_id = [*payloads, *message.parts] or [Part(data=None)], about.run.record.id
        elif about and about.is_open:
            with suppress(errors.NotCancelable):
                await self._exchange.cancel(caller, about.run)
        if not (message.parts or ask.resume):
            raise errors.InvalidParams("this agent answers a user, so `messages` must end with something from one")
        fields = {key: body[key] for key in _FOR_THE_AGENT if body.get(key) not in (None, [], {})}
        request.metadata = {NAME: fields} if fields else None
        return bool(message.parts)


def _pass_on(request: Request, body: Object, about: Resumed | None) -> None:
    fields = {key: value for key, value in without_nulls(body).items() if key not in ("threadId", "runId", "resume")}
    if about is not None:
        fields["resume"] = [{**body["resume"][at], "interruptId": own} for at, own in about.own_ids.items()]
        request.message.task_id = about.run.record.id if about.is_open or about.is_retry else ""
    request.message.parts, request.metadata = [lift(fields["messages"])], {NAME: fields}


def _was_sent(about: Resumed, own_id: str, message_id: str) -> bool:
    """Whether the thread's last message is one that an earlier run gave the task."""
    earlier = (turn.request.message for _, turn in about.run.turns() if turn.request.message.id != message_id)
    return any(it.metadata == {NAME: {"id": own_id}} for it in earlier)


def _unseen(ask: RunInput, mark: str) -> list[Said]:
    """The agent knows the thread up to its own last message in it."""
    earlier = ask.messages[:-1]
    return earlier[next((at + 1 for at in reversed(range(len(earlier))) if earlier[at].id.startswith(mark)), 0) :]


def _said(ask: RunInput, messages: list[Said]) -> History:
    context = [("context", [Part(f"{it.description}: {it.value}")]) for it in ask.context or ()]
    return [*context, *((it.role, read_content(it.content)) for it in messages if it.role not in _UNSPOKEN)]


async def _once(data: bytes) -> AsyncIterator[bytes]:
    yield data
