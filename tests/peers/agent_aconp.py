"""An AConP server, of which no package has one. `agntcy-acp`'s types check all that it takes and gives.

Give it a port. `talker` does what `behaviour` describes in plain talk, on threads, and streams. `mailer` has schemas
of its own and does neither. Like the reference server, it takes no notice of `if_not_exists`.
"""

import asyncio
import json
import re
import sys
import uuid
from collections import defaultdict
from datetime import UTC, datetime
from functools import partial

import uvicorn
from agntcy_acp.acp_v0 import models
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import Response, StreamingResponse

from tests.peers.behaviour import FAILURE, QUESTION
from tests.peers.journal import Journal

TALKER, MAILER = str(uuid.uuid4()), str(uuid.uuid4())
NAMES = {TALKER: "talker", MAILER: "mailer"}


def fields(**types):
    return {"type": "object", "properties": {name: {"type": it} for name, it in types.items()}}


TALK = fields(text="string", data="object", files="array")
SPECS = {
    TALKER: {
        "capabilities": {"threads": True, "interrupts": True, "streaming": {"values": True}},
        "input": TALK,
        "output": fields(text="string", data="array", files="array"),
        "interrupts": [{"interrupt_type": "question", "interrupt_payload": TALK, "resume_payload": TALK}],
    },
    MAILER: {
        "capabilities": {"interrupts": True},
        "input": fields(subject="string", copies="integer") | {"required": ["subject"]},
        "output": fields(sent="string"),
        "interrupts": [
            {"interrupt_type": "rate", "interrupt_payload": fields(), "resume_payload": fields(stars="integer")},
            {"interrupt_type": "approve", "interrupt_payload": fields(), "resume_payload": fields(verdict="string")},
        ],
    },
}

app, journal, runs, threads = FastAPI(), Journal(), {}, defaultdict(list)
journal.serve(app)


async def body_of(request):
    """A decimal is carried as marked text, and so keeps its digits."""
    return json.loads(await request.body(), parse_float=lambda it: f"#decimal:{it}")


def checked(model, value):
    model.from_dict(value)
    return re.sub(r'"#decimal:([^"]+)"', r"\1", json.dumps(value))


def answer(model, value):
    return Response(checked(model, value), media_type="application/json")


class Run:
    def __init__(self, creation, thread):
        self.id, self.creation, self.thread, self.values = str(uuid.uuid4()), creation, thread, {}
        self.changed = asyncio.Event()
        self.start(creation["input"])

    def start(self, given):
        self.status, self.output = "pending", None
        self.work = asyncio.create_task((self.talk if self.creation["agent_id"] == TALKER else self.mail)(given))

    def tell(self):
        self.changed.set()
        self.changed = asyncio.Event()

    def end(self, status, **output):
        self.status, self.output = status, output
        self.tell()

    def fail(self, why):
        self.end("error", type="error", run_id=self.id, errcode=1, description=why)

    async def talk(self, given):
        text = given.get("text", "")
        values = given | ({"data": [given["data"]]} if "data" in given else {})
        sleep = partial(journal.work, text)
        match text.split():
            case ["ask", *_]:
                question = {"interrupt_type": "question", "text": QUESTION}
                return self.end("interrupted", type="interrupt", interrupt=question)
            case ["fail", *_]:
                return self.fail(FAILURE)
            case ["report", *_]:
                values = {"text": json.dumps(threads[self.thread])}
            case ["work", seconds, *_]:
                await sleep(seconds)
            case ["chunks", count, *seconds]:
                for number in range(int(count)):
                    await sleep(seconds[0] if seconds and number else 0)
                    values = self.values = {"text": f"{self.values.get('text', '')}{number} "}
                    self.tell()
        return self.end("success", type="result", values=values)

    async def mail(self, given):
        if "subject" in given:
            return self.end("interrupted", type="interrupt", interrupt={"approve": given})
        said = [{"role": "user", "content": "Send it."}, {"role": "assistant", "content": "Sent."}]
        return self.end("success", type="result", values={"sent": given["verdict"]}, messages=said)

    def view(self):
        now = datetime.now(UTC).isoformat()
        about = {"run_id": self.id, "agent_id": self.creation["agent_id"], "created_at": now, "updated_at": now}
        return about | {"status": self.status, "creation": self.creation}

    async def events(self):
        """It starts with the values so far. Of a run that has ended it says nothing, and never ends."""
        if self.status != "pending":
            await asyncio.Event().wait()
        while True:
            changed, event = self.changed, self.output or {"type": "result", "values": self.values}
            event = event | {"run_id": self.id, "status": self.status}
            event |= {"type": "values"} if event["type"] == "result" else {}
            yield f"id: 0\nevent: agent_event\ndata: {checked(models.StreamEventPayload, event)}\n\n"
            if event["status"] != "pending":
                return
            await changed.wait()


def metadata(agent_id):
    return {"ref": {"name": NAMES[agent_id], "version": "1.0.0"}, "description": f"The {NAMES[agent_id]}."}


def found(things, key):
    if key not in things:
        raise HTTPException(404, "Not known")
    return things[key]


@app.post("/agents/search")
async def search(request: Request):
    name = models.AgentSearchRequest.from_dict(await body_of(request)).name
    agents = [{"agent_id": it, "metadata": metadata(it)} for it in NAMES if name in (None, NAMES[it])]
    return [models.Agent.from_dict(it).to_dict() for it in agents]


@app.get("/agents/{agent_id}/descriptor")
async def descriptor(agent_id: str):
    specs = found(SPECS, agent_id) | {"config": {}}
    return answer(models.AgentACPDescriptor, {"metadata": metadata(agent_id), "specs": specs})


@app.post("/threads")
async def new_thread(request: Request):
    thread, now = models.ThreadCreate.from_dict(await body_of(request)).thread_id, datetime.now(UTC).isoformat()
    threads.setdefault(str(uuid.UUID(thread)), [])
    times = {"created_at": now, "updated_at": now}
    return answer(models.Thread, {"thread_id": thread, "metadata": {}, "status": "idle", **times})


def both(method, path):
    return lambda serve: method(f"/threads/{{thread}}{path}")(method(path)(serve))


@both(app.post, "/runs")
async def create(request: Request, thread: str = ""):
    body = await body_of(request)
    (models.RunCreateStateful if thread else models.RunCreateStateless).from_dict(body)
    required = found(SPECS, body["agent_id"])["input"].get("required", ())
    if missing := [it for it in required if it not in body["input"]]:
        raise HTTPException(422, f"{missing[0]!r} is a required property")
    if thread:
        found(threads, thread).append(body["input"].get("text"))
    journal.runs.append(body)
    run = Run(body, thread)
    runs[thread, run.id] = run
    return answer(models.RunStateless, run.view())


@both(app.get, "/runs/{run_id}")
async def get(run_id: str, thread: str = ""):
    return answer(models.RunStateless, found(runs, (thread, run_id)).view())


@both(app.post, "/runs/{run_id}")
async def resume(request: Request, run_id: str, thread: str = ""):
    if (run := found(runs, (thread, run_id))).status != "interrupted":
        raise HTTPException(409, "Not interrupted")
    run.start(await body_of(request))
    return answer(models.RunStateless, run.view())


@both(app.get, "/runs/{run_id}/wait")
async def wait(run_id: str, thread: str = ""):
    run = found(runs, (thread, run_id))
    while run.status == "pending":
        await run.changed.wait()
    return answer(models.RunWaitResponseStateless, {"run": run.view(), "output": run.output})


@both(app.get, "/runs/{run_id}/stream")
async def stream(run_id: str, thread: str = ""):
    return StreamingResponse(found(runs, (thread, run_id)).events(), media_type="text/event-stream")


@both(app.post, "/runs/{run_id}/cancel")
async def cancel(run_id: str, thread: str = ""):
    if (run := found(runs, (thread, run_id))).status in ("pending", "interrupted"):
        run.work.cancel()
        run.fail("Stopped")
    return Response(status_code=204)


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), log_level="warning", timeout_keep_alive=600)
