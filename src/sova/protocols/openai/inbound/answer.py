"""One turn of a task as a completion, whole or streamed."""

from collections.abc import Callable

from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, SETTLED
from sova.model.round import Round
from sova.model.task import ArtifactUpdate, Status
from sova.net.asgi import status_of
from sova.net.sse import data_frame
from sova.protocols.chat.caller import UNSUCCESSFUL, error_of, question
from sova.protocols.chat.prose import Prose, Told, text_of
from sova.protocols.openai.wire.completion import CHUNK, WHOLE, as_chunk, as_whole, unpack
from sova.protocols.openai.wire.errors import write_error
from sova.store.records import TaskRecord

_DONE = b"data: [DONE]\n\n"


class Answer:
    """From a model server, whose own completion passes through."""

    _has_own_words = False
    """Whether it can say that the task waits for its agent."""

    def __init__(self, record: TaskRecord, model: str) -> None:
        self._record = record
        self._head = {"id": f"chatcmpl-{record.id}", "created": int(record.created_at), "model": model}

    def whole(self, turn: Round, metadata: Object | None) -> Object:
        self._check(turn.status, metadata)
        completions = [it for part in turn.parts if (it := unpack(part))]
        return {**as_whole(completions), **self._head, "sova": self._about(turn.status)}

    def opening(self) -> bytes:
        return b""

    def artifact(self, update: ArtifactUpdate) -> bytes:
        chunks = (as_chunk(it) for part in update.artifact.parts if (it := unpack(part)))
        return b"".join(data_frame(json.encode({**it, **self._head, **self._extra(it)})) for it in chunks)

    def progress(self, message: Message) -> bytes:
        return b""

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        self._check(status, metadata)
        return _DONE

    def error(self, error: SovaError) -> bytes:
        return data_frame(write_error(error, status_of(error)))

    def _check(self, status: Status, metadata: Object | None) -> None:
        if status.state in UNSUCCESSFUL or not (status.state in SETTLED or self._has_own_words):
            raise error_of(status, metadata, self._record.id)

    def _extra(self, chunk: Object) -> Object:
        finishes = any(it.get("finish_reason") for it in chunk.get("choices") or ())
        return {"sova": self._about(None)} if finishes else {}

    def _about(self, status: Status | None) -> Object:
        ids = {"task_id": self._record.id, "context_id": self._record.context_id}
        return {**ids, "state": status.state} if status else ids


class ProseAnswer(Answer):
    """From any other agent, whose parts become one text."""

    _has_own_words = True

    def __init__(self, record: TaskRecord, model: str, render: Callable[[Part], str], handle: str) -> None:
        super().__init__(record, model)
        self._prose, self._told, self._handle = Prose(render), Told(), handle

    def whole(self, turn: Round, metadata: Object | None) -> Object:
        self._check(turn.status, metadata)
        text = "".join([*(self._prose.add(it.parts, it) for it in turn.artifacts), self._last_words(turn.status)])
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return {**self._head, "object": WHOLE, "choices": [choice], "sova": self._about(turn.status)}

    def opening(self) -> bytes:
        return self._chunk({"role": "assistant", "content": ""})

    def artifact(self, update: ArtifactUpdate) -> bytes:
        text = self._prose.add(*self._told.news(update))
        return self._chunk({"content": text}) if text else b""

    def progress(self, message: Message) -> bytes:
        return self._chunk({"reasoning_content": f"{text_of(message.parts)}\n"})

    def ending(self, status: Status, metadata: Object | None) -> bytes:
        self._check(status, metadata)
        text = self._last_words(status)
        end = self._chunk({}, "stop", sova=self._about(status))
        return b"".join((self._chunk({"content": text}) if text else b"", end, _DONE))

    def _last_words(self, status: Status) -> str:
        parts = status.message.parts if status.message else []
        if not parts and status.state in PAUSED:
            parts = [Part(question(status))]
        return self._prose.add(parts, status) + self._handle

    def _chunk(self, delta: Object, finish_reason: str | None = None, **extra: Object) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return data_frame(json.encode({**self._head, "object": CHUNK, "choices": [choice], **extra}))
