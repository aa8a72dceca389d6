"""The blocks of the audit log."""

import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.records import AuditBlock
from sova.store.schema import audit

PURGE_BATCH = 500
_BLOCKS = sql.select(*(sql.cast(it, it.type).label(it.name) for it in audit.c))
"""SQLite lets a writer put any type in any column, and such a block must be read in order to be reported."""
_BARE = _BLOCKS.with_only_columns(*_BLOCKS.selected_columns[:-1], sql.literal(b"").label("body")).limit(1)


class AuditBlocks:
    def __init__(self, database: Database) -> None:
        self._database = database

    @property
    def shared(self) -> bool:
        """Whether other nodes may be adding blocks."""
        return self._database.server is not None

    async def add(self, block: AuditBlock) -> bool:
        """False if another block has its number. It may be repeated."""
        insert = self._database.insert(audit).values(asdict(block))
        same = audit.c.seal == block.seal
        statement = insert.on_conflict_do_update(index_elements=["number"], set_={"seal": block.seal}, where=same)
        returning = statement.returning(audit.c.number)
        return await self._database.write_one(lambda connection: connection.scalar(returning) is not None)

    async def last(self) -> AuditBlock | None:
        """Without its body."""
        return next(iter(await self._database.records(AuditBlock, _BARE.order_by(audit.c.number.desc()))), None)

    async def first_number(self) -> int:
        found = await self._database.records(AuditBlock, _BARE.order_by(audit.c.number))
        return found[0].number if found else 0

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
        while 0 < (oldest := await self.first_number()) <= number:
            await self._database.execute(audit.delete().where(audit.c.number <= min(number, oldest + PURGE_BATCH)))
