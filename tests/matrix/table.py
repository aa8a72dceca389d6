"""Writes what each pair carries into the manual: `python -m tests.matrix.table`."""

import re
from collections import defaultdict

from tests.matrix.protocols import AGENTS, CALLERS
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
    scenarios = ([_title(scenario.__name__), words] for scenario, words in SCENARIOS.items())
    notes = ([_of(roles), _title(limit.scenario), limit.instead] for limit, roles in sides.items())
    callers, agents = (", ".join(it.title for it in group) for group in (CALLERS, AGENTS))
    return [
        f"Callers: {callers}.\n\nAgents: {agents}.\n",
        _table(["Scenario", "What holds"], scenarios),
        _table(["With", "Scenario", "What happens instead"], notes),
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
