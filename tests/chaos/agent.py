"""An A2A 1.0 agent that writes each message down before it acts on it: `python -m tests.chaos.agent PORT JOURNAL`.

A task is a function of its script and the clock. With `--careful` the agent runs a message id once, and reads its
tasks back from the journal when it starts. Otherwise it runs whatever it is sent, and a restart wipes its memory.
"""

import argparse
import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

import msgspec
import uvloop
from aiohttp import web

from bench.upstream import BACKLOG, card
from tests.chaos.history import ASKING, CANCELED, COMPLETED, FINAL, WORKING, Script


class Line(msgspec.Struct):
    """A message that ran or, with no script, a cancellation."""

    at: float
    task: str
    message_id: str = ""
    script: Script | None = None


def read(journal):
    return msgspec.json.Decoder(Line).decode_lines(journal.read_bytes())


class Job:
    def __init__(self, line):
        self.id, self.script, self.message_ids = line.task, line.script, []
        self.began = self.canceled = None

    def apply(self, line):
        if line.script is None:
            self.canceled = line.at
            return
        self.message_ids.append(line.message_id)
        if self.began is None and not line.script.asks:
            self.began = line.at

    def due(self, number):
        return self.began + self.script.seconds * (number + 1) / self.script.chunks

    def progress(self):
        """Its state, and how many chunks it has made."""
        now = self.canceled or time.time()
        made = 0 if self.began is None else sum(self.due(it) <= now for it in range(self.script.chunks))
        if self.canceled:
            return CANCELED, made
        return ASKING if self.began is None else COMPLETED if made == self.script.chunks else WORKING, made

    def snapshot(self, state, made):
        history = [{"messageId": it, "role": "ROLE_USER", "parts": [{"text": "."}]} for it in self.message_ids]
        artifacts = [self._artifact(range(made))] if made else []
        return {"id": self.id, "contextId": self.id, "status": {"state": state}, "history": history} | {
            "artifacts": artifacts
        }

    async def events(self):
        """In batches, from the task as it stands until it pauses or ends."""
        (state, sent), ids = self.progress(), {"taskId": self.id, "contextId": self.id}
        yield [{"task": self.snapshot(state, sent)}]
        while state == WORKING:
            await asyncio.sleep(self.due(sent) - time.time())
            state, made = self.progress()
            chunks = (
                {"artifact": self._artifact([it]), "append": it > 0, "lastChunk": it == self.script.chunks - 1}
                for it in range(sent, made)
            )
            end = [] if state == WORKING else [{"statusUpdate": ids | {"status": {"state": state}}}]
            yield [*({"artifactUpdate": ids | it} for it in chunks), *end]
            sent = made

    def _artifact(self, numbers):
        return {"artifactId": "result", "parts": [{"text": self.script.chunk(it)} for it in numbers]}


class Refusal(Exception): ...


class Agent:
    def __init__(self, journal, *, careful):
        self._careful, self._jobs, self._by_message = careful, {}, {}
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        for line in read(journal) if careful else ():
            self._apply(line)

    async def serve(self, request):
        if request.method == "GET":
            return web.json_response(card(str(request.url.origin())))
        call = msgspec.json.decode(await request.read())
        method, envelope = call["method"], {"jsonrpc": "2.0", "id": call["id"]}
        try:
            job = await self._job(method, call["params"])
        except Refusal as refusal:
            return web.json_response(envelope | {"error": {"code": refusal.args[0], "message": refusal.args[1]}})
        if method in ("GetTask", "CancelTask"):
            return web.json_response(envelope | {"result": job.snapshot(*job.progress())})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            async for batch in job.events():
                events = (b"data: %b\n\n" % msgspec.json.encode(envelope | {"result": it}) for it in batch)
                await response.write(b"".join(events))
        return response

    async def _job(self, method, params):
        if method == "SendStreamingMessage":
            return await self._run(params["message"])
        if method not in ("GetTask", "CancelTask", "SubscribeToTask"):
            raise Refusal(-32601, "Method not found")
        job = self._known(params["id"])
        if method != "GetTask" and job.progress()[0] in FINAL:
            raise Refusal(-32002 if method == "CancelTask" else -32004, "The task has finished")
        if method == "CancelTask":
            self._write(Line(time.time(), job.id))
        return job

    async def _run(self, message):
        if self._careful and (job := self._by_message.get(message["messageId"])):
            return job
        script = msgspec.json.decode(message["parts"][0]["text"], type=Script)
        task_id = self._known(message["taskId"]).id if message.get("taskId") else str(uuid4())
        self._write(Line(time.time(), task_id, message["messageId"], script))
        await asyncio.sleep(script.lag)
        return self._jobs[task_id]

    def _known(self, task_id):
        if task_id not in self._jobs:
            raise Refusal(-32001, "Task not found")
        return self._jobs[task_id]

    def _write(self, line):
        os.write(self._journal, msgspec.json.encode(line) + b"\n")  # With no buffer, so a kill loses none.
        self._apply(line)

    def _apply(self, line):
        job = self._by_message[line.message_id] = self._jobs.setdefault(line.task, Job(line))
        job.apply(line)


async def main(port, journal, careful):
    server = web.Server(Agent(journal, careful=careful).serve, access_log=None)
    await (await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=BACKLOG)).serve_forever()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("port", type=int)
    parser.add_argument("journal", type=Path)
    parser.add_argument("--careful", action="store_true")
    uvloop.run(main(**vars(parser.parse_args())))
