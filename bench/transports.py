"""Callers over a WebSocket and through a broker, the broker itself, and a relay that counts bytes."""

import asyncio
import getpass
import secrets
import socket
from contextlib import closing, suppress
from pathlib import Path
from time import perf_counter
from typing import Self
from uuid import uuid4

import aiohttp
import aiomqtt
import msgspec
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from bench import Failure
from bench.callers import Address
from bench.calls import COMPLETED, Call, Json
from bench.connection import HOST
from bench.process import POLL_SECONDS, START_SECONDS, Server, free_port
from bench.replies import Task, fold
from bench.servers import find_program


def _request(message_id: str, call: Call, params: Json) -> bytes:
    method = "SendStreamingMessage" if call.stream else "SendMessage"
    return msgspec.json.encode({"jsonrpc": "2.0", "id": message_id, "method": method, "params": params})


def _task(replies: list[bytes | str], message_id: str) -> Task:
    try:
        bodies = list(map(msgspec.json.decode, replies))
        if {it["id"] for it in bodies} != {message_id}:
            raise ValueError("a reply is to another request")
        return fold(it["result"] for it in bodies)
    except (msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
        raise Failure(f"no task ({error!r}) in {replies[-1]!r:.600}") from error


class SocketCaller:
    def __init__(self, session: aiohttp.ClientSession, websocket: aiohttp.ClientWebSocketResponse) -> None:
        self._session, self._websocket = session, websocket

    @classmethod
    async def open(cls, address: Address) -> Self:
        session = aiohttp.ClientSession(headers={"Authorization": f"Bearer {address.key}", "A2A-Version": "1.0"})
        url = f"ws://{HOST}:{address.port}/agents/{address.agent}"
        return cls(session, await session.ws_connect(url, protocols=["a2a.v1"], max_msg_size=0))

    async def close(self) -> None:
        await self._websocket.close()
        await self._session.close()

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        request, sent_at = _request(message_id, call, call.params(message_id)).decode(), perf_counter()
        await self._websocket.send_str(request)
        replies = [await self._websocket.receive_str()]
        while call.stream and "ws/StreamEnd" not in (reply := await self._websocket.receive_str()):
            replies.append(reply)
        seconds = perf_counter() - sent_at
        return _task(replies, message_id), seconds


class MqttCaller:
    """With QoS 1, through the broker at the address."""

    def __init__(self, address: Address) -> None:
        options = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        self._client = aiomqtt.Client(HOST, address.port, protocol=aiomqtt.ProtocolVersion.V5, socket_options=options)
        self._address, self._replies = address, f"$a2a/v1/reply/default/sova/bench/{secrets.token_hex(6)}"

    @classmethod
    async def open(cls, address: Address) -> Self:
        caller = cls(address)
        await caller._client.__aenter__()
        await caller._client.subscribe(caller._replies, qos=1)
        return caller

    async def close(self) -> None:
        await self._client.__aexit__(None, None, None)

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        params = call.params(message_id) | {"configuration": {"returnImmediately": False}}
        params["message"]["taskId"] = str(uuid4())
        properties = Properties(PacketTypes.PUBLISH)
        properties.ResponseTopic, properties.CorrelationData = self._replies, secrets.token_bytes(8)
        properties.UserProperty = ("a2a-authorization", f"Bearer {self._address.key}")
        topic, sent_at = f"$a2a/v1/request/default/sova/{self._address.agent}", perf_counter()
        await self._client.publish(topic, _request(message_id, call, params), qos=1, properties=properties)
        replies = [(await anext(self._client.messages)).payload]
        while call.stream and b'"result"' in replies[-1] and COMPLETED.encode() not in replies[-1]:
            replies.append((await anext(self._client.messages)).payload)
        seconds = perf_counter() - sent_at
        return _task(replies, message_id), seconds


class Mosquitto(Server):
    def __init__(self, folder: Path, *settings: str) -> None:
        program = find_program("mosquitto", Path("/usr/sbin"), install="sudo apt-get install mosquitto")
        port, file = free_port(), folder / "mosquitto.conf"
        usual = f"user {getpass.getuser()}", f"listener {port} {HOST}", "allow_anonymous true", "set_tcp_nodelay true"
        file.write_text("".join(f"{it}\n" for it in (*usual, *settings)))
        super().__init__([program, "-c", file], port=port, log=folder / "mosquitto.log")
        self.url = f"mqtt://{HOST}:{port}"

    async def _await_ready(self) -> None:
        for _ in range(int(START_SECONDS / POLL_SECONDS)):
            with socket.socket() as probe:
                if probe.connect_ex((HOST, self.address.port)) == 0:
                    return
            await asyncio.sleep(POLL_SECONDS)
        raise self._failure(f"was not ready after {START_SECONDS} s")


class Counter(asyncio.DatagramProtocol):
    """Relays TCP and UDP from its own port to `target`, and counts the payloads. It is for one caller at a time."""

    def __init__(self, target: int, *, after: int = 0) -> None:
        """With `after`, it listens that far past the port of its `address`, and relays to as far past `target`."""
        self.address = Address(free_port())
        self._port, self._target = self.address.port + after, (HOST, target + after)
        self.sent = self.received = 0
        self._relays: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._relay, HOST, self._port)
        self._udp, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, (HOST, self._port))
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self._udp.close()
        await asyncio.gather(*self._relays)

    def datagram_received(self, data: bytes, source: tuple[str, int]) -> None:
        if source == self._target:
            self.received += len(data)
            self._udp.sendto(data, self._caller)
        else:
            self.sent, self._caller = self.sent + len(data), source
            self._udp.sendto(data, self._target)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._relays.add(asyncio.current_task())
        theirs, onward = await asyncio.open_connection(*self._target)
        await asyncio.gather(self._pump(reader, onward, "sent"), self._pump(theirs, writer, "received"))

    async def _pump(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, count: str) -> None:
        with suppress(OSError), closing(writer):
            while data := await reader.read(65536):
                setattr(self, count, getattr(self, count) + len(data))
                writer.write(data)
