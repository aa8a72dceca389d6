"""The least that can dial in: the wire of docs/dial-in.md on a bare socket, with the canned upstream's answers."""

import asyncio
import os
from base64 import b64encode
from itertools import count
from typing import Self

import msgspec
from websockets.frames import Opcode
from websockets.protocol import Protocol, Side, State

from bench import Failure
from bench.calls import Json, Script
from bench.connection import HOST
from bench.upstream import Job, card

_tasks = count()


class Device(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, name: str) -> None:
        self._name, self._head = name, b""
        self._wire: Protocol | None = None
        self._ready: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self.connected = True

    @classmethod
    async def dial(cls, port: int, name: str, key: str) -> Self:
        transport, device = await asyncio.get_running_loop().create_connection(lambda: cls(name), HOST, port)
        transport.write(
            f"GET /agents/{name}/dial-in HTTP/1.1\r\nHost: {HOST}:{port}\r\nAuthorization: Bearer {key}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {b64encode(os.urandom(16)).decode()}\r\n"
            "Sec-WebSocket-Protocol: a2a.v1.dial-in\r\n\r\n".encode()
        )
        await device._ready
        return device

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self.connected = False
        if not self._ready.done():
            self._ready.set_exception(Failure(f"{self._name} was not let in: {self._head[:200]}"))

    def data_received(self, data: bytes) -> None:
        if self._wire is None:
            self._head, end, data = (self._head + data).partition(b"\r\n\r\n")
            if not end:
                return
            if not self._head.startswith(b"HTTP/1.1 101"):
                self.close()
                return
            self._wire = Protocol(Side.CLIENT, state=State.OPEN)
        self._wire.receive_data(data)
        for frame in self._wire.events_received():
            for answer in self._answers(msgspec.json.decode(frame.data)) if frame.opcode is Opcode.TEXT else ():
                self._wire.send_text(msgspec.json.encode({"jsonrpc": "2.0", **answer}))
        self._transport.write(b"".join(self._wire.data_to_send()))

    def _answers(self, request: Json) -> list[Json]:
        match request["method"]:
            case "sova/GetAgentCard":
                return [{"id": request["id"], "result": card("") | {"name": self._name, "supportedInterfaces": []}}]
            case "sova/Ready":
                self._ready.set_result(None)
            case "SendStreamingMessage":
                job = Job(f"task-{next(_tasks):031}", Script(), "")
                results = [
                    {"id": request["id"], "result": it} for it in ({"task": job.snapshot()}, *job.closing_events())
                ]
                return [*results, {"method": "ws/StreamEnd", "params": {"id": request["id"]}}]
        return []
