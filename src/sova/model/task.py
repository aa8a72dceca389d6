"""A task, the events that make up its log, and the fold from one to the other."""

from collections.abc import Sequence
from datetime import datetime
from typing import TypeAlias

from msgspec.structs import replace

from sova.model.call import Via, Voucher
from sova.model.content import Artifact, Message, Request, Value
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.trace import Mark

MAX_TASK_BYTES = 64 * 1024 * 1024
"""Room for the largest request, echoed back, twice over."""
MAX_TASK_EVENTS = 250_000
"""More than the tokens of any model's longest answer."""
MEMBER = "sova.member"
"""In the metadata of a role's task or bare message: the agent that has it."""
WAITS_UNTIL = "sova.waitsUntil"
"""In the metadata of an answer that leaves its task waiting for an agent which is away."""


class Status(Value):
    state: State
    message: Message | None = None
    timestamp: datetime | None = None
    unknown: Object | None = None


class Fault(Value):
    reason: str
    text: str


class Turn(Value, tag="turn"):
    """A caller's message, kept whole so that it can still be delivered after a restart."""

    request: Request
    deadline: float
    fingerprint: bytes
    """The same for a retry of this message, and for nothing else."""
    references: Sequence[str] = ()
    """The tasks that it refers to, by the agent's ids."""
    before: Status | None = None
    """For a follow-up, the status that it answers."""
    slice: str = ""
    caller: Voucher | None = None
    via: Via | None = None
    link_above: int | None = None
    host: str = ""
    """The name by which its sender reached Sova, for the links in the answer."""
    mark: Mark | None = None
    """If it is being traced."""

    @property
    def trace(self) -> dict[str, str] | None:
        """The context for what is done for it besides sending it: its span's, or else the caller's own."""
        return self.mark.position.fields() if self.mark else self.request.trace


class Note(Value, tag="note"):
    """What an agent said about its task that fits no update."""

    history: Sequence[Message] = ()
    extensions: Sequence[str] = ()
    """Those that the agent activated."""
    metadata: Object | None = None
    unknown: Object | None = None
    memo: Object | None = None
    """What the endpoint needs in a later turn. No caller sees it."""


class StatusUpdate(Value, tag="status"):
    status: Status
    task_id: str = ""
    context_id: str = ""
    metadata: Object | None = None
    unknown: Object | None = None
    reply: Message | None = None
    """The agent answered the turn with this bare message, and that is what the sender gets."""
    fault: Fault | None = None
    """The turn never started, and the sender gets this error."""


class ArtifactUpdate(Value, tag="artifact"):
    artifact: Artifact
    task_id: str = ""
    context_id: str = ""
    append: bool = False
    last_chunk: bool = False
    metadata: Object | None = None
    unknown: Object | None = None


Event: TypeAlias = Turn | Note | StatusUpdate | ArtifactUpdate


class Entry(Value, array_like=True):
    id: int
    """Rises along a task's log, with a gap at each restart, and is never used twice."""
    event: Event
    at: float = 0.0
    """By Sova's clock. 0 in what was stored before format 0004."""


class Task(Value):
    status: Status
    id: str = ""
    context_id: str = ""
    artifacts: dict[str, Artifact] = {}
    history: list[Message] = []
    metadata: Object | None = None
    unknown: Object | None = None

    def apply(self, event: Event) -> None:
        """Folds one event in. The event itself is left as it is."""
        if type(event) is ArtifactUpdate:
            self._add(event.artifact, append=event.append)
        elif type(event) is StatusUpdate:
            if self.status.message is not None:
                self.history.append(self.status.message)
            if event.reply is not None and event.reply != event.status.message:
                self.history.append(event.reply)
            self.status = event.status
            self.metadata = _merged(self.metadata, event.metadata)
        elif type(event) is Note:
            self.history.extend(event.history)
            self.metadata = _merged(self.metadata, event.metadata)
            self.unknown = _merged(self.unknown, event.unknown)
        elif type(event) is Turn:
            self.history.append(replace(event.request.message, task_id=self.id, context_id=self.context_id))

    def _add(self, chunk: Artifact, *, append: bool) -> None:
        artifact = self.artifacts.get(chunk.id) if append else None
        if artifact is None:
            self.artifacts[chunk.id] = replace(chunk, parts=chunk.parts.copy())
            return
        artifact.parts += chunk.parts
        if chunk.name or chunk.description or chunk.extensions or chunk.metadata or chunk.unknown:
            artifact.name = chunk.name or artifact.name
            artifact.description = chunk.description or artifact.description
            artifact.extensions = chunk.extensions or artifact.extensions
            artifact.metadata = _merged(artifact.metadata, chunk.metadata)
            artifact.unknown = _merged(artifact.unknown, chunk.unknown)

    def view(self, *, history_length: int | None = None, artifacts: bool = True) -> "Task":
        """A shallow copy with less in it."""
        if history_length is None and artifacts:
            return self
        start = 0 if history_length is None else max(0, len(self.history) - history_length)
        return replace(self, history=self.history[start:], artifacts=self.artifacts if artifacts else {})


Update: TypeAlias = Task | Message | StatusUpdate | ArtifactUpdate
"""One item of a stream, from an agent or to a caller."""


def _merged(old: Object | None, new: Object | None) -> Object | None:
    return {**old, **new} if old and new else new or old
