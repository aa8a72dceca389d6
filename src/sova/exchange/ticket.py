"""What a caller waits on: the answer to its message, or a stream of its task's updates.

Nobody is kept waiting for an agent that is away. Whichever way a sender waits, its turn then ends with the task
unsettled and a status that says why. That status is only shown, and is no part of the task.
"""

import asyncio
import bisect
from datetime import UTC, datetime
from typing import NamedTuple, Self

from msgspec.structs import replace

from sova.exchange.revision import fold
from sova.exchange.run import Run
from sova.model.content import Message, Part, Role
from sova.model.errors import ShuttingDown, SovaError, Unsupported
from sova.model.ids import derived_id
from sova.model.lifecycle import FINAL, PAUSED, SETTLED, State
from sova.model.round import Round, read_round
from sova.model.task import MEMBER, WAITS_UNTIL, ArtifactUpdate, Note, Status, StatusUpdate, Task, Update

BRIEF_PATIENCE = 0.5
"""Seconds for which a caller that will not wait is held all the same. Most agents have by then refused,
answered with a bare message, or named a task, so the caller sees what it would have seen directly."""
STREAM_PATIENCE = 15.0
"""The same for a stream from an agent that streams. Proxies commonly allow 60 for the first byte."""
LAG_PATIENCE = 1.0
"""Seconds to wait for a chunk that another node has shown ahead of its commit."""
MAX_BATCH = 256


class Item(NamedTuple):
    id: int
    update: Update
    last: bool = False


class Feed:
    """A task's updates, in batches. An empty batch is a heartbeat."""

    def __init__(
        self, run: Run, position: int, until: frozenset[State], opening: Item | None = None, *, sender: bool = False
    ) -> None:
        """A `sender`'s feed also ends when the task is left to wait for its agent. A subscriber's goes on."""
        self.run, self.sender = run, sender
        self._position, self._until, self._opening = position, until, opening
        self._ended = False
        self._last_id = run.log[position - 1].id if position else 0
        self._awaits: int | None = None
        """The event after which it is to go on, while this node has yet to see that."""

    @classmethod
    def subscribe(cls, run: Run, *, until: frozenset[State] = FINAL, after: int | None = None) -> Self:
        """Goes on after the event with the id `after`. Otherwise it starts with the task as it stands.

        It does so too if that event was a chunk lost in a crash, since the task replaces what the reader has.
        """
        if after is None and run.record.state in FINAL:
            raise Unsupported(f"the task is {run.record.state}, so there is nothing to follow", task_id=run.record.id)
        feed = cls(run, 0, until)
        if after is not None and after > run.log[-1].id and not run.carried and run.record.state not in SETTLED:
            feed._awaits = after
        else:
            feed._seek(after)
        return feed

    def _seek(self, after: int | None) -> None:
        run = self.run
        position = 0 if after is None else bisect.bisect_right(run.log, after, key=lambda entry: entry.id)
        if not position or run.log[position - 1].id != after:
            position = len(run.log)
            self._opening = Item(run.log[-1].id, fold(run.record, run.log), last=run.record.state in FINAL)
        self._position, self._last_id, self._awaits = position, run.log[position - 1].id, None

    def end_if_settled(self) -> None:
        """For a reader that has caught up with a paused task, and does not mean to wait for its next turn."""
        if self._position == len(self.run.log) and self.run.record.state in SETTLED:
            self._opening = self._opening and self._opening._replace(last=True)
            self._ended = self._opening is None

    @property
    def ended(self) -> bool:
        log = self.run.log
        at_end = self._opening is None and self._position == len(log) and log[-1].id == self._last_id
        return self._ended or (at_end and self.run.record.state in FINAL)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Item]:
        run, runs = self.run, self.run.runs
        heartbeats = runs.heartbeats
        if (after := self._awaits) is not None:
            await run.until(lambda: run.log[-1].id >= after, timeout=LAG_PATIENCE)
            self._seek(after)
        if len(run.log) - self._position > MAX_BATCH:
            await asyncio.sleep(0)  # A long replay must not keep other calls waiting.
        while not self.ended:
            _require_kept(run, self._position, self._last_id)
            if (items := self._take()) or runs.heartbeats != heartbeats:
                return items
            if self._position == len(run.log):
                if runs.halted or (runs.draining and run.record.state in PAUSED):
                    raise _come_back(run)
                await run.changed()
        raise StopAsyncIteration

    def _take(self) -> list[Item]:
        items = []
        if self._opening is not None:
            items, self._ended, self._opening = [self._opening], self._opening.last, None
        for entry in self.run.log[self._position : self._position + MAX_BATCH]:
            if self._ended:
                break
            self._position, self._last_id = self._position + 1, entry.id
            event = entry.event
            if type(event) is ArtifactUpdate:
                items.append(Item(entry.id, event))
            elif type(event) is StatusUpdate:
                self._ended = event.status.state in self._until
                items.append(Item(entry.id, event, self._ended))
        if self.sender and not self._ended and self._position == len(self.run.log) and self.run.deferred:
            self._ended = True
            items.append(Item(self.run.log[-1].id, put_off(self.run), last=True))
        return items


class Ticket:
    """One turn of a task, as its sender sees it."""

    def __init__(self, run: Run, position: int, *, queued: bool = False, streams: bool = False) -> None:
        self.run = run
        self.position, self._position, self._turn_id = position, position + 1, run.log[position].id
        self.queued, self.streams = queued, streams

    @property
    def extensions(self) -> list[str]:
        """Those that the agent activated for this turn."""
        notes = self.run.log[self._position : self._after_notes()]
        return [uri for entry in notes if type(entry.event) is Note for uri in entry.event.extensions]

    async def answer(self, *, wait: bool = True) -> Task | Message:
        """The agent's bare message, or the task: once it pauses or finishes, or without `wait`, at once."""
        run = self.run
        if not wait:
            return await self._first_word(BRIEF_PATIENCE) or self._task()
        while run.record.state not in SETTLED and not self._reply():
            if run.deferred:
                return self._task()
            if run.runs.halted:
                raise _come_back(run)
            await run.changed()
        return self._reply() or run.task

    def _task(self) -> Task:
        task = self.run.task
        if not self.run.deferred:
            return task
        update = put_off(self.run)
        return replace(task, status=update.status, metadata=(task.metadata or {}) | (update.metadata or {}))

    def round(self) -> Round:
        """This turn, as far as it has got. After `answer`, it is unsettled only if it waits for the agent."""
        turn = read_round(self.run.log[self._position - 1 :])
        if turn.status.state not in SETTLED and self.run.deferred:
            turn.status = put_off(self.run).status
        return turn

    async def feed(self, *, after: int | None = None, history_length: int | None = None) -> Feed:
        """The task as this turn found it, then its updates until it pauses or finishes."""
        run = self.run
        if after is not None:
            feed = Feed.subscribe(run, until=SETTLED, after=after)
            feed.sender = True
            feed.end_if_settled()
            return feed
        if reply := await self._first_word(STREAM_PATIENCE if self.streams else BRIEF_PATIENCE):
            return Feed(run, len(run.log), SETTLED, Item(run.log[-1].id, reply, last=True))
        start = self._after_notes()
        task = fold(run.record, run.log[:start]).view(history_length=history_length)
        return Feed(run, start, SETTLED, Item(run.log[start - 1].id, task), sender=True)

    async def _first_word(self, patience: float) -> Message | None:
        run = self.run
        await run.until(lambda: len(run.log) > self._position or run.deferred, timeout=0 if self.queued else patience)
        run.acknowledge()
        return self._reply()

    def _reply(self) -> Message | None:
        """The bare message that answered this turn, if one did. Raises the error that refused it."""
        _require_kept(self.run, self._position, self._turn_id)
        log = self.run.log
        if len(log) == self._position or (at := self._after_notes()) == len(log):
            return None
        if type(event := log[at].event) is not StatusUpdate:
            return None
        if event.fault is not None:
            raise SovaError.named(event.fault.reason)(event.fault.text, task_id=self.run.record.id)
        if event.reply and self.run.via and (member := (self.run.task.metadata or {}).get(MEMBER)):
            return replace(event.reply, metadata=(event.reply.metadata or {}) | {MEMBER: member})
        return event.reply

    def _after_notes(self) -> int:
        at, log = self._position, self.run.log
        while at < len(log) and type(log[at].event) is Note:
            at += 1
        return at


def put_off(run: Run) -> StatusUpdate:
    """What the sender of a `deferred` task is told."""
    run.put_off, record = True, run.record
    run.acknowledge()
    expires_at = slip.expires_at if (slip := run.runs.slips.get(record.id)) else run.waits_until
    until = f"{datetime.fromtimestamp(expires_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
    text = f"The agent is away. Task {record.id} waits for it until {until}, so do not send the message again."
    message = Message(derived_id("put off", record.id, until), Role.AGENT, [Part(text)], record.context_id, record.id)
    status = Status(record.state, message, run.task.status.timestamp)
    return StatusUpdate(status, record.id, record.context_id, {WAITS_UNTIL: until})


def _require_kept(run: Run, position: int, last_id: int) -> None:
    """What was shown ahead of its commit is lost when the task moves, and what follows might repeat it."""
    if position and (position > len(run.log) or run.log[position - 1].id != last_id):
        problem = f"task {run.record.id} has moved to another node, so subscribe to it or send the same message again"
        raise ShuttingDown(problem, task_id=run.record.id)


def _come_back(run: Run) -> ShuttingDown:
    return ShuttingDown(
        f"Sova is restarting; task {run.record.id} goes on, so subscribe to it or send the same message again",
        task_id=run.record.id,
    )
