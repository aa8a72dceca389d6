"""An agent as functions, for callers that send one value and are given one back. No I/O.

Each skill is a function, and one more, `talk`, takes any message.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from msgspec import UNSET, Struct

from sova.model.content import Message, Part
from sova.model.description import Description, Skill
from sova.model.errors import CallerFault, InvalidParams
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, SETTLED, State
from sova.model.round import Round
from sova.model.task import Task
from sova.protocols.chat.caller import UNSUCCESSFUL, error_of, question
from sova.protocols.chat.content import shaped
from sova.protocols.chat.prose import is_file

TALK, OWN_TALK = "talk", "sova.talk"
"""The function for a plain message, and its name if a skill has taken the first."""

_TEXT: Object = {"type": "string"}
_FILES = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"name": _TEXT, "mediaType": _TEXT, "url": _TEXT, "bytes": {"description": "Base64 in JSON."}},
    },
}
_SHARED = {"text": _TEXT, "files": _FILES, "taskId": _TEXT, "contextId": _TEXT}
FIELDS: Object = {"type": "object", "properties": _SHARED | {"data": {"description": "Any value."}}}
SAID: Object = {"oneOf": [_TEXT, FIELDS]}
_ANSWERED = [State.COMPLETED, *sorted(PAUSED), State.SUBMITTED, State.WORKING]
"""The last two are for a message that waits in a mailbox."""
ANSWER: Object = {
    "type": "object",
    "properties": _SHARED | {"state": _TEXT | {"enum": _ANSWERED}, "data": {"type": "array"}},
    "required": ["state", "text", "taskId", "contextId"],
}
_TALK = Skill(TALK, "Talk", "Sends the agent any message. With `taskId`, it answers the agent's question.")


class InputRequired(CallerFault, reason="INPUT_REQUIRED"):
    """The agent has asked a question, for which this way of calling has no room. The task waits."""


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


class Function(NamedTuple):
    skill: Skill | None = None
    """None for plain talk."""
    takes_arguments: bool = False
    """Otherwise it takes `FIELDS`."""
    gives_value: bool = False
    """Otherwise it gives an `ANSWER`."""

    @classmethod
    def of(cls, skill: Skill, *, bare: bool = False) -> Self:
        """A `bare` skill is a function at the agent too, whatever schemas it lacks."""
        return cls(skill, bare or bool(skill.input_schema), bare or bool(skill.output_schema))

    def described(self, name: str) -> Skill:
        about = self.skill or _TALK
        takes = about.input_schema if self.takes_arguments else FIELDS
        gives = about.output_schema if self.gives_value else ANSWER
        return Skill(name, about.name, about.description, about.tags, input_schema=takes, output_schema=gives)

    def message(self, given: Any) -> Message:
        """Raises InvalidParams."""
        if self.takes_arguments and type(given) is not dict:
            raise InvalidParams("this skill takes named arguments; send them as a JSON object")
        message = Message(parts=[Part(data=given)]) if self.takes_arguments else read_said(given)
        if self.skill is not None:
            message.parts, message.metadata = message.parts or [Part(data={})], {"skill": self.skill.id}
        return message


def functions(about: Description, *, bare: bool = False) -> dict[str, Function]:
    """By name. Of two skills with one id, the first counts."""
    found: dict[str, Function] = {}
    for skill in about.skills:
        if skill.id.strip():
            found.setdefault(skill.id, Function.of(skill, bare=bare))
    return found | {OWN_TALK if TALK in found else TALK: Function()}


def result_of(turn: Round, task: Task, *, as_value: bool) -> Any:
    """Of a turn that has settled, or waits for an agent that is away. Raises the error that it ended in."""
    state, parts = turn.status.state, turn.parts
    if state in UNSUCCESSFUL or (as_value and state not in SETTLED):
        raise error_of(turn.status, task.metadata, task.id)
    if not as_value:
        return answer(state, parts, task)
    if state in PAUSED:
        raise InputRequired(question(turn.status), task_id=task.id)
    results = [part for it in turn.artifacts for part in it.parts] or parts
    values = [it for it in results if it.text is None] or results
    return answer(state, parts, task) if len(values) > 1 else value_of(values[0] if values else None)


def value_of(part: Part | None) -> Any:
    if part is None:
        return UNSET
    return next((it for it in (part.text, part.raw, part.url) if it is not None), part.data)


def read_said(given: Any) -> Message:
    if type(given) is str:
        return Message(parts=[Part(given)])
    said = shaped({} if given is UNSET else given, _Said, "the input, which is text or has text, data or files,")
    parts = [] if said.text is None else [Part(said.text)]
    parts += [] if said.data is UNSET else [Part(data=said.data)]
    parts += [Part(raw=it.raw, url=it.url, media_type=it.media_type, filename=it.name) for it in said.files]
    return Message(parts=parts, task_id=said.task_id, context_id=said.context_id)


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
