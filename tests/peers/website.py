"""A web server that answers as a test says, and remembers what it was asked."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

HANG = object()


class Answer(NamedTuple):
    body: Any = ""
    status: int = 200
    headers: tuple = ()


class Website(ThreadingHTTPServer):
    """`pages` has, for each path, an Answer, a JSON value, text, or HANG. `otherwise` is for all other paths."""

    request_queue_size = 128

    def __init__(self, pages=None, *, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.pages, self.otherwise = dict(pages or {}), Answer(status=404)
        self.asked, self.statuses = [], []
        self.closed = threading.Event()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}).start()

    def __exit__(self, *exception):
        self.closed.set()
        self.shutdown()
        self.server_close()

    @property
    def paths(self):
        return [path for path, _ in self.asked]

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append((self.path, self.headers))
        answer = self.server.pages.get(self.path, self.server.otherwise)
        if answer is HANG:
            self.server.closed.wait()
            return
        body, status, headers = answer if isinstance(answer, Answer) else Answer(answer)
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        tag = f'"{hashlib.sha256(data).hexdigest()}"'
        if status == 200 and self.headers["If-None-Match"] == tag:
            status, data = 304, b""
        self.server.statuses.append(status)
        self.send_response(status)
        kind = "text/html" if data.startswith(b"<") else "application/json"
        for name, value in (("Content-Type", kind), ("Content-Length", len(data)), ("ETag", tag), *headers):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        self.send_error(404)

    def log_message(self, *arguments):
        pass
