"""XML-RPC for Sova: its clients call any agent, and a method of its servers is an agent."""

import re
from xmlrpc.client import Fault

from sova.plugin import (
    Access,
    AgentSettings,
    Artifact,
    ArtifactUpdate,
    BadSetting,
    Description,
    Endpoint,
    Errand,
    HttpRequest,
    Interface,
    Message,
    Part,
    Plugin,
    Reports,
    Request,
    Settings,
    State,
    Ticket,
    Upstream,
    error_of,
    errors,
    explained,
    id_headers,
    read_http_status,
    status,
    status_of,
)
from sova_xmlrpc import wire

XML = "text/xml; charset=utf-8"


class Options(Settings, frozen=True, kw_only=True):
    method: str
    """The server's method that each message calls. Callers can reach no other."""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_.:/]+", self.method):
            raise BadSetting(("method",), "is not a method's name; use letters, digits and _ . : /")


class Method(Endpoint):
    """One method of a server, as an agent."""

    def __init__(self, upstream: Upstream, name: str, described: Description | None) -> None:
        self.upstream, self.name = upstream, name
        interfaces = [Interface(str(upstream.url.with_query(None)), "xmlrpc")]
        self.description = described or Description(name, f"Calls {name} by XML-RPC.", interfaces=interfaces)

    async def describe(self) -> Description:
        await self.upstream.ping()
        return self.description

    async def send(self, request: Request, errand: Errand) -> Reports:
        try:
            call = wire.write(tuple(wire.value_of(part) for part in request.message.parts), self.name)
        except wire.Unfit as problem:
            raise errors.InvalidParams(f"XML-RPC cannot carry the message: {problem}") from None
        headers = {"Content-Type": XML, **(request.trace or {})}
        with await self.upstream.request("POST", self.upstream.url, headers, call) as response:
            if response.status != 200:
                raise read_http_status(response.status)
            answer = await response.read(wire.MAX_DOCUMENT)
        yield [ArtifactUpdate(Artifact("result", self.result(answer)), last_chunk=True), status(State.COMPLETED)]

    def result(self, answer: bytes) -> list[Part]:
        try:
            method, parts = wire.read(answer)
        except Fault as fault:
            raise errors.AgentError(self.upstream.words(f"fault {fault.faultCode}: {fault.faultString}")) from None
        except wire.Unfit as problem:
            raise errors.InvalidAgentResponse(f"the agent's answer is refused: {problem}") from None
        if method is not None or len(parts) != 1:
            raise errors.InvalidAgentResponse("the agent's answer is not a response with one value")
        return parts


class XmlRpc(Plugin):
    Options = Options

    def connect(self, url: str, settings: AgentSettings, described: Description | None) -> Endpoint:
        return Method(Upstream(url, settings, self.reach), Options.read(settings.options).method, described)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        # What goes wrong beneath XML-RPC is an HTTP error. All else is a fault, whose status is 200.
        caller = await self.site.identify(request, access)
        if path or request.method != "POST":
            raise errors.NotFound("POST an XML-RPC call to /agents/NAME/xmlrpc")
        access.operation = "send"
        try:
            ticket = await self.site.send(caller, agent, message_of(await request.body()), request, access)
            with self.site.hang_ups.watched(request, ticket.run):
                await ticket.answer()
            body, headers = response_to(ticket), id_headers(ticket.run)
        except Exception as failure:  # noqa: BLE001 - `explained` logs it
            error = explained(failure, access)
            words = wire.NOT_XML.sub("\ufffd", f"{error.reason}: {error}")
            body, headers = wire.write(Fault(status_of(error), words)), []
        await request.respond(200, body, XML.encode(), headers)


def message_of(call: bytes) -> Message:
    try:
        method, parts = wire.read(call)
    except wire.Unfit as problem:
        raise errors.InvalidRequest(f"the call is refused: {problem}") from None
    except Fault:
        raise errors.InvalidRequest("the body is a fault, not a call") from None
    match method, parts:
        case "send", [_, *_]:
            return Message(parts=parts)
        case "answer", [Part(text=str(task)), _, *_] if task:
            return Message(parts=parts[1:], task_id=task)
    raise errors.InvalidRequest("call send(VALUE, ...) or answer(TASK, VALUE, ...)")


def response_to(ticket: Ticket) -> bytes:
    task, turn = ticket.run.task, ticket.round()
    if turn.status.state not in (State.COMPLETED, State.INPUT_REQUIRED, State.AUTH_REQUIRED):
        raise error_of(turn.status, task.metadata, task.id)
    try:
        values = [wire.value_of(part) for part in turn.parts]
        return wire.write(({"task": task.id, "state": turn.status.state.value, "values": values},))
    except wire.Unfit as problem:
        words = f"task {task.id} ran, but XML-RPC cannot carry its answer: {problem}"
        raise errors.InvalidAgentResponse(words) from None
