"""An agent as an A2A client meets it: the card, then each interface just as the card names it."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace
from yarl import URL

from sova.doctor import card, streams
from sova.doctor.findings import Finding, Findings, counted, failure, note, ok, problem, warning
from sova.doctor.visit import Answer, Visitor
from sova.formats.a2a import GRPC, JSONRPC, REST
from sova.model import errors
from sova.model.content import Message
from sova.model.description import Description, Interface
from sova.model.ids import new_id
from sova.net.address import without_query
from sova.net.client import EgressDenied, Route
from sova.protocols.a2a.outbound.calling import only
from sova.protocols.a2a.outbound.candidates import Candidate, card_urls, parse_url
from sova.protocols.a2a.outbound.grpc import Channels, GrpcBinding
from sova.protocols.a2a.outbound.http import Binding, JsonRpcBinding, RestBinding
from sova.protocols.a2a.socket.outbound import SocketBinding
from sova.protocols.a2a.wire import V03, V03_PROTO, V10, Dialect, dialect_of
from sova.protocols.a2a.wire.card import WEBSOCKET, WELL_KNOWN, read_card
from sova.protocols.a2a.wire.operation import Operation, Send
from sova.protocols.a2a.wire.shape import Malformed
from sova.protocols.mcp.wire.rpc import object_in
from sova.protocols.upstream import read_object

MAX_INTERFACES = 12
CURRENT = {"A2A-Version": "1.0"}
GIVE_KEY = "give one with --key or --header, to try the rest"


class A2aTrial:
    def __init__(self, visitor: Visitor, channels: Channels) -> None:
        self._visitor, self._channels = visitor, channels
        self.streaming: Candidate | None = None
        """Where a streamed message would go, once that is known to answer."""
        self._asks_for_credential = False
        self.refusal: Finding | None = None
        """Why there was no card. It matters only if the server has no other protocol."""

    async def findings(self) -> Findings:
        """None, if there is no sign of A2A."""
        visitor = self._visitor
        for url in (urls := card_urls(visitor.url)):
            answer = await visitor.ask("GET", url, CURRENT)
            if url == urls[0]:
                self.refusal = _why_no_card(answer)
            if answer.status == 200 and _is_card(answer, url, visitor.url):
                async for it in self._with_card(url, answer, is_usual=url == urls[0]):
                    yield it
                return

    async def _with_card(self, url: URL, answer: Answer, *, is_usual: bool) -> Findings:
        about, interfaces = read_card(answer.object)
        required = answer.object.get("securityRequirements") or answer.object.get("security")
        self._asks_for_credential = bool(about.authentication and required)
        yield ok(f"the card is of {about.name!r}, with {counted(len(about.skills), 'skill')}")
        if not is_usual:
            text = f"the card is at {url.path}, where clients do not look"
            yield problem(text, f"serve it at {self._visitor.beneath(WELL_KNOWN[0]).path} too")
        unversioned = await self._visitor.ask("GET", url)
        for it in (*card.readability(answer.object, unversioned.object), *card.content(about)):
            yield it
        if not interfaces:
            yield problem("the card names no interface that a stock client has", "add one for JSONRPC")
        tried = await asyncio.gather(*(self._interface(it, about) for it in interfaces[:MAX_INTERFACES]))
        for interface, found in zip(interfaces, tried, strict=False):
            binding = "WebSocket" if interface.binding == WEBSOCKET else interface.binding
            for it in found:
                yield replace(it, subject=f"a2a {binding} {interface.version[:12]}")

    async def _interface(self, interface: Interface, about: Description) -> list[Finding]:
        given = self._visitor.url
        if faults := list(filter(None, (card.address(interface, given), card.version(interface)))):
            return faults
        url, dialect = parse_url(interface, given), dialect_of(interface.version or "0.3")
        assert url is not None
        dialect = dialect if dialect is V10 else _old(interface.binding)
        place = Candidate(url, interface.binding, dialect, interface.tenant)
        if interface.binding == JSONRPC:
            with suppress(errors.SovaError):  # It is met again, and told of, below.
                asked = await self._visitor.ask("POST", url, CURRENT, {})
                if moved := asked.redirection(f"the card's {without_query(interface.url)!r}"):
                    return [moved]
        found = await self._judged(place)
        if found[0].level == "ok" and interface.binding == JSONRPC and about.streams:
            self.streaming = max(filter(None, (self.streaming, place)), key=lambda it: it.dialect is V10)
        return found

    async def _judged(self, place: Candidate) -> list[Finding]:
        where, keyed = without_query(str(place.url)), bool(self._visitor.credentials)
        outcome = await self._look_up(place, self._visitor.route)
        stranger = await self._look_up(place, self._visitor.stranger.route) if keyed else outcome
        found = []
        if isinstance(outcome, errors.TaskNotFound):
            found.append(ok(f"{where} answers"))
        elif isinstance(outcome, EgressDenied):
            text = f"the card names {where}, a private address on another host, which was not tried"
            found.append(warning(text, f"if callers cannot reach that, {card.PUBLISH}"))
        elif _wants_credential(outcome) and not self._visitor.route.trusts(place.url):
            found.append(note(f"{where} is on another host, so it was shown no credential", "try that URL itself"))
        elif _wants_credential(outcome):
            found.append(
                problem("it refuses the credential", "check it") if keyed else note("it needs a key", GIVE_KEY)
            )
        elif isinstance(outcome, errors.Unreachable):
            found.append(failure(f"the card names {where}, but {outcome}", card.PUBLISH))
        elif spoken := await self._other_version(place):
            text = f"the card says {place.dialect.version}, but it speaks only {spoken.version}"
            found.append(problem(text, f"write {spoken.version} as the `protocolVersion`, or serve both"))
        elif isinstance(outcome, errors.UnknownMethod):
            found.append(problem("it has no method to get a task", "serve it, or clients cannot follow a long task"))
        else:
            text = f"asked for a task that does not exist, it answers: {outcome or 'with a task'}"
            found.append(warning(text, "answer with TASK_NOT_FOUND, which clients can tell from a failure"))
        if _wants_credential(stranger) and not self._asks_for_credential:
            text = "it wants a credential, and the card does not say which"
            found.append(problem(text, "add `securitySchemes`, and require one of them"))
        elif isinstance(stranger, errors.TaskNotFound) and self._asks_for_credential:
            found.append(
                warning("the card requires a credential, but it answers with none", "check that on each request")
            )
        return found

    async def _other_version(self, place: Candidate) -> Dialect | None:
        for dialect in (it for it in (V10, _old(place.binding)) if it is not place.dialect):
            outcome = await self._look_up(place._replace(dialect=dialect), self._visitor.route)
            if isinstance(outcome, errors.TaskNotFound):
                return dialect
        return None

    async def _look_up(self, place: Candidate, route: Route) -> errors.SovaError | None:
        """Asks for a task that cannot exist, which takes the whole path to the agent and starts nothing."""
        task_id = new_id()
        try:
            await only(self._bind(place, route).call(Operation.GET, place.dialect.write_task_id(task_id), task_id, {}))
        except errors.SovaError as error:
            return error
        return None

    def _bind(self, place: Candidate, route: Route) -> Binding:
        client = self._visitor.client
        if place.binding == WEBSOCKET:
            return SocketBinding(place, client, route, self._channels.readers)
        if place.binding == GRPC:
            return GrpcBinding(place, self._channels, route)
        return (JsonRpcBinding if place.binding == JSONRPC else RestBinding)(place, client, route)

    async def stream(self, message: Message) -> Findings:
        assert self.streaming is not None
        url, _, dialect, tenant, _ = self.streaming
        params = dialect.write_send(Send(message)) | ({"tenant": tenant} if tenant else {})
        body = {"jsonrpc": "2.0", "id": 1, "method": dialect.methods[Operation.STREAM], "params": params}
        headers = {"A2A-Version": dialect.version, "Accept": "text/event-stream"}
        heard = await streams.listen(self._visitor.open("POST", url, headers, body))
        for it in streams.delivery(heard):
            yield it
        if heard.events:
            answers = [read_object(it) for it in heard.events]
            if error := next((it["error"] for it in answers if "error" in it), None):
                yield problem(f"the stream holds an error: {error}", "see the agent's log")
                return
            try:
                updates = [dialect.read_update(object_in(it, "result")) for it in answers]
            except Malformed as fault:
                yield problem(
                    f"an event is not valid A2A {dialect.version}: {fault}", "write it with the official types"
                )
                return
            for it in streams.a2a_order(updates, heard):
                yield it


def _why_no_card(answer: Answer) -> Finding | None:
    if answer.wants_credential:
        return problem(f"asking for a card gives {answer.gist}", GIVE_KEY)
    if answer.status == 200 and answer.body.lstrip().startswith(b"{"):
        try:
            read_card(read_object(answer.body))
        except errors.SovaError as error:
            return problem(f"its card cannot be used: {error}", "write it with the official types")
    return answer.redirection("the card's address") if "/.well-known/" in answer.headers.get("Location", "") else None


def _old(binding: str) -> Dialect:
    return V03_PROTO if binding in (REST, GRPC) else V03


def _is_card(answer: Answer, url: URL, given: URL) -> bool:
    """Many servers answer every path, and the card at a host's root may be another agent's."""
    with suppress(errors.SovaError):
        _, interfaces = read_card(answer.object)
        path = given.path.rstrip("/")
        if url.path.endswith(WELL_KNOWN) and url.path.startswith(path):
            return True
        named = (parse_url(it, given) for it in interfaces if "skills" in answer.object)
        return any(it and (url.path.startswith(path) or it.path.rstrip("/") == path) for it in named)
    return False


def _wants_credential(outcome: errors.SovaError | None) -> bool:
    return isinstance(outcome, errors.Unreachable) and "`auth`" in str(outcome)
