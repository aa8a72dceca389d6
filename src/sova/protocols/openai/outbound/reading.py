"""A model server's answer as a task's updates. No I/O."""

from collections.abc import Callable

from sova.directory.endpoint import Report
from sova.model.content import Artifact, Part
from sova.model.errors import InvalidAgentResponse, OutcomeUnknown
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate
from sova.protocols.chat.content import shaped
from sova.protocols.chat.stream import Chunks, status
from sova.protocols.openai import NAME
from sova.protocols.openai.wire.completion import Completion, as_whole, pack, words_of
from sova.protocols.openai.wire.errors import read_error

ANSWER = "answer"
_CUT_SHORT = {
    "length": "The answer was cut off at the model's token limit.",
    "content_filter": "The answer was cut off by the model's content filter.",
    "abort": "The model's server aborted the answer.",
    "error": "The model's server failed during the answer.",
}


class Reading:
    def __init__(self, discreet: Callable[[str], str], *, native: bool) -> None:
        """A `native` caller is given the completion itself, and reads its `finish_reason` for itself."""
        self.error = ""
        self._discreet, self._native = discreet, native
        self._answer = Chunks(ANSWER)
        self._reasons: dict[int, str | None] = {}
        self._rest: list[Object] = []
        """What says more than text."""

    def take(self, completion: Object) -> None:
        """A whole one, or the next chunk."""
        if error := read_error(completion):
            self.error = self._discreet(error)
            return
        for choice in shaped(completion, Completion, "the agent's answer", InvalidAgentResponse).choices or ():
            self._reasons[choice.index] = choice.finish_reason or self._reasons.get(choice.index)
        if self._native:
            self._answer.waiting.append(pack(completion))
            return
        words = words_of(completion)
        if text := words.pop("content", None):
            self._answer.waiting.append(Part(text))
        words.pop("role", None)
        if any(words.values()) or completion.get("usage"):
            self._rest.append(completion)

    def reports(self, *, last: bool = False) -> list[Report]:
        return [*self._answer.take(last=last)]

    def ending(self) -> list[Report]:
        if self.error:
            return [*self.reports(), status(State.FAILED, Part(f"The model's server failed: {self.error}"))]
        if not (self._reasons and all(self._reasons.values())):
            raise OutcomeUnknown("the agent's answer has no `finish_reason`, so it may be incomplete")
        reports = self.reports(last=True)
        if self._native:
            return [*reports, status(State.COMPLETED)]
        reason, rest = self._reasons.get(0) or "", as_whole(self._rest) if self._rest else {}
        words = {key: value for key, value in words_of(rest).items() if value and key != "role"}
        if calls := words.pop("tool_calls", None):
            reports.append(ArtifactUpdate(Artifact("tool_calls", [Part(data={"tool_calls": calls})]), last_chunk=True))
        about = {NAME: {**words, "finish_reason": reason, **({"usage": rest["usage"]} if rest.get("usage") else {})}}
        if refusal := words.get("refusal"):
            return [*reports, status(State.REJECTED, Part(str(refusal)), metadata=about)]
        if reason in _CUT_SHORT:
            return [*reports, status(State.FAILED, Part(_CUT_SHORT[reason]), metadata=about)]
        return [*reports, status(State.COMPLETED, metadata=about)]
