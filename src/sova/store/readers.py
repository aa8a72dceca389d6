"""Who reads the log of events, how far each has got, and what groups have yet to acknowledge.

Nodes take no lock to change a group. Each change is one statement, which says what it expects to find.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import asdict

from sova.store.database import Database, as_records
from sova.store.nodes import NOW
from sova.store.records import OutboxRecord
from sova.store.schema import leases, outbox
from sova.store.topics import LOG

_MOVE_AND_LEASE = """
WITH moved AS (
    UPDATE outbox SET position = %(position)s
    WHERE log = %(log)s AND id = %(id)s AND target = %(target)s AND position = %(was)s AND failing_since IS NULL
    RETURNING id
), leased AS (
    INSERT INTO leases (reader, position, attempts, due_at)
    SELECT id, given, 1, %(due_at)s FROM moved, unnest(%(positions)s::bigint[]) AS given
)
SELECT count(*) FROM moved
"""


class Lease(Struct, gc=False):
    """An event that a group has been given and has not acknowledged."""

    position: int
    attempts: int
    due_at: float | None
    """When it is to be given out again. None once it has been given up on."""


class Found(NamedTuple):
    record: OutboxRecord
    leases: list[Lease]
    """Without those that have been given up on."""


class Readers:
    def __init__(self, database: Database) -> None:
        self._database, self._skew = database, 0.0

    def now(self) -> float:
        """On the database's clock."""
        return time.time() + self._skew

    async def find(self, kind: str, key: str = "", *, with_leases: bool = False) -> dict[str, Found]:
        """All of a kind, or one. The leases are read last, so they account for all that lies behind the position."""
        rows = outbox.select().where(outbox.c.log == LOG, outbox.c.kind == kind)
        live = leases.select().where(leases.c.due_at.is_not(None))
        if key:
            rows, live = rows.where(outbox.c.id == key), live.where(leases.c.reader == key)

        def read(connection: sql.Connection) -> dict[str, Found]:
            records = as_records(OutboxRecord, connection.execute(rows).all())
            held = defaultdict[str, list[Lease]](list)
            for reader, *lease in connection.execute(live) if with_leases else ():
                held[reader].append(Lease(*lease))
            if with_leases and self._database.server:
                self._skew = connection.execute(sql.select(NOW)).scalar_one() - time.time()
            return {it.id: Found(it, held[it.id]) for it in records}

        return await self._database.read(read)

    async def add(self, record: OutboxRecord) -> OutboxRecord:
        """Returns the one that is stored, which another node may have added first."""
        insert = self._database.insert(outbox).values(asdict(record))
        statement = insert.on_conflict_do_update(index_elements=list(outbox.primary_key), set_={"kind": record.kind})
        rows = await self._database.write_one(lambda it: it.execute(statement.returning(outbox)).all())
        return as_records(OutboxRecord, rows)[0]

    async def advance(self, record: OutboxRecord) -> None:
        """Never backward, since a node that was paused may write late."""
        await self._update(record, outbox.c.position < record.position, position=record.position)

    async def change(self, record: OutboxRecord, **fields: object) -> bool:
        """False if its target is no longer the same."""
        return await self._update(record, outbox.c.target == record.target, **fields)

    async def _update(self, record: OutboxRecord, expected: sql.ColumnElement[bool], **fields: object) -> bool:
        return await self._changes(outbox.update().where(*_row_of(record.id), expected).values(fields))

    async def _changes(self, *statements: sql.Update | sql.Delete) -> bool:
        return await self._database.write_one(lambda it: sum(it.execute(one).rowcount for one in statements) > 0)

    async def lease(self, was: OutboxRecord, position: int, positions: Sequence[int], due_at: float) -> bool:
        """Moves a group's position, with the leases that account for the events before it. False if it has changed."""

        def write(connection: sql.Connection) -> bool:
            if self._database.server:
                expected = {"log": LOG, "id": was.id, "target": was.target, "was": was.position}
                given = {"position": position, "positions": list(positions), "due_at": due_at}
                return bool(connection.exec_driver_sql(_MOVE_AND_LEASE, expected | given).scalar())
            connection.execute(outbox.update().where(*_row_of(was.id)).values(position=position))
            rows = [{"reader": was.id, "position": it, "attempts": 1, "due_at": due_at} for it in positions]
            connection.execute(self._database.upsert(leases), rows)
            return True

        return await self._database.write_one(write)

    async def replace(self, reader: str, was: Lease, lease: Lease) -> bool:
        """False if another node has changed it first."""
        statement = leases.update().where(*_leases_of(reader, [was.position]))
        if self._database.server:
            statement = statement.where(leases.c.attempts == was.attempts, leases.c.due_at == was.due_at)
        return await self._changes(statement.values(attempts=lease.attempts, due_at=lease.due_at))

    async def settle(self, reader: str, ack: Collection[int], retry: Collection[int]) -> None:
        """What is to be retried is due at once. If it had been given up on, its attempts start anew."""
        attempts = sql.case((leases.c.due_at.is_(None), 0), else_=leases.c.attempts)
        again = [leases.update().where(*_leases_of(reader, retry)).values(attempts=attempts, due_at=0)] if retry else []
        await self._changes(*again, leases.delete().where(*_leases_of(reader, ack)))

    async def give_back(self, reader: str, held: Collection[Lease]) -> None:
        """Those that have not been given to another since."""
        same = sql.tuple_(leases.c.position, leases.c.due_at).in_([(it.position, it.due_at) for it in held])
        await self._changes(leases.update().where(leases.c.reader == reader, same).values(due_at=0))

    async def dead(self, reader: str, *, limit: int, among: Collection[int] | None = None) -> list[Lease]:
        query = sql.select(leases).where(leases.c.reader == reader, leases.c.due_at.is_(None))
        query = query if among is None else query.where(leases.c.position.in_(among))
        return await self._database.records(Lease, query.order_by(leases.c.position).limit(limit))

    async def remove(self, reader: str) -> None:
        def write(connection: sql.Connection) -> None:
            connection.execute(outbox.delete().where(*_row_of(reader)))  # First, so that no lease is added after.
            connection.execute(leases.delete().where(leases.c.reader == reader))

        await self._database.write(write)


def _row_of(reader: str) -> tuple[sql.ColumnElement[bool], ...]:
    return outbox.c.log == LOG, outbox.c.id == reader


def _leases_of(reader: str, positions: Collection[int]) -> tuple[sql.ColumnElement[bool], ...]:
    return leases.c.reader == reader, leases.c.position.in_(positions)
