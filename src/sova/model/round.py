"""One turn of a task, as a whole: what the caller said, and what came of it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, takewhile, zip_longest

from sova.model.content import Artifact, Part, Request, Value
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Entry, Event, Note, Status, StatusUpdate, Task, Turn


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
    turns: list[list[Event]] = []
    for event in _events(log):
        if type(event) is Turn:
            turns.append([event])
        elif type(event) is StatusUpdate and event.fault is not None:
            turns.pop()  # What follows is news of the turn before.
        elif turns:
            turns[-1].append(event)
    return list(map(_round, turns))


def read_round(entries: Sequence[Entry]) -> Round:
    """`entries` start with a Turn, and are read up to the next."""
    events = _events(entries)
    return _round([next(events), *takewhile(lambda it: type(it) is not Turn, events)])


def _events(entries: Sequence[Entry]) -> Iterator[Event]:
    """Without the status that Sova itself puts before a follow-up, which would hide the question."""
    for entry, following in zip_longest(entries, entries[1:]):
        if following is None or type(following.event) is not Turn or type(entry.event) is not StatusUpdate:
            yield entry.event


def _round(events: Sequence[Event]) -> Round:
    turn = events[0]
    assert type(turn) is Turn
    task, memo = Task(Status(State.WORKING)), None
    for event in events[1:]:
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
