"""The agent's side of a pair: a peer that does what `behaviour` describes, and how it is asked to."""

import asyncio
import contextlib
import json
import sys
import tempfile
from base64 import b64encode
from pathlib import Path

from tests.matrix.talk import Message
from tests.peers.api import StockApi
from tests.peers.chat import AgUiAgent, ModelServer
from tests.peers.hosted import HostedAgent
from tests.peers.mcp_servers import StockMcpServer
from tests.peers.processes import ROOT, Server, StockAgent

_HANDSHAKE = {"protocol": "mcp", "options": {"handshake": True}}


class Mirror(Server):
    ready_path = "/.well-known/agent-card.json"
    program = (sys.executable, "-m", "tests.matrix.mirror")

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [*self.program, "--port", str(self.port)]


class Agent:
    """Made with a folder and the `Mirror`."""

    protocol: str
    settings: dict
    server = None
    """A process to start."""
    exact = None
    """The settings of a stand-in for the scenario of numbers, if the peer's SDK would round them."""
    asking = contextlib.nullcontext()
    """Is held through a scenario in which the agent asks a question."""

    def behind(self, sova):
        """Processes to start once Sova is listening."""
        return []

    def say(self, text):
        return Message(text)

    def echo_data(self, data):
        return Message(data=data)

    def echo_bytes(self, content):
        return Message(file=content)

    async def working(self, http):
        """Each thing that it is working on, by its message's id or text or its task's id."""
        async with http.get(f"{self.server.url}/control/journal") as response:
            return json.loads(await response.read())["working"]


class A2a(Agent):
    protocol = "a2a"

    def __init__(self, folder, mirror):
        self.server = StockAgent(folder, bindings=["JSONRPC"])
        self.settings, self.exact = {"url": self.server.url}, {"url": mirror.url}


class _Mcp(Agent):
    protocol = "mcp"

    def say(self, text):
        return Message(skill="act", data={"message": text})

    def echo_data(self, data):
        return Message(skill="act", data={"data": data})

    def echo_bytes(self, content):
        return Message(skill="act", data={"message": "", "base64": b64encode(content).decode()})


class McpStateless(_Mcp):
    def __init__(self, folder, mirror):
        self.server = StockMcpServer(folder, handshakes=False)
        self.settings, self.exact = {"url": self.server.url}, {"url": f"{mirror.url}/stateless", "protocol": "mcp"}


class McpHandshake(_Mcp):
    def __init__(self, folder, mirror):
        self.server = StockMcpServer(folder)
        self.settings, self.exact = {"url": self.server.url, **_HANDSHAKE}, {"url": mirror.url, **_HANDSHAKE}


class McpStdio(_Mcp):
    """It has both eras, so each caller reaches it in its own."""

    def __init__(self, folder, mirror):
        self._journal = Path(tempfile.mkdtemp(prefix="McpStdio-", dir=folder))
        self.settings = {
            "command": [sys.executable, "-m", "tests.matrix.program", str(self._journal)],
            "cwd": str(ROOT),
        }
        self.exact = {"command": mirror.program, "cwd": str(ROOT)}

    async def working(self, http):
        return [it.name for it in self._journal.iterdir()]


class McpStdioHandshake(McpStdio):
    """Nothing says which call its question is about, so an owner's calls that are asked one must not overlap."""

    def __init__(self, folder, mirror):
        super().__init__(folder, mirror)
        self.settings, self.exact = self.settings | _HANDSHAKE, self.exact | _HANDSHAKE
        self.asking = asyncio.Lock()


class OpenAi(Agent):
    protocol = "openai"

    def __init__(self, folder, mirror):
        self.server = ModelServer(folder)
        self.settings = self.server.settings


class AgUi(Agent):
    protocol = "agui"

    def __init__(self, folder, mirror):
        self.server = AgUiAgent(folder)
        self.settings = self.server.settings


class OpenApi(Agent):
    protocol = "openapi"

    def __init__(self, folder, mirror):
        self.server = StockApi(folder)
        self.settings = {"url": self.server.document_url}

    def say(self, text):
        return Message(skill="act", data={"text": text})

    def echo_data(self, data):
        return Message(skill="echo_data", data=data)

    def echo_bytes(self, content):
        return Message(skill="echo_bytes", file=content)


class Hosted(Agent):
    protocol = "python"

    def __init__(self, folder, mirror):
        self._peer = HostedAgent(folder)
        self.settings = self._peer.settings

    async def working(self, http):
        return self._peer.working()
