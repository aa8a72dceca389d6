"""An agent on loopback, in the test's own process, that says only what the test tells it to.

    sending = alice.send("Book a table")
    turn = await agent.receive()
    turn.ask("For how many?")
    assert state(await sending) == "input-required"

It remembers what it has said about each task, and answers get, subscribe and cancel from that, in A2A 1.0.
`agent.on[kind]` replaces those answers, and `say` takes an object of any version.
"""

import asyncio
import itertools
import json
import socket
from collections import defaultdict

from aiohttp import web

PATIENCE = 15  # Seconds. Only a failing test waits this long.
TASK_PREFIX, CONTEXT_PREFIX = "agents-own-task-", "agents-own-context-"

_KINDS = {
    "send": ("SendMessage", "message/send", "tasks/send", "message:send"),
    "stream": ("SendStreamingMessage", "message/stream", "tasks/sendSubscribe", "message:stream"),
    "get": ("GetTask", "tasks/get"),
    "subscribe": ("SubscribeToTask", "tasks/resubscribe"),
    "cancel": ("CancelTask", "tasks/cancel"),
}
_KIND_OF = {method: kind for kind, methods in _KINDS.items() for method in methods}
_FINAL = ("completed", "failed", "canceled", "rejected")
_END, _HANG_UP = object(), object()


def wire_state(state):
    return "TASK_STATE_" + state.upper().replace("-", "_")


class Server:
    """Keeps its port while it is stopped, so that connections are refused and nobody else can take it."""

    def __init__(self, host="127.0.0.1"):
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        self._reservation.bind((host, 0))
        self.host, self.port = self._reservation.getsockname()
        self.address = f"{self.host}:{self.port}"
        self.url = f"http://{self.address}"
        self._server = self._listener = None

    async def start(self):
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        loop = asyncio.get_running_loop()
        self._listener = await loop.create_server(self._server, self.host, self.port, reuse_port=True)
        return self

    async def stop(self):
        """As abruptly as a process that is killed."""
        if self._listener is not None:
            self._listener.close()
            self._listener = None
            for connection in self._server.connections:
                if connection.transport is not None:
                    connection.transport.abort()
            await self._server.shutdown(0.01)

    async def close(self):
        await self.stop()
        self._reservation.close()

    async def _handle(self, request):
        raise NotImplementedError


class Job:
    """One of the agent's tasks."""

    def __init__(self, task_id, context_id):
        self.id, self.context_id = task_id, context_id
        self.state, self.status = "submitted", {"state": wire_state("submitted")}
        self.artifacts, self.history = {}, []
        self.listeners = []

    def snapshot(self):
        artifacts = [{"artifactId": name, "parts": parts} for name, parts in self.artifacts.items()]
        ids = {"id": self.id, "contextId": self.context_id}
        return {**ids, "status": self.status, "artifacts": artifacts, "history": self.history}

    def tell(self, kind, update):
        for listener in self.listeners:
            listener.say({kind: {"taskId": self.id, "contextId": self.context_id, **update}})


class Request:
    """A JSON-RPC or HTTP+JSON request that waits for the test to answer it."""

    def __init__(self, agent, http, body):
        self.agent, self.headers, self.path, self.body = agent, http.headers, http.path, body
        self.connection = http.transport.get_extra_info("peername")
        sent = json.loads(body)
        self._envelope = {"jsonrpc": "2.0", "id": sent["id"]} if "jsonrpc" in sent else None
        self.method = sent["method"] if self._envelope else http.path.rpartition("/")[2]
        self.params = sent["params"] if self._envelope else sent
        self.kind = _KIND_OF.get(self.method, self.method)
        self.streams = self.kind in ("stream", "subscribe")
        self.answer_headers = {}
        self.closed = asyncio.Event()
        self._script = asyncio.Queue()

    def say(self, result):
        self.write(json.dumps({**self._envelope, "result": result} if self._envelope else result).encode())

    def refuse(self, code, message="no"):
        self.write(json.dumps({**self._envelope, "error": {"code": code, "message": message}}).encode())
        self.end()

    def write(self, data):
        """One event of a stream, or the whole body."""
        self._script.put_nowait(data)

    def http(self, status, body=b""):
        self._script.put_nowait(web.Response(status=status, body=body))

    def end(self):
        self._script.put_nowait(_END)

    def hang_up(self):
        self._script.put_nowait(_HANG_UP)

    async def play(self, http):
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            while (step := await self._script.get()) is not _END:
                if step is _HANG_UP:
                    http.transport.close()
                    break
                if isinstance(step, web.Response):
                    return step
                if not self.streams:
                    return web.Response(body=step, content_type="application/json", headers=self.answer_headers)
                stream.headers.update(self.answer_headers)
                await stream.prepare(http)
                await stream.write(b"data: %b\r\n\r\n" % step)
        except ConnectionError:
            pass
        finally:
            self.closed.set()
        return stream


class Turn(Request):
    """A message. Whatever is said about its task goes to every stream that is open on that task."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.message = self.params["message"]
        self.text = self.message["parts"][0].get("text")
        self.job = None

    def accept(self, task_id=None):
        """Names the task, and starts to work on it."""
        self._open(task_id)
        self.status("working")
        if not self.streams:
            self.say({"task": self.job.snapshot()})
        return self

    def status(self, state, text=None, **fields):
        job = self._open()
        job.state, job.status = state, {"state": wire_state(state)}
        if text is not None:
            job.status["message"] = {**self._words(text), "taskId": job.id, "contextId": job.context_id, **fields}
        job.tell("statusUpdate", {"status": job.status})
        if state not in ("submitted", "working"):
            if not self.streams:
                self.say({"task": job.snapshot()})
            for listener in job.listeners:
                if state in _FINAL or listener.kind == "stream":
                    listener.end()

    def chunk(self, part, *, last=False):
        job, part = self._open(), {"text": part} if isinstance(part, str) else part
        append = "answer" in job.artifacts
        job.artifacts.setdefault("answer", []).append(part)
        artifact = {"artifactId": "answer", "parts": [part]}
        job.tell("artifactUpdate", {"artifact": artifact, "append": append, "lastChunk": last})

    def ask(self, question):
        self.status("input-required", question)

    def complete(self, text=None):
        if text is not None:
            self.chunk(text, last=True)
        self.status("completed")

    def reply(self, text):
        """With a bare message, and no task."""
        self.say({"message": self._words(text)})
        self.end()

    def _words(self, text):
        return {"messageId": f"said-{next(self.agent.numbers)}", "role": "ROLE_AGENT", "parts": [{"text": text}]}

    def _open(self, task_id=None):
        if self.job is None:
            name = f"{self.agent.port}-{next(self.agent.numbers)}"
            task_id = task_id or self.message.get("taskId") or TASK_PREFIX + name
            fresh = Job(task_id, self.message.get("contextId") or CONTEXT_PREFIX + name)
            self.job = self.agent.jobs.setdefault(task_id, fresh)
            self.job.history.append(self.message)
            if self.streams:
                self.job.listeners.append(self)
                self.say({"task": self.job.snapshot()})
        return self.job


def echo(turn):
    turn.complete(turn.text)


def hold(request):
    """Leaves the request for the test to `receive`."""
    request.agent.waiting["send" if isinstance(request, Turn) else request.kind].put_nowait(request)


class ScriptedAgent(Server):
    def __init__(self, host="127.0.0.1", *, streaming=True):
        super().__init__(host)
        self.card = {
            "name": "Scripted",
            "supportedInterfaces": [self.interface(self.url + "/rpc")],
            "capabilities": {"streaming": streaming},
        }
        self.card_path = "/.well-known/agent-card.json"
        self.card_fetches = 0
        self.on_card = lambda http: web.json_response(self.card)
        self.on = {"send": hold, "get": self._get, "subscribe": self._subscribe, "cancel": self._cancel}
        self.jobs, self.requests = {}, []
        self.waiting = defaultdict(asyncio.Queue)
        self.numbers = itertools.count(1)

    @staticmethod
    def interface(url, binding="JSONRPC", version="1.0"):
        return {"url": url, "protocolBinding": binding, "protocolVersion": version}

    @property
    def turns(self):
        return [request for request in self.requests if isinstance(request, Turn)]

    async def receive(self, kind="send"):
        async with asyncio.timeout(PATIENCE):
            return await self.waiting[kind].get()

    async def _handle(self, http):
        if http.method == "GET":
            self.card_fetches += 1
            return self.on_card(http) if http.path == self.card_path else web.Response(status=404)
        body = await http.content.read()
        request = Request(self, http, body)
        if request.kind in ("send", "stream"):
            request = Turn(self, http, body)
        self.requests.append(request)
        self.on["send" if isinstance(request, Turn) else request.kind](request)
        return await request.play(http)

    def _job(self, request):
        job = self.jobs.get(request.params["id"])
        if job is None:
            request.refuse(-32001, f"Task {request.params['id']} not found")
        return job

    def _get(self, request):
        if job := self._job(request):
            request.say(job.snapshot())

    def _subscribe(self, request):
        if job := self._job(request):
            if job.state in _FINAL:
                request.refuse(-32004, f"Task {job.id} has ended")
                return
            request.say({"task": job.snapshot()})
            job.listeners.append(request)

    def _cancel(self, request):
        if job := self._job(request):
            job.state, job.status = "canceled", {"state": wire_state("canceled")}
            request.say(job.snapshot())


class ScriptedWebhook(Server):
    """Answers with each of `statuses` in turn, and then with `status`. Keeps the bodies that it accepted."""

    def __init__(self):
        super().__init__()
        self.statuses, self.status = [], 204
        self.attempts, self.accepted, self.headers = 0, [], None

    async def _handle(self, http):
        body, self.headers = await http.json(), http.headers
        self.attempts += 1
        status = self.statuses.pop(0) if self.statuses else self.status
        if status < 300:
            self.accepted.append(body)
        return web.Response(status=status)
