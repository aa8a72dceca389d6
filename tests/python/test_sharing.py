"""One subscription, read by several threads."""

import asyncio
from concurrent.futures import ThreadPoolExecutor, wait

from sova.sdk.synchronous import Subscription


class OneBatch:
    """Two events arrive together, once both threads have had time to ask, and then no more."""

    def __init__(self):
        self.batches = [["a", "b"], []]

    async def _arrived(self):
        await asyncio.sleep(0.05)
        return self.batches.pop(0)


def test_no_thread_waits_while_an_event_does():
    reader = OneBatch()
    events = Subscription(reader)
    with ThreadPoolExecutor(2) as threads:
        done, _ = wait([threads.submit(next, events) for _ in range(2)])
    assert sorted(it.result() for it in done) == ["a", "b"]
    assert reader.batches == [[]]
