import pytest

from tests.chaos import checker
from tests.chaos.faults import KINDS
from tests.chaos.trial import SHORT, UNFENCED, trial

pytestmark = pytest.mark.timeout(400)  # A stuck task is waited for, so that the checker can name it.


async def test_a_cluster_keeps_its_promises_through_one_of_each_fault(tmp_path):
    history = await trial(tmp_path, SHORT)
    assert [it.kind for it in history.faults] == list(KINDS)
    assert {rule: found for rule, found in checker.check(history).items() if found} == {}


async def test_without_fencing_a_node_that_wakes_spoils_what_was_acknowledged(tmp_path):
    assert list(checker.lost(await trial(tmp_path, UNFENCED)))
