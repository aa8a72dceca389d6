"""Debian's Mosquitto on loopback, and a stock client to watch and use it with.

with Mosquitto(folder) as broker:
    config = {"mqtt": {"url": broker.url}}
    async with broker.client("some/topic/#") as client:
        await client.publish("a/topic", b"payload", response_topic="some/topic/1", properties={"name": "value"})
        message = await client.next()
"""

import asyncio
import contextlib
import getpass
import shutil
import socket
import subprocess
from pathlib import Path

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.peers.processes import PATIENCE, Server, require


def password_of(user):
    return f"password-of-{user}"


class BrokerAt:
    def __init__(self, port):
        self.port, self.url = port, f"mqtt://127.0.0.1:{port}"

    @contextlib.asynccontextmanager
    async def client(self, *patterns, user=None, **options):
        login = {"username": user, "password": password_of(user)} if user else {}
        nodelay = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
        version = aiomqtt.ProtocolVersion.V5
        async with aiomqtt.Client(
            "127.0.0.1", self.port, protocol=version, socket_options=nodelay, **login, **options
        ) as it:
            for pattern in patterns:
                await it.subscribe(pattern, qos=1)
            yield Client(it)


class Mosquitto(Server, BrokerAt):
    """Open to all, unless it has `users`. `stop()` and then `start()` keeps sessions and retained messages."""

    ready_path = ""

    def __init__(self, folder, *, users=(), acl="", extra=""):
        super().__init__(folder)
        program = require(Path(shutil.which("mosquitto") or "/usr/sbin/mosquitto"), "apt-get install mosquitto")
        self.url = f"mqtt://127.0.0.1:{self.port}"
        lines = [
            f"user {getpass.getuser()}",  # As root it would become another user, who cannot read the folder.
            f"listener {self.port} 127.0.0.1",
            f"allow_anonymous {str(not users).lower()}",
            "persistence true",
            f"persistence_location {self.folder}/",
            "set_tcp_nodelay true",
            extra,
        ]
        if users:
            passwords = self.folder / "passwords"
            passwords.write_text("".join(f"{user}:{password_of(user)}\n" for user in users))
            subprocess.run([shutil.which("mosquitto_passwd"), "-U", passwords], check=True)
            lines.append(f"password_file {passwords}")
        if acl:
            (self.folder / "acl").write_text(acl)
            lines.append(f"acl_file {self.folder / 'acl'}")
        (self.folder / "mosquitto.conf").write_text("\n".join(lines) + "\n")
        self.command = [program, "-c", self.folder / "mosquitto.conf"]

    def _ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command} exited with status {self.process.returncode}.")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Client:
    def __init__(self, stock):
        self.stock = stock

    async def publish(
        self, topic, payload=b"", *, properties=None, response_topic=None, correlation=None, expiry=None, retain=False
    ):
        written = Properties(PacketTypes.PUBLISH)
        given = {
            "UserProperty": list((properties or {}).items()) or None,
            "ResponseTopic": response_topic,
            "CorrelationData": correlation,
            "MessageExpiryInterval": expiry,
        }
        for name, value in given.items():
            if value is not None:
                setattr(written, name, value)
        await self.stock.publish(topic, payload, qos=1, retain=retain, properties=written)

    async def next(self, patience=PATIENCE):
        """An aiomqtt message, with its user properties as the dict `said`."""
        async with asyncio.timeout(patience):
            message = await anext(self.stock.messages)
        message.said = dict(getattr(message.properties, "UserProperty", ()))
        return message


class Wire:
    """A relay on loopback in front of a broker, which a test can cut, or make deaf in one direction."""

    def __init__(self, broker):
        self._target, self._writers, self._pumps = broker.port, [], set()
        self.open, self.connections, self.lost = True, 0, 0
        self.deaf = set()
        """Holds "up" if what clients send is lost, and "down" if what the broker sends is."""

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.open = False
        self.cut()
        await asyncio.gather(*self._pumps)

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()
        self.deaf.clear()

    async def _relay(self, reader, writer):
        self._pumps.add(asyncio.current_task())
        with contextlib.suppress(OSError), contextlib.closing(writer):
            if self.open:
                self.connections += 1
                theirs, onward = await asyncio.open_connection("127.0.0.1", self._target)
                self._writers += [writer, onward]
                if not self.open:
                    self.cut()
                await asyncio.gather(self._pump(reader, onward, "up"), self._pump(theirs, writer, "down"))

    async def _pump(self, reader, writer, way):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                if way in self.deaf:
                    self.lost += len(data)
                else:
                    writer.write(data)
