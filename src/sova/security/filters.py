"""Topics and their filters, as in MQTT 5, section 4.7: `a/b`, `a/+/c` and `a/#`. No I/O."""

import re
from typing import Any, Self
from urllib.parse import unquote

MAX_TOPIC, MAX_LEVELS = 512, 32
AGENTS = "agents"
"""The first level of agents' own topics. The second is the agent's name."""
EVENTS = "events"
"""The third, for the events of a Thing. The fourth is the event's name, percent-encoded."""
GROUPS = "_groups"
"""No topic begins with this level, since the addresses of groups do."""
_ESCAPES = str.maketrans({it: f"%{ord(it):02X}" for it in "%/+#"})


def check_topic(topic: str) -> str:
    """Raises ValueError."""
    if "+" in topic or "#" in topic:
        raise ValueError("a topic cannot hold + or #, which are for filters")
    return _check_form(topic)


def _check_form(text: str) -> str:
    if not (0 < len(text) <= MAX_TOPIC and text.isprintable() and text.count("/") < MAX_LEVELS):
        raise ValueError(f"expected up to {MAX_TOPIC} printable characters in up to {MAX_LEVELS} levels, like a/b")
    if text[0] == "$" or text.partition("/")[0] == GROUPS:
        raise ValueError(f"names that begin with $ or {GROUPS} are reserved; choose another")
    return text


def agent_of(topic: str) -> str | None:
    """The agent whose own topic this is. Empty for one that is kept for agents but names none."""
    first, _, rest = topic.partition("/")
    return rest.partition("/")[0] if first == AGENTS else None


def event_topic(name: str) -> str:
    """Beneath its Thing's own."""
    return f"{EVENTS}/{name.translate(_ESCAPES)}"


def event_of(topic: str) -> str | None:
    """The name of the one event of a Thing that this topic or filter is for."""
    match topic.split("/"):
        case first, _, third, name if (first, third) == (AGENTS, EVENTS) and name not in ("+", "#"):
            return unquote(name)
    return None


class TopicFilter(str):
    """`+` stands for one level. `#` comes last, and stands for any number, even none."""

    levels: list[str]

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, str):
            raise ValueError('expected a topic filter in quotes, like "sensors/+/alarm" or "sensors/#"')
        it = cls(_check_form(value))
        it.levels = value.split("/")
        if "#" in it.levels[:-1] or any(len(level) > 1 and re.search("[+#]", level) for level in it.levels):
            raise ValueError("+ and # each stand for a whole level, and # comes last, like a/+/c/#")
        return it

    @property
    def is_exact(self) -> bool:
        return "+" not in self and "#" not in self

    def covers(self, other: str) -> bool:
        """Whether it matches this topic, or all that this filter does."""
        theirs = other.split("/")
        for at, level in enumerate(self.levels):
            if level == "#":
                return True
            if at == len(theirs) or theirs[at] == "#" or level not in ("+", theirs[at]):
                return False
        return len(theirs) == len(self.levels)

    def overlaps(self, other: str) -> bool:
        """Whether some topic matches both."""
        shorter, longer = sorted((self.levels, other.split("/")), key=len)
        for one, another in zip(shorter, longer, strict=False):
            if "#" in (one, another):
                return True
            if one != another and "+" not in (one, another):
                return False
        return longer[len(shorter) :] in ([], ["#"])
