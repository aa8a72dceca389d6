"""Finds the task before another in its conversation.

This is the only read on the call path, so, as in the journal, those that arrive together share one statement.
"""

import asyncio
import functools
from typing import Any

import msgspec
import sqlalchemy as sql

from sova.model.lifecycle import UNDELIVERED
from sova.store.database import Database
from sova.store.records import TaskRecord
from sova.store.schema import tasks

MAX_BATCH = 64


def _query() -> sql.Select[Any]:
    """Its parameters are a number for the answer to bear, then the task's context, id, owner and agent."""
    context, later, owner, agent = (sql.bindparam(it, type_=sql.Text) for it in ("context", "later", "owner", "agent"))
    empty, *undelivered = (sql.literal_column(f"'{it}'", sql.Text) for it in ("", *sorted(UNDELIVERED)))
    latest = (
        tasks.select()
        # Given the bare column, SQLite would go through all of the owner's tasks, and not just the context's.
        .where(tasks.c.context_id == context, tasks.c.id < later, tasks.c.owner.concat(empty) == owner)
        .where(tasks.c.agent_id == agent)
        .where((tasks.c.replica != empty) & (tasks.c.remote_context_id != empty) | tasks.c.delivery.in_(undelivered))
        .order_by(tasks.c.id.desc())
        .suffix_with("LIMIT 1")
    )
    return sql.select(sql.bindparam("number", type_=sql.Integer), latest.subquery("latest"))


class Predecessors:
    def __init__(self, database: Database) -> None:
        self._database = database
        one = str(_query().compile(database.engine))
        self._sized = functools.cache(lambda count: " UNION ALL ".join([one] * count))
        self._waiting: list[tuple[TaskRecord, asyncio.Future[TaskRecord | None]]] = []
        self._reader: asyncio.Task[None] | None = None

    def of(self, task: TaskRecord) -> asyncio.Future[TaskRecord | None]:
        """The latest earlier task of the same conversation that reached a replica or is on its way."""
        self._reader = self._reader or asyncio.create_task(self._read_all())
        found = self._reader.get_loop().create_future()
        self._waiting.append((task, found))
        return found

    async def _read_all(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:MAX_BATCH], self._waiting[MAX_BATCH:]
            try:
                outcome: dict[int, TaskRecord] | Exception = await self._read([task for task, _ in batch])
            except Exception as error:  # noqa: BLE001 - each reader is told, and reports it
                outcome = error
            for number, (_, found) in enumerate(batch):
                if found.cancelled():
                    continue
                if isinstance(outcome, Exception):
                    found.set_exception(outcome)
                else:
                    found.set_result(outcome.get(number))
        self._reader = None

    async def _read(self, batch: list[TaskRecord]) -> dict[int, TaskRecord]:
        rows = ((number, it.context_id, it.id, it.owner, it.agent_id) for number, it in enumerate(batch))
        statement, values = self._sized(len(batch)), tuple(value for row in rows for value in row)
        found = await self._database.read(lambda connection: connection.exec_driver_sql(statement, values).all())
        return {row[0]: msgspec.convert(row, TaskRecord, from_attributes=True) for row in found}
