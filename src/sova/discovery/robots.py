"""robots.txt as RFC 9309 has it. The standard library's reader knows neither wildcards nor the longest match."""

import re
from collections import defaultdict
from contextlib import suppress
from urllib.parse import unquote

from yarl import URL

AGENT = "sova"
"""Its name in robots.txt."""
MAX_RULES = 1000
MAX_CRAWL_DELAY = 10.0

_LINE = re.compile(r"^[ \t\ufeff]*([a-z-]+)[ \t]*:[ \t]*([^\s#]*)", re.IGNORECASE | re.MULTILINE)


class Robots:
    def __init__(self, text: str) -> None:
        lines = [(name.lower(), value) for name, value in _LINE.findall(text.replace("\r", "\n"))]
        self.agentmaps = [value for name, value in lines if name == "agentmap"]
        self.delay = 0.0
        own = _own(lines)
        for value in (value for name, value in own if name == "crawl-delay"):
            with suppress(ValueError):
                self.delay = min(max(0.0, float(value)), MAX_CRAWL_DELAY)
        rules = [(unquote(value), name == "allow") for name, value in own if name != "crawl-delay" and value]
        self._rules = sorted(rules[:MAX_RULES], key=lambda it: (len(it[0]), it[1]), reverse=True)

    def allows(self, url: URL) -> bool:
        path = unquote(url.raw_path_qs)
        return next((allowed for pattern, allowed in self._rules if _matches(pattern, path)), True)


def _own(lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """The rules of the groups that name Sova or, if none does, of those for all."""
    groups: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    agents, has_rules = set[str](), False
    for name, value in lines:
        if name == "user-agent":
            agents, has_rules = (set() if has_rules else agents) | ({value.lower()} & {AGENT, "*"}), False
        elif name in ("allow", "disallow", "crawl-delay"):
            has_rules = True
            for agent in agents:
                groups[agent].append((name, value))
    return groups[AGENT] or groups["*"]


def _matches(pattern: str, path: str) -> bool:
    """With no regular expression, which a stranger could make slow."""
    first, *others = (pattern[:-1] if pattern.endswith("$") else f"{pattern}*").split("*")
    if not others or not path.startswith(first):
        return not others and path == first
    position = len(first)
    for piece in others[:-1]:
        if (position := path.find(piece, position)) < 0:
            return False
        position += len(piece)
    return path[position:].endswith(others[-1])
