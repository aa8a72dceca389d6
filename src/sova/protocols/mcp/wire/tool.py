"""A call of a server's tool as a task: what the server sends becomes reports, from which an MCP caller gets it back."""

from collections.abc import Callable
from typing import Any

import msgspec

from sova.directory.endpoint import Report
from sova.directory.veil import scrubbed
from sova.model.content import Artifact, Message, Part, Request, Role, Value
from sova.model.errors import InvalidAgentResponse, InvalidParams
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Note, Status, StatusUpdate, Task
from sova.protocols.mcp.wire import questions, rpc
from sova.protocols.mcp.wire.content import KEY, as_json, read_blocks, restored, text_block
from sova.protocols.mcp.wire.rpc import Client, RpcError, object_in, without

STAND_IN = Client(capabilities={"elicitation": {"form": {}, "url": {}}})
"""For callers in other protocols. They can answer a question, but have no model to sample and no roots."""

_STRUCTURED = {KEY: {"structuredContent": True}}


class Native(Value):
    """What an MCP caller's request holds besides the tool and its arguments."""

    client: Client | None = None
    params: Object = {}


def native_in(request: Request) -> Native:
    """Any caller can have written it."""
    if not request.metadata or KEY not in request.metadata:
        return Native()
    try:
        return msgspec.convert(request.metadata[KEY], Native)
    except msgspec.ValidationError as error:
        raise InvalidParams(f"the request's `metadata.{KEY}` cannot be read: {error}") from None


def report_notification(notification: Object) -> StatusUpdate:
    params = object_in(notification, "params")
    if notification["method"] == rpc.PROGRESS:
        steps = " of ".join(str(params[key]) for key in ("progress", "total") if params.get(key) is not None)
        said = params.get("message") or steps
    else:
        said = params.get("data", notification["method"])
    kept = {"notification": {"method": notification["method"], "params": params}}
    return _status(State.WORKING, [Part(said if type(said) is str else as_json(said))], about_message=kept)


def report_error(error: RpcError) -> StatusUpdate:
    parts = [Part(str(error)), *([Part(data=error.data)] if error.data else [])]
    state = State.REJECTED if error.code in rpc.REFUSALS else State.FAILED
    return _status(state, parts, about_task={"error": error.written()})


def veiled_failure(result: Object, words: Callable[[str], str]) -> Object:
    """The fields of a tool's error that may quote the server's address or key. Files are left as they are."""
    veiled: Object = {key: scrubbed(result[key], words) for key in ("structuredContent", "_meta") if key in result}
    if type(blocks := result.get("content")) is list:
        texts = [it for it in blocks if type(object_in(it).get("text")) is str]
        if type(hidden := scrubbed(texts, words)) is not list:
            hidden = [text_block(hidden)]
        if hidden is not texts:
            veiled["content"] = [*hidden, *(it for it in blocks if type(object_in(it).get("text")) is not str)]
    return veiled


def report_result(result: Object) -> list[Report]:
    if rpc.is_question(result):
        asked = object_in(result, "inputRequests")
        question = _status(State.INPUT_REQUIRED, questions.as_parts(asked), about_message={"inputRequests": asked})
        return [Note(memo={"inputRequests": asked, "requestState": result.get("requestState")}), question]
    content = result.get("content", [] if "structuredContent" in result else None)
    if type(content) is not list:
        raise InvalidAgentResponse("the tool's result has no `content`")
    parts = read_blocks(content)
    if "structuredContent" in result:
        parts.append(Part(data=result["structuredContent"], metadata=_STRUCTURED))
    rest = without(result, "content", "structuredContent", "resultType", "_meta")
    if meta := without(object_in(result, "_meta"), rpc.SERVER_INFO):
        rest["_meta"] = meta
    kept = {"result": rest} if rest else None
    if result.get("isError"):
        return [_status(State.FAILED, parts, about_task=kept)]
    done = _status(State.COMPLETED, [], about_task=kept)
    return [ArtifactUpdate(Artifact("result", parts), last_chunk=True), done] if parts else [done]


def _status(
    state: State, parts: list[Part], *, about_message: Object | None = None, about_task: Object | None = None
) -> StatusUpdate:
    message = Message(role=Role.AGENT, parts=parts, metadata=about_message and {KEY: about_message}) if parts else None
    return StatusUpdate(Status(state, message), metadata=about_task and {KEY: about_task})


def kept_in(message: Message | None, name: str) -> Object:
    """The `notification` or the `inputRequests` that a status message was made from."""
    return object_in(message.metadata, KEY, name) if message else {}


def restored_result(task: Task) -> Object:
    """Of a task that has finished. Raises the RpcError that the server answered with."""
    if error := object_in(task.metadata, KEY, "error"):
        raise RpcError.read(error)
    parts = [part for artifact in task.artifacts.values() for part in artifact.parts]
    parts += task.status.message.parts if task.status.message else ()
    content: list[Any] = []
    result = {"content": content, **object_in(task.metadata, KEY, "result")}
    for part in parts:
        if part.metadata == _STRUCTURED:
            result["structuredContent"] = part.data
        else:
            content.append(restored(part))
    return result if task.status.state is State.COMPLETED else result | {"isError": True}
