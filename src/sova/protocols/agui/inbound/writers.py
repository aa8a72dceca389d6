"""One turn of a task as the events of a run."""

from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import SovaError
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, State
from sova.model.task import ArtifactUpdate, Status
from sova.net.sse import data_frame
from sova.protocols.agui import NAME, VERSION
from sova.protocols.agui.inbound.interrupts import interrupt_id
from sova.protocols.agui.wire.events import PART, unpack, write_part
from sova.protocols.agui.wire.input import RunInput
from sova.protocols.chat.caller import error_of, question
from sova.protocols.chat.prose import Prose, Told, text_of

CANCELLED: Object = {"type": "cancelled"}


def _event(kind: str, **fields: object) -> bytes:
    return data_frame(json.encode({"type": kind, **fields}))


class RunWriter:
    """For an AG-UI agent, whose own events pass through."""

    def __init__(self, ask: RunInput, task_id: str, turn: int) -> None:
        self._ids = {"threadId": ask.thread_id, "runId": ask.run_id}
        self._task_id, self._turn = task_id, turn
        self._has_passed_on = False

    def opening(self) -> bytes:
        about = {"metadata": {"sova": {"taskId": self._task_id}}} if self._task_id else {}
        return _event("RUN_STARTED", **self._ids, protocolVersion=VERSION, **about)

    def artifact(self, update: ArtifactUpdate) -> bytes:
        self._has_passed_on = True
        events = filter(None, map(unpack, update.artifact.parts))
        return b"".join(data_frame(json.encode(self._with_our_ids(it))) for it in events)

    def progress(self, message: Message) -> bytes:
        return b""

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        if final := metadata and metadata.get(NAME):
            ids = self._ids if final["type"] == "RUN_FINISHED" else {}
            return data_frame(json.encode({**self._with_our_ids(final), **ids}))
        # What the agent has opened cannot be closed for it, and the specification then wants RUN_ERROR.
        if status.state is State.CANCELED and not self._has_passed_on:
            return self.finished(CANCELLED)
        raise error_of(status, metadata, self._task_id)

    def finished(self, outcome: Object) -> bytes:
        return _event("RUN_FINISHED", **self._ids, outcome=outcome)

    def error(self, error: SovaError) -> bytes:
        return _event("RUN_ERROR", message=str(error), code=error.reason)

    def _with_our_ids(self, event: Object) -> Object:
        outcome = event.get("outcome")
        if type(outcome) is not dict:
            return event
        if event["type"] == "RUN_FINISHED" and outcome["type"] == "interrupt":
            outcome = {**outcome, "interrupts": [{**it, "id": self._ours(it["id"])} for it in outcome["interrupts"]]}
        elif type(outcome.get("interruptIds")) is list:
            outcome = {**outcome, "interruptIds": list(map(self._ours, outcome["interruptIds"]))}
        return {**event, "outcome": {key: value for key, value in outcome.items() if value is not None}}

    def _ours(self, own: str | None = None) -> str:
        return interrupt_id(self._task_id, self._turn, own)


class PartWriter(RunWriter):
    """For any other agent. Each artifact is a message, and what is not text is also a custom event."""

    def __init__(self, ask: RunInput, task_id: str, turn: int, mark: str) -> None:
        """The id of each message starts with `mark`."""
        super().__init__(ask, task_id, turn)
        self._mark, self._told = mark, Told()
        self._open: dict[str | None, tuple[str, Prose]] = {}
        """By the artifact's id."""

    def artifact(self, update: ArtifactUpdate) -> bytes:
        key = update.artifact.id
        return self._say(key, *self._told.news(update)) + (self._close(key) if update.last_chunk else b"")

    def progress(self, message: Message) -> bytes:
        key, content = f"{self._task_id}:{self._turn}:progress", {"text": text_of(message.parts)}
        return _event("ACTIVITY_SNAPSHOT", messageId=key, activityType="sova.progress", content=content)

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        if status.state in (State.FAILED, State.REJECTED):
            raise error_of(status, metadata, self._task_id)
        outcome = CANCELLED if status.state is State.CANCELED else {"type": "success"}
        parts = status.message.parts if status.message and outcome is not CANCELLED else []
        if status.state in PAUSED:
            asked = {"id": self._ours(), "reason": status.state.replace("-", "_"), "message": question(status)}
            outcome = {"type": "interrupt", "interrupts": [asked]}
        written = [*map(self._close, list(self._open)), self._say(None, parts, status), self._close(None)]
        return b"".join((*written, self.finished(outcome)))

    def _say(self, key: str | None, parts: list[Part], source: object) -> bytes:
        if not parts:
            return b""
        written = []
        if key not in self._open:
            self._open[key] = self._mark + new_id(), Prose()
            written.append(_event("TEXT_MESSAGE_START", messageId=self._open[key][0], role="assistant"))
        message_id, prose = self._open[key]
        if text := prose.add(parts, source):
            written.append(_event("TEXT_MESSAGE_CONTENT", messageId=message_id, delta=text))
        written += (_event("CUSTOM", name=PART, value=write_part(it)) for it in parts if it.text is None)
        return b"".join(written)

    def _close(self, key: str | None) -> bytes:
        return _event("TEXT_MESSAGE_END", messageId=self._open.pop(key)[0]) if key in self._open else b""
