"""Group commit: the changes that arrive while one transaction is being written share the next one.

This is the only SQL on the call path, so it goes straight to the driver, one statement a table. The
driver gives up the interpreter lock for each statement, and getting it back costs more than a row does.
"""

import asyncio
import functools
import re
import time
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import sqlalchemy as sql
from msgspec.structs import astuple
from sqlalchemy.pool import PoolProxiedConnection

from sova.store import schema
from sova.store.database import Database
from sova.store.records import Change, Claimed, Fenced

MAX_BATCH = 128
LINGER = 0.001
"""Seconds for which a batch gathers, if the last had company. The event loop can then finish its burst of
calls, instead of trading the interpreter lock with the writer throughout. A lone call never waits."""
MIN_BACKLOG, BACKLOG_RATE = 8, 2_000
"""Changes, and changes for each second that a commit takes. That is a third of what one core makes."""
_FIXED_COLUMNS = {"id", "owner", "agent_id", "context_id", "alias", "created_at", "epoch", "parent_id"}


class _Statement:
    """An INSERT, compiled once and widened to any number of rows."""

    def __init__(self, insert: sql.Insert, engine: sql.Engine) -> None:
        text = str(insert.compile(engine))
        head, row, tail = re.split(r"(?<=VALUES )(\(.*?\))(?= ON CONFLICT)", text)
        self._sized = functools.cache(lambda rows: head + ",".join([row] * rows) + tail)

    def run(self, cursor: Any, rows: Sequence[tuple[Any, ...]]) -> bool:
        """Says whether every row was written."""
        if not rows:
            return True
        cursor.execute(self._sized(len(rows)), list(chain.from_iterable(rows)))
        return bool(cursor.rowcount == len(rows))


class _Deletion:
    """A DELETE by one column, for any number of values."""

    def __init__(self, column: sql.Column[Any], engine: sql.Engine) -> None:
        text = str(column.table.delete().where(column == sql.bindparam("value")).compile(engine))
        self._head, _, self._mark = text.rpartition(" = ")

    def run(self, cursor: Any, values: Sequence[Any]) -> None:
        if values:
            cursor.execute(f"{self._head} IN ({','.join([self._mark] * len(values))})", values)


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
        self._connection: PoolProxiedConnection | None = None

        self._tasks = self._guarded(schema.tasks, by="epoch", fixed=_FIXED_COLUMNS)
        self._claims = self._guarded(schema.claims, by="holder", fixed={"key", "holder"})
        self._pages = _Statement(database.insert(schema.pages).on_conflict_do_nothing(), database.engine)
        self._steps = _Statement(database.insert(schema.steps).on_conflict_do_nothing(), database.engine)
        self._readers = _Statement(database.upsert(schema.outbox), database.engine)
        self._letters = _Statement(database.upsert(schema.mail), database.engine)
        self._delivered = _Deletion(schema.mail.c.task_id, database.engine)
        self._replayed = _Deletion(schema.mail.c.replay_key, database.engine)
        claim = schema.claims.c
        release = schema.claims.delete().where(
            claim.key == sql.bindparam("key"), claim.task_id == sql.bindparam("task")
        )
        self._release = str(release.compile(database.engine))

    def _guarded(self, table: sql.Table, *, by: str, fixed: set[str]) -> _Statement:
        """Inserts a row, or updates it if it still has the same value in the column `by`."""
        insert = self._database.insert(table)
        upsert = insert.on_conflict_do_update(
            index_elements=list(table.primary_key),
            set_={c.name: insert.excluded[c.name] for c in table.c if c.name not in fixed},
            where=table.c[by] == insert.excluded[by],
        )
        return _Statement(upsert, self._database.engine)

    def write(self, change: Change) -> asyncio.Future[None]:
        """Resolves once the change is durable, or fails with Claimed, Fenced or StoreUnavailable."""
        if self._flusher is None:
            self._flusher = asyncio.create_task(self._flush())
        written = self._flusher.get_loop().create_future()
        self._waiting.append((change, written))
        return written

    def is_behind(self) -> bool:
        """Whether enough waits for the next commit. A slow disk needs larger ones to keep up."""
        return len(self._waiting) >= min(max(MIN_BACKLOG, self._quickest * BACKLOG_RATE), MAX_BATCH)

    async def idle(self) -> None:
        if self._flusher is not None:
            await self._flusher
        if self._connection is not None:
            self._connection.close()

    async def _flush(self) -> None:
        while self._waiting:
            if self._crowded and len(self._waiting) < MAX_BATCH and not self._has_urgent():
                await asyncio.sleep(LINGER)
            if len(self._waiting) > MAX_BATCH:
                self._waiting.sort(key=lambda it: it[0].level)
            self._crowded = len(self._waiting) > 1
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            outcomes: list[Exception | None]
            began = time.monotonic()
            try:
                changes = [change for change, _ in batch]
                outcomes = await self._database.on_writer(functools.partial(self._commit, changes))
            except Exception as error:  # noqa: BLE001 - each writer is told, and reports it
                outcomes = [error] * len(batch)
            self.timed(seconds := time.monotonic() - began)
            self._quickest = min(seconds, 1.05 * self._quickest + 1e-4)
            for (_, written), outcome in zip(batch, outcomes, strict=True):
                if written.cancelled():
                    continue
                if outcome is None:
                    written.set_result(None)
                else:
                    written.set_exception(outcome)
        self._flusher = None

    def _has_urgent(self) -> bool:
        """Whether one change would wait only for the sake of those of lower slices."""
        return len({change.level for change, _ in self._waiting}) > 1

    def _commit(self, changes: list[Change]) -> list[Exception | None]:
        """Runs on the writer's thread. A change that is refused is found by halving, and fails alone."""
        try:
            self._transact(changes)
        except self._database.outages:
            raise
        except Exception as error:  # noqa: BLE001 - its writer is told, and reports it
            if len(changes) == 1:
                return [error]
            half = len(changes) // 2
            return self._commit(changes[:half]) + self._commit(changes[half:])
        return [None] * len(changes)

    def _transact(self, changes: list[Change]) -> None:
        if self._connection is not None:
            try:
                return self._transact_on(self._connection, changes)
            except self._database.outages:
                if self._connection is not None:  # Otherwise the server closed it, maybe long ago.
                    raise
        return self._transact_on(self._database.engine.raw_connection(), changes)

    def _transact_on(self, pooled: PoolProxiedConnection, changes: list[Change]) -> None:
        self._connection = pooled
        connection: Any = pooled.dbapi_connection
        try:
            try:
                self._apply(connection.cursor(), changes)
                connection.commit()
            except BaseException:
                connection.rollback()
                raise
        except self._database.outages:
            if self._database.engine.name != "sqlite":  # On a full disk, SQLite could not open another.
                self._connection = None
                pooled.invalidate()
            raise

    def _apply(self, cursor: Any, changes: list[Change]) -> None:
        if not self._tasks.run(cursor, [astuple(change.record) for change in changes]):
            raise Fenced
        # PostgreSQL lets a statement touch a row only once, so a holder's repeated claim is made once.
        claims = {(claim.key, claim.holder): astuple(claim) for change in changes for claim in change.claims}
        if not self._claims.run(cursor, list(claims.values())):
            raise Claimed
        self._pages.run(cursor, [(change.record.id, *change.page) for change in changes if change.page])
        self._steps.run(cursor, [astuple(step) for change in changes for step in change.steps])
        self._readers.run(cursor, [astuple(reader) for change in changes for reader in change.readers])
        for change in changes:
            if change.release:
                cursor.execute(self._release, (change.release, change.record.id))
        if mail := [(change.record.id, change.mail) for change in changes if change.mail]:
            self._replayed.run(cursor, [it.replays for _, it in mail if it.replays])
            self._delivered.run(cursor, [task_id for task_id, it in mail if it.letter is None])
            self._letters.run(cursor, [astuple(it.letter) for _, it in mail if it.letter])
