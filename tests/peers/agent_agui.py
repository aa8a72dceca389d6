"""An AG-UI agent on the official types and encoder. Run it with `--port PORT`.

The first word of the last message, or of the answer to an interrupt, chooses, as in `behaviour`. Files are echoed
as `sova.part` events. `report` gives the run's input, `confirm` asks for a boolean, `count` raises a number in the
state, and `tool` reasons and calls the client's first tool.
"""

import asyncio
import json
from uuid import uuid4

from ag_ui import core
from ag_ui.encoder import EventEncoder
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.peers.behaviour import CHALLENGE, FAILURE, QUESTION, REFUSAL
from tests.peers.chat_hosting import first_text, journaled, serve


async def say(*pieces, seconds=0):
    message_id = str(uuid4())
    yield core.TextMessageStartEvent(message_id=message_id, role="assistant")
    for piece in pieces:
        yield core.TextMessageContentEvent(message_id=message_id, delta=piece)
        await asyncio.sleep(seconds)
    yield core.TextMessageEndEvent(message_id=message_id)


async def echo(content):
    for part in [{"text": content}] if isinstance(content, str) else content:
        if "text" in part:
            async for event in say(part["text"]):
                yield event
        else:
            source, about = part["source"], part.get("metadata", {})
            value = {
                "raw" if source["type"] == "data" else "url": source["value"],
                "mediaType": source.get("mimeType", ""),
            }
            yield core.CustomEvent(name="sova.part", value=value | about)


async def use_tool(run):
    yield core.ReasoningStartEvent(message_id="thought")
    yield core.ReasoningMessageChunkEvent(message_id=f"thought-{run.run_id}", delta="Let me look.")
    yield core.ReasoningEndEvent(message_id="thought")
    yield core.CustomEvent(name="mood", value={"eager": True, "tired": None})
    yield core.ToolCallStartEvent(tool_call_id="call-1", tool_call_name=run.tools[0].name)
    yield core.ToolCallArgsEvent(tool_call_id="call-1", delta='{"city":"Oslo"}')
    yield core.ToolCallEndEvent(tool_call_id="call-1")


async def count(run):
    number = (run.state or {}).get("count", 0) + 1
    yield core.StateDeltaEvent(delta=[{"op": "add", "path": "/count", "value": number}])
    async for event in say(str(number)):
        yield event


async def work(seconds, content):
    await asyncio.sleep(seconds)
    async for event in echo(content):
        yield event


def interrupted(reason, message, **fields):
    interrupt = core.Interrupt(id="question-1", reason=reason, message=message, **fields)
    return core.RunFinishedInterruptOutcome(interrupts=[interrupt])


async def events(run, body):
    content = body["messages"][-1].get("content", "") if body["messages"] else ""
    answers = [it.payload for it in run.resume or () if it.status == "resolved" and it.interrupt_id == "question-1"]
    if answers:
        content = answers[0] if isinstance(answers[0], str | list) else json.dumps(answers[0])
    ids, text, outcome, output = {"thread_id": run.thread_id, "run_id": run.run_id}, first_text(content), None, None
    with journaled(text):
        yield core.RunStartedEvent(**ids)
        match text.split():
            case ["ask", *_]:
                outcome = interrupted("input_required", QUESTION)
            case ["auth", *_]:
                outcome = interrupted("auth_required", CHALLENGE)
            case ["confirm", *_]:
                outcome = interrupted("confirmation", "Sure?", response_schema={"type": "boolean"})
            case ["fail" | "reject" as word, *_]:
                yield core.RunErrorEvent(message=FAILURE if word == "fail" else REFUSAL, code=word)
                return
            case ["report", *_]:
                output = say(json.dumps(body))
            case ["count", *_]:
                output = count(run)
            case ["tool", *_]:
                output, outcome = use_tool(run), core.RunFinishedSuccessOutcome(pending_tool_call_ids=["call-1"])
            case ["chunks", number, *seconds]:
                output = say(*(f"{it} " for it in range(int(number))), seconds=float(seconds[0]) if seconds else 0)
            case ["work", seconds, *_]:
                output = work(float(seconds), content)
            case _:
                output = echo(content)
        if output:
            async for event in output:
                yield event
        yield core.RunFinishedEvent(**ids, outcome=outcome)


async def start_run(request):
    body, encoder = await request.json(), EventEncoder()
    try:
        run = core.RunAgentInput.model_validate(body)
    except ValueError:
        return JSONResponse({}, 422)
    return StreamingResponse((encoder.encode(it) async for it in events(run, body)), media_type="text/event-stream")


def document(request):
    """As FastAPI writes it for the official integrations."""
    from fastapi import FastAPI

    async def endpoint(input_data: core.RunAgentInput): ...

    app = FastAPI()
    app.post("/")(endpoint)
    return JSONResponse(app.openapi())


if __name__ == "__main__":
    serve(Route("/", start_run, methods=["POST"]), Route("/openapi.json", document))
