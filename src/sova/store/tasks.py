"""Reading tasks back, and purging them. They are written through the journal."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sql

from sova.model import json
from sova.model.lifecycle import ACTIVE, PARKED
from sova.model.task import Entry
from sova.store import listing
from sova.store.custody import IS_ACTIVE, LAST_ID, Custody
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
_WITH_END = _BY_ID.add_columns(LAST_ID.scalar_subquery().label("last_id"))
_PAGES_BETWEEN = _PAGES.where(pages.c.last_id > sql.bindparam("after"), pages.c.last_id <= sql.bindparam("last_id"))
_VERSIONS = sql.select(tasks.c.id, tasks.c.epoch, tasks.c.size, tasks.c.delivery).where(
    tasks.c.id.in_(sql.bindparam("ids", expanding=True))
)
_EXPIRY = sql.select(mail.c.expires_at).where(mail.c.task_id == sql.bindparam("id"))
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


class News(NamedTuple):
    record: TaskRecord
    entries: list[Entry]
    waits_until: float = 0.0
    """For one that is in a mailbox."""


class Tasks:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.journal = Journal(database)
        self.mail = Mail(database)
        self.custody = Custody(database)
        self.predecessor = Predecessors(database).of
        self.gives_way: Callable[[], bool] = lambda: False
        """Whether the running code must leave a reader free for more urgent work."""
        self._spare_readers = asyncio.Semaphore(READERS - 1)
        self._reading: dict[object, float] = {}
        """Since when, oldest first."""

    @property
    def writable(self) -> bool:
        return self._database.writable

    @property
    def read_delay(self) -> float:
        """Seconds for which the oldest read has waited."""
        return next((time.monotonic() - it for it in self._reading.values()), 0.0)

    async def _read(self, work: Callable[[sql.Connection], T]) -> T:
        if self.gives_way():  # Its wait is no sign that the store is behind.
            async with self._spare_readers:
                return await self._database.look(work)
        self._reading[work] = time.monotonic()
        try:
            return await self._database.look(work)
        finally:
            del self._reading[work]

    async def _one(self, query: sql.Select[Any], **values: str) -> TaskRecord | None:
        rows = await self._read(lambda connection: connection.execute(query, values).all())
        return as_records(TaskRecord, rows)[0] if rows else None

    async def record(self, task_id: str) -> TaskRecord | None:
        return await self._one(_BY_ID, id=task_id)

    async def by_alias(self, owner: str, agent_id: str, alias: str) -> TaskRecord | None:
        """The latest task that the owner has called by this name."""
        return await self._one(_BY_ALIAS, owner=owner, agent_id=agent_id, alias=alias)

    async def load(self, task_id: str) -> tuple[TaskRecord, list[Entry]] | None:
        return await self._read(lambda connection: _since(connection, task_id, 0))

    async def news(self, known: Mapping[str, tuple[TaskRecord, int]]) -> list[News]:
        """Of the tasks that differ from the given records, each with the entries after the given id."""

        def read(connection: sql.Connection) -> list[News]:
            found = []
            for task_id, *version in connection.execute(_VERSIONS, {"ids": list(known)}).all():
                seen, after = known[task_id]
                if version != [seen.epoch, seen.size, seen.delivery] and (it := _since(connection, task_id, after)):
                    until = connection.scalar(_EXPIRY, {"id": task_id}) if it[0].delivery in PARKED else None
                    found.append(News(*it, until or 0.0))
            return found

        return await self._read(read)

    async def waits_until(self, task_id: str) -> float:
        return await self._read(lambda connection: connection.scalar(_EXPIRY, {"id": task_id})) or 0.0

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

    async def release(self, claim: Claim) -> None:
        await self._database.execute(claims.delete().where(claims.c.key == claim.key, claims.c.holder == claim.holder))

    async def search(self, query: TaskQuery) -> tuple[list[TaskRecord], int]:
        """A page and one task more, latest status first, and the number of matches on all pages."""
        return await self._read(lambda connection: listing.search(connection, query))

    async def steps(self, task_id: str, limit: int) -> list[Step]:
        """The latest, oldest first."""
        query = steps.select().where(steps.c.task_id == task_id).order_by(steps.c.at.desc()).limit(limit)
        return sorted(await self._database.records(Step, query), key=lambda it: (it.position, it.at))

    async def children(self, task_id: str, limit: int, *, unfinished: bool = False) -> list[TaskRecord]:
        query = tasks.select().where(tasks.c.parent_id == task_id, HAS_PARENT).order_by(tasks.c.id).limit(limit)
        return await self._database.records(TaskRecord, query.where(_UNFINISHED) if unfinished else query)

    async def unfinished(self, agent_ids: Sequence[str], *, limit: int) -> list[TaskRecord]:
        """Those that wait for an agent first, then the latest."""
        order = tasks.c.delivery.in_(sorted(ACTIVE)).desc(), tasks.c.status_at.desc()
        query = tasks.select().where(_UNFINISHED, tasks.c.agent_id.in_(agent_ids)).order_by(*order).limit(limit)
        return await self._database.records(TaskRecord, query)

    async def active(self, node: str = "") -> list[TaskRecord]:
        """The tasks that wait for an agent, oldest first. With a `node`, only its own."""
        query = tasks.select().where(IS_ACTIVE, tasks.c.node == node if node else sql.true())
        found = await self._database.look_first(lambda it: as_records(TaskRecord, it.execute(query).all()))
        return sorted(found, key=lambda record: record.id)

    async def purge(self, *, finished_before: float, now: float) -> None:
        """Deletes old finished tasks, and the expired claims of any task that is not unfinished."""
        old = sql.select(tasks.c.id).where(tasks.c.finished_at < finished_before).limit(PURGE_BATCH)
        needed = sql.exists().where(tasks.c.id == claims.c.task_id, _UNFINISHED)
        expired = sql.select(claims.c.key).where(claims.c.expires_at < now, ~needed).limit(PURGE_BATCH)
        # So it never waits for a commit that may be waiting for it, nor deletes a claim that has just been renewed.
        old, expired = old.with_for_update(skip_locked=True), expired.with_for_update(skip_locked=True, of=claims)

        def delete_batch(connection: sql.Connection) -> bool:
            ids = connection.scalars(old).all()
            for column in (pages.c.task_id, steps.c.task_id, outbox.c.log, mail.c.task_id, tasks.c.id):
                connection.execute(sql.delete(column.table).where(column.in_(ids)))
            return len(ids) == PURGE_BATCH

        while await self._database.write(delete_batch):
            pass
        # In a statement of their own, since a commit may need one of them while this node is paused.
        while await self._database.execute(claims.delete().where(claims.c.key.in_(expired))) >= PURGE_BATCH:
            pass


def _since(connection: sql.Connection, task_id: str, after: int) -> tuple[TaskRecord, list[Entry]] | None:
    """Another node may commit between the two statements, so the first says where the log ends."""
    if (row := connection.execute(_WITH_END, {"id": task_id}).first()) is None:
        return None
    found = connection.scalars(_PAGES_BETWEEN, {"id": task_id, "after": after, "last_id": row.last_id or 0}).all()
    return as_records(TaskRecord, [row])[0], _entries(found, after)


def _log(connection: sql.Connection, task_id: str) -> list[Entry]:
    return _entries(connection.scalars(_PAGES, {"id": task_id}).all(), 0)


def _entries(found: Sequence[bytes], after: int) -> list[Entry]:
    log: list[Entry] = []
    for page in found:
        # A commit that seemed to fail may have gone through, and then two pages overlap.
        last_id = log[-1].id if log else after
        log += [entry for entry in _decode_page(page) if entry.id > last_id]
    return log
