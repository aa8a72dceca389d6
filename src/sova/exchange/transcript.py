"""Turns what an agent says about its task into the events of Sova's task. No I/O; time is passed in.

Updates pass through with Sova's ids in place of the agent's. A snapshot, which is all that an agent without
streaming ever gives, is compared with the task so far and becomes the updates that lead to it.
"""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from sova.directory.endpoint import Report
from sova.model import json
from sova.model.content import Artifact, Message, Part, Role
from sova.model.errors import SovaError
from sova.model.ids import derived_id, new_id
from sova.model.lifecycle import FINAL, SETTLED, State
from sova.model.task import ArtifactUpdate, Event, Note, Status, StatusUpdate, Task

_UNNAMED = "artifact-"


def ending(task: Task, state: State, text: str, *, now: datetime, cause: SovaError | None = None) -> StatusUpdate:
    """An end that Sova itself puts to a task."""
    message = Message(new_id(), Role.AGENT, [Part(text=text)], task.context_id, task.id)
    metadata = {"sova": {"reason": cause.reason}} if cause else None
    return StatusUpdate(Status(state, message, now), metadata=metadata)


def failure(task: Task, cause: SovaError, *, now: datetime, state: State = State.FAILED) -> StatusUpdate:
    return ending(task, state, f"Task {task.id} {state}: {cause}.", now=now, cause=cause)


class Transcript:
    """Follows one turn. Before a snapshot is passed in, all earlier events must have been applied to `task`."""

    def __init__(
        self, task: Task, our_ids: Mapping[str, str], *, before: Status | None = None, opened: bool = False
    ) -> None:
        """`our_ids` gives Sova's id for each of the agent's tasks that it may refer to."""
        self.state = task.status.state
        self.opened = opened
        """The agent has said something in this turn."""
        self._task, self._our_ids = task, our_ids
        self._before = before
        """The status that this turn's message answered, until the agent has moved on from it."""
        self._last_word: Status | None = None
        """The status in which the turn ends if the agent's answer ends here."""
        self._unnamed = sum(key.startswith(_UNNAMED) for key in task.artifacts) if task.artifacts else 0

    def events(self, report: Report, *, now: datetime) -> list[Event]:
        if self.state in FINAL:
            return []
        if type(report) is Note:
            return [report]
        opened, self.opened = self.opened, True
        if type(report) is ArtifactUpdate:
            report.task_id = report.context_id = ""
            if not report.artifact.id:
                self._unnamed += not (report.append and self._unnamed)
                report.artifact.id = f"{_UNNAMED}{self._unnamed}"
            return [report]
        if type(report) is StatusUpdate:
            report.task_id = report.context_id = ""
            return [self._moved(report, now)]
        if type(report) is Task:
            return self._snapshot(report, now)
        assert type(report) is Message
        return [self._aside(report, now) if opened else self._reply(report, now)]

    def end(self, *, now: datetime) -> list[Event]:
        """The agent has properly ended its answer to the turn's message."""
        self._before = None
        if self._last_word is None or self.state in SETTLED:
            return []
        return [self._moved(StatusUpdate(self._last_word), now)]

    def _moved(self, update: StatusUpdate, now: datetime) -> StatusUpdate:
        status = update.status
        status.timestamp = status.timestamp or now
        if status.message is not None:
            self._adopt(status.message)
        self.state, self._before, self._last_word = status.state, None, None
        return update

    def _reply(self, message: Message, now: datetime) -> StatusUpdate:
        """A bare message completes a new task, and leaves an older one as it was."""
        named_task = message.task_id
        self._adopt(message)
        reply = message if named_task or self._before else replace(message, task_id="")
        status = self._before or Status(State.COMPLETED, reply, now)
        self.state = status.state
        return StatusUpdate(status, reply=reply)

    def _aside(self, message: Message, now: datetime) -> StatusUpdate:
        """A message among a task's updates. Before 1.0 that was a way to finish."""
        before = self._before
        update = self._moved(StatusUpdate(Status(State.WORKING, message)), now)
        self._last_word = before or Status(State.COMPLETED, message)
        return update

    def _adopt(self, message: Message) -> None:
        message.id = message.id or derived_id(self._task.id, content=json.encode(message.parts))
        if message.task_id and message.parts and (text := message.parts[0].text) and text.startswith("Task "):
            message.parts[0].text = _renamed(text, message.task_id, self._task.id)
        message.task_id, message.context_id = self._task.id, self._task.context_id
        if message.reference_task_ids:
            message.reference_task_ids = [self._our_ids.get(it, it) for it in message.reference_task_ids]

    def _snapshot(self, theirs: Task, now: datetime) -> list[Event]:
        ours, status = self._task, theirs.status
        if status.message is not None:
            self._adopt(status.message)
        metadata = theirs.metadata if _adds(theirs.metadata, ours.metadata) else None
        unknown = theirs.unknown if _adds(theirs.unknown, ours.unknown) else None
        history = self._new_history(theirs)
        events: list[Event] = [Note(history, (), metadata, unknown)] if history or metadata or unknown else []

        number = 0
        for artifact in theirs.artifacts.values():
            if not artifact.id:
                number += 1
                artifact.id = f"{_UNNAMED}{number}"
            if update := _difference(ours.artifacts.get(artifact.id), artifact):
                update.last_chunk = status.state in SETTLED
                events.append(update)
        self._unnamed = max(self._unnamed, number)

        if self._before is not None and _same(status, self._before):
            # Agents echo the task as it stood before they act on an answer. Or this one asks again.
            if status.timestamp in (None, self._before.timestamp):
                self._last_word = status
                return events
        elif _same(status, ours.status) or (status.state is State.SUBMITTED and status.message is None):
            return events
        return [*events, self._moved(StatusUpdate(status, metadata=metadata), now)]

    def _new_history(self, theirs: Task) -> list[Message]:
        """The caller's own messages are known already, and in their original form."""
        said = [message for message in theirs.history if message.role is Role.AGENT]
        if not said:
            return said
        known = (*self._task.history, self._task.status.message, theirs.status.message)
        ids = {message.id for message in known if message is not None}
        for message in said:
            self._adopt(message)
        return [message for message in said if message.id not in ids]


def _renamed(text: str, theirs: str, ours: str) -> str:
    """An `ending` from a connector or another Sova names the task by an id that means nothing to the caller."""
    named = text.startswith(tuple(f"Task {theirs} {it}" for it in ("failed: ", "rejected: ", "was canceled ")))
    return f"Task {ours}{text.removeprefix(f'Task {theirs}')}" if named else text


def _adds(new: json.Object | None, old: json.Object | None) -> bool:
    return bool(new) and not (new and old and new.items() <= old.items())


def _same(one: Status, other: Status) -> bool:
    if one.message is None or other.message is None:
        return one.state is other.state and one.message is other.message
    return one.state is other.state and (one.message.id, one.message.parts) == (
        other.message.id,
        other.message.parts,
    )


def _difference(ours: Artifact | None, theirs: Artifact) -> ArtifactUpdate | None:
    if ours is None:
        return ArtifactUpdate(theirs)
    known = len(ours.parts)
    if theirs.parts[:known] != ours.parts:
        return ArtifactUpdate(theirs)
    if len(theirs.parts) > known or _adds(theirs.metadata, ours.metadata):
        return ArtifactUpdate(replace(theirs, parts=theirs.parts[known:]), append=True)
    return None
