"""Which skill a message is for, read as the endpoints that bind skills read it. No I/O."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from sova.model.content import Message, Part
from sova.model.description import Skill
from sova.model.errors import InvalidParams
from sova.model.ids import MAX_ID_LENGTH
from sova.model.invocation import Invocation, invocation, named_in


def reachable(message: Message, skills: Sequence[Skill]) -> list[str]:
    """Each skill that it may run. Raises InvalidParams if there is no telling, since no rule could then be held.

    A lone function may take a message as it comes, whatever that names.
    """
    message = _without_files(message)
    named = named_in(message)
    if named and not 0 < len(named.skill) <= MAX_ID_LENGTH:
        raise InvalidParams(f"a skill's name has 1 to {MAX_ID_LENGTH} characters")
    found = [*([named.skill] if named else []), *([skills[0].id] if len(skills) == 1 else [])]
    return list(dict.fromkeys(found)) or [invocation(message, skills).skill]


def skill_in(message: Message, skills: Sequence[Skill]) -> Skill | None:
    if len(skills) == 1:
        return skills[0]
    named = named_in(_without_files(message))
    return next((it for it in skills if it.id == named.skill), None) if named else None


def invoked(message: Message, skill: Skill) -> Invocation | None:
    with suppress(InvalidParams):
        return invocation(_without_files(message), [skill])
    return None


def _without_files(message: Message) -> Message:
    """Files travel beside the part that holds the arguments."""
    return replace(message, parts=[it for it in message.parts if it.raw is None] or [Part(data={})])
