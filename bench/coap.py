"""A small CoAP caller under OSCORE, which counts the bytes of its datagrams.

Start Sova with `settings(port)` in its config. It uses aiocoap for messages and OSCORE, and none of Sova's code.
"""

import asyncio
import secrets
import socket
from time import perf_counter
from typing import Any, Self

import cbor2
import msgspec
from aiocoap import ACK, CON, EMPTY, POST, UNAUTHORIZED, Message, oscore

from bench import Failure
from bench.callers import KEY, Address
from bench.calls import Call, Json
from bench.connection import HOST
from bench.replies import Task

PATIENCE = 30
"""Seconds. Loopback loses nothing, so nothing is retransmitted."""
_SECRET, _CLIENT_ID = secrets.token_bytes(16), b"\x01\x02\x03\x04"


def settings(port: int) -> Json:
    """For Sova's config. Callers are then opened with an `Address` that has this port."""
    context = {"secret": _SECRET.hex(), "client_id": _CLIENT_ID.hex()}
    return {"coap": {"listen": f"{HOST}:{port}"}, "callers": {"bench": {"key": KEY, "oscore": context}}}


class _Context(oscore.CanProtect, oscore.CanUnprotect, oscore.SecurityContextUtils):
    """Its secret lasts as long as this process, so its sequence number need not outlast it."""

    alg_aead = oscore.algorithms[oscore.DEFAULT_ALGORITHM]
    hashfun = oscore.hashfunctions[oscore.DEFAULT_HASHFUNCTION]
    id_context = echo_recovery = None
    sender_id, recipient_id = _CLIENT_ID, b""

    def __init__(self) -> None:
        self.sender_sequence_number = 0
        self.recipient_replay_window = oscore.ReplayWindow(oscore.DEFAULT_WINDOWSIZE, lambda: None)
        self.derive_keys(b"", _SECRET)

    def post_seqnoincrease(self) -> None: ...


_context = _Context()


class CborCaller:
    """Blocking calls whose message and answer each fit one datagram.

    `sent` and `received` are UDP payloads, and each of the `datagrams` has 28 more bytes of IPv4 and UDP headers. The
    first call after Sova starts also answers an Echo challenge, so make one before counting.
    """

    form = 60
    encode, decode = staticmethod(cbor2.dumps), staticmethod(cbor2.loads)

    def __init__(self, address: Address) -> None:
        self._path, self._mid = ("agents", address.agent), secrets.randbits(16)
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._socket.connect((HOST, address.port))
        self.sent = self.received = self.datagrams = 0

    @classmethod
    async def open(cls, address: Address) -> Self:
        return cls(address)

    async def close(self) -> None:
        self._socket.close()

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        body: Json = {"id": message_id, "parts": call.text}
        if call.script:
            body["metadata"] = msgspec.to_builtins(call.script)
        request = Message(code=POST, uri_path=self._path, content_format=self.form, payload=self.encode(body))
        sent_at = perf_counter()
        response = await self._ask(request)
        if response.code == UNAUTHORIZED and response.opt.echo:
            response = await self._ask(request.copy(echo=response.opt.echo))
        seconds = perf_counter() - sent_at
        try:
            if not response.code.is_successful() or response.opt.block2:
                raise ValueError("it is an error, or one block of several")
            answer: Any = self.decode(response.payload)
            if not answer["context"]:
                raise ValueError("it names no context")
            state = "TASK_STATE_" + answer["state"].upper().replace("-", "_")
            return Task(answer["task"], state, "".join(answer.get("parts", ())), None), seconds
        except (KeyError, TypeError, ValueError) as error:
            raise Failure(f"no task ({error!r}) in CoAP {response.code}: {response.payload[:600]}") from error

    async def _ask(self, request: Message) -> Message:
        outer, binding = _context.protect(request)
        self._mid = (self._mid + 1) & 0xFFFF
        outer.token = secrets.token_bytes(2)
        self._write(outer, CON, self._mid)
        response = await self._read()
        if response.code == EMPTY:
            response = await self._read()
            self._write(Message(code=EMPTY), ACK, response.mid)
        if response.token != outer.token or response.opt.oscore is None:
            raise Failure(f"CoAP {response.code} is unprotected, or to another request: {response.payload[:600]}")
        return _context.unprotect(response, binding)[0]

    def _write(self, message: Message, kind: int, mid: int) -> None:
        message.mtype, message.mid = kind, mid
        self.sent += self._socket.send(message.encode())
        self.datagrams += 1

    async def _read(self) -> Message:
        async with asyncio.timeout(PATIENCE):
            datagram = await asyncio.get_running_loop().sock_recv(self._socket, 2048)
        self.received += len(datagram)
        self.datagrams += 1
        return Message.decode(datagram)


class JsonCaller(CborCaller):
    form = 50
    encode, decode = staticmethod(msgspec.json.encode), staticmethod(msgspec.json.decode)
