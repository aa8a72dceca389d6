"""What a hosted function is given besides its arguments."""

from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Literal, TypeAlias

from msgspec import UNSET

from sova.model import json
from sova.model.content import Message, Part
from sova.model.json import Object
from sova.model.round import Round
from sova.protocols.python.job import Job
from sova.protocols.python.values import Content, parts_of

Publish: TypeAlias = Callable[[str, str, object, str, Message], Coroutine[Any, Any, int]]
"""See `Topics.publish_value`."""


class Said(Content):
    """One side's part in a turn of the conversation."""

    def __init__(self, role: Literal["user", "agent"], parts: list[Part]) -> None:
        self.role, self._parts = role, parts

    @property
    def parts(self) -> list[Part]:
        return self._parts

    def __repr__(self) -> str:
        return f"Said({self.role!r}, {self.text!r})"


class Context(Content):
    """A function's task. Its `text`, `data`, `files` and `parts` are the caller's latest message, or answer."""

    def __init__(self, job: Job, publish: Publish) -> None:
        self._job, self._publish = job, publish

    @property
    def parts(self) -> list[Part]:
        return list(self._job.message.parts)

    @property
    def metadata(self) -> Object:
        """The message's. The caller writes it, so it proves nothing."""
        return dict(self._job.message.metadata or {})

    @property
    def caller(self) -> str:
        """The task's owner, such as `key/alice`."""
        return self._job.errand.owner

    @property
    def task_id(self) -> str:
        return self._job.errand.task_id

    @property
    def trace(self) -> dict[str, str]:
        """The trace context as headers, for the function's own spans and requests. Sova's client sends it unasked."""
        return dict(self._job.onward.fields or {})

    @property
    def canceled(self) -> bool:
        """A thread cannot be interrupted, so a plain function that works for long should look at this."""
        return self._job.stopped

    def progress(self, text: str) -> None:
        """Tells the caller how the work is going. It does not wait, and is no part of the result."""
        self._job.progress(parts_of(text))

    async def ask(self, question: object) -> str:
        """Pauses the task until the caller answers, and returns the answer's text. One that is only data is JSON."""
        self._job.message = await self._job.at_node(self._job.ask(parts_of(question)))
        if self.text or all(it.data is UNSET for it in self.parts):
            return self.text
        return self.data if type(self.data) is str else json.encode(self.data).decode()

    def ask_blocking(self, question: object) -> str:
        """`ask`, for a function that is not async."""
        return self._job.from_thread(lambda: self.ask(question))

    async def publish(self, topic: str, payload: object, *, id: str = "") -> int:
        """An event of the agent's own, to `agents/NAME/TOPIC`: bytes, text or JSON. Returns its position."""
        job = self._job
        return await job.at_node(self._publish(job.errand.agent_id, topic, payload, id, job.message))

    def publish_blocking(self, topic: str, payload: object, *, id: str = "") -> int:
        """`publish`, for a function that is not async."""
        return self._job.from_thread(lambda: self.publish(topic, payload, id=id))

    async def conversation(self) -> list[Said]:
        """What came before the latest message, in this task and the earlier ones of its context, oldest first.

        Each has a `role` of `user` or `agent`, and `text`, `data`, `files` and `parts`.
        """
        turns = await self._job.at_node(self._job.errand.conversation())
        return [said for it in turns for said in _sides(it) if said.parts]

    def conversation_blocking(self) -> list[Said]:
        """`conversation`, for a function that is not async."""
        return self._job.from_thread(self.conversation)


def _sides(turn: Round) -> Iterator[Said]:
    yield Said("user", turn.request.message.parts)
    yield Said("agent", turn.parts)
