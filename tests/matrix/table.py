"""Writes what each pair carries into the manual: `python -m tests.matrix.table`."""

import re
from collections import defaultdict
from string import ascii_lowercase

from tests.matrix.protocols import AGENTS, CALLERS, limits_of
from tests.matrix.scenarios import SCENARIOS
from tests.peers.processes import ROOT

PAGE = ROOT / "docs/protocols.md"
_GENERATED = re.compile(r"(<!-- Written by .*? -->\n).*?(<!-- End -->)", re.DOTALL)


def tables():
    sides = defaultdict(lambda: defaultdict(list))
    for role, group in ("callers", CALLERS), ("agents", AGENTS):
        for side in group:
            for limit in side.limits:
                sides[limit][role].append(side.title)
    letters = dict(zip(sides, ascii_lowercase, strict=False))

    def cell(caller, agent):
        return " ".join(letters[it] for it in limits_of(caller, agent)) or "all"

    scenarios = ([_title(scenario.__name__), words] for scenario, words in SCENARIOS.items())
    pairs = ([agent.title, *(cell(caller, agent) for caller in CALLERS)] for agent in AGENTS)
    notes = ([letters[limit], _of(roles), _title(limit.scenario), limit.instead] for limit, roles in sides.items())
    return [
        _table(["Scenario", "What holds"], scenarios),
        _table(["Agent ↓ Caller →", *(it.title for it in CALLERS)], pairs),
        _table(["", "Of", "Scenario", "What happens instead"], notes),
    ]


def _of(roles):
    return ". ".join(f"{role.capitalize()}: {', '.join(titles)}" for role, titles in roles.items())


def _title(name):
    return name.replace("_", " ").capitalize()


def _table(header, rows):
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def rewritten(page):
    page, count = _GENERATED.subn(lambda it: "\n".join((it[1], *tables(), it[2])), page)
    assert count == 1, f"{PAGE} has lost the comments round its tables."
    return page


if __name__ == "__main__":
    PAGE.write_text(rewritten(PAGE.read_text("utf-8")), "utf-8")
