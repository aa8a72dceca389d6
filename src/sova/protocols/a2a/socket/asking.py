"""The side of a socket that sends requests: many calls at once, told apart by their ids."""

import asyncio
import itertools
from collections.abc import Mapping
from typing import Any

from sova.model import json
from sova.model.errors import InvalidAgentResponse, OutcomeUnknown, SovaError, TooLarge
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES, Note
from sova.net.websocket import TOO_BIG, WebSocket
from sova.protocols.a2a.outbound.http import Results
from sova.protocols.a2a.socket import wire
from sova.protocols.a2a.wire.operation import split_extensions
from sova.protocols.upstream import read_object

MAX_UNTAKEN = 1024 * 1024
"""Bytes of one call's results. Past that the socket is not read, so the agent waits for Sova's commits."""


class _Call:
    __slots__ = ("ended", "error", "results", "size", "streams", "taken", "waiter")

    def __init__(self, *, streams: bool) -> None:
        self.streams, self.ended = streams, False
        self.results: list[Any] = []
        self.size = 0
        self.error: SovaError | None = None
        self.waiter: asyncio.Future[None] | None = None
        self.taken: asyncio.Future[None] | None = None

    def end(self, error: SovaError | None = None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            _wake(self.waiter)


def _wake(waiter: asyncio.Future[None] | None) -> None:
    if waiter is not None and not waiter.done():
        waiter.set_result(None)


class Line:
    """Its owner runs `listen` for as long as it is to be used."""

    def __init__(self, socket: WebSocket, limit: int = MAX_TASK_BYTES) -> None:
        """`limit` is the longest message that the other side reads. A longer one would end every call on it."""
        self.socket, self._limit = socket, limit
        self.calls: dict[int, _Call] = {}
        self._ids = itertools.count(1)

    async def call(self, method: str, params: Object, service_params: Mapping[str, str], *, streams: bool) -> Results:
        request: Object = {"jsonrpc": "2.0", "id": (number := next(self._ids)), "method": method, "params": params}
        if service_params:
            request["serviceParams"] = {name.lower(): it for name, it in service_params.items()}
        data = json.encode(request)
        if len(data) > self._limit:
            raise TooLarge(f"the message is too large for the agent, which takes {self._limit:,} bytes")
        socket, sent = self.socket, False
        self.calls[number] = call = _Call(streams=streams)
        socket.hold()
        try:
            await socket.send(data)
            sent = True
            del request, params, data  # A stream may stay open for hours.
            while call.results or not call.ended:
                if call.results:
                    batch, call.results, call.size = call.results, [], 0
                    _wake(call.taken)
                    yield batch
                else:
                    call.waiter = asyncio.get_running_loop().create_future()
                    await call.waiter
            if call.error is not None:
                raise call.error
        finally:
            del self.calls[number]
            _wake(call.taken)
            if sent and streams and not call.ended:
                socket.post(wire.notification(wire.CANCEL_STREAM, id=number))
            socket.release()

    async def listen(self) -> None:
        """Returns when the socket has closed. What was asked and not answered then has an unknown outcome."""
        try:
            with self.socket:
                async for data in self.socket:
                    if (call := self._route(data)) and call.size > MAX_UNTAKEN:
                        call.taken = asyncio.get_running_loop().create_future()
                        await call.taken
        finally:
            # Of a socket's only request, the close code says that it was not read.
            unread = self.socket.farewell[0] == TOO_BIG and self.socket.closed_by_peer and next(self._ids) == 2
            for call in self.calls.values():
                too_large = TooLarge("the message is too large for the agent")
                call.end(too_large if unread else OutcomeUnknown("the connection broke before the answer was complete"))

    def _route(self, data: bytes) -> _Call | None:
        try:
            body = read_object(data)
        except InvalidAgentResponse:
            self.socket.close(wire.PROTOCOL_ERROR, "a message was not a JSON object")  # Some call would miss a part.
            return None
        if "method" in body:
            params = body.get("params")
            if body["method"] == wire.STREAM_END and type(params) is dict and (call := self._open(params.get("id"))):
                call.end()
            return None
        if (call := self._open(body.get("id"))) is None:
            return None
        if type(result := body.get("result")) is not dict:
            empty = InvalidAgentResponse("the agent's answer has neither a result nor an error")
            call.end(wire.read_error(body["error"]) if body.get("error") else empty)
            return None
        if type(given := body.get("serviceParams")) is dict and type(uris := given.get("a2a-extensions")) is str:
            call.results.append(Note(extensions=split_extensions(uris)))
        call.results.append(result)
        call.size += len(data)
        call.ended = not call.streams
        _wake(call.waiter)
        return call

    def _open(self, number: Any) -> _Call | None:
        call = self.calls.get(number) if type(number) is int else None
        return None if call is None or call.ended else call
