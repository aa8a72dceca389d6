"""One run's events as a task's updates. No I/O."""

from collections.abc import Callable
from typing import Any

from sova.directory.endpoint import Report
from sova.directory.veil import scrubbed
from sova.model.content import Part
from sova.model.errors import OutcomeUnknown
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Note, StatusUpdate
from sova.protocols.agui import NAME
from sova.protocols.agui.outbound.memory import memo_of
from sova.protocols.agui.wire import events
from sova.protocols.agui.wire.events import Cancelled, Event, Interrupted
from sova.protocols.agui.wire.input import as_part
from sova.protocols.agui.wire.thread import TEXT, Thread
from sova.protocols.chat.stream import Chunks, status


class Reading:
    """For a caller that speaks AG-UI too, and is given the events themselves."""

    def __init__(self, run_id: str, task_id: str, discreet: Callable[[str], str]) -> None:
        self.over = False
        """The run that was asked for has ended. One that ends under another id may be a replay of an earlier one."""
        self.final: Object | None = None
        self._run_id, self._task_id, self._discreet = run_id, task_id, discreet
        self._carried = Chunks(run_id)

    def take(self, given: Object) -> None:
        if str(given.get("type")).endswith("_ERROR"):
            hidden = scrubbed(given, self._discreet)
            given = hidden if type(hidden) is dict else {"type": given["type"], "message": hidden}
        event, fields = events.read_event(given)
        if event.type == "RUN_STARTED":
            self.final, self.over = None, False
        elif event.type == "RUN_ERROR":
            self.final, self.over = {**fields, "message": event.message or "The run failed."}, True
        elif self.final is None and event.type == "RUN_FINISHED":
            self.final, self.over = fields, event.run_id == self._run_id
        elif self.final is None:
            self._take(event, fields)

    def _take(self, event: Event, fields: Object) -> None:
        self._carried.waiting.append(events.pack(fields))

    def reports(self, *, last: bool = False) -> list[Report]:
        return [*self._carried.take(last=last)]

    def ending(self) -> list[Report]:
        if self.final is None:
            raise OutcomeUnknown("the agent's stream stopped before RUN_FINISHED or RUN_ERROR")
        final = {key: value for key, value in self.final.items() if key not in ("threadId", "runId", "rawEvent")}
        update, interrupts = _ending(final)
        memo = self._conclude(final, update) | ({"interrupts": interrupts, "task": self._task_id} if interrupts else {})
        return [*self.reports(last=True), *([Note(memo=memo)] if memo else ()), update]

    def _conclude(self, final: Object, update: StatusUpdate) -> Object:
        """Completes the update. Returns what the next run needs."""
        update.metadata = {NAME: final}
        return {}


class Translating(Reading):
    """For any other caller, whose thread Sova keeps."""

    def __init__(self, run_id: str, task_id: str, discreet: Callable[[str], str], thread: Thread) -> None:
        super().__init__(run_id, task_id, discreet)
        self._thread, self._known, self._state = thread, set(thread.messages), thread.state
        self._texts: dict[str, tuple[Chunks, list[str]]] = {}
        """By message id, with all that has been said in it."""
        self._open: dict[str, Chunks] = {}
        self._unreported: dict[str, Chunks] = {}
        self._reports: list[Report] = []
        self._count = 0

    def _take(self, event: Event, fields: Object) -> None:
        self._thread.take(event, fields)
        if event.type == "TEXT_MESSAGE_END":
            if chunks := self._open.pop(event.message_id, None):
                self._reports += chunks.take(last=True)
        elif event.type.startswith(TEXT):
            message = self._thread.messages.get(event.message_id)
            if event.delta and message and message["role"] == "assistant":
                self._say(event.message_id, str(event.delta))
        elif event.type == "CUSTOM":
            value = fields.get("value")
            part = events.read_part(value) if event.name == events.PART else None
            self._give(event.name, part or Part(data={"name": event.name, "value": value}))
        elif event.type == "STEP_STARTED":
            self._reports.append(status(State.WORKING, Part(event.step_name)))

    def _say(self, message_id: str, text: str) -> None:
        if message_id not in self._texts:
            self._texts[message_id] = self._artifact(""), []
        chunks, said = self._texts[message_id]
        self._open[message_id] = self._unreported[message_id] = chunks
        chunks.waiting.append(Part(text))
        said.append(text)

    def _give(self, name: str, part: Part) -> None:
        chunks = self._artifact(name)
        chunks.waiting.append(part)
        self._reports = self.reports()  # Text that came first goes first.
        self._reports += chunks.take(last=True)

    def _artifact(self, name: str) -> Chunks:
        self._count += 1
        return Chunks(f"{self._run_id}-{self._count}", name)

    def reports(self, *, last: bool = False) -> list[Report]:
        reports, self._reports = self._reports, []
        for chunks in (self._open if last else self._unreported).values():
            reports += chunks.take(last=last)
        self._unreported = {}
        return reports

    def _conclude(self, final: Object, update: StatusUpdate) -> Object:
        thread = self._thread
        thread.settle()
        thread.check_state()
        if thread.restated and not self._texts:  # Some agents stream no text, and only restate the thread.
            for key, message in thread.messages.items():
                if key not in self._known and message["role"] == "assistant" and message.get("content"):
                    self._say(key, str(message["content"]))
        state: dict[str, Any] = {"state": thread.state} if thread.state != self._state else {}
        if "result" in final:
            self._give("result", as_part(final["result"]))
        if update.status.state is State.COMPLETED and (calls := self._pending_calls(final)):
            self._give("tool_calls", Part(data={"tool_calls": calls}))
        if state and not self._count:
            self._give("state", Part(data=thread.state))
        about = {key: final[key] for key in ("usage", "code") if key in final} | state
        update.metadata = {NAME: about} if about else None
        return memo_of(thread, {key: (chunks.id, "".join(said)) for key, (chunks, said) in self._texts.items()})

    def _pending_calls(self, final: Object) -> list[Object]:
        named = set((final.get("outcome") or {}).get("pendingToolCallIds") or ())
        answered = {it.get("toolCallId") for it in self._thread.messages.values() if type(it.get("toolCallId")) is str}
        return [call for key, call in self._thread.calls.items() if (key in named if named else key not in answered)]


def _ending(final: Object) -> tuple[StatusUpdate, list[Object]]:
    """With the interrupts that are open."""
    if final["type"] == "RUN_ERROR":
        return status(State.FAILED, Part(final["message"])), []
    outcome = events.read_outcome(final)
    if not isinstance(outcome, Interrupted):
        return status(State.CANCELED if isinstance(outcome, Cancelled) else State.COMPLETED), []
    asked, given = outcome.interrupts, list(map(events.without_nulls, final["outcome"]["interrupts"]))
    final["outcome"] = {**final["outcome"], "interrupts": given}
    parts = [Part("\n\n".join(it.message or it.reason or "The agent needs more input." for it in asked))]
    if len(asked) > 1 or asked[0].response_schema or "toolCallId" in given[0]:
        parts.append(Part(data={"interrupts": given}))
    return status(State.INPUT_REQUIRED, *parts), given
