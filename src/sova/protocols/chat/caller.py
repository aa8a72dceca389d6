"""A caller that waits on its connection for one turn: how it is told of the turn, and of a failure."""

from collections.abc import AsyncIterator
from typing import Protocol

from sova.exchange.run import Run
from sova.exchange.ticket import Feed
from sova.model.content import Message
from sova.model.errors import AgentError, AgentFault, CallerFault, SovaError
from sova.model.json import Object
from sova.model.lifecycle import SETTLED, State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate
from sova.net.asgi import Headers, Last
from sova.protocols.chat.prose import text_of
from sova.protocols.site import explained
from sova.telemetry import Access

UNSUCCESSFUL = frozenset({State.FAILED, State.REJECTED, State.CANCELED})


class TaskRejected(CallerFault, reason="TASK_REJECTED"):
    """The agent rejected the task, in a protocol that has no such state."""


class TaskCanceled(CallerFault, reason="TASK_CANCELED"):
    """The task was canceled, in a protocol that has no such state."""


class TaskQueued(CallerFault, reason="TASK_QUEUED"):
    """The task waits in a mailbox, in a protocol that can give only a result. Do not send it again."""


def error_of(status: Status, metadata: Object | None, task_id: str) -> SovaError:
    """For a task that ended with no success, or waits for an agent that is away."""
    ours = metadata.get("sova") if metadata else None
    named = SovaError.named(str(ours.get("reason"))) if type(ours) is dict else AgentError
    failed = named if issubclass(named, AgentFault) else AgentError
    kind = {State.REJECTED: TaskRejected, State.CANCELED: TaskCanceled}.get(status.state, failed)
    kind = kind if status.state in SETTLED else TaskQueued
    said = text_of(status.message.parts) if status.message else ""
    return kind(said or f"Task {task_id} ended as {status.state}.", task_id=task_id)


def question(status: Status) -> str:
    said = text_of(status.message.parts) if status.message else ""
    return said or f"The agent needs {'authorization' if status.state is State.AUTH_REQUIRED else 'more input'}."


def id_headers(run: Run) -> Headers:
    """A context id that a caller chose may not fit a header, and that caller knows it already."""
    task, context = (b"sova-task-id", run.record.id.encode()), run.record.context_id
    return [task, (b"sova-context-id", context.strip().encode())] if context.isascii() else [task]


class Writer(Protocol):
    """Gives the server-sent events for one turn."""

    def opening(self) -> bytes: ...

    def artifact(self, update: ArtifactUpdate) -> bytes: ...

    def progress(self, message: Message) -> bytes: ...

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        """May raise the error that the turn ends in."""

    def error(self, error: SovaError) -> bytes: ...


async def frames(feed: Feed, writer: Writer, access: Access) -> AsyncIterator[bytes]:
    """They end with the writer's ending or its error, whatever happens. An empty one is a heartbeat."""
    run, written = feed.run, [writer.opening()]
    try:
        async for batch in feed:
            for _, update, last in batch:
                if type(update) is ArtifactUpdate:
                    written.append(writer.artifact(update))
                elif type(update) is Message:
                    written.append(writer.ending(Status(run.record.state, update), None))
                elif type(update) is StatusUpdate:
                    written.append(_moved(update, writer, run, last=last))
            if (data := b"".join(written)) or not batch:
                written = []
                yield Last(data) if feed.ended else data
    except Exception as failure:  # noqa: BLE001 - the request ends here
        yield b"".join((*written, writer.error(explained(failure, access))))


def _moved(update: StatusUpdate, writer: Writer, run: Run, *, last: bool) -> bytes:
    status = Status(update.status.state, update.reply) if update.reply else update.status
    if update.fault is not None:
        raise SovaError.named(update.fault.reason)(update.fault.text, task_id=run.record.id)
    if last:
        return writer.ending(status, update.metadata)
    return writer.progress(status.message) if status.message else b""
