"""The rows of one group commit, and how SQLite is given them.

It goes straight to the driver, one statement a table. The driver gives up the interpreter lock for each statement,
and getting it back costs more than a row does.
"""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import sqlalchemy as sql
from msgspec.structs import astuple
from sqlalchemy.pool import PoolProxiedConnection

from sova.store import schema
from sova.store.records import Change, Claim, Claimed, Fenced, Letter, OutboxRecord, Step, TaskRecord


class Batch(NamedTuple):
    tasks: list[TaskRecord]
    claims: list[Claim]
    pages: list[tuple[str, int, bytes]]
    steps: list[Step]
    outbox: list[OutboxRecord]
    mail: list[Letter]
    released: list[tuple[bytes, str]]
    """The key of a claim, and the task that gives it up."""
    replayed: list[bytes]
    """The `replay_key` of a dead letter to delete."""
    delivered: list[str]
    """A task whose letter is to be deleted."""

    @classmethod
    def of(cls, changes: Sequence[Change]) -> Self:
        mail = [(change.record.id, change.mail) for change in changes if change.mail]
        return cls(
            [change.record for change in changes],
            # PostgreSQL lets a statement touch a row only once, so a holder's repeated claim is made once.
            list({(claim.key, claim.holder): claim for change in changes for claim in change.claims}.values()),
            [(change.record.id, *change.page) for change in changes if change.page],
            [step for change in changes for step in change.steps],
            [reader for change in changes for reader in change.readers],
            [it.letter for _, it in mail if it.letter],
            [(change.release, change.record.id) for change in changes if change.release],
            [it.replays for _, it in mail if it.replays],
            [task_id for task_id, it in mail if it.letter is None],
        )


class Refused(Exception):
    """From a writer that can tell which tasks' changes kept a batch from being stored."""

    def __init__(self, kind: type[Claimed | Fenced], task_ids: Iterable[str]) -> None:
        self.kind, self.task_ids = kind, frozenset(task_ids)

    def among(self, changes: Sequence[Change]) -> list[Change]:
        """None, if a task has two changes there and either may be meant."""
        named = [it for it in changes if it.record.id in self.task_ids]
        return named if len({it.record.id for it in named}) == len(named) else []


class Insert(NamedTuple):
    """The text of one, in three pieces."""

    head: str
    row: str
    tail: str

    @classmethod
    def of(cls, insert: sql.Insert, engine: sql.Engine) -> Self:
        return cls(*re.split(r" VALUES (\(.*?\))(?= ON CONFLICT)", str(insert.compile(engine))))


class SqliteWriter:
    in_doubt = False
    """Whether a write that failed may have been stored all the same."""

    def __init__(self, engine: sql.Engine, inserts: Mapping[str, Insert]) -> None:
        self._engine, self._inserts = engine, inserts
        self._sized = functools.cache(self._widened)
        self._connection: PoolProxiedConnection | None = None
        """It is kept through any error, since on a full disk SQLite could not open another."""

    def parts(self, changes: list[Change]) -> Iterable[list[Change]]:
        """Those that may share a transaction."""
        return (changes,)

    def connect(self) -> PoolProxiedConnection:
        self._connection = self._connection or self._engine.raw_connection()
        return self._connection

    def write(self, batch: Batch) -> None:
        connection = self.connect()
        try:
            self._apply(connection.cursor(), batch)
            connection.commit()
        except BaseException:
            connection.rollback()
            raise

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()

    def _apply(self, cursor: Any, batch: Batch) -> None:
        if not self._insert(cursor, "tasks", list(map(astuple, batch.tasks))):
            raise Fenced
        if not self._insert(cursor, "claims", list(map(astuple, batch.claims))):
            raise Claimed
        self._insert(cursor, "pages", batch.pages)
        self._insert(cursor, "steps", list(map(astuple, batch.steps)))
        self._insert(cursor, "outbox", list(map(astuple, batch.outbox)))
        for it in batch.released:
            cursor.execute('DELETE FROM claims WHERE "key" = ? AND task_id = ?', it)
        for column, values in (schema.mail.c.replay_key, batch.replayed), (schema.mail.c.task_id, batch.delivered):
            if values:
                cursor.execute(f"DELETE FROM mail WHERE {column.name} IN ({','.join('?' * len(values))})", values)
        self._insert(cursor, "mail", list(map(astuple, batch.mail)))

    def _insert(self, cursor: Any, table: str, rows: Sequence[tuple[Any, ...]]) -> bool:
        """Says whether every row was written."""
        if not rows:
            return True
        cursor.execute(self._sized(table, len(rows)), list(chain.from_iterable(rows)))
        return bool(cursor.rowcount == len(rows))

    def _widened(self, table: str, rows: int) -> str:
        head, row, tail = self._inserts[table]
        return f"{head} VALUES {','.join([row] * rows)}{tail}"
