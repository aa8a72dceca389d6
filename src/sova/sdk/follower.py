"""Folds a task's updates, and tells what each brings that is new. No I/O."""

from collections.abc import Iterator
from typing import NamedTuple

from sova.model.content import Message, Part
from sova.model.lifecycle import State
from sova.model.task import Status, StatusUpdate, Task, Update


class Output(NamedTuple):
    """A piece of the result."""

    parts: list[Part]
    continued: bool = False
    """It goes on from the last piece of its artifact."""


class Follower:
    def __init__(self) -> None:
        self.task: Task | None = None
        self.reply: Message | None = None
        self._told: dict[str, int] = {}
        """How many parts of each artifact. After a crash the task may have fewer, and they come again."""

    def news(self, update: Update) -> list[Output | Status]:
        """Only a status that says something is news."""
        if isinstance(update, Message):
            self.reply = update
            return [Output(update.parts)]
        if isinstance(update, Task):  # A follow-up and a resumed stream may both start with one.
            earlier, self.task = self.task, update
            news = [it for name in update.artifacts for it in self._untold(update, name)]
            return news if earlier and earlier.status == update.status else [*news, *_said(update)]
        if self.task is None:
            return []
        self.task.apply(update)
        if isinstance(update, StatusUpdate):
            return _said(self.task)
        if not update.append:
            self._told.pop(update.artifact.id, None)
        return list(self._untold(self.task, update.artifact.id))

    def _untold(self, task: Task, artifact_id: str) -> Iterator[Output | Status]:
        parts, told = task.artifacts[artifact_id].parts, self._told.get(artifact_id, 0)
        if len(parts) > told:
            self._told[artifact_id] = len(parts)
            yield Output(parts[told:], continued=told > 0)


def output_of(task: Task) -> list[list[Part]]:
    """By artifact."""
    last_word = _result_in_status(task)
    return [last_word.parts] if last_word else [it.parts for it in task.artifacts.values()]


def _said(task: Task) -> list[Output | Status]:
    last_word = _result_in_status(task)
    return [Output(last_word.parts)] if last_word else [task.status] if task.status.message else []


def _result_in_status(task: Task) -> Message | None:
    """An agent that makes no artifact gives its result as its last word."""
    return task.status.message if task.status.state is State.COMPLETED and not task.artifacts else None
