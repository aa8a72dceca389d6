"""Rules in the Common Expression Language, checked for names and types when the config is read."""

import functools
import re
from collections.abc import Mapping
from typing import Any, Self

from sova.model.call import Standing
from sova.model.settings import BadSetting, Settings, suggest
from sova.security.filters import TopicFilter
from sova.security.rights import EVERYTHING, Right, blank_as_empty, refuse_blank
from sova.security.trust.levels import LEVELS

MAX_LENGTH = 10_000
_TEXTS = (
    *("action", "skill", "purpose", "topic"),
    *(f"caller.{it}" for it in ("name", "issuer", "subject", "on_behalf_of", "standing", "kind", "slice", "proof")),
    *(f"agent.{it}" for it in ("name", "visibility", "trust", "provider")),
)
_LISTS = ("caller.chain", "agent.tags")
_CHOICES: dict[str, list[str]] = {
    "action": ["call", "read", "get", "list", "cancel", "publish", "subscribe"],
    "caller.kind": ["human", "agent"],
    "caller.standing": [it.name.lower() for it in Standing],
    "agent.visibility": ["private", "federated", "public", "held"],
    "agent.trust": list(LEVELS),
}
_COMPARED = re.compile(r"""(?<![\w.])([\w.]+)\s*(?:[=!]=\s*(["'][\w -]+["'])|\bin\s*(\[[\w\s,"'-]*\]))(?!\s*[+.\[])""")
_QUOTED = re.compile(r"""(["'])(?:\\.|(?!\1)[^\\])*\1""")


@functools.cache
def _environment() -> Any:
    try:
        from cel_expr_python import cel
    except ImportError:
        raise ValueError("rules need an extra: in Sova's folder, pip install '.[cel]'") from None
    text = cel.Type.STRING
    variables = dict.fromkeys(_TEXTS, text) | dict.fromkeys(_LISTS, cel.Type.List(text))
    return cel.NewEnv(
        variables=variables | {"caller.claims": cel.Type.Map(text, cel.Type.DYN), "now": cel.Type.TIMESTAMP}
    )


def activation(values: Mapping[str, Any]) -> Any:
    """For any number of conditions."""
    return _environment().Activation(data=values)


def _check_choices(condition: str) -> None:
    """A denial that compares with a misspelt word would never hold, and nothing would say so."""
    for name, one, several in _COMPARED.findall(condition):
        choices = _CHOICES.get(name, [])
        for word in re.findall(r"""["']([\w -]+)["']""", one or several) if choices else ():
            if word not in choices:
                raise ValueError(f"`{name}` is compared with a value that it never has; {suggest(word, choices)}")


class Condition(str):
    """A condition in CEL."""

    _program: Any

    @classmethod
    def parse(cls, value: Any) -> Self:
        condition = cls(str(value).lower() if isinstance(value, bool) else value)
        if len(condition) > MAX_LENGTH:
            raise ValueError(f"a condition may have {MAX_LENGTH:,} characters; split it into several rules")
        try:
            condition._program = _environment().compile(str(condition))
        except RuntimeError as error:
            problem = str(error).partition("<input>:")[2].partition("\n")[0]
            raise ValueError(f"this is not valid CEL, at {problem}") from None
        if condition._program.return_type().name() not in ("BOOL", "DYN"):
            raise ValueError("a condition must be true or false, like caller.name == 'ops'")
        _check_choices(condition)
        return condition

    @functools.cached_property
    def variables(self) -> set[str]:
        """The first word of each name that it reads, and of some functions. What is in quotes does not count."""
        return set(re.findall(r"(?<![\w.])\.?(\w+)", _QUOTED.sub("", self)))

    def outcome(self, values: Any) -> bool | str:
        """Whether it holds, or why that cannot be said."""
        try:
            result = self._program.eval(values).value()
        except (RuntimeError, TypeError, ValueError) as error:  # A claim may hold what CEL cannot.
            return str(error)
        return result if isinstance(result, bool) else str(result)


class Rule(Settings, frozen=True, kw_only=True):
    allow: Condition | None = None
    """A condition in CEL under which it allows."""
    deny: Condition | None = None
    """A condition in CEL under which it denies. It also denies if that cannot be evaluated."""
    agents: tuple[Right, ...] = EVERYTHING
    """The agents that it is about. A name may end in `*`."""
    topics: tuple[TopicFilter, ...] = ()
    """Filters of the topics that it is about, in place of agents."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, Mapping) or value.get("deny") is not None:
            return value
        refuse_blank(value, "topics")
        return blank_as_empty(value, "agents")

    def __post_init__(self) -> None:
        if (self.allow is None) == (self.deny is None):
            raise ValueError("give either `allow` or `deny`, with a condition")
        if any(it.skill != "*" for it in self.agents):
            raise BadSetting(("agents",), "name agents here, and test `skill` in the condition")
        if self.topics and (self.agents is not EVERYTHING or self._reads_agent):
            raise BadSetting(("topics",), "a rule is about topics or about agents; write one for each")
        if not self.topics and "topic" in self.condition.variables:
            raise ValueError('the condition reads `topic`, so say which it is about, like `topics: ["#"]`')

    @property
    def _reads_agent(self) -> bool:
        return not self.condition.variables.isdisjoint(("agent", "skill"))

    @property
    def topic_filters(self) -> tuple[TopicFilter, ...]:
        """A rule that shuts a caller out whatever the agent does so whatever the topic. None lets one in that way."""
        general = self.deny is not None and self.agents is EVERYTHING and not self._reads_agent
        return self.topics or ((TopicFilter.parse("#"),) if general else ())

    @property
    def condition(self) -> Condition:
        condition = self.deny if self.allow is None else self.allow
        assert condition is not None
        return condition
