"""AConP has no text or files, only JSON under each agent's own schemas. This is how messages become that. No I/O.

An agent that has a schema takes and gives its own values. Any other gets the fields of plain talk: text, data, files.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

from msgspec import UNSET, Struct

from sova.model.content import Message, Part
from sova.model.description import Description, Skill
from sova.model.errors import ContentTypeNotSupported, InvalidAgentResponse, InvalidParams
from sova.model.invocation import invocation, named_in, value_of
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Status, Task
from sova.protocols import talk
from sova.protocols.aconp import NAME
from sova.protocols.chat.content import shaped
from sova.protocols.chat.prose import is_file

SKILL = "run"
"""The one that a descriptor is read as."""
_TALK = frozenset({"text", "data", "files"})
_NO_TASK = Task(Status(State.WORKING))


class Form(NamedTuple):
    """The schemas of an agent's own values. None for plain talk."""

    takes: Object | None = None
    gives: Object | None = None
    native: bool = False
    """The agent speaks AConP in values of its own, so no object is read as plain talk."""

    @classmethod
    def of(cls, about: Description) -> Self:
        skill = about.skills[0] if len(about.skills) == 1 else Skill()
        anything = {"type": "object"} if about.format == NAME else None
        takes, gives = (None if is_talk(it) else it or anything for it in (skill.input_schema, skill.output_schema))
        return cls(takes, gives, bool(anything and takes))

    def read(self, given: Any) -> Message:
        """A caller's input. Raises InvalidParams."""
        if type(given) is str or (type(given) is dict and given and self._is_talk(given)):
            return talk.read_said(given)
        return Message(parts=[Part(data=given)])

    def _is_talk(self, given: Object) -> bool:
        fits = given.keys() <= talk.FIELDS["properties"].keys()
        return fits and not self.native and _properties(self.takes).keys().isdisjoint(given)

    def own(self, parts: Sequence[Part]) -> Object | None:
        """The agent's own value among these, if it gave just one. The SDK reads nothing but an object."""
        values = [it.data for it in parts if it.text is None] if self.gives is not None else []
        return values[0] if len(values) == 1 and type(values[0]) is dict else None


def settings_in(message: Message) -> Object:
    """The `config` and `metadata` of the run that it creates."""
    own = message.metadata.get(NAME) if message.metadata else None
    return {it: own[it] for it in ("config", "metadata") if type(own.get(it)) is dict} if type(own) is dict else {}


def is_talk(schema: Object | None) -> bool:
    return _properties(schema).keys() >= _TALK


def _properties(schema: Object | None) -> Object:
    found = schema.get("properties") if schema else None
    return found if type(found) is dict else {}


def write_input(message: Message, schema: Object | None, text_field: str = "") -> Any:
    """For an agent. Raises a CallerFault that says how to ask."""
    parts, fields = message.parts, _properties(schema)
    if is_talk(schema):
        return _as_talk(parts)
    if len(parts) == 1 and (value := value_of(message)) is not UNSET:
        named = named_in(message)
        return named.arguments if named and named.skill == SKILL else value
    if any(map(is_file, parts)) and (fields or text_field):
        raise ContentTypeNotSupported("AConP has no place for a file; put it in a data part as the agent's schema says")
    if any(it.text is None for it in parts):
        if fields or text_field:
            raise InvalidParams("this agent takes one value; send text, or one data part")
        return _as_talk(parts)
    text = "\n\n".join(it.text or "" for it in parts)
    if text_field:
        return {text_field: text}
    if schema and schema.get("type") == "string":
        return text
    if not fields:
        return {"text": text}
    with suppress(InvalidParams):
        return invocation(Message(parts=[Part(text)]), [Skill(SKILL, input_schema=schema)]).arguments
    if type(fields.get("messages")) is dict and fields["messages"].get("type", "array") == "array":
        return {"messages": [{"role": "user", "content": text}]}
    names = ", ".join(it[:50] for it in list(fields)[:20])
    raise InvalidParams(f"this agent takes an object ({names}); send it as a data part or as JSON text")


def _as_talk(parts: Sequence[Part]) -> Object:
    said = talk.answer(State.WORKING, parts, _NO_TASK)
    if len(data := said.get("data", ())) > 1:
        raise InvalidParams("this agent takes one data part at most")
    fields = {"text": said["text"]} if any(it.text is not None for it in parts) else {}
    return fields | ({"data": data[0]} if data else {}) | ({"files": said["files"]} if "files" in said else {})


class _Answer(Struct):
    text: str = ""
    data: list[Any] = []
    files: list[Any] = []


def read_values(values: Any, schema: Object | None) -> list[Part]:
    """An agent's result, or its question."""
    if type(values) is str:
        return [Part(values)]
    if not is_talk(schema):
        return [] if values is None else [Part(data=values)]
    said = shaped(values or {}, _Answer, "the agent's output", InvalidAgentResponse)
    try:
        files = talk.read_said({"files": said.files}).parts if said.files else []
    except InvalidParams as error:
        raise InvalidAgentResponse(f"the agent's files cannot be read: {error}") from None
    return [*([Part(said.text)] if said.text else []), *(Part(data=it) for it in said.data), *files]
