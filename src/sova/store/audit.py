"""The blocks of the audit log."""

import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.records import AuditBlock
from sova.store.schema import audit

PURGE_BATCH = 500
_BLOCKS = sql.select(*(sql.cast(it, it.type).label(it.name) for it in audit.c))
"""SQLite lets a writer put any type in any column, and such a block must be read in order to be reported."""


class AuditBlocks:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def add(self, block: AuditBlock) -> None:
        await self._database.execute(self._database.insert(audit).values(asdict(block)).on_conflict_do_nothing())

    async def last(self) -> AuditBlock | None:
        return next(iter(await self.before(None, 1)), None)

    async def after(self, number: int, limit: int) -> list[AuditBlock]:
        query = _BLOCKS.where(audit.c.number > number).order_by(audit.c.number).limit(limit)
        return await self._database.records(AuditBlock, query)

    async def before(self, number: int | None, limit: int) -> list[AuditBlock]:
        """Latest first."""
        query = _BLOCKS.order_by(audit.c.number.desc()).limit(limit)
        return await self._database.records(
            AuditBlock, query if number is None else query.where(audit.c.number < number)
        )

    async def remove_through(self, number: int) -> None:
        while (oldest := await self.after(0, 1)) and oldest[0].number <= number:
            await self._database.execute(
                audit.delete().where(audit.c.number <= min(number, oldest[0].number + PURGE_BATCH))
            )
