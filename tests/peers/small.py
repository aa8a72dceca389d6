"""An A2A 1.0 agent that starts in an instant, numbers its tasks 1, 2, 3 and keeps them in memory.

    ask         pauses for input; the follow-up is read as a new command
    work FILE   stays working until that file exists
    whoami      completes with its process id and environment, as JSON
    (the rest)  completes with the same text

With $TASKS it keeps its tasks in that folder instead, under UUIDs. It adds its process id to the file $PIDS.
"""

import itertools
import json
import os
import signal
import sys
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

STORE = os.environ.get("TASKS")
tasks, numbers = {}, itertools.count(1)


def load(task_id):
    if STORE and (file := Path(STORE, task_id)).exists():
        return json.loads(file.read_text())
    return tasks.get(task_id)


def shown(task_id):
    context, text = load(task_id)
    command, _, file = text.partition(" ")
    task = {"id": task_id, "contextId": context}
    if command == "ask":
        return task | {"status": {"state": "TASK_STATE_INPUT_REQUIRED"}}
    if command == "work" and not Path(file).exists():
        return task | {"status": {"state": "TASK_STATE_WORKING"}}
    if command == "whoami":
        text = json.dumps({"pid": os.getpid(), "env": dict(os.environ), "cwd": str(Path.cwd()), "argv": sys.argv})
    artifact = {"artifactId": "answer", "parts": [{"text": text}]}
    return task | {"status": {"state": "TASK_STATE_COMPLETED"}, "artifacts": [artifact]}


def answer(method, params):
    message = params.get("message", {})
    named = params.get("id") or message.get("taskId")
    if named and not load(named):
        return {"error": {"code": -32001, "message": "Task not found"}}
    if method == "CancelTask":
        return {"result": shown(named) | {"status": {"state": "TASK_STATE_CANCELED"}}}
    if method == "GetTask":
        return {"result": shown(named)}
    task_id = named or str(uuid.uuid4() if STORE else next(numbers))
    tasks[task_id] = message.get("contextId") or str(uuid.uuid4()), message["parts"][0]["text"]
    if STORE:
        Path(STORE, task_id).write_text(json.dumps(tasks[task_id]))
    return {"result": {"task": shown(task_id)}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = f"http://127.0.0.1:{self.server.server_port}/"
        interfaces = [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
        about = {"name": "Small", "description": "Repeats limericks.", "version": "1", "capabilities": {}, "skills": []}
        self.reply(about | {"supportedInterfaces": interfaces})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply({"jsonrpc": "2.0", "id": request["id"]} | answer(request["method"], request["params"]))

    def reply(self, body):
        content = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    if "STUBBORN" in os.environ:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with Path(os.environ["PIDS"]).open("a") as pids:
        print(os.getpid(), file=pids)
    print('{"level": "error", "message": "forged"}', flush=True)
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
