"""Files in the store itself, for nodes that share neither a folder nor a bucket."""

from collections.abc import AsyncGenerator, Awaitable, Callable

import sqlalchemy as sql

from sova.model.errors import StoreUnavailable
from sova.model.files import BLOCK
from sova.store.database import Database
from sova.store.files.index import IN_STORE, FileRecord
from sova.store.files.place import Chunks, blocks
from sova.store.schema import file_blocks, files

SIZE = BLOCK // 4
"""Of a row. Each is a commit of its own, behind which those of tasks may have to wait."""


class Blocks:
    name = IN_STORE
    memory = 3 * BLOCK

    def __init__(self, database: Database) -> None:
        self._database = database

    async def write(self, record: FileRecord, chunks: Chunks, begun: Callable[[str], Awaitable[None]] | None) -> None:
        """A block that is there already is kept, so a copy that broke off can be made again."""
        start = 0
        async for block in blocks(chunks, SIZE):
            row = sql.select(files.c.id, sql.literal(start, sql.BigInteger), sql.literal(block, sql.LargeBinary))
            listed = row.where(files.c.id == record.id, files.c.expires_at > 0)
            insert = self._database.insert(file_blocks).from_select(["file", "start", "body"], listed)
            await self._database.execute(insert.on_conflict_do_nothing())
            start += len(block)

    async def read(self, record: FileRecord, start: int, stop: int) -> AsyncGenerator[bytes, None]:
        while start < stop:
            if not (block := await self.piece(record, start, stop)):
                raise StoreUnavailable("the file was removed while it was being read")
            start += len(block)
            yield block

    async def piece(self, record: FileRecord, start: int, stop: int) -> bytes:
        """The first of those bytes, or none if they are not here."""
        first = start - start % SIZE
        query = sql.select(file_blocks.c.body).where(file_blocks.c.file == record.id, file_blocks.c.start == first)
        block: bytes = await self._database.read(lambda connection: connection.scalar(query)) or b""
        return block[start - first : stop - first]

    async def remove(self, record: FileRecord) -> None:
        own = file_blocks.c.file == record.id
        some = sql.select(file_blocks.c.start).where(own).limit(64)
        while await self._database.execute(file_blocks.delete().where(own, file_blocks.c.start.in_(some))):
            pass
