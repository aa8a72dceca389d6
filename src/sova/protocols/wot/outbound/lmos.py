"""Forms in the LMOS sub-protocol.

Each operation has a socket of its own. `cancelAction` names an action and not one invocation of it, so on a shared
socket one caller could stop another's.
"""

from collections.abc import AsyncGenerator
from typing import Any

from msgspec import UNSET
from yarl import URL

from sova.model import errors, json
from sova.model.errors import CallerFault, InvalidAgentResponse, SovaError
from sova.net import websocket
from sova.net.websocket import WebSocket
from sova.protocols.wot.outbound.transport import Order, Reply, Transport
from sova.protocols.wot.wire import lmos
from sova.protocols.wot.wire.content import Content
from sova.protocols.wot.wire.forms import INVOKE, READ, SUBSCRIBE
from sova.protocols.wot.wire.lmos import Note


class Lmos(Transport):
    async def fetch(self, url: URL) -> bytes:
        raise errors.NothingThere("a WebSocket has no Thing Description; give the agent a `description`")

    async def ping(self, url: URL) -> None:
        (await self._dial(url)).close()

    async def perform(self, order: Order) -> AsyncGenerator[Reply, None]:
        with await self._dial(order.url) as socket:
            if order.op != INVOKE:
                asked = await _ask(socket, order, *_of_property(order))
                note = await self._next(socket, asked, "propertyReading", "propertyReadings")
                yield Reply(_reading(note, order.name) if order.op == READ else Content())
                return
            asked, status = await _ask(socket, order, "invokeAction", {"action": order.name, "input": order.value}), ""
            try:
                while status != "completed":
                    note = await self._next(socket, asked, "actionStatus")
                    if (status := str(note.fields.get("status"))) == "failed":
                        raise errors.AgentError(f"the action failed: {self._words(note, 'error', 'output')}")
                    yield Reply(_content(note.fields.get("output", UNSET)), status == "completed")
            finally:
                if status not in ("completed", "failed"):
                    socket.post(lmos.write("cancelAction", order.thing, asked, action=order.name))

    async def follow(self, order: Order) -> AsyncGenerator[Content | None, None]:
        is_event = order.op == SUBSCRIBE
        kind, field, news = ("subscribeEvent", "event", "event") if is_event else ("observeProperty", "name", "")
        with await self._dial(order.url) as socket:
            asked = await _ask(socket, order, kind, {field: order.name})
            yield None
            while True:
                note = await self._next(socket, asked, news or "propertyReading")
                if note.fields.get(field) == order.name:
                    yield _content(note.fields.get("data", UNSET)) if is_event else _reading(note, order.name)

    async def _dial(self, url: URL) -> WebSocket:
        route = self.home.route
        caller = route.attestation() if route.trusts(websocket.as_http(url)) else None
        return await websocket.dial(self.home.reach.client, url, route, lmos.SUBPROTOCOL, caller)

    async def _next(self, socket: WebSocket, asked: str, *kinds: str) -> Note:
        """An answer need not bear a correlation id. One of a kind that the text does not define is passed over."""
        async for data in socket:
            try:
                note = Note.read(data)
            except CallerFault as error:
                raise InvalidAgentResponse(f"the thing's message cannot be read: {error}") from None
            if note.id("correlation") in ("", asked):
                if note.fields.get("messageType") == "error":
                    raise self._error(note)
                if note.fields.get("messageType") in kinds:
                    return note
        raise errors.OutcomeUnknown("the thing closed the connection")

    def _error(self, note: Note) -> SovaError:
        status, said = str(note.fields.get("status"))[:3], self._words(note, "detail", "title")
        if status == "429":
            return errors.Overloaded("the agent is overloaded; try again later")
        kind = errors.InvalidRequest if status.startswith("4") else errors.AgentError
        return kind(f"the thing answered with an error: {said}")

    def _words(self, note: Note, *fields: str) -> str:
        said = next((it for field in fields if (it := note.fields.get(field))), "it gave no reason")
        return self.home.words(said if type(said) is str else json.encode(said))


async def _ask(socket: WebSocket, order: Order, kind: str, fields: dict[str, Any]) -> str:
    """Returns the id that the answers bear."""
    asked, data = lmos.request(
        kind, order.thing, **fields, **(order.trace or {}), uriVariables=order.variables or UNSET
    )
    await socket.send(data)
    return asked


def _of_property(order: Order) -> tuple[str, dict[str, Any]]:
    return "readProperty" if order.op == READ else "writeProperty", {"name": order.name, "data": order.value}


def _reading(note: Note, name: str) -> Content:
    several = note.fields.get("data")
    value = note.fields.get("value", several.get(name, UNSET) if type(several) is dict else UNSET)
    if value is UNSET:
        raise InvalidAgentResponse("the thing's reading has no value")
    return _content(value)


def _content(value: Any) -> Content:
    return Content(b"" if value is UNSET else json.encode(value))
