"""Keeps a conversation on one replica, and apart from every other owner's."""

import time
import weakref
from contextlib import suppress

from sova.directory.agent import Agent
from sova.exchange.run import Run
from sova.model.ids import derived_id, digest
from sova.model.lifecycle import UNDELIVERED
from sova.store.records import Claim, Claimed, TaskRecord
from sova.store.tasks import Tasks

MIN_UNIQUE_ID = 20
"""Characters. A UUID has 32 or 36, a ULID 26 and a Nano ID 21."""
OPENING = 600.0
"""Seconds for which a task's claim to have opened its conversation is kept. No two clocks differ by more."""


def own_context_id(record: TaskRecord) -> str:
    """What the agent is told for a context that it did not name. Two owners never get the same."""
    return derived_id("context", record.owner, record.agent_id, record.context_id)


def opening_claim(run: Run) -> Claim:
    """Of tasks that open a conversation on several nodes at once, one gets it, and the others follow that one."""
    key = digest("opening", own_context_id(run.record), run.carrier_id)
    return Claim(key, run.record.id, run.record.id, time.time() + OPENING)


def stranded(agent: Agent, replica: str, remote_id: str) -> bool:
    """Whether an id from a replica that has left the config, or has stopped, must not be shown to another.

    An agent that has moved may have taken its tasks along. But a short id is a serial number, which at
    another replica may be another owner's. So it is at a URL that several share.
    """
    if not (replica and 0 < len(remote_id) < MIN_UNIQUE_ID):
        return False
    found = agent.pool.replica(replica)
    return found.url != replica or found.crowd


def unmistakable(agent: Agent, referenced: TaskRecord, context_id: str) -> bool:
    """Whether the agent's id for a task means that task wherever a message in this context may go."""
    replicas = agent.pool.replicas
    stays = referenced.replica in replicas and (len(replicas) == 1 or referenced.context_id == context_id)
    # A replica that runs on demand may stop while the message waits.
    return (stays and not agent.settings.on_demand) or len(referenced.remote_id) >= MIN_UNIQUE_ID


class Conversations:
    def __init__(self, store: Tasks) -> None:
        self._store = store
        # The first tasks of new conversations, which the store may not show yet.
        self._openers: weakref.WeakValueDictionary[str, Run] = weakref.WeakValueDictionary()

    async def locate(self, run: Run) -> tuple[str, str] | None:
        """The replica ("" for any) and the agent's context id for a task whose caller named its context.

        None while that depends on an earlier task that has not reached the agent yet.
        """
        earlier = await self._earlier(run)
        return _place(earlier) if earlier else ("", own_context_id(run.record))

    async def await_place(self, run: Run) -> tuple[str, str]:
        """As `locate`, but waits. Each task waits for the one before it, so they leave in order."""
        while earlier := await self._earlier(run) or await self._rival(run):
            if ahead := await run.runs.get(earlier.id):
                while _on_its_way(ahead.record):
                    await ahead.changed()
            if place := _place(ahead.record if ahead else earlier):
                return place
        return "", own_context_id(run.record)

    async def _rival(self, run: Run) -> TaskRecord | None:
        """The task that has opened the conversation on another node. If none has, this one has by then."""
        ours = opening_claim(run)
        while run.runs.cluster.shared:
            if (claim := await self._store.claim(ours.key)) and claim.holder != ours.holder:
                if (holder := await run.runs.record(claim.task_id)) and _has_or_seeks_place(holder):
                    return holder
                await self._store.release(claim)
            async with run.lock:
                with suppress(Claimed):
                    await run.commit(patient=True, opening=ours, remote_context_id=own_context_id(run.record))
                    break
        return None

    async def _earlier(self, run: Run) -> TaskRecord | None:
        """The task whose place this one takes too. None if it opens the conversation, or does so at a new member."""
        earlier = await self._last(run)
        ahead = await run.runs.get(earlier.id) if earlier and run.via else None
        return None if ahead and ahead.carrier_id != run.carrier_id else earlier

    async def _last(self, run: Run) -> TaskRecord | None:
        own = own_context_id(run.record)
        # Before the read, so that the opener is the oldest task, which the store will show to all the others.
        self._openers.setdefault(own, run)
        unsaved = [it.record for it in run.runs.unsaved_before(run.record)]
        if earlier := max(filter(_has_or_seeks_place, unsaved), key=lambda it: it.id, default=None):
            return earlier
        if earlier := await self._store.predecessor(run.record):
            return earlier
        opener = self._openers.setdefault(own, run)
        if _leads(opener, run):
            return opener.record
        self._openers[own] = run
        return None

    def forget(self, run: Run) -> None:
        """For a task that was never recorded."""
        own = own_context_id(run.record)
        if self._openers.get(own) is run:
            del self._openers[own]


def _place(record: TaskRecord) -> tuple[str, str] | None:
    return (record.replica, record.remote_context_id) if record.replica and record.remote_context_id else None


def _on_its_way(record: TaskRecord) -> bool:
    return record.delivery in UNDELIVERED and not _place(record)


def _has_or_seeks_place(record: TaskRecord) -> bool:
    return bool(_place(record)) or record.delivery in UNDELIVERED


def _leads(opener: Run, run: Run) -> bool:
    """A later task that was recorded with no context of the agent's waits for this one, so it cannot lead."""
    record = opener.record
    follows = record.id > run.record.id and opener.log and not record.remote_context_id
    return opener is not run and not follows and _has_or_seeks_place(record)
