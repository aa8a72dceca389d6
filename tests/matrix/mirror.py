"""Echoes data in A2A and MCP with every digit, where the official SDKs would round it.

Run it with `--port PORT`, or without for MCP on standard input and output.
"""

import argparse
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.matrix.talk import decode, encode

STATELESS = "2026-07-28"


def result(method, params):
    match method:
        case "SendMessage":
            message, done = params["message"], {"state": "TASK_STATE_COMPLETED"}
            artifact = {"artifactId": "echo", "parts": message["parts"]}
            return {"task": {"id": message["messageId"], "status": done, "artifacts": [artifact]}}
        case "server/discover":
            return {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}
        case "initialize":
            about = {"name": "mirror", "version": "1"}
            return {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}, "serverInfo": about}
        case "tools/list":
            return {"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}
        case "tools/call":
            return {"content": [], "structuredContent": params["arguments"]["data"]}
    return {}


def response(body):
    """Empty for a notification."""
    request = decode(body)
    if "id" not in request:
        return b""
    return encode({"jsonrpc": "2.0", "id": request["id"], "result": result(request["method"], request.get("params"))})


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path != "/.well-known/agent-card.json":
            self._respond(405, b"")
            return
        url = f"http://127.0.0.1:{self.server.server_port}/"
        way = {"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
        self._respond(200, encode({"name": "Mirror", "supportedInterfaces": [way], "capabilities": {}, "skills": []}))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/stateless" and decode(body)["method"] == "initialize":
            self._respond(400, b"")
        else:
            self._respond(200 if (answer := response(body)) else 202, answer)

    def _respond(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int)
    if port := parser.parse_args().port:
        ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
    for line in sys.stdin.buffer:
        if answer := response(line):
            sys.stdout.buffer.write(answer + b"\n")
            sys.stdout.buffer.flush()
