"""A task as ACP's Run, and its log as ACP's events. No I/O."""

import re
from collections.abc import Iterable, Sequence

from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import CallerFault, SovaError
from sova.model.json import Object
from sova.model.lifecycle import FINAL, PAUSED, SETTLED, State
from sova.model.task import ArtifactUpdate, Entry, Status, StatusUpdate, Task
from sova.net.sse import data_frame
from sova.protocols.acp.parts import write_message, write_part
from sova.protocols.chat.caller import error_of, question
from sova.protocols.chat.prose import Told
from sova.protocols.runs.view import created_at, is_uuid, outputs, status_code, told

STATUSES = {
    State.SUBMITTED: "created",
    State.WORKING: "in-progress",
    State.INPUT_REQUIRED: "awaiting",
    State.AUTH_REQUIRED: "awaiting",
    State.COMPLETED: "completed",
    State.FAILED: "failed",
    State.REJECTED: "failed",
    State.CANCELED: "cancelled",
}
_NOT_IN_A_ROLE = re.compile(r"[^a-zA-Z0-9_-]")


def role_of(agent: str) -> str:
    return f"agent/{_NOT_IN_A_ROLE.sub('_', agent)}"


def write_error(error: SovaError) -> Object:
    code = "invalid_input" if isinstance(error, CallerFault) else "server_error"
    data = {"reason": error.reason} | ({"run_id": error.task_id} if error.task_id else {})
    return {"code": "not_found" if status_code(error) == 404 else code, "message": str(error), "data": data}


def write_run(task: Task, status: Status, agent: str) -> Object:
    role, state = role_of(agent), status.state
    run: Object = {
        "run_id": task.id,
        "agent_name": agent,
        "status": STATUSES[state],
        "output": [write_message(role, it) for it in outputs(task, status)],
        "created_at": created_at(task.id),
    }
    if is_uuid(task.context_id):
        run["session_id"] = task.context_id
    if state in PAUSED:
        asked = status.message.parts if status.message and status.message.parts else [Part(question(status))]
        run["await_request"] = {"type": "message", "message": write_message(role, asked)}
    elif state in (State.FAILED, State.REJECTED):
        run["error"] = write_error(error_of(status, task.metadata, task.id))
    if state in FINAL and (ended := task.status.timestamp):
        run["finished_at"] = ended
    return run


class Events:
    """Follows a task that its owner folds, and gives the events for each change."""

    def __init__(self, task: Task, agent: str) -> None:
        self._task, self._agent, self._role = task, agent, role_of(agent)
        self._told = Told()
        self._source: object = None
        self._open: list[Part] = []
        """The parts of the message that is being told."""

    def opening(self, *, resumed: bool) -> list[Object]:
        task = self._task if resumed else Task(self._task.status, self._task.id, self._task.context_id)
        states = (State.WORKING,) if resumed else (State.SUBMITTED, State.WORKING)
        return [self._run(task, Status(it)) for it in states]

    def artifact(self, update: ArtifactUpdate) -> list[Object]:
        events = self._say(*self._told.news(update))
        return events + self._close() if update.last_chunk else events

    def progress(self, message: Message) -> list[Object]:
        """An object is the event's own content, as it is from an ACP agent."""
        parts = message.parts
        is_bare = len(parts) == 1 and type(parts[0].data) is dict
        generic = parts[0].data if is_bare else {"message": write_message(self._role, parts)}
        return [{"type": "generic", "generic": generic}]

    def ending(self, status: Status) -> list[Object]:
        events = self._say(status.message.parts, status) if status.state is State.COMPLETED and status.message else []
        return [*events, *self._close(), self._run(self._task, status)]

    def _say(self, parts: Sequence[Part], source: object) -> list[Object]:
        if not parts:
            return []
        events = [] if source is self._source else self._close()
        if not self._open:
            events.append({"type": "message.created", "message": write_message(self._role, ())})
        self._source = source
        self._open += parts
        return events + [{"type": "message.part", "part": write_part(it)} for it in parts]

    def _close(self) -> list[Object]:
        parts, self._open = self._open, []
        return [{"type": "message.completed", "message": write_message(self._role, parts)}] if parts else []

    def _run(self, task: Task, status: Status) -> Object:
        return {"type": f"run.{STATUSES[status.state]}", "run": write_run(task, status, self._agent)}


def replay(task: Task, log: Sequence[Entry], agent: str) -> list[Object]:
    """All the events of a run so far."""
    so_far = Task(Status(State.SUBMITTED), task.id, task.context_id)
    teller = Events(so_far, agent)
    events = teller.opening(resumed=False)
    for event in (it.event for it in log):
        before = so_far.status.state
        so_far.apply(event)
        if type(event) is ArtifactUpdate:
            events += teller.artifact(event)
        elif type(event) is StatusUpdate:
            if (status := told(event)).state in SETTLED:
                events += teller.ending(status)
            else:
                events += teller.opening(resumed=True) if before in PAUSED else []
                events += teller.progress(status.message) if status.message else []
    return events


class Stream:
    """The server-sent events for one turn."""

    def __init__(self, task: Task, agent: str, *, resumed: bool) -> None:
        """`task` is its own to change, and is as the turn found it."""
        self._task, self._events, self._resumed = task, Events(task, agent), resumed

    def opening(self) -> bytes:
        return _frames(self._events.opening(resumed=self._resumed))

    def artifact(self, update: ArtifactUpdate) -> bytes:
        self._task.apply(update)
        return _frames(self._events.artifact(update))

    def progress(self, message: Message) -> bytes:
        return _frames(self._events.progress(message))

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        if status.state not in SETTLED:
            raise error_of(status, metadata, self._task.id)
        self._task.apply(StatusUpdate(status, metadata=metadata))
        return _frames(self._events.ending(status))

    def error(self, error: SovaError) -> bytes:
        return _frames([{"type": "error", "error": write_error(error)}])


def _frames(events: Iterable[Object]) -> bytes:
    return b"".join([data_frame(json.encode(it)) for it in events])
