import threading

import pytest

from sova.store.threads import Threads


async def test_jobs_end_in_order_before_a_close_and_a_cancelled_one_never_starts():
    threads, gate, ran = Threads(1, "test"), threading.Event(), []
    first = threads.run(gate.wait)
    cancelled, failing = threads.run(lambda: ran.append("cancelled")), threads.run(lambda: 1 / 0)
    threads.run(lambda: ran.append("last"))
    cancelled.cancel()
    gate.set()
    await threads.close()
    assert (await first, ran) == (True, ["last"])
    with pytest.raises(ZeroDivisionError):
        await failing
    with pytest.raises(RuntimeError, match="closed"):
        threads.run(print)


async def test_a_job_that_runs_out_of_rows_fails_and_does_not_hang():
    threads = Threads(1, "test")
    job = threads.run(lambda: next(iter(())))
    await threads.close()
    assert isinstance(job.exception(), RuntimeError)
