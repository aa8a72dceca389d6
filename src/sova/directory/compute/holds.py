"""Tasks that keep a replica running without a seat, as one does that waits for its caller's answer.

Couriers note them on the replica. A task may end with no courier, so the store has the last word.
"""

import time
from collections.abc import Sequence
from typing import TypeAlias

from msgspec.structs import replace

from sova.model.lifecycle import PAUSED
from sova.model.task import Turn
from sova.store.tasks import Tasks

MAX_HOLDS = 10_000
"""For each replica. It is the latest that are kept, and they keep it running for the others too."""
STORE_LAG = 1.0
"""Seconds. A slice without durability shows a task before it is stored."""

Recalled: TypeAlias = dict[tuple[str, str], dict[str, float]]
"""By agent id and replica."""


async def recall(store: Tasks, agent_ids: Sequence[str], role_ids: Sequence[str]) -> Recalled:
    """After a restart. Those at work count too, as they have no seats yet."""
    records = await store.unfinished(agent_ids, limit=MAX_HOLDS * len(agent_ids))
    of_roles = await store.unfinished(role_ids, limit=MAX_HOLDS) if agent_ids and role_ids else []
    for record, log in zip(of_roles, await store.logs([it.id for it in of_roles]), strict=True):
        if via := next((it.event.via for it in log if type(it.event) is Turn), None):
            records.append(replace(record, agent_id=via.member_id))
    found = [(it.status_at if it.state in PAUSED else time.time(), it) for it in records]
    holds: Recalled = {}
    for since, record in sorted(found, key=lambda it: it[0]):
        holds.setdefault((record.agent_id, record.replica), {})[record.id] = since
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
