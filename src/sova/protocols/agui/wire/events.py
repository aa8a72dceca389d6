"""An agent's events, and how a task carries them and its own parts."""

from base64 import b64encode
from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct

from sova.model.content import Part
from sova.model.errors import InvalidAgentResponse
from sova.model.json import Object
from sova.protocols.agui import NAME
from sova.protocols.chat.content import shaped

PART = "sova.part"
"""The name of a custom event that holds data or a file."""
_TEXT = ("TEXT_MESSAGE_CONTENT", "TEXT_MESSAGE_CHUNK")
_MAY_BE_NULL = ("value", "snapshot", "event")


class Interrupt(Struct, rename="camel"):
    id: str
    reason: str = ""
    message: str | None = None
    response_schema: Object | None = None


class Success(Struct, tag="success", rename="camel"):
    pending_tool_call_ids: list[str] | None = None


class Interrupted(Struct, tag="interrupt"):
    interrupts: Annotated[list[Interrupt], Meta(min_length=1)]


class Cancelled(Struct, tag="cancelled"): ...


class _Held(Struct):
    id: str
    role: str


class Event(Struct, rename="camel"):
    """The fields that Sova reads, of all types of event."""

    type: str
    run_id: str = ""
    message_id: str = ""
    role: str = "assistant"
    delta: str | list[Object] = ""
    tool_call_id: str = ""
    tool_call_name: str = ""
    parent_message_id: str = ""
    subagent_run_id: str = ""
    entity_id: str = ""
    step_name: str = ""
    name: str = ""
    message: str = ""
    messages: list[_Held] = []
    outcome: Any = None


class _Finish(Struct):
    outcome: Success | Interrupted | Cancelled | None = None


class _Part(Struct, rename="camel"):
    data: Any = UNSET
    raw: bytes | None = None
    url: str | None = None
    media_type: str = ""
    filename: str = ""


def read_event(given: Object) -> tuple[Event, Object]:
    """With the event as it may be passed on. Agents from before 1.0 write nulls, which clients now refuse."""
    fields = {key: value for key, value in given.items() if value is not None or key in _MAY_BE_NULL}
    return shaped(fields, Event, "an event of the agent's", InvalidAgentResponse), fields


def read_outcome(finish: Object) -> Success | Interrupted | Cancelled:
    return shaped(finish, _Finish, "the agent's RUN_FINISHED", InvalidAgentResponse).outcome or Success()


def without_nulls(fields: Object) -> Object:
    return {key: value for key, value in fields.items() if value is not None}


def pack(event: Object) -> Part:
    """Takes its text out of it."""
    text = event.pop("delta") if event["type"] in _TEXT and type(event.get("delta")) is str and event["delta"] else ""
    return Part(text, metadata={NAME: event})


def unpack(part: Part) -> Object | None:
    event: Object | None = part.metadata.get(NAME) if part.metadata else None
    return {**event, "delta": part.text} if event and part.text else event


def write_part(part: Part) -> Object:
    about = {key: it for key, it in (("mediaType", part.media_type), ("filename", part.filename)) if it}
    if part.raw is not None:
        return {"raw": b64encode(part.raw).decode(), **about}
    return {"data": part.data, **about} if part.url is None else {"url": part.url, **about}


def read_part(value: Any) -> Part:
    it = shaped(value, _Part, f"the agent's {PART} event", InvalidAgentResponse)
    if (it.data is not UNSET) + (it.raw is not None) + (it.url is not None) != 1:
        raise InvalidAgentResponse(f"the agent's {PART} event must hold one of `data`, `raw` and `url`")
    return Part(None, it.raw, it.url, it.data, it.media_type, it.filename)
