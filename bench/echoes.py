"""The upstream's agents that say a text back, one in each protocol but A2A. Each answers in one write."""

from collections.abc import Callable

from bench import runs
from bench.calls import Json

STATELESS = "2026-07-28"
MODEL = "echo"
TOOL = "mcp"
"""As its agent is named, so that one MCP request suits every agent."""

Answer = Json | list[Json | bytes] | str
"""A JSON document, a stream of events, or plain text."""

_ARGUMENTS = {"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]}


def mcp(request: Json) -> Answer:
    match request["method"]:
        case "tools/call":
            result = {"content": [{"type": "text", "text": request["params"]["arguments"]["message"]}]}
        case "tools/list":
            result = {"tools": [{"name": TOOL, "inputSchema": _ARGUMENTS}]}
        case _:
            result = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}
    return {"jsonrpc": "2.0", "id": request["id"], "result": {"resultType": "complete", **result}}


def chat(request: Json) -> Answer:
    head = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
    said = {"role": "assistant", "content": request["messages"][-1]["content"]}
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
    if not request.get("stream"):
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        return {**head, "object": "chat.completion", "choices": [choice], **usage}
    head["object"] = "chat.completion.chunk"
    return [
        {**head, "choices": [{"index": 0, "delta": said, "finish_reason": None}]},
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {**head, "choices": [], **usage},
        b"[DONE]",
    ]


def run(request: Json) -> Answer:
    ids, message = {"threadId": request["threadId"], "runId": request["runId"]}, {"messageId": request["runId"]}
    return [
        {"type": "RUN_STARTED", **ids},
        {"type": "TEXT_MESSAGE_START", **message, "role": "assistant"},
        {"type": "TEXT_MESSAGE_CONTENT", **message, "delta": request["messages"][-1]["content"]},
        {"type": "TEXT_MESSAGE_END", **message},
        {"type": "RUN_FINISHED", **ids},
    ]


_OPERATION = {
    "operationId": "echo",
    "requestBody": {"required": True, "content": {"application/json": {"schema": _ARGUMENTS}}},
    "responses": {"200": {"description": "The message.", "content": {"text/plain": {}}}},
}
_DOCUMENT = {"openapi": "3.1.0", "info": {"title": "Echo", "version": "1"}, "paths": {"/api": {"post": _OPERATION}}}
_THING = {
    "@context": "https://www.w3.org/2022/wot/td/v1.1",
    "title": "Echo",
    "securityDefinitions": {"none": {"scheme": "nosec"}},
    "security": "none",
    "actions": {"echo": {"input": _ARGUMENTS, "output": {"type": "string"}, "forms": [{"href": "/api"}]}},
}

_METHOD = {"name": "echo", "params": [{"name": "message", "schema": {"type": "string"}, "required": True}]}
_OPENRPC = {"openrpc": "1.3.2", "servers": [{"url": "/anp"}], "methods": [_METHOD]}
_AD = {"protocolType": "ANP", "name": "Echo", "interfaces": [{"protocol": "openrpc", "content": _OPENRPC}]}

ROUTES: dict[tuple[bytes, bytes], Callable[[Json], Answer]] = {
    (b"POST", b"/mcp"): mcp,
    (b"GET", b"/v1/models"): lambda _: {"object": "list", "data": [{"id": MODEL}]},
    (b"POST", b"/v1/chat/completions"): chat,
    (b"POST", b"/agui"): run,
    (b"GET", b"/acp/agents/echo"): lambda _: runs.MANIFEST,
    (b"POST", b"/acp/runs"): runs.acp_run,
    (b"GET", f"/aconp/agents/{runs.ACONP_ID}/descriptor".encode()): lambda _: runs.DESCRIPTOR,
    (b"POST", b"/aconp/runs"): runs.aconp_run,
    (b"GET", b"/anp/ad.json"): lambda _: _AD,
    (b"POST", b"/anp"): lambda call: {"jsonrpc": "2.0", "id": call["id"], "result": call["params"]["message"]},
    (b"POST", b"/agora"): lambda query: {"status": "success", "body": query["body"], "conversationId": "one"},
    (b"GET", b"/openapi.json"): lambda _: _DOCUMENT,
    (b"GET", b"/thing"): lambda _: _THING,
    (b"POST", b"/api"): lambda request: request["message"],
}
