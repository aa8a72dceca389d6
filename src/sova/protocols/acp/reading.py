"""An ACP agent's runs and events as reports. No I/O.

Each output message is an artifact, numbered as in the run's `output`, so that a snapshot continues a stream.
"""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

from sova.directory.endpoint import Report
from sova.model.content import Artifact, Message, Part, Role
from sova.model.errors import AgentError, InvalidAgentResponse
from sova.model.json import Object
from sova.model.lifecycle import SETTLED, State
from sova.model.task import MAX_TASK_EVENTS, ArtifactUpdate, Status, StatusUpdate, Task
from sova.protocols.acp.parts import read_part
from sova.protocols.chat.content import shaped
from sova.protocols.chat.stream import status

_STATES = {
    "created": State.SUBMITTED,
    "in-progress": State.WORKING,
    "cancelling": State.WORKING,
    "awaiting": State.INPUT_REQUIRED,
    "completed": State.COMPLETED,
    "failed": State.FAILED,
    "cancelled": State.CANCELED,
}


class _Message(Struct):
    parts: list[Object]


class _Error(Struct):
    message: str = ""


class Run(Struct):
    run_id: str
    status: str
    session_id: str | None = None
    output: list[_Message] = []
    await_request: Object | None = None
    error: _Error | None = None


class Event(Struct):
    type: str
    run: Run | None = None
    message: _Message | None = None
    part: Object | None = None
    generic: Any = None
    error: _Error | None = None


def read_run(run: Run, discreet: Callable[[str], str]) -> Task:
    artifacts = (Artifact(_artifact_id(at), _parts(it.parts)) for at, it in enumerate(run.output) if it.parts)
    return Task(_status(run, discreet), run.run_id, run.session_id or "", {it.id: it for it in artifacts})


def _status(run: Run, discreet: Callable[[str], str]) -> Status:
    if (state := _STATES.get(run.status)) is None or not run.run_id:
        raise InvalidAgentResponse("the agent's run has no id, or a status that ACP does not have")
    parts = []
    if state is State.FAILED:
        parts = [Part(discreet(run.error.message if run.error else "") or "The agent's run failed.")]
    elif state is State.INPUT_REQUIRED and (asked := run.await_request):
        if asked.get("type") == "message":
            parts = _parts(shaped(asked.get("message"), _Message, "the agent's question", InvalidAgentResponse).parts)
        else:
            parts = [Part(data=asked)]
    return Status(state, Message(role=Role.AGENT, parts=parts) if parts else None)


def _parts(given: list[Object]) -> list[Part]:
    return [read_part(it, InvalidAgentResponse) for it in given]


def _artifact_id(at: int) -> str:
    return f"output-{at + 1}"


class Reading:
    """One turn's stream. A server may tell a part alone, in its message or only in the run, and it counts once."""

    def __init__(self, run_id: str, discreet: Callable[[str], str]) -> None:
        self.run_id, self.over, self._discreet = run_id, False, discreet
        self._counts: list[int] | None = None
        """Of the parts that have been reported, for each message. None until the run has been seen."""
        self._is_open = False
        self._state = State.SUBMITTED
        self._reports: list[Report] = []

    @property
    def has_begun(self) -> bool:
        return self._counts is not None

    def reports(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports

    def take(self, event: Event) -> None:
        counts = self._counts
        if self.over:
            return
        if event.type == "error":
            raise AgentError(self._discreet(event.error.message if event.error else "") or "the agent's stream failed")
        if event.run is not None:
            self._take_run(event.run)
        elif counts is None:
            return  # The run, when it comes, will hold all the output.
        elif event.type == "generic":
            self._reports.append(status(State.WORKING, Part(data=event.generic)))
        elif event.type == "message.created":
            self._is_open = False
            self._open(counts)
        elif event.type == "message.part" and event.part is not None:
            self._open(counts)
            self._add(counts, len(counts) - 1, [event.part])
        elif event.type == "message.completed" and event.message is not None:
            self._open(counts)
            self._add(counts, len(counts) - 1, event.message.parts[counts[-1] :], last=True)
            self._is_open = False

    def check(self, run: Run) -> None:
        """For a run that was looked up. While it works it may be ahead of the stream, so its output is left to that."""
        if _STATES.get(run.status) in SETTLED or not (self.has_begun or run.output):
            self._take_run(run)

    def _take_run(self, run: Run) -> None:
        now, counts = _status(run, self._discreet), self._counts
        if self.run_id not in ("", run.run_id):
            raise InvalidAgentResponse("the agent answered about a different run")
        self.run_id, self.over = run.run_id, now.state in SETTLED
        sizes = [len(it.parts) for it in run.output]
        if counts is None:
            self._reports.append(read_run(run, self._discreet))
            self._counts, self._is_open = sizes, bool(sizes)  # The SDK goes on with a message across a question.
        elif self.over and sizes != counts and sizes:
            self._reports.append(read_run(run, self._discreet))
        elif now.state is not self._state:
            self._reports.append(StatusUpdate(now))
        self._state = now.state

    def _open(self, counts: list[int]) -> None:
        if len(counts) > MAX_TASK_EVENTS:
            raise InvalidAgentResponse(f"the agent sent more than {MAX_TASK_EVENTS:,} messages for one run")
        if not self._is_open:
            counts.append(0)
            self._is_open = True

    def _add(self, counts: list[int], at: int, given: list[Object], *, last: bool = False) -> None:
        update = self._reports[-1] if self._reports else None
        if type(update) is ArtifactUpdate and update.artifact.id == _artifact_id(at):
            update.artifact.parts += _parts(given)
            update.last_chunk = last
        elif given:
            artifact = Artifact(_artifact_id(at), _parts(given))
            self._reports.append(ArtifactUpdate(artifact, append=counts[at] > 0, last_chunk=last))
        counts[at] += len(given)
