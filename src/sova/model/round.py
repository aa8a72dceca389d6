"""One turn of a task, as a whole: what the caller said, and what came of it."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from sova.model.content import Artifact, Part, Request, Value
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Entry, Note, Status, StatusUpdate, Task, Turn


class Round(Value):
    request: Request
    status: Status
    artifacts: list[Artifact]
    """Only what this turn added, with runs of plain text chunks joined."""
    memo: Object | None = None
    """The last that the endpoint left in this turn."""

    @property
    def parts(self) -> list[Part]:
        """All that the agent answered: its artifacts, then its last word, question or reason for failing."""
        said = self.status.message.parts if self.status.message else []
        return [*(part for artifact in self.artifacts for part in artifact.parts), *said]


def rounds(log: Sequence[Entry]) -> list[Round]:
    """Oldest first, without follow-ups that never reached the agent."""
    starts = [at for at, entry in enumerate(log) if type(entry.event) is Turn]
    turns = (log[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True))
    return [read_round(it) for it in turns if not any(map(_is_fault, it[1:3]))]


def read_round(entries: Sequence[Entry]) -> Round:
    """`entries` start with a Turn, and are read up to the next."""
    turn = entries[0].event
    assert type(turn) is Turn
    task, memo = Task(Status(State.WORKING)), None
    for entry in entries[1:]:
        event = entry.event
        if type(event) is Turn:
            break
        if type(event) is Note:
            memo = memo if event.memo is None else event.memo
        elif type(event) is StatusUpdate:
            task.status = Status(event.status.state, event.reply) if event.reply else event.status
        else:
            task.apply(event)
    for artifact in task.artifacts.values():
        artifact.parts = joined(artifact.parts) if len(artifact.parts) > 1 else artifact.parts
    return Round(turn.request, task.status, list(task.artifacts.values()), memo)


def joined(parts: Iterable[Part]) -> list[Part]:
    """Neighbouring text parts become one, with nothing between them, unless one has more than text in it."""
    result: list[Part] = []
    for media_type, run in groupby(parts, _plain_text_type):
        if media_type is None:
            result += run
        else:
            result.append(Part("".join(it.text or "" for it in run), media_type=media_type))
    return result


def _plain_text_type(part: Part) -> str | None:
    return None if part.text is None or part.metadata or part.unknown or part.filename else part.media_type


def _is_fault(entry: Entry) -> bool:
    return type(entry.event) is StatusUpdate and entry.event.fault is not None
