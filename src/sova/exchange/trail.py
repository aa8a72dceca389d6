"""The spans of a turn that is being traced: one from its message to its pause or end, and where that time went."""

import time
from collections.abc import Sequence
from itertools import takewhile
from typing import Self

from sova.directory.agent import Agent
from sova.directory.definition import callable_interfaces
from sova.directory.settings import DEFAULT_PROTOCOL
from sova.model.errors import SovaError
from sova.model.lifecycle import SETTLED, Delivery, State
from sova.model.task import Entry, Event, StatusUpdate, Task, Turn
from sova.model.trace import Mark
from sova.store.records import TaskRecord
from sova.telemetry.spans import BRIEF, Span
from sova.telemetry.tracer import Tracer

MAX_SPANS = 100
"""Of each sort for one turn, which may stream or be retried for hours."""


class Trail:
    def __init__(self, tracer: Tracer, mark: Mark, *, resumed: bool = False) -> None:
        self.mark, self._resumed = mark, resumed
        name = f"invoke_agent {mark.agent}"
        self._span = Span(tracer.export, mark.position, mark.parent_id, mark.began, name, "CLIENT")
        self._attempt: Span | None = None
        self._work: Span | None = None
        self._attempts = self._waits = 0

    @classmethod
    def resumed(cls, tracer: Tracer, mark: Mark, log: Sequence[Entry]) -> Self | None:
        """For the last turn of a task that has been out of memory, as in a mailbox or over a restart."""
        since = takewhile(lambda it: type(it) is not Turn, (it.event for it in reversed(log)))
        return None if tracer.sampler is None or any(map(_ends_turn, since)) else cls(tracer, mark, resumed=True)

    def waited(self, what: str, since: float) -> None:
        if time.time() - since >= BRIEF and self._waits < MAX_SPANS:
            self._waits += 1
            self._span.child(what, began=max(since, self.mark.began)).end()

    def attempt(self) -> Span | None:
        """The agent's own spans hang from this one."""
        self._attempts += 1
        if self._attempts > MAX_SPANS:
            return None
        self._attempt = span = self._span.child("deliver", "CLIENT")
        span.attributes = {"sova.attempt": self._attempts, "sova.protocol": self.mark.protocol}
        return span

    def note(self, record: TaskRecord) -> None:
        if self._work is None and record.delivery is Delivery.ACCEPTED:
            self._work = self._span.child("agent at work")

    def goes_on(self, record: TaskRecord, task: Task, entries: Sequence[Entry]) -> bool:
        """After those have been added to the task's log."""
        last = next((it.event for it in entries if _ends_turn(it.event)), None)
        if last is None:
            self.note(record)
        else:
            self._end(record, task, last.fault.reason if type(last) is StatusUpdate and last.fault else "")
        return last is None

    def _end(self, record: TaskRecord, task: Task, fault: str) -> None:
        for it in filter(None, (self._attempt, self._work)):
            it.end()
        self._span.attributes = {
            "gen_ai.operation.name": "invoke_agent",
            "gen_ai.provider.name": self.mark.protocol,
            "gen_ai.agent.name": self.mark.agent,
            "gen_ai.agent.id": record.agent_id,
            "gen_ai.conversation.id": record.context_id,
            "sova.task.id": record.id,
            "sova.task.state": record.state.value,
            "sova.resumed": self._resumed,
        }
        self._span.end(fault or (_reason(task) if record.state in (State.FAILED, State.REJECTED) else ""))


def _ends_turn(event: Event) -> bool:
    if type(event) is StatusUpdate:
        return event.fault is not None or event.status.state in SETTLED
    return type(event) is Turn


def protocol_of(agent: Agent) -> str:
    ways = callable_interfaces(agent.description) if agent.description else []
    return agent.definition.protocol or (ways[0].protocol if ways else DEFAULT_PROTOCOL)


def _reason(task: Task) -> str:
    """An agent may write the metadata too, so only one of Sova's own reasons is taken from it."""
    about = (task.metadata or {}).get("sova")
    reason = about.get("reason") if type(about) is dict else None
    return reason if type(reason) is str and SovaError.named(reason).reason == reason else "TASK_FAILED"
