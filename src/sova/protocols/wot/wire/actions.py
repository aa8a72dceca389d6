"""An action's input as a message, and a turn of its task as the action's output or error. Every binding shares it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from msgspec import UNSET, Struct

from sova.formats import wot
from sova.formats.reader import clipped
from sova.model import errors, json
from sova.model.content import Message, Part
from sova.model.description import Skill
from sova.model.errors import CallerFault, InvalidParams, SovaError
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, SETTLED, State
from sova.model.round import Round
from sova.model.task import Task
from sova.net.asgi import status_of
from sova.protocols.chat.caller import UNSUCCESSFUL, TaskCanceled, TaskQueued, error_of, question
from sova.protocols.chat.content import shaped
from sova.protocols.chat.prose import is_file
from sova.protocols.wot.wire.content import value_of

TALK, OWN_TALK = "talk", "sova.talk"
"""The action for a plain message, and its name if a skill has taken the first."""

_TEXT: Object = {"type": "string"}
_FILES = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"name": _TEXT, "mediaType": _TEXT, "url": _TEXT, "bytes": {"description": "Base64 in JSON."}},
    },
}
_SHARED = {"text": _TEXT, "files": _FILES, "taskId": _TEXT, "contextId": _TEXT}
SAID: Object = {"oneOf": [_TEXT, {"type": "object", "properties": _SHARED | {"data": {"description": "Any value."}}}]}
_ANSWERED = [State.COMPLETED, *sorted(PAUSED), State.SUBMITTED, State.WORKING]
"""The last two are for a message that waits in a mailbox."""
ANSWER: Object = {
    "type": "object",
    "properties": _SHARED | {"state": _TEXT | {"enum": _ANSWERED}, "data": {"type": "array"}},
    "required": ["state", "text", "taskId", "contextId"],
}


class InputRequired(CallerFault, reason="INPUT_REQUIRED"):
    """An action whose output has a schema of its own has no room for a question."""


class _File(Struct, rename={"media_type": "mediaType", "raw": "bytes"}, forbid_unknown_fields=True):
    name: str = ""
    media_type: str = ""
    raw: bytes | None = None
    url: str | None = None

    def __post_init__(self) -> None:
        if (self.raw is None) == (self.url is None):
            raise ValueError("a file has either `bytes` or `url`")


class _Said(Struct, rename="camel", forbid_unknown_fields=True):
    text: str | None = None
    data: Any = UNSET
    files: list[_File] = []
    task_id: str = ""
    context_id: str = ""


class Action(NamedTuple):
    name: str
    skill: Skill | None = None
    """None for plain talk."""
    takes_arguments: bool = False
    """Otherwise its input is as `SAID`."""
    gives_value: bool = False
    """Otherwise its output is as `ANSWER`."""

    @classmethod
    def of(cls, skill: Skill, *, of_thing: bool) -> Self:
        return cls(skill.id, skill, of_thing or bool(skill.input_schema), of_thing or bool(skill.output_schema))

    def message(self, given: Any, variables: Mapping[str, Any]) -> Message:
        """Raises InvalidParams."""
        if self.skill is None:
            return _said(given)
        if self.takes_arguments:
            message = Message(parts=self._arguments(self.skill, given, typed(self.skill, variables)))
        else:
            message = _said(given)
        message.parts, message.metadata = message.parts or [Part(data={})], {"skill": self.skill.id}
        return message

    def _arguments(self, skill: Skill, given: Any, variables: Object) -> list[Part]:
        if given is UNSET:
            return [Part(data=variables)]
        if bare := wot.bare_argument(skill):
            return [Part(data={bare: given, **variables})]
        if type(given) is dict:
            return [Part(data=given | variables)]
        if type(given) is str and not variables:
            return [Part(given)]
        raise InvalidParams(f"the input of {clipped(self.name)!r} must be an object")

    def output(self, turn: Round, task: Task) -> Any:
        """Of a turn that has settled, or waits for an agent that is away. Raises the error that it ended in."""
        state, parts = turn.status.state, turn.parts
        if state in UNSUCCESSFUL or (self.gives_value and state not in SETTLED):
            raise error_of(turn.status, task.metadata, task.id)
        if not self.gives_value:
            return answer(state, parts, task)
        if state in PAUSED:
            raise InputRequired(question(turn.status), task_id=task.id)
        results = [part for it in turn.artifacts for part in it.parts] or parts
        values = [it for it in results if it.text is None] or results
        return answer(state, parts, task) if len(values) > 1 else value_of(values[0] if values else None)

    def status(self, turn: Round, task: Task) -> Object:
        """As the HTTP profile's ActionStatus."""
        about: Object = {"taskId": task.id}
        if turn.status.state not in SETTLED:
            return {"status": "pending" if task.status.state is State.SUBMITTED else "running"} | about
        if task.status.timestamp:
            about["timeEnded"] = task.status.timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        try:
            output = self.output(turn, task)
        except SovaError as error:
            return {"status": "failed", "error": problem(error)} | about
        return {"status": "completed"} | ({} if output is UNSET else {"output": output}) | about


def _said(given: Any) -> Message:
    if type(given) is str:
        return Message(parts=[Part(given)])
    said = shaped({} if given is UNSET else given, _Said, "the input, which is text or has text, data or files,")
    parts = [] if said.text is None else [Part(said.text)]
    parts += [] if said.data is UNSET else [Part(data=said.data)]
    parts += [Part(raw=it.raw, url=it.url, media_type=it.media_type, filename=it.name) for it in said.files]
    return Message(parts=parts, task_id=said.task_id, context_id=said.context_id)


def typed(skill: Skill, given: Mapping[str, Any]) -> Object:
    """URI variables, which a query has made text of. Raises InvalidParams."""
    if not given:
        return {}
    schemas, values = wot.variables_of(skill), dict(given)
    for name, value in given.items():
        if name not in schemas:
            raise InvalidParams(f"{clipped(skill.id)!r} has no URI variable {clipped(name)!r}")
        kind = schemas[name].get("type") if type(schemas[name]) is dict else None
        if type(value) is str and kind in ("integer", "number", "boolean"):
            with suppress(CallerFault):
                values[name] = json.decode(value.encode())
    return values


def answer(state: State, parts: Sequence[Part], task: Task) -> Object:
    text = "\n\n".join([it.text for it in parts if it.text is not None])
    whole: Object = {"state": state.value, "text": text, "taskId": task.id, "contextId": task.context_id}
    if data := [it.data for it in parts if it.data is not UNSET]:
        whole["data"] = data
    if files := [_file(it) for it in parts if is_file(it)]:
        whole["files"] = files
    return whole


def _file(part: Part) -> Object:
    named = {key: it for key, it in (("name", part.filename), ("mediaType", part.media_type)) if it}
    return named | ({"url": part.url} if part.raw is None else {"bytes": part.raw})


def status_code(error: SovaError) -> int:
    if isinstance(error, InputRequired | TaskCanceled | TaskQueued | errors.NotCancelable):
        return 409
    if isinstance(error, errors.ContentTypeNotSupported):
        return 415
    return 502 if isinstance(error, errors.AgentFault) else status_of(error)


def problem(error: SovaError) -> Object:
    """As RFC 7807 has it."""
    return {
        "type": f"urn:sova:error:{error.reason}",
        "title": error.reason.replace("_", " ").capitalize(),
        "status": status_code(error),
        "detail": str(error),
        "retryable": isinstance(error, errors.Unavailable),
    } | ({"taskId": error.task_id} if error.task_id else {})
