"""What a task's events make of the task and of its record."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from sova.model.lifecycle import NEXT, WAITING, Delivery, State
from sova.model.task import Entry, Event, Status, StatusUpdate, Task, Turn
from sova.store.records import Step, TaskRecord


def fold(record: TaskRecord, log: Sequence[Entry]) -> Task:
    submitted = Status(State.SUBMITTED, timestamp=datetime.fromtimestamp(record.created_at, UTC))
    task = Task(submitted, record.id, record.context_id)
    for entry in log:
        task.apply(entry.event)
    return task


def revised(before: TaskRecord, events: Sequence[Event], fields: dict[str, Any]) -> TaskRecord:
    record = replace(before, **fields)
    if record.delivery is not before.delivery and record.delivery not in NEXT[before.delivery]:
        raise RuntimeError(f"task {record.id} cannot go from {before.delivery} to {record.delivery}")
    for event in reversed(events):
        if type(event) is StatusUpdate:
            record.state = event.status.state
            record.status_at = event.status.timestamp.timestamp() if event.status.timestamp else time.time()
            break
    if record.delivery is Delivery.DONE and record.finished_at is None:
        record.finished_at = time.time()
    return record


def step(before: TaskRecord, record: TaskRecord, events: Sequence[Event], position: int) -> Sequence[Step]:
    """The one from the record before to this, if a wait begins or ends with it."""
    earlier = "" if events and type(events[-1]) is Turn else before.delivery
    if earlier == record.delivery or not (earlier in WAITING or record.delivery in WAITING):
        return ()
    replica = (record if record.delivery is Delivery.DISPATCHING else before).replica
    return [Step(record.id, time.time(), position, earlier, record.delivery, replica)]
