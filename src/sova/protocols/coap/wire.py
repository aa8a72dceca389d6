"""The binding's bodies, as values for JSON or CBOR. No I/O.

There is one form, with shorthands: a string is a text part, a byte string is a raw part, a part is a list of one, and
a list of parts is a message. Keys are checked strictly, because a misspelt `id` would let a message run twice.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, Struct

from sova.model.content import Artifact, Message, Part, Request, Role
from sova.model.description import Description, Skill
from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.round import joined
from sova.model.task import Status, Task
from sova.net.coap.bodies import without_bytes

T = TypeVar("T")

RESOURCE_TYPE = "sova.agent"
_PLAIN_TEXT = ("", "text/plain")


class _Strict(Struct, forbid_unknown_fields=True, kw_only=True, gc=False):
    metadata: Object | None = None
    unknown: Object | None = None

    def __post_init__(self) -> None:
        self.metadata = self.metadata and without_bytes(self.metadata)
        self.unknown = self.unknown and without_bytes(self.unknown)


class _Part(_Strict):
    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    media_type: str = ""
    filename: str = ""


class _Message(_Strict):
    parts: Any
    id: str = ""
    role: Role | None = None
    task: str = ""
    context: str = ""
    references: list[str] = []
    extensions: list[str] = []


class _Envelope(_Strict):
    output_modes: list[str] = []
    extensions: list[str] = []
    options: Object | None = None
    trace: dict[str, str] = {}


class _Send(_Message):
    request: _Envelope | None = None


class _Artifact(_Strict):
    parts: Any
    id: str = ""
    name: str = ""
    description: str = ""
    extensions: list[str] = []


class _Task(_Strict):
    state: State
    task: str = ""
    context: str = ""
    parts: Any = None
    message: Any = None
    reply: Any = None
    time: datetime | None = None
    status_unknown: Object | None = None
    artifacts: list[_Artifact] = []
    history: list[Any] = []


class _About(Struct, gc=False):
    name: str = ""
    description: str = ""
    version: str = ""
    input_modes: list[str] = []
    output_modes: list[str] = []
    skills: list[Skill] = []


def read_request(value: Any) -> Request:
    """Raises InvalidParams, which names the field. Its `trace` is as the caller wrote it."""
    if type(value) is not dict:
        return Request(Message(parts=_read_parts(value)))
    if "parts" not in value:
        raise InvalidParams('a message needs `parts`; send data as {"parts": {"data": ...}}')
    it = _convert(value, _Send)
    message = _message(it, Role.USER)
    if (more := it.request) is None:
        return Request(message)
    options = more.options and without_bytes(more.options)
    return Request(message, more.output_modes, more.extensions, more.trace, more.metadata, more.unknown, options)


def write_request(it: Request) -> Object:
    more = _given(
        output_modes=it.accepted_output_modes,
        extensions=it.extensions,
        options=it.unknown_options,
        trace=it.trace,
        metadata=it.metadata,
        unknown=it.unknown,
    )
    message = it.message
    return _write_message(message, Role.USER) | _given(task=message.task_id, context=message.context_id, request=more)


def read_answer(value: Any) -> Task | Message:
    """Raises InvalidParams, which names the field."""
    it = _convert(value, _Task)
    if it.reply is not None:
        reply = _read_message(it.reply)
        reply.context_id = it.context
        return reply
    artifacts = [
        Artifact(one.id, _read_parts(one.parts), one.name, one.description, one.extensions, one.metadata, one.unknown)
        for one in it.artifacts
    ]
    if it.parts not in (None, []):
        artifacts.insert(0, Artifact(parts=_read_parts(it.parts)))
    keyed = {artifact.id or f"\0{number}": artifact for number, artifact in enumerate(artifacts)}
    if len(keyed) < len(artifacts):
        raise InvalidParams("two artifacts have the same id")
    said = None if it.message is None else _read_message(it.message)
    status = Status(it.state, said, it.time, it.status_unknown and without_bytes(it.status_unknown))
    return Task(status, it.task, it.context, keyed, list(map(_read_message, it.history)), it.metadata, it.unknown)


def write_answer(task: Task, reply: Message | None = None, *, full: bool) -> Object:
    """`reply` is the bare message that the agent answered with, if it did."""
    status = task.status
    written: Object = {"task": task.id, "context": task.context_id, "state": status.state.value}
    if not full:
        said = reply or status.message
        results = [part for it in task.artifacts.values() for part in joined(it.parts)]
        return written | _given(parts=_briefly(results), message=said and _briefly(said.parts))
    return written | _given(
        message=status.message and _write_message(status.message),
        reply=reply and _write_message(reply),
        time=status.timestamp and status.timestamp.isoformat(),
        status_unknown=status.unknown,
        artifacts=list(map(_write_artifact, task.artifacts.values())),
        history=list(map(_write_message, task.history)),
        metadata=task.metadata,
        unknown=task.unknown,
    )


def read_description(value: Any, name: str) -> Description:
    it = _convert(without_bytes(value), _About)
    return Description(
        it.name or name,
        it.description,
        it.version,
        input_modes=it.input_modes,
        output_modes=it.output_modes,
        skills=it.skills,
        streams=True,
    )


def write_description(it: Description) -> Object:
    skills = [_given(**msgspec.structs.asdict(skill)) for skill in it.skills]
    about = _given(description=it.description, version=it.version, skills=skills)
    return {"name": it.name} | about | _given(input_modes=it.input_modes, output_modes=it.output_modes)


def _read_parts(value: Any) -> list[Part]:
    return list(map(_read_part, value if type(value) is list else [value]))


def _read_part(value: Any) -> Part:
    if type(value) is str:
        return Part(value)
    if type(value) is bytes:
        return Part(raw=value)
    it = _convert(value, _Part, "in a part, ")
    if (it.text is None) + (it.raw is None) + (it.url is None) + (it.data is UNSET) != 3:
        raise InvalidParams("a part must hold exactly one of `text`, `raw`, `url` and `data`")
    data = it.data if it.data is UNSET else without_bytes(it.data)
    return Part(it.text, it.raw, it.url, data, it.media_type, it.filename, it.metadata, it.unknown)


def _write_part(it: Part) -> Any:
    """Bytes are never bare, since in JSON they would look like text."""
    more = _given(media_type=it.media_type, filename=it.filename, metadata=it.metadata, unknown=it.unknown)
    if it.text is not None:
        return {"text": it.text, **more} if more else it.text
    key = "raw" if it.raw is not None else "url" if it.url is not None else "data"
    return {key: getattr(it, key), **more}


def _briefly(parts: Iterable[Part]) -> list[Any]:
    return [it.text if _is_plain(it) else _write_part(it) for it in parts]


def _is_plain(it: Part) -> bool:
    return it.text is not None and it.media_type in _PLAIN_TEXT and not (it.filename or it.metadata or it.unknown)


def _read_message(value: Any) -> Message:
    if type(value) is dict and "parts" in value:
        return _message(_convert(value, _Message), Role.AGENT)
    return Message(role=Role.AGENT, parts=_read_parts(value))


def _message(it: _Message, role: Role) -> Message:
    parts, role = _read_parts(it.parts), it.role or role
    return Message(it.id, role, parts, it.context, it.task, it.references, it.extensions, it.metadata, it.unknown)


def _write_message(it: Message, usual: Role = Role.AGENT) -> Object:
    return {"parts": list(map(_write_part, it.parts))} | _given(
        id=it.id,
        role=it.role is not usual and it.role.value,
        references=it.reference_task_ids,
        extensions=it.extensions,
        metadata=it.metadata,
        unknown=it.unknown,
    )


def _write_artifact(it: Artifact) -> Object:
    about = _given(id=it.id, name=it.name, description=it.description, extensions=it.extensions)
    return about | {"parts": list(map(_write_part, it.parts))} | _given(metadata=it.metadata, unknown=it.unknown)


def _given(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value}


def _convert(value: Any, kind: type[T], where: str = "") -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        problem = str(error).replace("Object contains unknown field", "there is no field").replace("`$.", "`")
        raise InvalidParams(where + problem[0].lower() + problem[1:200]) from None
