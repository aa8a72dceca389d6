"""Lists of agents and skills, as in `allow: [triage, maps/route, lab-*]`. No I/O."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from sova.model.settings import BadSetting

_RIGHT = re.compile(r"([A-Za-z0-9._@-]{1,100}\*?|\*)(?:/([^*\0]{1,200}\*?|\*))?")


class Right(NamedTuple):
    agent: str
    skill: str = "*"

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, str) or not (match := _RIGHT.fullmatch(value.strip())):
            raise ValueError('expected AGENT or AGENT/SKILL, either of which may end in *, like "lab-*"')
        return cls(match[1], match[2] or "*")

    def __str__(self) -> str:
        return self.agent if self.skill == "*" else f"{self.agent}/{self.skill}"


EVERYTHING = (Right("*"),)


def blank_as_empty(settings: Any, name: str) -> Any:
    """A list whose last item was deleted reads as no setting, whose default would open every agent."""
    is_blank = isinstance(settings, Mapping) and name in settings and settings[name] is None
    return {**settings, name: []} if is_blank else settings


def refuse_blank(settings: Any, *names: str) -> None:
    """For conditions that narrow what is allowed. One that is empty would be passed over, and so allow more."""
    for name in names if isinstance(settings, Mapping) else ():
        if name in settings and not settings[name]:
            raise BadSetting((name,), "it is left blank, which would allow more; fill it in, or delete the line")


def matches(pattern: str, name: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


def covering(rights: Iterable[Right], agent: str, skill: str | None) -> Right | None:
    """`skill` is None for any of the agent's, and empty for the agent as a whole, which only a whole right covers."""
    for right in rights:
        if matches(right.agent, agent) and (
            skill is None or right.skill == "*" or (skill and matches(right.skill, skill))
        ):
            return right
    return None


def within(written: Iterable[str], rights: Sequence[Right]) -> bool:
    """Whether `rights` allow all that the written ones do."""
    return all(covering(rights, *Right.parse(it)) for it in written)
