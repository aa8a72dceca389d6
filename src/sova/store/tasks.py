"""Reading tasks back, taking them over, and purging them. They are written through the journal."""

import asyncio
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, TypeVar

import sqlalchemy as sql

from sova.model import json
from sova.model.lifecycle import ACTIVE
from sova.model.task import Entry
from sova.store import listing
from sova.store.database import READERS, Database, as_records
from sova.store.journal import Journal
from sova.store.mail import Mail
from sova.store.predecessors import Predecessors
from sova.store.records import Claim, Step, TaskQuery, TaskRecord
from sova.store.schema import HAS_PARENT, claims, mail, outbox, pages, steps, tasks

T = TypeVar("T")

PURGE_BATCH = 500
"""Small, because calls wait for the writer while a batch is deleted."""

_decode_page = json.decoder(list[Entry]).decode
_UNFINISHED = tasks.c.finished_at.is_(None)
_BY_ID = tasks.select().where(tasks.c.id == sql.bindparam("id"))
_PAGES = sql.select(pages.c.entries).where(pages.c.task_id == sql.bindparam("id")).order_by(pages.c.last_id)
# No index holds this expression. Given the bare column, SQLite goes through all of an owner's tasks when
# the index of aliases or contexts would lead straight to the few that are wanted.
_UNINDEXED_OWNER = tasks.c.owner.concat("")
_OWNED = (sql.bindparam("owner") == _UNINDEXED_OWNER) & (tasks.c.agent_id == sql.bindparam("agent_id"))
_BY_ALIAS = (
    tasks.select()
    # The second condition lets the database see that its partial index applies.
    .where(tasks.c.alias == sql.bindparam("alias"), sql.text("alias != ''"), _OWNED)
    .order_by(tasks.c.id.desc())
    .limit(1)
)
_EARLIER = (tasks.c.context_id == sql.bindparam("context_id")) & (tasks.c.id < sql.bindparam("id")) & _OWNED
_CONVERSATION = (
    sql.select(tasks.c.id, tasks.c.size).where(_EARLIER).order_by(tasks.c.id.desc()).limit(sql.bindparam("limit"))
)


class Tasks:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.journal = Journal(database)
        self.mail = Mail(database)
        self.predecessor = Predecessors(database).of
        self.gives_way: Callable[[], bool] = lambda: False
        """Whether the running code must leave a reader free for more urgent work."""
        self._spare_readers = asyncio.Semaphore(READERS - 1)

    @property
    def writable(self) -> bool:
        return self._database.writable

    async def _read(self, work: Callable[[sql.Connection], T]) -> T:
        if not self.gives_way():
            return await self._database.read(work)
        async with self._spare_readers:
            return await self._database.read(work)

    async def _one(self, query: sql.Select[Any], **values: str) -> TaskRecord | None:
        rows = await self._read(lambda connection: connection.execute(query, values).all())
        return as_records(TaskRecord, rows)[0] if rows else None

    async def record(self, task_id: str) -> TaskRecord | None:
        return await self._one(_BY_ID, id=task_id)

    async def by_alias(self, owner: str, agent_id: str, alias: str) -> TaskRecord | None:
        """The latest task that the owner has called by this name."""
        return await self._one(_BY_ALIAS, owner=owner, agent_id=agent_id, alias=alias)

    async def load(self, task_id: str) -> tuple[TaskRecord, list[Entry]] | None:
        def read(connection: sql.Connection) -> tuple[TaskRecord, list[Entry]] | None:
            records = as_records(TaskRecord, connection.execute(_BY_ID, {"id": task_id}).all())
            return (records[0], _log(connection, task_id)) if records else None

        return await self._read(read)

    async def logs(self, task_ids: Sequence[str]) -> list[list[Entry]]:
        return await self._read(lambda connection: [_log(connection, it) for it in task_ids])

    async def conversation(self, of: TaskRecord, *, tasks_at_most: int, bytes_at_most: int) -> list[list[Entry]]:
        """The logs of the latest earlier tasks of the same conversation, oldest first."""
        values = {"owner": of.owner, "agent_id": of.agent_id, "context_id": of.context_id, "id": of.id}

        def read(connection: sql.Connection) -> list[list[Entry]]:
            found = connection.execute(_CONVERSATION, values | {"limit": tasks_at_most}).all()
            sizes = accumulate(size for _, size in found)
            ids = [task_id for (task_id, _), size in zip(found, sizes, strict=True) if size <= bytes_at_most]
            return [_log(connection, it) for it in reversed(ids)]

        return await self._read(read)

    async def claim(self, key: bytes) -> Claim | None:
        query = claims.select().where(claims.c.key == key)
        rows = await self._read(lambda connection: connection.execute(query).all())
        return as_records(Claim, rows)[0] if rows else None

    async def search(self, query: TaskQuery) -> tuple[list[TaskRecord], int]:
        """A page and one task more, latest status first, and the number of matches on all pages."""
        return await self._read(lambda connection: listing.search(connection, query))

    async def steps(self, task_id: str, limit: int) -> list[Step]:
        """The latest, oldest first."""
        query = steps.select().where(steps.c.task_id == task_id).order_by(steps.c.at.desc()).limit(limit)
        return sorted(await self._database.records(Step, query), key=lambda it: (it.position, it.at))

    async def children(self, task_id: str, limit: int) -> list[TaskRecord]:
        query = tasks.select().where(tasks.c.parent_id == task_id, HAS_PARENT).order_by(tasks.c.id).limit(limit)
        return await self._database.records(TaskRecord, query)

    async def take_over(self, node: str) -> None:
        """Makes every task that another node was carrying this node's, and fences that node off."""
        await self._database.execute(
            tasks.update()
            .where(_UNFINISHED, tasks.c.delivery.in_(sorted(ACTIVE)), tasks.c.node != node)
            .values(node=node, epoch=tasks.c.epoch + 1)
        )

    async def unfinished(self, agent_ids: Sequence[str], *, limit: int) -> list[TaskRecord]:
        """Those that wait for an agent first, then the latest."""
        order = tasks.c.delivery.in_(sorted(ACTIVE)).desc(), tasks.c.status_at.desc()
        query = tasks.select().where(_UNFINISHED, tasks.c.agent_id.in_(agent_ids)).order_by(*order).limit(limit)
        return await self._database.records(TaskRecord, query)

    async def active(self) -> list[TaskRecord]:
        """The tasks that wait for an agent, oldest first."""
        query = tasks.select().where(_UNFINISHED, tasks.c.delivery.in_(sorted(ACTIVE)))
        return sorted(await self._database.records(TaskRecord, query), key=lambda record: record.id)

    async def purge(self, *, finished_before: float, now: float) -> None:
        """Deletes old finished tasks, and the expired claims of any task that is not unfinished."""
        old = sql.select(tasks.c.id).where(tasks.c.finished_at < finished_before).limit(PURGE_BATCH)
        needed = sql.exists().where(tasks.c.id == claims.c.task_id, _UNFINISHED)
        expired = sql.select(claims.c.key).where(claims.c.expires_at < now, ~needed).limit(PURGE_BATCH)

        def delete_batch(connection: sql.Connection) -> bool:
            ids, keys = connection.scalars(old).all(), connection.scalars(expired).all()
            for column in (pages.c.task_id, steps.c.task_id, outbox.c.log, mail.c.task_id, tasks.c.id):
                connection.execute(sql.delete(column.table).where(column.in_(ids)))
            connection.execute(claims.delete().where(claims.c.key.in_(keys)))
            return PURGE_BATCH in (len(ids), len(keys))

        while await self._database.write(delete_batch):
            pass


def _log(connection: sql.Connection, task_id: str) -> list[Entry]:
    log: list[Entry] = []
    for page in connection.scalars(_PAGES, {"id": task_id}).all():
        # A commit that seemed to fail may have gone through, and then two pages overlap.
        last_id = log[-1].id if log else 0
        log += [entry for entry in _decode_page(page) if entry.id > last_id]
    return log
