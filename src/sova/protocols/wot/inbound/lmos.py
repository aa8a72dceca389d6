"""An agent over a WebSocket at `/agents/{name}/wot`, in the LMOS sub-protocol.

Messages take effect in the order of their arrival, and their answers come as each is ready. A task outlives the socket.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

from msgspec import UNSET

from sova.background import Background
from sova.formats import wot
from sova.formats.reader import clipped
from sova.formats.wot import EVENTS, PROPERTIES
from sova.model import errors
from sova.model.call import Caller
from sova.model.ids import derived_id, new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.round import joined
from sova.model.task import ArtifactUpdate, StatusUpdate, Update
from sova.net import websocket
from sova.net.asgi import HttpRequest
from sova.net.websocket import WebSocket
from sova.protocols.site import explained, trace_of
from sova.protocols.talk import answer
from sova.protocols.wot import NAME
from sova.protocols.wot.inbound.service import Ask, Invoked, Service
from sova.protocols.wot.tap import Tap
from sova.protocols.wot.wire import lmos
from sova.protocols.wot.wire.actions import problem
from sova.protocols.wot.wire.description import URN
from sova.protocols.wot.wire.lmos import Note
from sova.telemetry import Access

MAX_OPEN = 256
"""Invocations and subscriptions on one socket. As many invocations are remembered for `queryAction`."""

Rest: TypeAlias = Callable[[], Coroutine[Any, Any, None]]
"""What is left of an operation once the next message may be read."""


async def serve(service: Service, request: HttpRequest, name: str, access: Access) -> None:
    site, access.operation = service.site, "socket"
    caller = await site.identify(request, access)
    await site.exchange.agent(caller, name)
    with websocket.accept(request, lmos.SUBPROTOCOL, site.public_url) as socket:
        url = f"{site.agent_url(name, request.headers)}/{NAME}"
        await _Session(service, socket, caller, name, url, access.client).run()


def _is_whole(update: Update) -> bool:
    """It is no chunk, and comes with the output."""
    return type(update) is ArtifactUpdate and update.last_chunk and not update.append


class _Session:
    def __init__(self, service: Service, socket: WebSocket, caller: Caller, name: str, url: str, client: str) -> None:
        self._service, self._socket, self._caller, self._name, self._client = service, socket, caller, name, client
        self._ids = URN + name, url
        self._work, self._open = Background(), 0
        self._invoked: dict[tuple[str, str], str] = {}
        """Tasks by action and correlation id, latest last."""
        self._listeners: dict[tuple[str, str], tuple[Tap, asyncio.Task[None]]] = {}

    async def run(self) -> None:
        try:
            async for data in self._socket:
                await self._take(data)
        finally:
            for key in list(self._listeners):
                self._stop(key)
            await self._work.close()

    async def _take(self, data: bytes) -> None:
        caller, access, note = self._caller, Access.start(NAME, self._client), Note({})
        access.caller, access.slice, access.agent = caller.owner, caller.slice, self._name
        self._socket.hold()
        try:
            await self._service.site.take_turn(caller)
            note = Note.read(data)
            access.visit.follow(note.fields)
            rest = await self._begin(note, self._ask(note, access))
        except Exception as failure:  # noqa: BLE001 - the operation ends here
            await self._refuse(note, failure, access)
            rest = None
        if rest is None:
            self._end(access)
        else:
            self._open += 1
            self._work.spawn(self._finish(note, access, rest))

    async def _finish(self, note: Note, access: Access, rest: Rest) -> None:
        try:
            await rest()
        except Exception as failure:  # noqa: BLE001 - the operation ends here
            await self._refuse(note, failure, access)
        finally:
            self._open -= 1
            self._end(access)

    def _end(self, access: Access) -> None:
        self._service.site.telemetry.finish(access)
        self._socket.release()

    def _ask(self, note: Note, access: Access) -> Ask:
        if not (note.id("message") and note.id("thing")):
            raise errors.InvalidRequest("every message needs a `thingId` and a `messageId`")
        if note.id("thing") not in self._ids:
            raise errors.NotFound(f"this socket is for the thing {self._ids[0]}")
        message_id = derived_id(self._caller.owner, note.id("message"))
        return Ask(self._caller, self._name, access, note.object("uriVariables"), message_id, trace_of(note.fields))

    async def _begin(self, note: Note, ask: Ask) -> Rest | None:
        service = self._service
        match kind := note.text("messageType"):
            case "invokeAction":
                return await self._invoke(note, ask)
            case "queryAction" | "cancelAction":
                action, task_id = note.text("action"), self._task_of(note)
                if kind == "cancelAction":
                    with suppress(errors.NotCancelable):  # Its status says how it ended instead.
                        await service.cancel(ask, task_id)
                await self._status(note, await service.query(ask, action, task_id))
            case "readProperty":
                name = note.text("name")
                await self._tell(note, PROPERTIES, name, await service.read(ask, name))
            case "writeProperty" | "writeMultipleProperties":
                values = {note.text("name"): note.value("data")} if kind == "writeProperty" else note.value("data")
                await service.write(ask, values)
                await self._send(note, "propertyReadings", data=values, timestamp=lmos.now())
            case "observeProperty":
                await self._listen(note, ask, PROPERTIES, note.text("name"))
            case "subscribeEvent":
                await self._listen(note, ask, EVENTS, note.text("event"))
            case "subscribeAllEvents":
                for skill in await service.offers(ask, EVENTS):
                    await self._listen(note, ask, EVENTS, wot.name_of(skill))
            case "unobserveProperty":
                self._stop((PROPERTIES, note.text("name")))
            case "unsubscribeEvent":
                self._stop((EVENTS, note.text("event")))
            case "unsubscribeAllEvents":
                for key in [it for it in self._listeners if it[0] == EVENTS]:
                    self._stop(key)
            case _:
                raise errors.InvalidRequest(f"a consumer cannot send the `messageType` {clipped(kind)!r}")
        return None

    async def _invoke(self, note: Note, ask: Ask) -> Rest:
        self._require_room()
        key = note.text("action"), note.correlation
        invoked = await self._service.invoke(ask, key[0], note.fields.get("input", UNSET))
        self._invoked.pop(key, None)
        self._invoked[key] = invoked.ticket.run.record.id
        if len(self._invoked) > MAX_OPEN:
            del self._invoked[next(iter(self._invoked))]
        return partial(self._report, note, invoked)

    async def _report(self, note: Note, invoked: Invoked) -> None:
        """Chunks and progress come as `pending`, with an output if the action's schema has room for them."""
        run = invoked.ticket.run
        pending: Object = {"status": "pending", "taskId": run.record.id}
        await self._status(note, pending)
        async for batch in await invoked.updates():
            for _, update, last in batch:
                if last or invoked.action.gives_value or _is_whole(update):
                    continue
                if type(update) is ArtifactUpdate:
                    await self._status(
                        note, pending | {"output": answer(State.WORKING, joined(update.artifact.parts), run.task)}
                    )
                elif type(update) is StatusUpdate and update.status.message:
                    await self._status(
                        note, pending | {"progress": answer(State.WORKING, update.status.message.parts, run.task)}
                    )
        await self._status(note, await invoked.status(wait=True))

    def _task_of(self, note: Note) -> str:
        """The one that it names, or else that its correlation id does, or else the action's latest on this socket."""
        action = note.text("action")
        named = note.id("task") or self._invoked.get((action, note.id("correlation")))
        latest = (task for (name, _), task in reversed(self._invoked.items()) if name == action)
        if not (task_id := named or next(latest, "")):
            raise errors.TaskNotFound(f"{clipped(action)!r} was not invoked on this socket; give its `taskId`")
        return task_id

    async def _listen(self, note: Note, ask: Ask, kind: str, name: str) -> None:
        """Asking again replaces the subscription."""
        self._stop((kind, name))
        self._require_room()
        tap = await self._service.listen(ask, kind, name)
        self._listeners[kind, name] = tap, self._work.spawn(self._forward(note, ask.access, tap, kind, name))

    async def _forward(self, note: Note, access: Access, tap: Tap, kind: str, name: str) -> None:
        try:
            while True:
                if (value := await tap.next()) is not UNSET:
                    await self._tell(note, kind, name, value)
        except errors.SovaError as error:
            await self._refuse(note, error, access)
        self._stop((kind, name))

    def _stop(self, key: tuple[str, str]) -> None:
        if key in self._listeners:
            tap, forwarding = self._listeners.pop(key)
            tap.close()
            forwarding.cancel()

    def _require_room(self) -> None:
        if self._open + len(self._listeners) >= MAX_OPEN:
            raise errors.Overloaded(f"a socket may have {MAX_OPEN} invocations and subscriptions open; open another")

    def _tell(self, note: Note, kind: str, name: str, value: Any) -> Awaitable[None]:
        if kind == EVENTS:
            return self._send(note, "event", event=name, data=value, timestamp=lmos.now())
        return self._send(note, "propertyReading", name=name, value=value, timestamp=lmos.now())

    def _status(self, note: Note, status: Object) -> Awaitable[None]:
        status = status | {"status": "pending"} if status["status"] == "running" else status
        return self._send(note, "actionStatus", action=note.text("action"), **status)

    async def _refuse(self, note: Note, failure: Exception, access: Access) -> None:
        if not isinstance(failure, websocket.Closed) or self._socket.open:
            details = problem(explained(failure, access))
            details |= {"status": str(details["status"]), "instance": f"urn:uuid:{new_id()}"}
            with suppress(websocket.Closed):
                await self._send(note, "error", **details)

    def _send(self, note: Note, kind: str, **fields: Any) -> Awaitable[None]:
        return self._socket.send(lmos.write(kind, self._ids[0], note.correlation, **fields))
