"""An AConP agent's descriptor, outputs and events, as Sova calls it by them and reports them. No I/O."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from sova.directory.endpoint import Report
from sova.model.content import Artifact, Message, Part, Role
from sova.model.errors import InvalidAgentResponse
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, Task
from sova.protocols.aconp import CANCELED
from sova.protocols.aconp.values import is_talk, read_values
from sova.protocols.chat.content import shaped
from sova.protocols.chat.prose import Told
from sova.protocols.chat.stream import status

VALUES, ANSWER = "values", "answer"
"""The artifacts for a run's `values`, and for the last of its `messages`."""

_Status = Literal["pending", "error", "success", "timeout", "interrupted"]


class _Streaming(Struct):
    values: bool | None = None
    custom: bool | None = None


class _Capabilities(Struct):
    threads: bool | None = None
    streaming: _Streaming | None = None


class _Interrupt(Struct):
    interrupt_type: str = ""
    interrupt_payload: Object | None = None
    resume_payload: Object | None = None


class _Specs(Struct):
    capabilities: _Capabilities | None = None
    input: Object | None = None
    output: Object | None = None
    interrupts: list[_Interrupt] | None = None


class Descriptor(NamedTuple):
    takes: Object | None
    gives: Object | None
    threads: bool
    modes: list[str]
    interrupts: list[_Interrupt]

    @classmethod
    def read(cls, document: Object) -> Self:
        specs = shaped(document.get("specs"), _Specs, "the descriptor's `specs`", InvalidAgentResponse)
        can = specs.capabilities or _Capabilities()
        modes = [it for it in ("values", "custom") if getattr(can.streaming, it, None)]
        return cls(specs.input, specs.output, bool(can.threads), modes, specs.interrupts or [])

    def interrupt(self, payload: Any) -> _Interrupt:
        """The specification has its type in a field, and the reference server as the only key."""
        names = [payload.get("interrupt_type"), *payload] if type(payload) is dict else []
        matching = [it for it in self.interrupts if it.interrupt_type in names]
        return (matching or self.interrupts)[0] if matching or len(self.interrupts) == 1 else _Interrupt()

    def answer_schema(self, asked: Message | None) -> Object | None:
        """A question in plain talk has left its type behind, and is answered in the same way."""
        found = self.interrupt(asked.parts[0].data if asked and asked.parts else None).resume_payload
        return found or next((it.resume_payload for it in self.interrupts if is_talk(it.resume_payload)), None)


class Run(Struct):
    run_id: str
    status: _Status


class _Said(Struct):
    role: str
    content: str | list[Object]


class Output(Struct):
    """Of a wait, or an event of a stream."""

    type: str
    status: _Status | None = None
    values: Any = None
    messages: list[_Said] | None = None
    update: Any = None
    interrupt: Any = None
    errcode: int | None = None
    description: Any = None


class Outcome(Struct):
    run: Run | None = None
    output: Output | None = None


class Reading:
    def __init__(self, about: Descriptor, discreet: Callable[[str], str]) -> None:
        self._about, self._discreet, self.over = about, discreet, False
        self._told = Told()
        self._source: object = None
        self._reported: list[Part] = []

    def take(self, event: Output) -> list[Report]:
        """Text that only grows comes as chunks. Other values replace those before."""
        if self.over or event.type in ("interrupt", "error") or event.status not in (None, "pending"):
            self.over = True
            return []
        if event.type == "custom":
            return [status(State.WORKING, Part(data=event.update))] if event.update else []
        parts = read_values(event.values, self._about.gives) if event.type == "values" and event.values else []
        if not parts:
            return []
        news, source = self._told.news(ArtifactUpdate(Artifact(VALUES, parts)))
        append, self._source = source is self._source, source
        self._reported = self._reported + news if append else list(news)
        return [ArtifactUpdate(Artifact(VALUES, list(news)), append=append)] if news else []

    def ending(self, name: str, outcome: Outcome, *, canceled: bool) -> Task | None:
        """None for a run that is still at work. It is a success only if nothing says otherwise."""
        ended, output = outcome.run.status if outcome.run else None, outcome.output or Output("")
        if ended == "pending":
            return None
        if output.type == "result" and ended in (None, "success"):
            return Task(Status(State.COMPLETED), name, artifacts=self._results(output))
        if ended == "success" and not output.type:
            return Task(Status(State.COMPLETED), name)
        if canceled or output.errcode == CANCELED:
            return Task(Status(State.CANCELED), name)
        if output.type == "interrupt" and ended in (None, "interrupted"):
            asked = read_values(output.interrupt, self._about.interrupt(output.interrupt).interrupt_payload)
            return Task(Status(State.INPUT_REQUIRED, Message(role=Role.AGENT, parts=asked) if asked else None), name)
        if ended is None and output.type != "error":
            raise InvalidAgentResponse("the agent's answer has neither a run nor an output")
        words = self._discreet(str(output.description or "")) or f"The agent's run ended as {ended or 'an error'}."
        return Task(Status(State.FAILED, Message(role=Role.AGENT, parts=[Part(words)])), name)

    def _results(self, output: Output) -> dict[str, Artifact]:
        """What the stream has told stays in the chunks in which it came, so that only the rest is news."""
        values = read_values(output.values, self._about.gives)
        if values and self._reported:
            news, source = self._told.news(ArtifactUpdate(Artifact(VALUES, values)))
            values = self._reported + news if source is self._source else values
        last = output.messages[-1] if output.messages else None
        said = _read_content(last.content) if last and last.role not in ("user", "human") else []
        return {key: Artifact(key, parts) for key, parts in ((VALUES, values), (ANSWER, said)) if parts}


def _read_content(content: str | list[Object]) -> list[Part]:
    if isinstance(content, str):
        return [Part(content)]
    return [
        Part(it["text"]) if it.get("type") == "text" and type(it.get("text")) is str else Part(data=it)
        for it in content
    ]
