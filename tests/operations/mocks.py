"""An agent that does as a test says and remembers what it was sent, and a resolver that knows only loopback."""

import json
import socket
import threading
import uuid
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from aiohttp.abc import AbstractResolver

CARD = "/.well-known/agent-card.json"


class Seen(NamedTuple):
    method: str
    path: str
    headers: Message


def task(state="COMPLETED", *, parts=None, says=None):
    status = {"state": f"TASK_STATE_{state}"}
    if says:
        status["message"] = {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": says}
    artifacts = [{"artifactId": "result", "parts": parts}] if parts else []
    return {"task": {"id": str(uuid.uuid4()), "contextId": str(uuid.uuid4()), "status": status, "artifacts": artifacts}}


class MockAgent(ThreadingHTTPServer):
    """Echoes over A2A 1.0 JSON-RPC, and takes webhooks at /hook. While `down`, it answers 503."""

    def __init__(self, name="Mock", *, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.card = {"name": name, "description": "Echoes.", "version": "1", "skills": []}
        self.advertise(self.url)
        self.seen = []
        self.redirects = {}  # From a method to a URL.
        self.down = False
        self.validator = "X-Version", "X-If-Version", "1"  # A header, the condition that quotes it, and its value.
        self.answer = lambda message: task(parts=message["parts"])  # None hangs up.
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def at(self, host):
        return self.url.replace("127.0.0.1", host)

    def advertise(self, url, binding="JSONRPC"):
        self.card["supportedInterfaces"] = [{"url": url, "protocolBinding": binding, "protocolVersion": "1.0"}]

    @property
    def posts(self):
        return [seen for seen in self.seen if seen.method == "POST"]

    def handle_error(self, request, client_address):
        """Tests break handshakes and connections on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self._admit():
            return
        header, condition, version = self.server.validator
        if self.headers[condition] == version:
            self.send_response(304)
            self.end_headers()
        else:
            status = 200 if self.path.partition("?")[0].endswith(CARD) else 404
            self._reply(status, self.server.card, **{header: version})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self._admit():
            return
        if self.path == "/hook":
            self._reply(200, {})
        elif result := self.server.answer(body["params"]["message"]):
            self._reply(200, {"jsonrpc": "2.0", "id": body["id"], "result": result})

    def _admit(self):
        self.server.seen.append(Seen(self.command, self.path, self.headers))
        if self.server.down:
            self._reply(503, {})
        elif target := self.server.redirects.get(self.command):
            self._reply(307, {}, Location=target + self.path)
        else:
            return True
        return False

    def _reply(self, status, body, **headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


class LoopbackResolver(AbstractResolver):
    """Every name is 127.0.0.1, and no query leaves the process."""

    async def resolve(self, host, port=0, family=socket.AF_INET):
        return [{"hostname": host, "host": "127.0.0.1", "port": port, "family": socket.AF_INET, "proto": 0, "flags": 0}]

    async def close(self):
        pass
