from bench.sections import intermittent


async def test_no_message_is_lost_repeated_or_in_doubt_through_cuts_a_kill_and_a_restart(tmp_path):
    tally = await intermittent.trial(tmp_path, 200, spell=0.2)
    assert min(tally.cuts, tally.kills, tally.restarts) > 0
    assert tally.violations == []
