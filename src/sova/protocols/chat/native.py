"""With one protocol on both sides, its own messages and events pass through the task unchanged. No I/O.

The caller's request travels in `Request.metadata[protocol]`, and each of the agent's events in a part's. Their
text moves to the part itself, so that it is stored once and every other protocol can read the task.
"""

from typing import Any

from sova.directory.agent import Agent
from sova.model.content import Part, Request
from sova.model.description import Description
from sova.model.errors import InvalidParams
from sova.model.json import Object


def speaks(agent: Agent, description: Description, protocol: str) -> bool:
    if named := agent.definition.protocol:
        return named == protocol
    return {it.protocol for it in description.interfaces} == {protocol}


def lift(messages: list[Object]) -> Part:
    """Takes the content out of the last message."""
    content = messages[-1].pop("content") if messages and messages[-1].get("content") is not None else None
    return Part(content) if type(content) is str else Part(data=content)


def restored(messages: Any, request: Request) -> list[Object]:
    """The messages as they were before `lift`."""
    if type(messages) is not list or not all(type(it) is dict for it in messages):
        raise InvalidParams("`messages` in the request's metadata must be a list of objects")
    part = request.message.parts[0]
    content = part.data if type(part.data) is list else part.text
    return [*messages[:-1], {**messages[-1], "content": content}] if messages and content is not None else messages


def own_fields(request: Request, protocol: str) -> Object:
    """What a caller of any protocol has to say in this one. With `messages` in it, the caller speaks it."""
    fields = request.metadata.get(protocol) if request.metadata else None
    if fields is not None and type(fields) is not dict:
        raise InvalidParams(f"`{protocol}` in the request's metadata must be an object")
    return fields or {}
