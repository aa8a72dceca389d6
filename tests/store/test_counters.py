"""The counters from which OSCORE's sequence numbers are reserved."""

import asyncio


async def test_a_counter_only_rises_and_gives_no_sum_twice(store):
    advance = store.catalog.advance
    assert [await advance("a", floor, 10) for floor in (5, 0, 2**39, 7)] == [15, 25, 2**39 + 10, 2**39 + 20]
    assert sorted(await asyncio.gather(*(advance("b", 0, 1) for _ in range(20)))) == list(range(1, 21))
