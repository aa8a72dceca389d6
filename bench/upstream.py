"""A canned A2A 1.0 JSON-RPC agent that costs little, so that it takes little CPU from what is measured.

A message's metadata, a `calls.Script`, says how it behaves. Events that are ready together go out in one
write, each in its own HTTP chunk. Besides the card and JSON-RPC, which any other POST reaches, it serves:

    GET /runs       how often each remembered messageId ran
    POST /release   finish every working task now
    /echo           the same agent, but it echoes a message that has no script

and the agents of other protocols that `echoes` lists.
"""

import argparse
import asyncio
from collections import Counter
from collections.abc import Callable
from itertools import count
from uuid import uuid4

import httptools
import msgspec
import uvloop

from bench import echoes, runs
from bench.calls import COMPLETED, WORKING, Json, Script, chunks
from bench.connection import HOST

JSON_HEAD = b"HTTP/1.1 %b\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
TEXT_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: %d\r\n\r\n"
SSE_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nX-Accel-Buffering: no\r\nTransfer-Encoding: chunked\r\n\r\n"
)
LAST_CHUNK = b"0\r\n\r\n"
BACKLOG = 4096  # A restarted gateway reattaches to all its tasks at once.


def card(url: str) -> Json:
    return {
        "name": "Canned",
        "description": "Gives canned answers, for benchmarks.",
        "version": "1.0.0",
        "supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
        "capabilities": {"streaming": True},
        "defaultInputModes": ["text/plain"],
        "defaultOutputModes": ["text/plain"],
        "skills": [{"id": "answer", "name": "Answer", "description": "Answers.", "tags": ["benchmark"]}],
    }


class Job:
    """One task."""

    def __init__(self, task_id: str, script: Script, text: str) -> None:
        self.id = task_id
        self._context_id = f"context-{task_id}"
        self._answer = script.answer(text)
        self.finished = False
        self.on_finish: list[Callable[[], None]] = []

    def finish(self) -> None:
        self.finished = True
        while self.on_finish:
            self.on_finish.pop()()

    def snapshot(self) -> Json:
        task: Json = {"id": self.id, "contextId": self._context_id, "status": {"state": WORKING}}
        if self.finished:
            task |= {"status": {"state": COMPLETED}, "artifacts": [_artifact(self._answer)]}
        return task

    def closing_events(self) -> list[Json]:
        ids = {"taskId": self.id, "contextId": self._context_id}
        pieces = chunks(self._answer)
        events = [
            {"artifactUpdate": ids | {"artifact": _artifact(it), "append": at > 1, "lastChunk": at == len(pieces)}}
            for at, it in enumerate(pieces, 1)
        ]
        return [*events, {"statusUpdate": ids | {"status": {"state": COMPLETED}}}]


def _artifact(text: str) -> Json:
    return {"artifactId": "answer", "parts": [{"text": text}]}


class Reply:
    """The answer to one JSON-RPC request. It is dropped if the caller has gone; the task goes on."""

    def __init__(self, transport: asyncio.Transport, rpc_id: object) -> None:
        self._transport = transport
        self._envelope = {"jsonrpc": "2.0", "id": rpc_id}
        self._unsent: list[bytes] = []

    def result(self, result: Json) -> None:
        self._write(_json_response(self._envelope | {"result": result}))

    def error(self, code: int, message: str) -> None:
        self._write(_json_response(self._envelope | {"error": {"code": code, "message": message}}))

    def follow(self, job: Job) -> None:
        """Stream the task as it stands, then its end. Nothing is sent until `flush` or that end."""
        self._unsent += SSE_HEAD, self._event({"task": job.snapshot()})
        job.on_finish.append(lambda: self._write(*map(self._event, job.closing_events()), LAST_CHUNK))

    def flush(self) -> None:
        if self._unsent:
            self._write()

    def _event(self, result: Json) -> bytes:
        return _event_chunk(self._envelope | {"result": result})

    def _write(self, *pieces: bytes) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join((*self._unsent, *pieces)))
        self._unsent.clear()


def _json_response(document: object, status: bytes = b"200 OK") -> bytes:
    body = msgspec.json.encode(document)
    return JSON_HEAD % (status, len(body)) + body


def _event_chunk(data: Json | bytes) -> bytes:
    event = b"data: %b\n\n" % (data if type(data) is bytes else msgspec.json.encode(data))
    return b"%x\r\n%b\r\n" % (len(event), event)


def _response(answer: echoes.Answer) -> bytes:
    if answer is None:
        return JSON_HEAD % (b"202 Accepted", 0)
    if type(answer) is list:
        return b"".join((SSE_HEAD, *map(_event_chunk, answer), LAST_CHUNK))
    if type(answer) is str:
        body = answer.encode()
        return TEXT_HEAD % len(body) + body
    return _json_response(answer)


class Agent:
    def __init__(self, usual_script: Json) -> None:
        self._usual_script = usual_script
        prefix = uuid4().hex[:24]  # With a counter, as long as a UUID and much cheaper.
        self._ids = (f"{prefix}-{number:011}" for number in count())
        self._jobs: dict[str, Job] = {}
        self.runs: Counter[str] = Counter()

    def call(self, method: str, params: Json, reply: Reply) -> None:
        if method in ("SendMessage", "SendStreamingMessage"):
            self._send(params, reply, stream=method == "SendStreamingMessage")
        elif method not in ("GetTask", "SubscribeToTask"):
            reply.error(-32601, "Method not found")
        elif not (job := self._jobs.get(params["id"])):
            reply.error(-32001, "Task not found")
        elif method == "GetTask":
            reply.result(job.snapshot())
        elif job.finished:
            reply.error(-32004, "The task has finished")
        else:
            reply.follow(job)
        reply.flush()

    def release(self) -> None:
        for job in self._jobs.values():
            job.finish()

    def _send(self, params: Json, reply: Reply, *, stream: bool) -> None:
        message = params["message"]
        script = msgspec.convert(self._usual_script | message.get("metadata", {}), Script, strict=False)
        job = Job(next(self._ids), script, message["parts"][0]["text"])
        if script.remember or script.seconds:
            self._jobs[job.id] = job
            self.runs[message["messageId"]] += 1
        if stream:
            reply.follow(job)
        elif script.seconds and params.get("configuration", {}).get("returnImmediately"):
            reply.result({"task": job.snapshot()})
        else:
            job.on_finish.append(lambda: reply.result({"task": job.snapshot()}))
        if script.seconds:
            asyncio.get_running_loop().call_later(script.seconds, job.finish)
        else:
            job.finish()


class Session(asyncio.Protocol):
    """One keep-alive connection. A malformed request raises, which logs it and closes the connection."""

    _transport: asyncio.Transport

    def __init__(self, agent: Agent, echo: Agent, url: str) -> None:
        self._agent, self._echo = agent, echo
        self._url = url
        self._parser = httptools.HttpRequestParser(self)
        self._path = b""
        self._body: list[bytes] = []

    def connection_made(self, transport: asyncio.Transport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_url(self, piece: bytes) -> None:
        self._path += piece

    def on_body(self, piece: bytes) -> None:
        self._body.append(piece)

    def on_message_complete(self) -> None:
        path, body = self._path, b"".join(self._body)
        self._path, self._body = b"", []
        write = self._transport.write
        match self._parser.get_method(), path:
            case route if route in echoes.ROUTES:
                write(_response(echoes.ROUTES[route](body and msgspec.json.decode(body))))
            case b"GET", _ if path.startswith(b"/aconp/runs/"):
                write(_json_response(runs.aconp_outcome(path)))
            case b"POST", b"/release":
                self._agent.release()
                write(_json_response({}))
            case b"POST", _:
                request = msgspec.json.decode(body)
                reply = Reply(self._transport, request["id"])
                agent = self._echo if path == b"/echo" else self._agent
                agent.call(request["method"], request.get("params", {}), reply)
            case b"GET", b"/.well-known/agent-card.json":
                write(_json_response(card(self._url)))
            case b"GET", b"/echo/.well-known/agent-card.json":
                write(_json_response(card(f"{self._url}/echo")))
            case b"GET", b"/runs":
                write(_json_response(dict(self._agent.runs)))
            case b"GET", b"/readyz":
                write(_json_response({}))
            case _:
                write(_json_response({}, b"404 Not Found"))


async def serve(port: int) -> None:
    agent, echo, url = Agent({}), Agent({"echo": True}), f"http://{HOST}:{port}"
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Session(agent, echo, url), HOST, port, backlog=BACKLOG)
    await server.serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m bench.upstream", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("port", type=int)
    uvloop.run(serve(parser.parse_args().port))
