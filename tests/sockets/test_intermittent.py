import pytest

from bench.sections import intermittent


@pytest.mark.timeout(300)  # Four processes start in turn, and the backlog grows while they do.
async def test_no_message_is_lost_repeated_or_in_doubt_through_cuts_a_kill_and_a_restart(tmp_path):
    tally = await intermittent.trial(tmp_path, 100, spell=0.2, rate=30)
    assert min(tally.cuts, tally.kills, tally.restarts) > 0
    assert tally.violations == []
