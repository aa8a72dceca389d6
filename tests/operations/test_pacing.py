"""A long job leaves room for calls."""

import asyncio

from sova.background import STRIDE, paced


async def test_other_work_gets_a_turn_after_each_stride():
    done = []
    asyncio.get_running_loop().call_soon(done.append, "call")

    async for it in paced(range(STRIDE + 1)):
        done.append(it)

    assert done == [*range(STRIDE), "call", STRIDE]
