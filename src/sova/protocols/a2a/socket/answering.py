"""The side of a socket that serves requests. Each takes its own turn, task and line in the access log."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from sova.background import Background
from sova.exchange.ticket import Ticket
from sova.model import errors, json
from sova.model.call import Call, Caller
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES
from sova.net.websocket import Closed, WebSocket
from sova.protocols.a2a.inbound.http import MAX_WRITE
from sova.protocols.a2a.inbound.service import Ask, Service, Stream
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.wire import Dialect, dialect_of
from sova.protocols.a2a.wire.jsonrpc import METHODS, JsonRpc
from sova.protocols.a2a.wire.operation import STREAMING, Operation
from sova.protocols.site import Site, explained
from sova.telemetry import Access

_PER_REQUEST = ("a2a-extensions", "x-a2a-extensions", "traceparent", "tracestate", "idempotency-key")
"""The service parameters that are read. None says who is calling, or where Sova is."""


@dataclass(slots=True, eq=False)
class _Request:
    id: Any
    ask: Ask
    task: asyncio.Task[None] | None = None
    """Set once it only streams, when cancelling it can no longer keep a message from being taken."""


class Answerer:
    max_in_flight = 256

    def __init__(
        self, site: Site, socket: WebSocket, agent: str, headers: Mapping[str, str], version: Dialect, client: str
    ) -> None:
        """`headers` are the service parameters of the whole connection."""
        self._site, self._service, self.socket = site, Service(site), socket
        self._agent, self._headers, self._version, self._client = agent, headers, version, client
        self._calls: dict[Any, _Request] = {}
        """Those that the other side still expects something of."""
        self._background = Background()
        self.in_flight = 0

    def caller(self, params: Object, service_params: Mapping[str, str]) -> Caller:
        raise NotImplementedError

    async def send(self, call: Call) -> Ticket:
        return await self._site.exchange.send(call)

    async def intercept(self, body: Object) -> bool:
        """Deals with a message that is no A2A request, and says whether it was one."""
        if "id" in body or type(method := body.get("method")) is not str:
            return False
        if method == wire.CANCEL_STREAM and type(params := body.get("params")) is dict:
            self._stop_stream(params.get("id"))
        return method not in METHODS

    async def serve(self) -> None:
        """Returns when the socket has closed. The tasks that its calls started go on."""
        try:
            with self.socket, suppress(Closed):
                async for data in self.socket:
                    await self._take(data)
        finally:
            await self._background.close()

    def fail_all(self, error: SovaError) -> None:
        """Tells each request in flight, just before the socket closes."""
        calls, self._calls = self._calls.values(), {}
        self.socket.post(*(wire.write_error(it.id, explained(error, it.ask.access), it.ask.dialect) for it in calls))

    async def _take(self, data: bytes) -> None:
        """A call waits for its turn here, so a flood is left unread in its sender's buffers."""
        rpc, access = JsonRpc(), Access.start("a2a", self._client)
        access.agent = self._agent
        try:
            body = json.decode(data)
            if type(body) is dict and await self.intercept(body):
                return
            ask = self._read(body, rpc, access)
            await self._site.admit(ask.caller, access)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            self._site.telemetry.finish(access)
            await self.socket.send(wire.write_error(None if rpc.id in self._calls else rpc.id, error, rpc.dialect))
            return
        self._calls[rpc.id] = call = _Request(rpc.id, ask)
        self.in_flight += 1
        self.socket.hold()
        self._background.spawn(self._answer(call)).add_done_callback(partial(self._on_done, call))

    def _read(self, body: Any, rpc: JsonRpc, access: Access) -> Ask:
        operation, params = rpc.parse(body)
        access.operation = operation
        if rpc.id is None or rpc.id in self._calls:
            raise errors.InvalidRequest("a request needs an `id` that no other in flight on this connection has")
        given = wire.read_service_params(body)
        if "a2a-version" in given and dialect_of(given["a2a-version"]) is not self._version:
            raise errors.VersionNotSupported(f"this connection was opened for A2A version {self._version.version}")
        if self.socket.draining and operation not in (Operation.GET, Operation.CANCEL):
            raise errors.Unreachable("this connection is about to close for a restart; send the request again")
        if self.in_flight >= self.max_in_flight:
            raise wire.TooManyInFlight(f"{self.max_in_flight} requests are in flight on this connection; open another")
        headers = {**self._headers, **{name: given[name] for name in _PER_REQUEST if name in given}}
        caller = self.caller(params, given)
        return Ask(operation, rpc.dialect, params, caller, self._agent, headers, access, send=self.send)

    async def _answer(self, call: _Request) -> None:
        ask = call.ask
        try:
            result = await self._service.perform(ask)
            activated = {"a2a-extensions": ",".join(ask.activated)} if ask.activated else None
            if type(result) is Stream:
                call.task = asyncio.current_task()
                await self._stream(call, result, activated)
            else:
                await self.socket.writable()  # First, so that a client that does not read costs no copies.
                await self._send(call, [_bounded(wire.response(call.id, result, activated))], last=True)
        except Closed:
            return
        except Exception as failure:  # noqa: BLE001 - the request ends here
            await self._send(call, [wire.write_error(call.id, explained(failure, ask.access), ask.dialect)], last=True)

    async def _stream(self, call: _Request, stream: Stream, activated: Object | None) -> None:
        frames: list[bytes] = []
        async for batch in stream:
            size = 0
            await self.socket.writable()
            for _, item in batch:
                if size > MAX_WRITE:
                    await self._send(call, frames)
                    frames, size = [], 0
                frames.append(_bounded(wire.response(call.id, item, activated)))
                size, activated = size + len(frames[-1]), None
            if not stream.feed.ended:
                await self._send(call, frames)  # With none, it still checks the credential.
                frames = []
        await self._send(call, [*frames, wire.notification(wire.STREAM_END, id=call.id)], last=True)

    async def _send(self, call: _Request, frames: list[bytes], *, last: bool = False) -> None:
        await self.socket.ready()
        if self._calls.get(call.id) is not call:
            raise Closed("the stream was canceled")
        if last:
            del self._calls[call.id]
        self.socket.post(*frames)

    def _stop_stream(self, request_id: Any) -> None:
        call = None if type(request_id) in (dict, list, bool) else self._calls.get(request_id)
        if call is not None and call.ask.operation in STREAMING:
            del self._calls[request_id]
            self.socket.post(wire.notification(wire.STREAM_END, id=request_id))
            if call.task is not None:
                call.task.cancel()

    def _on_done(self, call: _Request, _: object) -> None:
        self.in_flight -= 1
        self._site.telemetry.finish(call.ask.access)
        self.socket.release()


def _bounded(frame: bytes) -> bytes:
    """Sova reads no longer one, and would end every call on the socket for it."""
    if len(frame) > MAX_TASK_BYTES:
        raise errors.InvalidAgentResponse(f"the answer is longer than {MAX_TASK_BYTES >> 20} MiB")
    return frame
