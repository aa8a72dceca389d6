"""An MCP server on the official SDK, in both eras. Run it with `python -m tests.peers.agent_mcp [--port PORT]`.

Its one tool, `act`, does what the first word of `message` says, as in `behaviour`: ask, fail, reject, work and chunks
(as progress; a result comes whole). Besides:

    pair            ask two questions at once, in the stateless era
    sample, roots   ask the client for these, and echo its answer
    log             log at the levels info and error
    touch           say that the resource NOTE has changed
    who             answer with the session's id, or else the era
    anything else   echo: `message` as text, `data` as structured content, and `base64` as an embedded resource
"""

import argparse
import asyncio
import warnings
from typing import Annotated, Any

import uvicorn
from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.exceptions import MCPError
from pydantic import Field
from starlette.responses import JSONResponse

from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL

STATELESS = "2026-07-28"
NOTE = "note://today"
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
HELLO = [types.SamplingMessage(role="user", content=types.TextContent(text="Hello?"))]

server = MCPServer("stock-mcp", version="1.2.3", instructions="Does what the first word of a message says.")
working = []


def text(words, **fields):
    return types.CallToolResult(content=[types.TextContent(text=words)], **fields)


async def inquire(context, word):
    """The client's answer, or else the result that asks for it."""
    session, related = context.session, {"related_request_id": context.request_id}
    if context.protocol_version != STATELESS:
        if word == "ask":
            return await session.elicit_form(QUESTION, CITY, **related)
        return await (
            session.list_roots() if word == "roots" else session.create_message(HELLO, max_tokens=9, **related)
        )
    if context.request_state == word and word in (context.input_responses or {}):
        return context.input_responses[word]
    question = {
        "ask": types.ElicitRequest(params=types.ElicitRequestFormParams(message=QUESTION, requested_schema=CITY)),
        "sample": types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=HELLO, max_tokens=9)),
        "roots": types.ListRootsRequest(),
    }[word]
    return types.InputRequiredResult(input_requests={word: question}, request_state=word)


@server.tool(structured_output=False)
async def act(
    context: Context,
    message: str,
    data: Any = None,
    base64: str = "",
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "",
):
    """Does what the first word of the message says."""
    match message.split():
        case [("ask" | "sample" | "roots") as word, *_]:
            match answer := await inquire(context, word):
                case types.ElicitResult():
                    return text(answer.content["city"] if answer.action == "accept" else answer.action)
                case types.CreateMessageResult():
                    return text(answer.content.text)
                case types.ListRootsResult():
                    return text(str(answer.roots[0].uri))
            return answer
        case ["pair"]:
            if context.input_responses:
                return text(" ".join(context.input_responses[it].content["city"] for it in ("from", "to")))
            form = types.ElicitRequest(params=types.ElicitRequestFormParams(message=QUESTION, requested_schema=CITY))
            return types.InputRequiredResult(input_requests={"from": form, "to": form})
        case ["fail", *_]:
            return text(FAILURE, is_error=True)
        case ["reject", *_]:
            raise MCPError(code=types.INVALID_PARAMS, message=REFUSAL, data={"why": "test"})
        case ["chunks", count, *_]:
            for number in range(int(count)):
                await context.report_progress(number + 1, int(count), f"{number} ")
            return text("".join(f"{number} " for number in range(int(count))))
        case ["work", seconds, *_]:
            working.append(message)
            try:
                await context.report_progress(0, None, "Working.")
                await asyncio.sleep(float(seconds))
            finally:
                working.remove(message)
        case ["log"]:
            await context.info("Routine.")
            await context.error("Alarm.")
        case ["touch"]:
            stateless = context.protocol_version == STATELESS
            await (context.notify_resource_updated if stateless else context.session.send_resource_updated)(NOTE)
        case ["who"]:
            return text(context.request_context.request.headers.get("mcp-session-id", "stateless"))
    result = text(message + region, structured_content=data)
    if base64:
        result.content.append(
            types.EmbeddedResource(resource=types.BlobResourceContents(uri="file:///it", blob=base64))
        )
    return result


@server.resource(NOTE)
def note():
    return "Buy milk."


@server.prompt()
async def trip(context: Context):
    answer = await inquire(context, "ask")
    return answer if isinstance(answer, types.InputRequiredResult) else f"Plan a trip to {answer.content['city']}."


@server.completion()
async def complete(reference, argument, context):
    return types.Completion(values=[argument.value + "lo"])


async def agree(context, params):
    return types.EmptyResult()


def gate(app, *, handshakes):
    old_transport = server.sse_app()

    async def serve(scope, receive, send):
        old = scope["type"] == "http" and (b"mcp-protocol-version", STATELESS.encode()) not in scope["headers"]
        if scope.get("path") in ("/sse", "/messages/"):
            await old_transport(scope, receive, send)
        elif scope.get("path") == "/control/journal":
            await JSONResponse({"working": working})(scope, receive, send)
        elif old and not handshakes:
            error = {"code": -32022, "message": "Stateless only.", "data": {"supported": [STATELESS], "requested": ""}}
            await JSONResponse({"jsonrpc": "2.0", "id": None, "error": error}, 400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return serve


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, help="by default it uses standard input and output")
    parser.add_argument("--handshakes", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # Logging, sampling and roots are deprecated.
    server._lowlevel_server.add_request_handler("logging/setLevel", types.SetLevelRequestParams, agree)
    server._lowlevel_server.add_request_handler("resources/subscribe", types.SubscribeRequestParams, agree)
    if options.port is None:
        server.run()
    else:
        app = gate(server.streamable_http_app(), handshakes=options.handshakes)
        uvicorn.run(app, host="127.0.0.1", port=options.port, log_level="warning", timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
