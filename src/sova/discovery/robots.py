"""robots.txt as RFC 9309 has it. The standard library's reader knows neither wildcards nor the longest match."""

import re
from contextlib import suppress
from urllib.parse import unquote

from yarl import URL

from sova.model.errors import Unreachable

AGENT = "sova"
"""Its name in robots.txt."""
MAX_RULES = 5000
"""For Sova. Each is tried on every URL."""
MAX_CRAWL_DELAY = 10.0

_LINE = re.compile(r"^[ \t\ufeff]*([a-z-]+)[ \t]*:[ \t]*([^\s#]*)", re.IGNORECASE | re.MULTILINE)


class Robots:
    def __init__(self, text: str) -> None:
        """Raises Unreachable."""
        lines = [(name.lower(), value) for name, value in _LINE.findall(text.replace("\r", "\n"))]
        self.agentmaps = [value for name, value in lines if name == "agentmap"]
        self.delay = 0.0
        own = _own(lines)
        for value in (value for name, value in own if name == "crawl-delay"):
            with suppress(ValueError):
                self.delay = min(max(0.0, float(value)), MAX_CRAWL_DELAY)
        rules = [(value, name == "allow") for name, value in own if name != "crawl-delay" and value]
        if len(rules) > MAX_RULES:  # Leaving some out would allow what they forbid.
            raise Unreachable(f"its robots.txt has more than {MAX_RULES:,} rules")
        rules.sort(key=lambda it: (len(unquote(it[0])), it[1]), reverse=True)
        self._rules = [(_pieces(pattern), allowed) for pattern, allowed in rules]

    def allows(self, url: URL) -> bool:
        path = unquote(url.raw_path_qs)
        return next((allowed for pieces, allowed in self._rules if _matches(pieces, path)), True)


def _own(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The rules of the groups that name Sova or, if none does, of those for all."""
    groups: dict[str, list[tuple[str, str]]] = {}
    agents, has_rules = set[str](), False
    for name, value in lines:
        if name == "user-agent":
            named = {value.lower().partition("/")[0]} & {AGENT, "*"}  # People write a version after the name.
            agents, has_rules = (set() if has_rules else agents) | named, False
            groups = {it: [] for it in named} | groups
        elif name in ("allow", "disallow", "crawl-delay"):
            has_rules = True
            for agent in agents:
                groups[agent].append((name, value))
    return groups.get(AGENT, groups.get("*", []))


def _pieces(pattern: str) -> list[str]:
    """What lies between its wildcards. `%2A` and `%24` stand for the characters themselves."""
    return list(map(unquote, (pattern[:-1] if pattern.endswith("$") else f"{pattern}*").split("*")))


def _matches(pieces: list[str], path: str) -> bool:
    """With no regular expression, which a stranger could make slow."""
    if not path.startswith(first := pieces[0]):
        return False
    if not (others := pieces[1:]):
        return path == first
    position = len(first)
    for piece in others[:-1]:
        if (position := path.find(piece, position)) < 0:
            return False
        position += len(piece)
    return path[position:].endswith(others[-1])
