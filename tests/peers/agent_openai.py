"""A model server whose answers are the `openai` package's types. Run it with `--port PORT`.

The first word of the last message chooses, as in `behaviour`. A model can only put a question in words, and echoes a
file as its URL. `report` gives the request, `tool` reasons and calls the first tool, and `length` meets the limit.
"""

import asyncio
import json

from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Model
from openai.types.chat import ChatCompletionChunk, ChatCompletionMessageParam
from pydantic import TypeAdapter
from starlette.responses import JSONResponse, StreamingResponse
from starlette.routing import Route

from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL
from tests.peers.chat_hosting import first_text, journaled, serve

MODEL = "stock-model"
USAGE = {"prompt_tokens": 3, "completion_tokens": 4, "total_tokens": 7}
ERROR = {"error": {"message": FAILURE, "type": "server_error"}}
_MESSAGES = TypeAdapter(list[ChatCompletionMessageParam])


def echo(content):
    if isinstance(content, str):
        return content
    fields = {"image_url": "url", "input_audio": "data", "file": "file_data"}
    return "".join(it.get("text") or it[it["type"]][fields[it["type"]]] for it in content)


async def deltas(body, words):
    content = body["messages"][-1]["content"]
    match words:
        case ["ask", *_]:
            yield {"content": QUESTION}
        case ["reject", *_]:
            yield {"refusal": REFUSAL}
        case ["report", *_]:
            yield {"content": json.dumps(body)}
        case ["tool", *_]:
            function = {"name": body["tools"][0]["function"]["name"], "arguments": '{"city":'}
            yield {"reasoning_content": "Let me "}
            yield {"reasoning_content": "look."}
            yield {"tool_calls": [{"index": 0, "id": "call-1", "type": "function", "function": function}]}
            yield {"tool_calls": [{"index": 0, "function": {"arguments": '"Oslo"}'}}]}
        case ["chunks", count, *seconds]:
            for number in range(int(count)):
                yield {"content": f"{number} "}
                await asyncio.sleep(float(seconds[0]) if seconds else 0)
        case ["work", seconds, *_]:
            await asyncio.sleep(float(seconds))
            yield {"content": echo(content)}
        case _:
            yield {"content": echo(content)}


def chunk(delta=None, finish_reason=None, **fields):
    choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return ChatCompletionChunk.model_validate({**head, "choices": choices, **fields})


async def chunks(body, text):
    words = text.split()
    with journaled(text):
        yield chunk({"role": "assistant"})
        async for delta in deltas(body, words):
            yield chunk(delta)
    yield chunk({}, {"tool": "tool_calls", "length": "length"}.get("".join(words[:1]), "stop"))
    if not body.get("stream") or body.get("stream_options", {}).get("include_usage"):
        yield chunk(usage=USAGE)


async def frames(body, text):
    async for it in chunks(body, text):
        yield f"data: {it.to_json(indent=None)}\n\n"
    yield "data: [DONE]\n\n"


async def whole(body, text):
    state = ChatCompletionStreamState()
    async for it in chunks(body, text):
        state.handle_chunk(it)
    return JSONResponse(state.current_completion_snapshot.to_dict(exclude_none=True))


async def complete(request):
    body = await request.json()
    _MESSAGES.validate_python(body["messages"])
    text = first_text(body["messages"][-1]["content"])
    if body["model"] != MODEL:
        return JSONResponse({"error": {"message": "There is no such model."}}, 404)
    if text.split()[:1] == ["fail"]:
        with journaled(text):
            failing = [f"data: {json.dumps(ERROR)}\n\n"]
            return (
                StreamingResponse(failing, media_type="text/event-stream")
                if body.get("stream")
                else JSONResponse(ERROR, 500)
            )
    if body.get("stream"):
        return StreamingResponse(frames(body, text), media_type="text/event-stream")
    answering = asyncio.ensure_future(whole(body, text))
    gone = asyncio.ensure_future(request.receive())
    gone.add_done_callback(lambda _: answering.cancel())
    await asyncio.wait([answering])
    return JSONResponse({}, 499) if answering.cancelled() else answering.result()


def models(request):
    return JSONResponse(
        {"object": "list", "data": [Model(id=MODEL, object="model", created=1, owned_by="us").to_dict()]}
    )


if __name__ == "__main__":
    serve(Route("/v1/models", models), Route("/v1/chat/completions", complete, methods=["POST"]))
