"""Who is to be sent a log's entries, and how far each has got."""

import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.records import OutboxRecord
from sova.store.schema import outbox, tasks


class Outbox:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def put(self, reader: OutboxRecord) -> None:
        await self._database.execute(self._database.upsert(outbox).values(asdict(reader)))

    async def advance(self, reader: OutboxRecord) -> None:
        """Saves a reader's progress, unless it has been removed or replaced meanwhile."""
        await self._database.execute(
            outbox.update()
            .where(outbox.c.log == reader.log, outbox.c.id == reader.id, outbox.c.target == reader.target)
            .where(outbox.c.position <= reader.position)  # A node that has lost the task may write late.
            .values(position=reader.position, failing_since=reader.failing_since, open=reader.open)
        )

    async def remove(self, log: str, reader_id: str) -> None:
        await self._database.execute(outbox.delete().where(outbox.c.log == log, outbox.c.id == reader_id))

    async def readers(self, log: str, *, limit: int | None = None) -> list[OutboxRecord]:
        query = outbox.select().where(outbox.c.log == log).order_by(outbox.c.id).limit(limit)
        return await self._database.records(OutboxRecord, query)

    async def open_logs(self, kind: str) -> list[str]:
        query = sql.select(outbox.c.log).where(outbox.c.open.is_(True), outbox.c.kind == kind).distinct()
        return await self._database.read(lambda connection: list(connection.scalars(query)))

    async def open_readers(self, kind: str, *, node: str = "") -> list[OutboxRecord]:
        """With a `node`, only those of its tasks."""
        query = outbox.select().where(outbox.c.open.is_(True), outbox.c.kind == kind)
        if node:
            query = query.where(sql.exists().where(tasks.c.id == outbox.c.log, tasks.c.node == node))
        return await self._database.records(OutboxRecord, query)
