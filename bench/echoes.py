"""The upstream's agents that say a text back, one in each protocol but A2A. Each answers in one write.

Those that stream send each line as an event.
"""

from collections.abc import Callable

from bench import runs
from bench.calls import Json, chunks

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
MODEL = "echo"
TOOL = "mcp"
"""As its agent is named, so that one MCP request suits every agent."""

Answer = Json | list[Json | bytes] | str | None
"""A JSON document, a stream of events, plain text, or a bare 202."""

_ARGUMENTS = {"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]}


def mcp(request: Json) -> Answer:
    """Of the stateless era. A text of several lines comes as progress first, if that is asked for."""
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "tools/call":
            params = request["params"]
            text, token = params["arguments"]["message"], params.get("_meta", {}).get("progressToken")
            reply["result"] = {"resultType": "complete", "content": [{"type": "text", "text": text}]}
            if token is None or len(lines := chunks(text)) == 1:
                return reply
            steps = ({"progressToken": token, "progress": at, "message": it} for at, it in enumerate(lines))
            return [*({"jsonrpc": "2.0", "method": "notifications/progress", "params": it} for it in steps), reply]
        case "tools/list":
            result = {"tools": [{"name": TOOL, "inputSchema": _ARGUMENTS}]}
        case _:
            result = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}}
    return reply | {"result": {"resultType": "complete", **result}}


def old_mcp(request: Json) -> Answer:
    """Of the handshake era, with no sessions."""
    if "id" not in request:
        return None
    reply = {"jsonrpc": "2.0", "id": request["id"]}
    match request["method"]:
        case "initialize":
            server = {"serverInfo": {"name": TOOL, "version": "1"}, "capabilities": {"tools": {}}}
            return reply | {"result": {"protocolVersion": HANDSHAKE, **server}}
        case "tools/call" | "tools/list":
            return mcp(request)
    return reply | {"error": {"code": -32601, "message": "Method not found"}}


def chat(request: Json) -> Answer:
    head = {"id": "chatcmpl-1", "created": 1, "model": MODEL}
    said = {"role": "assistant", "content": request["messages"][-1]["content"]}
    usage = {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}}
    if not request.get("stream"):
        choice = {"index": 0, "message": said, "finish_reason": "stop"}
        return {**head, "object": "chat.completion", "choices": [choice], **usage}
    head["object"] = "chat.completion.chunk"
    deltas = (said | {"content": it} for it in chunks(said["content"]))
    return [
        *({**head, "choices": [{"index": 0, "delta": it, "finish_reason": None}]} for it in deltas),
        {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {**head, "choices": [], **usage},
        b"[DONE]",
    ]


def run(request: Json) -> Answer:
    ids, message = {"threadId": request["threadId"], "runId": request["runId"]}, {"messageId": request["runId"]}
    return [
        {"type": "RUN_STARTED", **ids},
        {"type": "TEXT_MESSAGE_START", **message, "role": "assistant"},
        *(
            {"type": "TEXT_MESSAGE_CONTENT", **message, "delta": it}
            for it in chunks(request["messages"][-1]["content"])
        ),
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
    (b"POST", b"/old-mcp"): old_mcp,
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
    (b"POST", b"/hook"): lambda _: None,
    (b"POST", b"/api"): lambda request: request["message"],
}
