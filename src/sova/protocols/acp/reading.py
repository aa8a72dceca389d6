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
        self.run_id, self._discreet = run_id, discreet
        self.has_begun = self.over = False
        self._told: list[list[Object]] = []
        """The parts that have been reported, for each message."""
        self._is_open = False
        self._state = State.SUBMITTED
        self._reports: list[Report] = []

    def reports(self) -> list[Report]:
        reports, self._reports = self._reports, []
        return reports

    def take(self, event: Event) -> None:
        if self.over:
            return
        if event.type == "error":
            if not self.has_begun:
                raise AgentError(self._discreet(event.error.message if event.error else "") or "its stream failed")
            self.over = True  # It is the stream that has failed. The run will say how it stands.
        elif event.run is not None:
            self._take_run(event.run)
        elif not self.has_begun:
            return  # The run, when it comes, will hold all the output.
        elif event.type == "generic":
            self._reports.append(status(State.WORKING, Part(data=event.generic)))
        elif event.type == "message.created":
            self._is_open = False
            self._message()
        elif event.type == "message.part" and event.part is not None:
            self._add([event.part])
        elif event.type == "message.completed" and event.message is not None:
            self._add(event.message.parts[len(self._message()) :], last=True)
            self._is_open = False

    def check(self, run: Run) -> None:
        """For a run that was looked up. While it works it may be ahead of the stream, so its output is left to that."""
        if _STATES.get(run.status) in SETTLED or not (self.has_begun or run.output):
            self._take_run(run)

    def _take_run(self, run: Run) -> None:
        now, output = _status(run, self._discreet), [it.parts for it in run.output]
        if self.run_id not in ("", run.run_id):
            raise InvalidAgentResponse("the agent answered about a different run")
        self.run_id, self.over = run.run_id, now.state in SETTLED
        if not self.has_begun or (self.over and output and output != self._told):
            self._reports.append(read_run(run, self._discreet))
            self._told, self._is_open = output, bool(output)  # The SDK goes on with a message across a question.
        elif now.state is not self._state:
            self._reports.append(StatusUpdate(now))
        self.has_begun, self._state = True, now.state

    def _message(self) -> list[Object]:
        """The one that is being told."""
        if not self._is_open:
            if len(self._told) >= MAX_TASK_EVENTS:
                raise InvalidAgentResponse(f"the agent sent more than {MAX_TASK_EVENTS:,} messages for one run")
            self._told.append([])
            self._is_open = True
        return self._told[-1]

    def _add(self, given: list[Object], *, last: bool = False) -> None:
        told, key = self._message(), _artifact_id(len(self._told) - 1)
        update = self._reports[-1] if self._reports else None
        if type(update) is ArtifactUpdate and update.artifact.id == key:
            update.artifact.parts += _parts(given)
            update.last_chunk = last
        elif given:
            self._reports.append(ArtifactUpdate(Artifact(key, _parts(given)), append=bool(told), last_chunk=last))
        told += given
