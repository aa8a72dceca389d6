"""Group commit: the changes that arrive while one transaction is being written share the next one."""

import asyncio
import functools
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import sqlalchemy as sql

from sova.model.errors import StoreUnavailable
from sova.store import schema
from sova.store.batch import Batch, Insert, Refused, SqliteWriter
from sova.store.database import Database
from sova.store.records import OUTAGE, Change, InDoubt

if TYPE_CHECKING:
    from sova.store.postgresql_batch import PostgresqlWriter

MAX_BATCH = 128
LINGER = 0.001
"""Seconds for which a batch gathers, if the last had company. The event loop can then finish its burst of
calls, instead of trading the interpreter lock with the writer throughout. A lone call never waits."""
MIN_BACKLOG, BACKLOG_RATE = 8, 2_000
"""Changes, and changes for each second that a commit takes. That is a third of what one core makes."""
_FIXED_COLUMNS = {"id", "owner", "agent_id", "context_id", "alias", "created_at", "epoch", "parent_id"}


def fence(table: sql.Table, offered: sql.ColumnCollection[str, sql.ColumnElement[int]]) -> sql.ColumnElement[bool]:
    """A task's row is written only under its present epoch, and nothing else of a task's is written without its row."""
    return table.c.epoch == offered.epoch


def _writer(database: Database) -> "SqliteWriter | PostgresqlWriter":
    tasks, claims = database.insert(schema.tasks), database.insert(schema.claims)
    changing = {it.name: it for it in tasks.excluded if it.name not in _FIXED_COLUMNS}
    renewed = {"task_id": claims.excluded.task_id, "expires_at": claims.excluded.expires_at}
    is_own = schema.claims.c.holder == claims.excluded.holder
    statements = (
        tasks.on_conflict_do_update(index_elements=["id"], set_=changing, where=fence(schema.tasks, tasks.excluded)),
        claims.on_conflict_do_update(index_elements=["key"], set_=renewed, where=is_own),
        *(database.insert(it).on_conflict_do_nothing() for it in (schema.pages, schema.steps)),
        *(database.upsert(it) for it in (schema.outbox, schema.mail)),
    )
    inserts = {it.table.description: Insert.of(it, database.engine) for it in statements}
    if database.engine.name == "sqlite":
        return SqliteWriter(database.engine, inserts)
    from sova.store.postgresql_batch import PostgresqlWriter

    return PostgresqlWriter(database.engine, inserts)


class Journal:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._waiting: list[tuple[Change, asyncio.Future[None]]] = []
        self._flusher: asyncio.Task[None] | None = None
        self.timed: Callable[[float], None] = lambda _: None
        """Told the seconds that each commit took."""
        self._crowded = False
        self._quickest = 0.0
        """Seconds, of the recent commits."""
        self._writer = _writer(database)

    def write(self, change: Change) -> asyncio.Future[None]:
        """Resolves once the change is durable, or fails with Claimed, Fenced, InDoubt or StoreUnavailable."""
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
        written = self._flusher.get_loop().create_future()
        self._waiting.append((change, written))
        return written

    async def settle(self) -> None:
        """Returns once every change that was left in doubt has either been stored, or never will be."""
        await self._database.on_writer(self._writer.connect)

    def is_behind(self) -> bool:
        """Whether enough waits for the next commit. A slow disk needs larger ones to keep up."""
        return len(self._waiting) >= min(max(MIN_BACKLOG, self._quickest * BACKLOG_RATE), MAX_BATCH)

    async def idle(self) -> None:
        if self._flusher is not None:
            await self._flusher
        self._writer.close()

    async def _flush(self) -> None:
        while self._waiting:
            if self._crowded and len(self._waiting) < MAX_BATCH and not self._has_urgent():
                await asyncio.sleep(LINGER)
            if len(self._waiting) > MAX_BATCH:
                self._waiting.sort(key=lambda it: it[0].level)
            self._crowded = len(self._waiting) > 1
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            outcomes: dict[int, Exception | None] = {}
            failure: Exception | None = None
            began, self._writer.in_doubt = time.monotonic(), False
            try:
                changes = [change for change, _ in batch]
                await self._database.on_writer(functools.partial(self._commit_all, changes, outcomes))
            except Exception as error:  # noqa: BLE001 - each writer is told, and reports it
                failure = InDoubt(OUTAGE) if self._writer.in_doubt and isinstance(error, StoreUnavailable) else error
            self.timed(seconds := time.monotonic() - began)
            self._quickest = min(seconds, 1.05 * self._quickest + 1e-4)
            for change, written in batch:
                if written.cancelled():
                    continue
                if (outcome := outcomes.get(id(change), failure)) is None:
                    written.set_result(None)
                else:
                    written.set_exception(outcome)
        self._flusher = None

    def _has_urgent(self) -> bool:
        """Whether one change would wait only for the sake of those of lower slices."""
        return len({change.level for change, _ in self._waiting}) > 1

    def _commit_all(self, changes: list[Change], outcomes: dict[int, Exception | None]) -> None:
        """Runs on the writer's thread. What has been stored before an outage strikes keeps its outcome."""
        for part in self._writer.parts(changes):
            self._commit(part, outcomes)

    def _commit(self, changes: list[Change], outcomes: dict[int, Exception | None]) -> None:
        """A change that is refused fails alone. Unless the writer names it, it is found by halving."""
        try:
            self._writer.write(Batch.of(changes))
        except self._database.outages:
            raise
        except Exception as error:  # noqa: BLE001 - its writer is told, and reports it
            # After an outage most of a batch may be retries, which are too many to find one by one.
            if isinstance(error, Refused) and (refused := error.among(changes)):
                outcomes.update({id(it): error.kind() for it in refused})
                parts = [[it for it in changes if id(it) not in outcomes]]
            elif len(changes) == 1:
                outcomes[id(changes[0])], parts = error.kind() if isinstance(error, Refused) else error, []
            else:
                parts = [changes[: len(changes) // 2], changes[len(changes) // 2 :]]
            for part in filter(None, parts):
                self._commit(part, outcomes)
        else:
            outcomes.update(dict.fromkeys(map(id, changes)))
