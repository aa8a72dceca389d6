"""Tasks that keep a replica running without a seat, as one does that waits for its caller's answer.

Couriers note them on the replica. A task may end with no courier, so the store has the last word.
"""

import time
from collections import defaultdict

from sova.model.lifecycle import PAUSED
from sova.store.records import TaskQuery
from sova.store.tasks import Tasks

MAX_HOLDS = 10_000
"""For each replica. It is the latest that are kept, and they keep it running for the others too."""
STORE_LAG = 1.0
"""Seconds. A slice without durability shows a task before it is stored."""


async def recall(store: Tasks, agent_id: str) -> defaultdict[str, dict[str, float]]:
    """By replica, after a restart. Those at work count too, as they have no seats yet."""
    found = [(time.time(), it) for it in await store.active() if it.agent_id == agent_id]
    for state in PAUSED:
        paused, _ = await store.search(TaskQuery(agent_id=agent_id, state=state, limit=MAX_HOLDS))
        found += [(it.status_at, it) for it in paused]
    holds: defaultdict[str, dict[str, float]] = defaultdict(dict)
    for since, record in sorted(found, key=lambda it: it[0]):
        holds[record.replica][record.id] = since
    return holds


def expire(holds: dict[str, float], *, after: float) -> None:
    oldest = time.time() - after
    while holds and (len(holds) > MAX_HOLDS or next(iter(holds.values())) <= oldest):
        del holds[next(iter(holds))]


async def verify(holds: dict[str, float], store: Tasks) -> None:
    """Leaves it empty, or with at least one task that is unfinished."""
    while holds:
        task_id, since = next(reversed(holds.items()))
        record = await store.record(task_id)
        if (record.finished_at is None) if record else (time.time() - since < STORE_LAG):
            return
        holds.pop(task_id, None)
