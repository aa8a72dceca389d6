"""How a message names a skill and its arguments, for agents whose skills are functions: tools, API operations."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from msgspec import UNSET

from sova.model import json
from sova.model.content import Message, Part
from sova.model.description import Skill
from sova.model.errors import CallerFault, InvalidParams
from sova.model.json import Object

_FORM = '{"skill": NAME, "arguments": {...}}'
MAX_SUGGESTED = 20


class Invocation(NamedTuple):
    skill: str
    arguments: Object

    def as_part(self) -> Part:
        return Part(data={"skill": self.skill, "arguments": self.arguments})


def named_in(message: Message) -> Invocation | None:
    """The invocation that a message spells out, in a data part or as its whole text, or by `metadata.skill`."""
    value = value_of(message)
    if message.metadata and type(skill := message.metadata.get("skill")) is str:
        return Invocation(skill, value if type(value) is dict else {})
    if type(value) is not dict or not value.keys() <= {"skill", "tool", "arguments"} or len(value) > 2:
        return None
    skill, arguments = value.get("skill", value.get("tool")), value.get("arguments")
    if type(skill) is str and (type(arguments) is dict or (arguments is None and value.keys() != {"skill", "tool"})):
        return Invocation(skill, arguments or {})
    return None


def invocation(message: Message, skills: Sequence[Skill]) -> Invocation:
    """Raises InvalidParams, which says how to ask. Whether a named skill exists is left to the agent.

    An agent with one skill needs no name. Plain text goes to a skill's one required parameter, if that takes text.
    """
    if len(message.parts) > 1:
        raise InvalidParams(f"this agent's skills are functions, so send one part only: {_FORM}")
    named, value = named_in(message), value_of(message)
    if named is None and len(skills) != 1:
        names = ", ".join(it.id for it in islice(skills, MAX_SUGGESTED)) or "none"
        more = f" and {len(skills) - MAX_SUGGESTED} more" if len(skills) > MAX_SUGGESTED else ""
        raise InvalidParams(f"name a skill, in a data part or as JSON text: {_FORM}; the agent has {names}{more}")
    name = named.skill if named else skills[0].id
    if type(value) is dict:
        return named or Invocation(name, value)
    parameter = next((_text_parameter(it) for it in skills if it.id == name), None)
    if parameter is None or message.parts[0].text is None:
        raise InvalidParams(f"{name[:100]!r} takes named arguments; send them as an object in a data part")
    return Invocation(name, {parameter: message.parts[0].text})


def value_of(message: Message) -> Any:
    """Chat clients can send nothing but text, so text that is a JSON object counts as one."""
    part = message.parts[0]
    if part.data is UNSET and part.text and part.text.lstrip().startswith("{"):
        with suppress(CallerFault):
            return json.decode(part.text.encode())
    return part.data


def _text_parameter(skill: Skill) -> str | None:
    schema = skill.input_schema or {}
    properties, required = schema.get("properties"), schema.get("required")
    if type(properties) is not dict:
        return None
    names = required if type(required) is list and required else list(properties)
    about = properties.get(names[0]) if len(names) == 1 and type(names[0]) is str else None
    return str(names[0]) if type(about) is dict and about.get("type") == "string" else None
