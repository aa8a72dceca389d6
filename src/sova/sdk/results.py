"""What `sova.Client` and `sova.AsyncClient` return and raise."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from msgspec import Struct

from sova.model.content import Message, Part
from sova.model.errors import SovaError
from sova.model.lifecycle import FINAL, PAUSED, State
from sova.model.task import Task
from sova.protocols.python.values import Content, File, chunks_by_file, text_of
from sova.sdk.follower import output_of


class Result(Content):
    """A task as it stood. Its `text`, `data`, `files` and `parts` are all that it has put out, in any turn."""

    def __init__(self, agent: str, task: Task, reply: Message | None = None) -> None:
        self.agent = agent
        """Empty if the task was reached by its id, and its agent has been removed."""
        self.task = task
        """With its artifacts, history and metadata."""
        self.id, self.context, self.state = task.id, task.context_id, task.status.state
        self._output = [reply.parts] if reply else output_of(task)

    @property
    def parts(self) -> list[Part]:
        return [part for artifact in self._output for part in artifact]

    @property
    def text(self) -> str:
        """Chunks are joined with nothing, and artifacts with a line break."""
        return "\n".join(filter(None, (text_of(it, "") for it in self._output)))

    @property
    def files(self) -> list[File]:
        return [File.of(chunks) for artifact in self._output for chunks in chunks_by_file(artifact)]

    @property
    def status(self) -> str:
        """The agent's last word on the task: its progress, its question, or why it failed."""
        return text_of(self.task.status.message.parts) if self.task.status.message else ""

    @property
    def question(self) -> str | None:
        """None unless the task waits for an answer."""
        return self.status if self.state in PAUSED else None

    def checked(self) -> "Result":
        """Raises TaskFailed if the task has ended in any way but completed."""
        if self.state in FINAL and self.state is not State.COMPLETED:
            raise TaskFailed(self)
        return self

    def __repr__(self) -> str:
        return f"<Result {self.id or 'message'} {self.state}: {(self.question or self.text or self.status)[:80]!r}>"


@dataclass(frozen=True, slots=True)
class Chunk(Content):
    """A piece of a result, or else a word of progress."""

    _parts: list[Part]
    _text: str = ""
    progress: str = ""

    @property
    def parts(self) -> list[Part]:
        return self._parts

    @property
    def text(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"Chunk(progress={self.progress!r})" if self.progress else f"Chunk({self.text!r})"


class Found(Struct, frozen=True):
    """An agent that `find` gives."""

    name: str
    score: float
    title: str
    description: str
    skills: list[str]
    url: str
    callable: bool
    availability: str
    explanation: str
    facts: dict[str, Any]
    weak: bool = False
    """It has too little in common with the need for `need=` to choose it."""


class TaskSummary(Struct, frozen=True):
    """A task as `tasks` lists it, without its messages and results."""

    id: str
    agent: str
    owner: str
    state: State
    context: str
    updated: datetime | None


class TaskFailed(SovaError):
    """The task failed, was rejected or was canceled. `result` tells which, and holds what it had put out.

    `reason` is Sova's, such as OUTCOME_UNKNOWN, if Sova ended the task, and otherwise TASK_FAILED.
    """

    reason = "TASK_FAILED"

    def __init__(self, result: Result) -> None:
        named = result.id in result.status  # Sova's own word on a task says all this already.
        told = f"task {result.id} is {result.state}" + (f": {result.status}" if result.status else "")
        super().__init__(result.status if named else told, task_id=result.id)
        self.result = result
        match result.task.metadata:
            case {"sova": {"reason": str(reason)}}:
                self.reason = reason  # type: ignore[misc]

    def __reduce__(self) -> tuple[type, tuple[Result]]:
        return type(self), (self.result,)


class TaskTimeout(SovaError, TimeoutError):
    """The wait is over, and the task goes on. `task_id` is empty if Sova had not named it yet."""

    reason = "WAIT_TIMED_OUT"
