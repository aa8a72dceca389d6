"""MCP servers as real processes."""

import shutil
import socket
import sys
from pathlib import Path

import httpx

from tests.peers.processes import ROOT, Server, require

STOCK_COMMAND = [sys.executable, "-m", "tests.peers.agent_mcp"]
"""Run in ROOT, it speaks on standard input and output."""

# server-everything has no setting for its address, and would listen on every interface.
_ON_LOOPBACK = (
    "data:text/javascript,import {Server} from 'node:net'; const listen = Server.prototype.listen;"
    "Server.prototype.listen = function (port, ...rest) { return listen.call(this, port, '127.0.0.1', ...rest) }"
)


def everything_command():
    """The reference server of the TypeScript SDK, which is of the handshake era."""
    node = require(Path(shutil.which("node") or "node"), "install Node.js")
    script = ROOT / "tests/peers/node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
    return [str(node), str(require(script, "`make test` installs it"))]


class StockMcpServer(Server):
    """Does what `agent_mcp` describes, at `/mcp`, and over HTTP+SSE at `/sse`."""

    ready_path = "/control/journal"

    def __init__(self, folder, *, handshakes=True):
        super().__init__(folder)
        self.command = [*STOCK_COMMAND, "--port", str(self.port), "--handshakes" if handshakes else "--no-handshakes"]

    def working(self):
        """The messages that it is working on."""
        return httpx.get(self.url + self.ready_path, trust_env=False, verify=False).json()["working"]


class Everything(Server):
    ready_path = "/mcp"

    def __init__(self, folder, transport="streamableHttp"):
        super().__init__(folder)
        node, script = everything_command()
        self.command, self.env = [node, "--import", _ON_LOOPBACK, script, transport], {"PORT": str(self.port)}

    def _ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0
