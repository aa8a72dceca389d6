"""Agents and tasks as AConP's descriptors, runs, outputs, threads and events. No I/O."""

from collections.abc import Collection, Sequence
from datetime import datetime

from msgspec.structs import replace

from sova import formats
from sova.model import errors, json
from sova.model.content import Message, Part
from sova.model.description import Description, Skill
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, SETTLED, State
from sova.model.round import joined
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task
from sova.protocols import talk
from sova.protocols.aconp import CANCELED, NAME
from sova.protocols.aconp.values import SKILL, Form, settings_in
from sova.protocols.chat.caller import UNSUCCESSFUL, TaskCanceled, error_of, question
from sova.protocols.chat.prose import Told
from sova.protocols.runs.view import created_at, is_uuid, outputs, status_code

SMALL_VALUES = 4096
"""Characters. Each `values` event repeats all before it, so larger ones are sent only once they have grown a tenth."""

_ANSWER = talk.ANSWER | {"properties": talk.ANSWER["properties"] | {"state": {"type": "string"}}}
_INTERRUPTS: list[Object] = [
    {"interrupt_type": it.value, "interrupt_payload": _ANSWER, "resume_payload": talk.FIELDS} for it in sorted(PAUSED)
]
_OPEN: Object = {"interrupt_payload": {"type": "object"}, "resume_payload": {"type": "object"}}
_UPDATE = {"type": "object", "properties": {"output": _ANSWER, "progress": _ANSWER}}
_CAPABILITIES = {"threads": True, "interrupts": True, "callbacks": True, "streaming": {"values": True, "custom": True}}
_THREAD_STATUSES = {"interrupted": "interrupted", "error": "error", "timeout": "error"}
_NEWLINES = [(it.encode(), rb"\u%04x" % ord(it)) for it in "\x85\u2028\u2029"]
"""The SDK ends a line of a stream at each of these."""


def write_descriptor(about: Description) -> Object:
    form, takes = Form.of(about), talk.FIELDS
    if len(about.skills) > 1 and (named := [it.id for it in about.skills if it.input_schema]):
        calling = {"skill": {"type": "string", "enum": named}, "arguments": {"type": "object"}}
        takes = takes | {"properties": takes["properties"] | calling}
    skill = Skill(SKILL, input_schema=form.takes or takes, output_schema=form.gives or _ANSWER)
    descriptor = formats.named(NAME).write(replace(about, skills=[skill]))
    interrupts = [it | _OPEN for it in _INTERRUPTS] if form.native else _INTERRUPTS
    descriptor["specs"] |= {"capabilities": _CAPABILITIES, "custom_streaming_update": _UPDATE, "interrupts": interrupts}
    return descriptor


def run_status(task: Task, status: Status) -> str:
    if status.state in UNSUCCESSFUL:
        is_late = isinstance(error_of(status, task.metadata, task.id), errors.DeadlineExceeded)
        return "timeout" if is_late else "error"
    return "success" if status.state is State.COMPLETED else "interrupted" if status.state in PAUSED else "pending"


def write_run(task: Task, status: Status, agent_id: str) -> Object:
    """Its `creation` leaves the input out, which may be large and which the caller has."""
    created = created_at(task.id)
    run = {
        "run_id": task.id,
        "agent_id": agent_id,
        "created_at": created,
        "updated_at": task.status.timestamp or created,
        "status": run_status(task, status),
        "creation": {"agent_id": agent_id, **settings_in(task.history[0])},
    }
    return run | {"thread_id": task.context_id} if is_uuid(task.context_id) else run


def write_values(task: Task, status: Status, form: Form) -> Object:
    """`values`, and `messages` for the text that the agent's own values have no place for."""
    parts = [part for it in outputs(task, status) for part in it]
    if (own := form.own(parts)) is None:
        return {"values": talk.answer(status.state, parts, task)}
    said = [{"role": "assistant", "content": it.text} for it in parts if it.text]
    return {"values": own, "messages": said} if said else {"values": own}


def write_output(task: Task, status: Status, form: Form) -> Object:
    """Of a run that has settled."""
    if status.state in UNSUCCESSFUL:
        return write_error(error_of(status, task.metadata, task.id), task.id)
    if status.state is State.COMPLETED:
        return {"type": "result", **write_values(task, status, form)}
    asked = status.message.parts if status.message and status.message.parts else [Part(question(status))]
    if form.native and len(asked) == 1 and type(asked[0].data) is dict:
        return {"type": "interrupt", "interrupt": asked[0].data}
    return {"type": "interrupt", "interrupt": {"interrupt_type": status.state} | talk.answer(status.state, asked, task)}


def write_error(error: SovaError, run_id: str) -> Object:
    code = CANCELED if isinstance(error, TaskCanceled) else status_code(error)
    return {"type": "error", "run_id": run_id, "errcode": code, "description": str(error)}


def write_thread(thread_id: str, tasks: Sequence[Task], values: Object, now: datetime) -> Object:
    """`tasks` are oldest first, and `values` are those of the last."""
    thread = {"thread_id": thread_id, "created_at": now, "updated_at": now, "metadata": {}, "status": "idle"}
    if not tasks:
        return thread
    last = tasks[-1]
    is_busy = any(it.status.state not in SETTLED for it in tasks)
    status = "busy" if is_busy else _THREAD_STATUSES.get(run_status(last, last.status), "idle")
    times = {"created_at": created_at(tasks[0].id), "updated_at": last.status.timestamp}
    return thread | times | values | {"status": status}


class Stream:
    """The server-sent events of a run, until it settles. In any mode the last one holds its whole output."""

    def __init__(self, task: Task, form: Form, modes: Collection[str]) -> None:
        """`task` is its own to change."""
        self._task, self._form, self._modes = task, form, modes
        self._told = Told()
        self._count = self._size = self._size_sent = 0
        for artifact in task.artifacts.values():
            self._told.news(ArtifactUpdate(artifact))

    def opening(self) -> bytes:
        """It names the run at once."""
        return self._values() if "values" in self._modes else self._custom({})

    def artifact(self, update: ArtifactUpdate) -> bytes:
        self._task.apply(update)
        parts, _ = self._told.news(update)
        self._size += sum(len(it.text or it.raw or json.encode(it)) for it in parts)
        data = self._custom({"output": self._talk(joined(parts))}) if parts and "custom" in self._modes else b""
        is_due = self._size <= SMALL_VALUES or self._size * 10 >= self._size_sent * 11
        return data + self._values() if parts and is_due and "values" in self._modes else data

    def progress(self, message: Message) -> bytes:
        return self._custom({"progress": self._talk(message.parts)}) if "custom" in self._modes else b""

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        task = self._task
        if status.state not in SETTLED:
            error = write_error(error_of(status, metadata, task.id), task.id)
            return self._frame(error, "pending")
        task.apply(StatusUpdate(status, metadata=metadata))
        output = write_output(task, status, self._form)
        return self._frame(output | {"type": "values"} if "values" in output else output, run_status(task, status))

    def error(self, error: SovaError) -> bytes:
        return self._frame(write_error(error, self._task.id), "error")

    def _talk(self, parts: Sequence[Part]) -> Object:
        return talk.answer(State.WORKING, parts, self._task)

    def _values(self) -> bytes:
        task, self._size_sent = self._task, self._size
        is_bare = self._form.gives is not None and not task.artifacts
        values: Object = {"values": {}} if is_bare else write_values(task, Status(State.WORKING), self._form)
        return self._frame({"type": "values", **values}, "pending")

    def _custom(self, update: Object) -> bytes:
        return self._frame({"type": "custom", "update": update}, "pending")

    def _frame(self, event: Object, status: str) -> bytes:
        data = json.encode(event | {"run_id": self._task.id, "status": status})
        if not data.isascii():
            for character, escape in _NEWLINES:
                data = data.replace(character, escape)
        self._count += 1
        return b"id: %d\nevent: agent_event\ndata: %b\n\n" % (self._count, data)
