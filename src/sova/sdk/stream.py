"""One turn of a task, as it arrives."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import TypeAlias

from sova.model.errors import OutcomeUnknown
from sova.model.lifecycle import SETTLED, State
from sova.model.task import WAITS_UNTIL, Status, Task, Update
from sova.protocols.a2a.wire import V10
from sova.protocols.python.values import text_of
from sova.sdk.client import Sova
from sova.sdk.follower import Follower, Output
from sova.sdk.reader import Connect, Reader
from sova.sdk.results import Chunk, Result, TaskTimeout

Updates: TypeAlias = AsyncGenerator[Update, None]
Open: TypeAlias = Callable[[Sova], Awaitable[tuple[str, Updates]]]
"""Gives the agent's name, and the updates."""


async def fetch(sova: Sova, task_id: str, action: str = "") -> Result:
    found = await (sova.api("POST", "tasks", task_id, action) if action else sova.api("GET", "tasks", task_id))
    return Result(found["agent"] or "", V10.task.read(found["task"]))


class AsyncStream(Reader[Chunk]):
    """Chunks, until the task pauses or finishes. Nothing is sent until it is read. Leaving it cancels nothing."""

    def __init__(self, connect: Connect, open: Open, *, from_the_start: bool) -> None:
        self._follower, self._agent = Follower(), ""
        self._has_text = self._apart = False
        interrupted = "the stream was interrupted; `watch` its task to read on"
        super().__init__(self._read(connect, open, from_the_start), interrupted)

    @property
    def result(self) -> Result:
        """As far as the stream has been read."""
        task, reply = self._follower.task, self._follower.reply
        if task is None and reply is not None:
            task = Task(Status(State.COMPLETED), "", reply.context_id, metadata=reply.metadata)
        if task is None:
            raise RuntimeError("the stream has no result until some of it has been read")
        return Result(self._agent, task, reply)

    async def until(self, *, settled: bool, timeout: float | None) -> Result:
        """Reads on to the end, or only until the task has an id, and closes the stream."""
        try:
            async with self, asyncio.timeout(timeout):
                async for _ in self._steps:
                    if not settled and self._follower.task:
                        break
        except TimeoutError:
            task_id = self._follower.task.id if self._follower.task else ""
            problem = f"task {task_id} goes on" if task_id else "the agent may have the message"
            raise TaskTimeout(f"there was no answer in {timeout:g} seconds; {problem}", task_id=task_id) from None
        return self.result.checked()

    async def _read(self, connect: Connect, open: Open, from_the_start: bool) -> AsyncGenerator[Chunk | None, None]:
        """None marks the end of an update."""
        follower = self._follower
        async with connect() as sova:
            self._sova = sova
            self._agent, updates = await open(sova)
            async with aclosing(self._past_the_mailbox(sova, updates)) as updates:
                async for update in updates:
                    opening = follower.task is None and isinstance(update, Task)
                    news = follower.news(update)
                    for it in news if from_the_start or not opening else ():
                        if chunk := self._chunk(it):
                            yield chunk
                    yield None
                    if from_the_start and self._settled:  # A watch would go on through a pause.
                        break
            if follower.reply and follower.reply.task_id:  # A bare message leaves an older task as it was.
                follower.task = (await fetch(sova, follower.reply.task_id)).task
        if not (self._settled or follower.reply):
            task_id = follower.task.id if follower.task else ""
            raise OutcomeUnknown("the stream ended before the task did", task_id=task_id)
        self.result.checked()

    async def _past_the_mailbox(self, sova: Sova, updates: Updates) -> Updates:
        """A sender's stream ends when its task is left to wait for the agent, and a watch does not."""
        async with aclosing(updates):
            async for update in updates:
                yield update
        task = self._follower.task
        if task is not None and WAITS_UNTIL in (task.metadata or ()) and not self._settled:
            async with aclosing(sova.watch(task.id)) as later:
                async for update in later:
                    yield update
                    if self._settled:
                        return

    @property
    def _settled(self) -> bool:
        return self._follower.task is not None and self._follower.task.status.state in SETTLED

    def _chunk(self, news: Output | Status) -> Chunk | None:
        if isinstance(news, Status):
            progress = text_of(news.message.parts) if news.message and news.state not in SETTLED else ""
            return Chunk([], progress=progress) if progress else None
        text = text_of(news.parts, "")
        self._apart = (self._apart or not news.continued) and self._has_text
        if text:
            text, self._has_text, self._apart = "\n" * self._apart + text, True, False
        return Chunk(news.parts, text)
