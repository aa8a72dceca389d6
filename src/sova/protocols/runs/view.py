"""A task as a run, which has one output for all its turns. No I/O."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from sova.model import errors
from sova.model.content import Part
from sova.model.errors import SovaError
from sova.model.lifecycle import State
from sova.model.round import joined
from sova.model.task import Entry, Event, Status, StatusUpdate, Task, Turn
from sova.net.asgi import status_of

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


class Conflict(errors.Unsupported):
    """The request is in order, but not for a run or thread in this state."""


def is_uuid(text: str) -> bool:
    return _UUID.fullmatch(text) is not None


def created_at(task_id: str) -> datetime:
    """A version 7 UUID starts with its time."""
    return datetime.fromtimestamp(int(task_id[:8] + task_id[9:13], 16) / 1000, UTC)


def told(update: StatusUpdate) -> Status:
    """A bare message that answers a turn takes the place of whatever the status says."""
    return Status(update.status.state, update.reply, update.status.timestamp) if update.reply else update.status


def standing(task: Task, log: Sequence[Entry]) -> Status:
    return next((told(it.event) for it in reversed(log) if type(it.event) is StatusUpdate), task.status)


def before_turn(task: Task, log: Sequence[Entry], message_id: str) -> Task:
    """A copy of the task as that message found it. With no id, that is the latest."""
    turns = (at for at in reversed(range(len(log))) if _is_turn(log[at].event, message_id))
    earlier = Task(Status(State.SUBMITTED), task.id, task.context_id)
    for entry in log[: next(turns) + 1]:
        earlier.apply(entry.event)
    return earlier


def _is_turn(event: Event, message_id: str) -> bool:
    return type(event) is Turn and message_id in ("", event.request.message.id)


def outputs(task: Task, status: Status) -> list[list[Part]]:
    """Each artifact with its chunks joined, and the last word of a task that has succeeded."""
    found = [joined(it.parts) if len(it.parts) > 1 else it.parts for it in task.artifacts.values()]
    if status.state is State.COMPLETED and status.message:
        found.append(status.message.parts)
    return [it for it in found if it]


def status_code(error: SovaError) -> int:
    if isinstance(error, Conflict | errors.NotCancelable):
        return 409
    status = 502 if isinstance(error, errors.AgentFault) else status_of(error)
    return 422 if status == 400 else status
