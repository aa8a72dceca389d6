"""The matrix, and what the manual says of it, stay whole."""

from sova.directory.settings import installed_protocols
from tests.matrix import table
from tests.matrix.protocols import AGENTS, CALLERS
from tests.matrix.scenarios import SCENARIOS


def test_the_manual_says_what_each_pair_carries():
    page = table.PAGE.read_text("utf-8")
    assert page == table.rewritten(page), "Run `python -m tests.matrix.table`."


def test_every_protocol_has_an_agent_in_the_matrix():
    assert {name for it in AGENTS for name in (it.name, it.adapter.protocol)} >= set(installed_protocols())


def test_every_limit_belongs_to_a_scenario():
    assert {it.scenario for side in (*CALLERS, *AGENTS) for it in side.limits} <= {it.__name__ for it in SCENARIOS}
