"""Both ends of an ask. All that a node has to say and to collect at a moment shares one commit."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from sova.background import Background
from sova.cluster.chore import Chore
from sova.cluster.cluster import Cluster, Handler
from sova.model.errors import Overloaded, SovaError, StoreUnavailable, Unanswered, Unasked, Unavailable
from sova.model.ids import new_id
from sova.store.asks import ANSWERED, ASKED, KEPT, Ask, Asks, Round

log = logging.getLogger(__name__)

MAX_ASKS = 4_096
"""That a node waits for, and that it works on."""
BATCH = 128
LAST_ANSWERS = 2.0
"""Seconds that a stopping node gives to the asks that it has begun."""


class _Answer(msgspec.Struct):
    body: bytes = b""
    kinds: list[str] = []
    """Of an error: the names of its class and that class's bases."""
    message: str = ""
    task_id: str = ""
    retry_after: float = 0.0


class Asking:
    def __init__(
        self, cluster: Cluster, table: Asks, handlers: Mapping[str, Handler], wake: Callable[[str], None]
    ) -> None:
        self._cluster, self._table, self._handlers, self._wake = cluster, table, handlers, wake
        self.answering = False
        self._background, self._work = Background(), Background()
        self._rounds = Chore(self._round, self._background, retry=cluster.timing.tick)
        self._new: dict[str, Ask] = {}
        self._awaited: dict[str, asyncio.Future[bytes | None]] = {}
        self._finished: set[str] = set()
        self._begun: dict[str, tuple[str, asyncio.Task[bytes]]] = {}
        """The asker and the work of each, until its answer is known to be stored."""

    def poke(self) -> None:
        self._rounds.poke()

    def poll(self) -> None:
        if self._awaited or self._finished:
            self.poke()

    async def ask(self, node: str, subject: str, body: bytes, patience: float) -> bytes:
        if len(self._awaited) >= MAX_ASKS:
            raise Overloaded("too many requests are waiting for other nodes; try again shortly")
        ask = Ask(new_id(), self._cluster.id, node, subject, body, patience)
        self._new[ask.id], kept_until = ask, time.monotonic() + patience + KEPT
        self._awaited[ask.id] = ended = asyncio.get_running_loop().create_future()
        self.poke()
        try:
            await asyncio.wait([ended], timeout=patience)
        except asyncio.CancelledError:
            self._finished.add(ask.id)
            raise
        finally:
            self._new.pop(ask.id, None)
            del self._awaited[ask.id]
        if ended.done() and (answer := ended.result()) is not None:
            self._finished.add(ask.id)
            return _opened(answer)
        return await self._withdraw(ask, kept_until)

    async def _withdraw(self, ask: Ask, kept_until: float) -> bytes:
        try:
            stage, body = await self._table.withdraw(ask)
        except StoreUnavailable:
            self._finished.add(ask.id)
            raise Unanswered("the store went away while another node had the request, which may have acted") from None
        if stage == ANSWERED:
            return _opened(body)
        if stage == ASKED and time.monotonic() < kept_until:  # One that was swept away looks the same.
            raise Unasked("the node that has this did not take the request; try again")
        raise Unanswered("the node that has this took the request and gave no answer, so it may have acted")

    async def _round(self) -> None:
        taking = self.answering and self._cluster.ready
        it = Round(
            self._cluster.id,
            new=list(self._new.values())[:BATCH],
            awaited=list(self._awaited),
            finished=list(self._finished),
            answers={key: _result(work) for key, (_, work) in self._begun.items() if work.done()},
            begun=list(self._begun),
            room=min(BATCH, MAX_ASKS - len(self._begun)) if taking else 0,
        )
        news = await self._table.exchange(it)
        self._finished.difference_update(it.finished)
        for ask in it.new:
            self._new.pop(ask.id, None)
            self._wake(ask.node)
        for key in it.answers:
            self._wake(self._begun.pop(key)[0])
        for key, answer in news.ended.items():
            if (ended := self._awaited.get(key)) and not ended.done():
                ended.set_result(answer)
        for row in news.taken:
            work = self._work.spawn(self._handle(it.node, row.subject, row.body))
            work.add_done_callback(lambda _: self.poke())
            self._begun[row.id] = row.asker, work
        if self._new or len(news.taken) == BATCH:
            self.poke()

    async def _handle(self, node: str, subject: str, body: bytes) -> bytes:
        try:
            cluster = self._cluster
            if not (self.answering and cluster.ready and cluster.id == node and subject in self._handlers):
                raise Unasked("the node that has this cannot take the request now; try again")
            return msgspec.msgpack.encode(_Answer(await self._handlers[subject](body)))
        except SovaError as error:
            return _sealed(error)
        except Exception:
            log.exception("a request from another node failed")
            return _sealed(SovaError("another node failed at this; its log has the details"))

    async def stop(self) -> None:
        self.answering = False
        if running := [work for _, work in self._begun.values()]:
            await asyncio.wait(running, timeout=LAST_ANSWERS)
        await self._work.close()

    async def close(self) -> None:
        if self._cluster.ready and (self._begun or self._finished):
            self.poke()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._rounds.tried(), LAST_ANSWERS)
        await self._work.close()
        await self._background.close()


def _result(work: asyncio.Task[bytes]) -> bytes:
    if work.cancelled():
        return _sealed(Unanswered("the node that had the request stopped, and may have acted"))
    return work.result()


def _sealed(error: SovaError) -> bytes:
    kinds = [it.__qualname__ for it in type(error).__mro__]
    retry_after = error.retry_after if isinstance(error, Unavailable) else 0.0
    return msgspec.msgpack.encode(_Answer(b"", kinds, str(error), error.task_id, retry_after))


def _opened(stored: bytes) -> bytes:
    answer = msgspec.msgpack.decode(stored, type=_Answer)
    if not answer.kinds:
        return answer.body
    known = _plain_kinds(SovaError)
    error = next(known[it] for it in answer.kinds if it in known)(answer.message, task_id=answer.task_id)
    if isinstance(error, Unavailable):
        error.retry_after = answer.retry_after
    raise error


def _plain_kinds(kind: type[SovaError]) -> dict[str, type[SovaError]]:
    """One that takes arguments of its own arrives as its nearest base."""
    found = {kind.__qualname__: kind} if kind.__init__ is SovaError.__init__ else {}
    for subclass in kind.__subclasses__():
        found |= _plain_kinds(subclass)
    return found
