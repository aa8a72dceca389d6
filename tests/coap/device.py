"""A node that listens for CoAP, and a device that sends it one datagram at a time, as the test says."""

import asyncio
import itertools
import socket
from typing import NamedTuple

import cbor2
from aiocoap import ACK, CON, DELETE, EMPTY, GET, POST, RST, UNAUTHORIZED, Message

from tests.calls.harness import KEYS
from tests.peers.coap import CBOR, secret_of
from tests.peers.processes import free_port_pair
from tests.peers.scripted import PATIENCE

AGENT = "/agents/agent"
CALLERS = {name: {"oscore": secret_of(name)} for name in ("pump", "valve")} | {
    "alice": {"key": KEYS["alice"], "oscore": secret_of("alice")}
}


class Edge:
    def __init__(self, sova, agent):
        self.sova, self.agent, self.port = sova, agent, free_port_pair()
        self.url = f"coap://127.0.0.1:{self.port}"

    async def serve(self, *, coap=None, callers=None, **config):
        """Starts, or reloads."""
        listener = {"listen": f"127.0.0.1:{self.port}", **(coap or {})}
        await self.sova.serve(self.agent, config={"coap": listener, "callers": CALLERS | (callers or {}), **config})

    @property
    def listener(self):
        return self.sova.node.site.coap


class Sent(NamedTuple):
    request: Message
    datagram: bytes
    binding: object


def request(code, address, body=None, **options):
    """A body that is not text or bytes goes as CBOR."""
    path, _, query = address.partition("?")
    if isinstance(body, dict | list):
        body, options = cbor2.dumps(body), {"content_format": CBOR} | options
    payload = body.encode() if isinstance(body, str) else body or b""
    where = {"uri_path": path.split("/")[1:], "uri_query": query.split("&") if query else []}
    return Message(code=code, payload=payload, **where, **options)


def said(response):
    return f"{response.code.dotted} {response.payload.decode()}".rstrip()


def value(response):
    assert response.code.is_successful(), said(response)
    assert response.opt.content_format == CBOR
    return cbor2.loads(response.payload)


class Device:
    def __init__(self, port, context, seen):
        self.context, self._port, self._seen, self._numbers = context, port, seen, itertools.count(1)
        self._socket = None
        self.move()

    def move(self):
        """To another port, as behind a NAT."""
        earlier, self._socket = self._socket, socket.socket(type=socket.SOCK_DGRAM)
        self._socket.setblocking(False)
        self._socket.connect(("127.0.0.1", self._port))
        if earlier:
            earlier.close()

    def close(self):
        self._socket.close()

    def write(self, datagram):
        self._socket.send(datagram)

    def send(self, message, *, kind=CON, token=None):
        outer, binding = self.context.protect(message) if self.context else (message.copy(), None)
        outer.mtype, outer.mid = kind, next(self._numbers)
        outer.token = token or outer.mid.to_bytes(2)
        self.write(datagram := outer.encode())
        return Sent(message, datagram, binding)

    async def read(self):
        async with asyncio.timeout(PATIENCE):
            return await asyncio.get_running_loop().sock_recv(self._socket, 4096)

    async def is_next_to_hear_a_pong(self):
        """Shows that nothing else was on its way."""
        self.write(b"\x40\x00\xff\xfe")
        return await self.read() == b"\x70\x00\xff\xfe"

    async def response(self, sent, *, reply=ACK):
        while (outer := Message.decode(await self.read())).code is EMPTY:
            assert outer.mtype is ACK
        assert outer.token == Message.decode(sent.datagram).token
        if outer.mtype is CON and reply is not None:
            self.write(bytes([0x70 if reply is RST else 0x60, 0]) + outer.mid.to_bytes(2))
        inner = outer if outer.opt.oscore is None else self.context.unprotect(outer, sent.binding)[0]
        self._seen.append(inner.payload)
        return inner

    async def settle(self, sent):
        """Its response, after answering a challenge if there is one."""
        response = await self.response(sent)
        if response.code == UNAUTHORIZED and response.opt.echo:
            response = await self.response(self.send(sent.request.copy(echo=response.opt.echo)))
        return response

    def ask(self, *arguments, **options):
        """It is sent at once, so that the test can play the agent before it awaits."""
        return asyncio.ensure_future(self.settle(self.send(request(*arguments, **options))))

    def post(self, body, address=AGENT, **options):
        return self.ask(POST, address, body, **options)

    def get(self, address, **options):
        return self.ask(GET, address, **options)

    def delete(self, address):
        return self.ask(DELETE, address, accept=CBOR)

    async def working(self, agent):
        """The address of a task that the agent is working on, and the agent's side of it."""
        posting = self.post({"parts": "work"}, AGENT + "?wait=0")
        turn = (await agent.receive()).accept()
        return f"{AGENT}/tasks/{value(await posting)['task']}", turn

    async def observe(self, address):
        sent = self.send(request(GET, address, observe=0, accept=CBOR))
        assert (await self.response(sent)).opt.observe is not None
        return sent
