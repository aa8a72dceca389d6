"""Keeps a conversation on one replica, and apart from every other owner's."""

import weakref

from sova.directory.agent import Agent
from sova.exchange.run import Run
from sova.model.ids import derived_id
from sova.model.lifecycle import Delivery
from sova.store.records import TaskRecord
from sova.store.tasks import Tasks

MIN_UNIQUE_ID = 20
"""Characters. A UUID has 32 or 36, a ULID 26 and a Nano ID 21."""


def own_context_id(record: TaskRecord) -> str:
    """What the agent is told for a context that it did not name. Two owners never get the same."""
    return derived_id("context", record.owner, record.agent_id, record.context_id)


def stranded(agent: Agent, replica: str, remote_id: str) -> bool:
    """Whether an id from a replica that has left the config must not be shown to another.

    An agent that has moved may have taken its tasks along. But a short id is a serial number, which at
    another replica may be another owner's.
    """
    return bool(replica) and 0 < len(remote_id) < MIN_UNIQUE_ID and agent.pool.replica(replica).url != replica


class Conversations:
    def __init__(self, store: Tasks) -> None:
        self._store = store
        # The first tasks of new conversations, which the store may not show yet.
        self._openers: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()

    async def locate(self, run: Run) -> tuple[str, str] | None:
        """The replica ("" for any) and the agent's context id for a task whose caller named its context.

        None while that depends on an earlier task that has not reached the agent yet.
        """
        own = own_context_id(run.record)
        # Before the read, so that the opener is the oldest task, which the store will show to all the others.
        self._openers.setdefault(own, run)
        earlier = await self._store.predecessor(run.record)
        if earlier is None:
            opener = self._openers.setdefault(own, run)
            if opener is run or _gave_up(opener):
                self._openers[own] = run
                return "", own
            earlier = opener.record
        if earlier.replica and earlier.remote_context_id:
            return earlier.replica, earlier.remote_context_id
        return None

    def forget(self, run: Run) -> None:
        """For a task that was never recorded."""
        own = own_context_id(run.record)
        if self._openers.get(own) is run:
            del self._openers[own]


def _gave_up(run: Run) -> bool:
    return run.record.delivery is Delivery.DONE and not run.record.replica
