"""One run of a hosted function. It has an asyncio task of its own, because a question outlasts the turn that asks it.

The function leaves updates here, and the endpoint takes them in batches. That happens on the node's event loop. The
function itself runs elsewhere, in a thread or on the annex's loop, and posts each thing that it says.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Generator
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from sova.background import Background
from sova.directory.endpoint import Errand, Report
from sova.model import json
from sova.model.content import Artifact, Message, Part, Role
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import SETTLED, State
from sova.model.task import MAX_TASK_BYTES, ArtifactUpdate, Status, StatusUpdate
from sova.model.trace import Onward, onward
from sova.protocols.python.blocking import loop_thread, require_own_thread
from sova.protocols.python.endings import Fail
from sova.protocols.python.values import parts_of

T = TypeVar("T")
log = logging.getLogger(__name__)

MAX_UNREAD = 256
"""Updates. A generator that is this far ahead of the store waits."""
FREE_PROGRESS, PROGRESS_INTERVAL = 200, 1.0
"""Past so many reports, one is kept in so many seconds. That way a day of them fits in a task."""
FAREWELL = 2.0
"""Seconds for an async function to clean up when the node stops."""

LoopOf: TypeAlias = Callable[[], asyncio.AbstractEventLoop]
"""Gives the loop for what a function awaits."""
_Outcome: TypeAlias = concurrent.futures.Future[tuple[object, BaseException | None]]
"""A result or an error. An asyncio future would refuse some kinds of error."""


class _Output(NamedTuple):
    parts: list[Part]
    is_bytes: bool


class Bell:
    """Wakes whoever waits for something to become true."""

    def __init__(self) -> None:
        self._event = asyncio.Event()
        self.ring = self._event.set

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._event.clear()
            await self._event.wait()


class Floor:
    """The jobs of one function that are at work. One that was canceled has lost its seat, but may still be running."""

    def __init__(self) -> None:
        self.jobs: set[Job] = set()
        self.bell = Bell()

    def leave(self, job: "Job") -> None:
        self.jobs.discard(job)
        self.bell.ring()


class Job:
    def __init__(self, message: Message, errand: Errand, floor: Floor, concurrency: int) -> None:
        self.message, self.errand = message, errand
        """Those of the latest turn."""
        self.state = State.WORKING
        """As of the updates that have been taken."""
        self.onward = Onward()
        """For the calls that the function makes, in whichever turn."""
        self.stopped = False
        self._floor, self._concurrency = floor, concurrency
        self._loop = asyncio.get_running_loop()
        self._bell = Bell()
        self._unread: deque[ArtifactUpdate | StatusUpdate] = deque()
        self._answers: deque[asyncio.Future[Message]] = deque()
        self._artifact, self._after_file = "", False
        self._size = self._reports = self._ahead = 0
        self._reported_at = 0.0
        self._is_away = self._ended = False
        self._coroutine: asyncio.Task[None] | None = None

    def start(
        self, name: str, function: Callable[..., Any], arguments: Object, background: Background, loop: LoopOf
    ) -> None:
        self._task = background.spawn(self._run(name, function, arguments, loop))

    def resume(self, answer: Message, errand: Errand) -> None:
        self.state, self.errand = State.WORKING, errand
        if not (asked := self._answers.popleft()).done():  # The function may have given up on it.
            asked.set_result(answer)

    def stop(self) -> None:
        """A thread cannot be interrupted. It is stopped at the next thing that it says, and waited for until then."""
        if self.stopped:
            return
        self.stopped = True
        if (coroutine := self._coroutine) is not None:
            coroutine.get_loop().call_soon_threadsafe(coroutine.cancel)
        for asked in self._answers:
            asked.cancel()
        self._bell.ring()
        if not self._is_away:
            self._task.cancel()

    async def take(self, patience: float, *, gather: bool = False) -> list[Report]:
        """The updates up to the end of the turn. With `gather`, it waits for that end and not just for any update."""
        unread = self._unread

        def ready() -> object:
            return (self._ended or self._answers or len(unread) >= MAX_UNREAD) if gather else unread

        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._bell.until(ready)
        batch: list[Report] = []
        while unread and self.state not in SETTLED:
            batch.append(update := unread.popleft())
            if type(update) is StatusUpdate:
                self.state = update.status.state
        if self.state is State.INPUT_REQUIRED:
            self._floor.leave(self)
        self._bell.ring()
        return batch

    def progress(self, parts: list[Part]) -> None:
        self._check()
        now = time.monotonic()
        if self._reports < FREE_PROGRESS or now - self._reported_at >= PROGRESS_INTERVAL:
            self._reports, self._reported_at = self._reports + 1, now
            self._weigh(parts)
            self._loop.call_soon_threadsafe(self._tell, State.WORKING, parts)

    async def ask(self, parts: list[Part]) -> Message:
        self._check()
        self._weigh(parts)
        self._answers.append(asked := self._loop.create_future())
        self._tell(State.INPUT_REQUIRED, parts)
        answer: Message = await asked
        await self._take_floor()
        return answer

    async def at_node(self, work: Coroutine[Any, Any, T]) -> T:
        """For the function, on whichever loop it is."""
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    def from_thread(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        require_own_thread("await the method without `_blocking` in its name")
        self._check()
        try:
            return asyncio.run_coroutine_threadsafe(work(), self._loop).result()
        except concurrent.futures.CancelledError:
            raise asyncio.CancelledError from None  # This one gets past a function's `except Exception`.

    async def _run(self, name: str, function: Callable[..., Any], arguments: Object, loop: LoopOf) -> None:
        onward.set(self.onward)
        try:
            await self._take_floor()
            self._add(await self._call(function, arguments, loop))
            self._tell(State.COMPLETED, [])
        except Fail as ending:
            self._tell(ending.state, [Part(text=str(ending).encode(errors="replace").decode())] if str(ending) else [])
        except BaseException as error:
            if not (self.stopped and isinstance(error, asyncio.CancelledError)):
                log.exception("the agent %r failed in task %s", name, self.errand.task_id)
                self._tell(State.FAILED, [Part(text="The agent met an error of its own. Sova's log has the cause.")])
        finally:
            self._ended, self.onward.fields = True, None
            self._floor.leave(self)

    async def _take_floor(self) -> None:
        jobs = self._floor.jobs
        await self._floor.bell.until(lambda: len(jobs) < self._concurrency or self in jobs)
        self._check()
        jobs.add(self)

    async def _call(self, function: Callable[..., Any], arguments: Object, loop: LoopOf) -> _Output:
        """It goes by what the function returns, since another decorator may hide what kind it is."""
        work: Callable[[], object] = partial(function, **arguments)
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        while type(rest := await self._away(work, loop() if is_async else None)) is not _Output:
            work, is_async = partial(_itself, rest), not is_async
        return rest

    async def _away(self, work: Callable[[], object], loop: asyncio.AbstractEventLoop | None) -> object:
        """With no loop, in a daemon of its own: one from a pool could keep Sova from stopping, or resolving a name."""
        outcome = _Outcome()
        outcome.set_running_or_notify_cancel()
        if loop is None:
            run = contextvars.copy_context().run
            threading.Thread(target=run, args=(self._in_thread, work, outcome), name="sova-agent", daemon=True).start()
        else:
            loop.call_soon_threadsafe(loop.create_task, self._on_loop(work, outcome))
        self._is_away = True
        try:
            result, error = await asyncio.wrap_future(outcome)
        except asyncio.CancelledError:
            self.stop()
            if loop is not None:
                await asyncio.wait([asyncio.wrap_future(outcome)], timeout=FAREWELL)
            raise
        self._is_away = False
        if error is not None:
            raise error
        self._check()
        return result

    def _in_thread(self, work: Callable[[], object], outcome: _Outcome) -> None:
        """Its result is the output, or what has to be awaited."""
        try:
            if isinstance(result := work(), Generator):
                result = self._drain(result)
            is_async = inspect.isawaitable(result) or isinstance(result, AsyncIterator)
            outcome.set_result((result if is_async else self._output(result), None))
        except BaseException as error:  # noqa: BLE001 - raised at the node
            outcome.set_result((None, error))

    async def _on_loop(self, work: Callable[[], object], outcome: _Outcome) -> None:
        """Its result is the output, or a generator that needs a thread."""
        ended: tuple[object, BaseException | None]
        self._coroutine = asyncio.current_task()
        loop_thread.set(threading.get_ident())
        try:
            self._check()
            if inspect.isawaitable(result := work()):
                result = await result
            if isinstance(result, AsyncIterator):
                await self._drain_async(result)
                result = None
            ended = result if isinstance(result, Generator) else self._output(result), None
        except BaseException as error:  # noqa: BLE001 - raised at the node
            ended = None, error
        self._coroutine = None
        outcome.set_result(ended)

    def _drain(self, chunks: Generator[object, None, object]) -> object:
        with closing(chunks):
            while True:
                try:
                    chunk = next(chunks)
                except StopIteration as end:
                    return end.value
                if not self._post(chunk):
                    self.from_thread(self._catch_up)

    async def _drain_async(self, chunks: AsyncIterator[object]) -> None:
        try:
            async for chunk in chunks:
                # A generator that never awaits must not keep other functions waiting.
                await (asyncio.sleep(0) if self._post(chunk) else self.at_node(self._catch_up()))
        finally:
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()

    def _post(self, chunk: object) -> bool:
        """Whether there is room for another."""
        self._check()
        self._loop.call_soon_threadsafe(self._add, self._output(chunk))
        self._ahead += 1
        return self._ahead < MAX_UNREAD

    async def _catch_up(self) -> None:
        await self._bell.until(lambda: len(self._unread) < MAX_UNREAD or self.stopped)
        self._check()
        self._ahead = len(self._unread)

    def _output(self, value: object) -> _Output:
        self._weigh(parts := parts_of(value))
        return _Output(parts, isinstance(value, bytes | bytearray | memoryview))

    def _add(self, output: _Output) -> None:
        """A turn's output is one artifact, but for a file after a file, which a reader would take for its chunk."""
        update = None
        for part in output.parts:
            if part.raw is not None and self._after_file and not output.is_bytes:
                self._end_artifact()
            if update is None or not self._artifact:
                append, self._artifact = bool(self._artifact), self._artifact or new_id()
                self._unread.append(update := ArtifactUpdate(Artifact(self._artifact, []), append=append))
            update.artifact.parts.append(part)
            self._after_file = self._after_file or part.raw is not None
        self._bell.ring()

    def _end_artifact(self) -> None:
        if self._unread and type(last := self._unread[-1]) is ArtifactUpdate:
            last.last_chunk = True
        self._artifact, self._after_file = "", False

    def _tell(self, state: State, parts: list[Part]) -> None:
        if state in SETTLED:
            self._end_artifact()
        self._unread.append(StatusUpdate(Status(state, Message(new_id(), Role.AGENT, parts) if parts else None)))
        self._bell.ring()

    def _weigh(self, parts: list[Part]) -> None:
        """Whatever the store could not take fails here, in the function that said it."""
        self._size += len(json.encode(parts))
        if self._size > MAX_TASK_BYTES:
            raise Fail(f"The agent's answer is larger than the {MAX_TASK_BYTES >> 20} MiB that a task holds.")

    def _check(self) -> None:
        if self.stopped or self._ended:
            raise asyncio.CancelledError


def _itself(value: T) -> T:
    return value
