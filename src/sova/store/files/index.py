"""One row a file, from before its first byte is written until after its last is removed.

So bytes are never left without a row. An upload's row expires unless its writer renews it, which lets any node clear
up after one that has crashed.
"""

from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.schema import files

_CONDEMNED = 0.0
"""As `expires_at`: its bytes are being removed, and nothing brings it back."""


class FileRecord(msgspec.Struct):
    id: str
    owner: str
    principal: str
    """Whose quota it counts against."""
    name: str
    media_type: str
    task_id: str = ""
    """Of the task in which it was made. Empty for a caller's own upload."""
    origin: str = ""
    """Stands for where in that task it came from, so that it is known when the agent reports it again."""
    size: int = 0
    """Until it is `ready`, the room that is set aside for it."""
    ready: bool = False
    place: str = ""
    upload: str = ""
    """The place's own name for the unfinished upload."""
    created_at: float = 0.0
    expires_at: float = 0.0


class Usage(NamedTuple):
    size: int
    files: int


class FileIndex:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def reserve(self, record: FileRecord, *, least: int, quota: Usage, total: int | None) -> int | None:
        """Sets aside its `size`, or as much as there is room for. Returns that, or None if it is under `least`."""

        def work(connection: sql.Connection) -> int | None:
            others = files.c.id != record.id, files.c.expires_at > record.created_at
            used = _usage(connection, files.c.principal == record.principal, *others)
            room = min(record.size, quota.size - used.size)
            if total is not None:
                room = min(room, total - _usage(connection, *others).size)
            if room < least or used.files >= quota.files:
                return None
            insert = self._database.insert(files).values(asdict(record) | {"size": room})
            connection.execute(insert.on_conflict_do_update(index_elements=[files.c.id], set_={"size": room}))
            return room

        return await self._database.write(work)

    async def change(self, file_id: str, *, now: float, **fields: Any) -> bool:
        """False if it has expired or gone."""
        change = files.update().where(files.c.id == file_id, files.c.expires_at > now).values(fields)
        return bool(await self._database.execute(change))

    async def get(self, file_id: str, *, now: float) -> FileRecord | None:
        return next(iter(await self._ready(files.c.id == file_id, limit=1, now=now)), None)

    async def latest_from(self, origin: str, *, now: float) -> FileRecord | None:
        return next(iter(await self._ready(files.c.origin == origin, limit=1, now=now)), None)

    async def uploads(self, owner: str, principal: str, *, before: str, limit: int, now: float) -> list[FileRecord]:
        own = files.c.principal == principal, files.c.owner == owner, files.c.task_id == ""
        return await self._ready(*own, files.c.id < (before or "g"), limit=limit, now=now)

    async def _ready(self, *conditions: sql.ColumnElement[bool], limit: int, now: float) -> list[FileRecord]:
        """Latest first."""
        query = files.select().where(*conditions, files.c.ready, files.c.expires_at > now)
        return await self._database.records(FileRecord, query.order_by(files.c.id.desc()).limit(limit))

    async def usage(self, principal: str, *, now: float) -> Usage:
        return await self._database.read(
            lambda it: _usage(it, files.c.principal == principal, files.c.expires_at > now)
        )

    async def expired(self, *, now: float, limit: int, after: str = "") -> list[FileRecord]:
        query = files.select().where(files.c.expires_at <= now, files.c.id > after).order_by(files.c.id).limit(limit)
        return await self._database.records(FileRecord, query)

    async def condemn(self, file_id: str, *, expired_by: float | None = None) -> bool:
        chosen = [files.c.id == file_id, *([] if expired_by is None else [files.c.expires_at <= expired_by])]
        return bool(await self._database.execute(files.update().where(*chosen).values(expires_at=_CONDEMNED)))

    async def forget(self, file_id: str) -> None:
        await self._database.execute(files.delete().where(files.c.id == file_id))


def _usage(connection: sql.Connection, *conditions: sql.ColumnElement[bool]) -> Usage:
    size, count = connection.execute(sql.select(sql.func.sum(files.c.size), sql.func.count()).where(*conditions)).one()
    return Usage(int(size or 0), count)
