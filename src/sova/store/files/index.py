"""One row a file, from before its first byte is written until after its last is removed.

So bytes are never left without a row. An upload's row expires unless its writer renews it, which lets any node clear
up after one that has crashed.
"""

import asyncio
import random
import time
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sql
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.nodes import NOW
from sova.store.schema import files

IN_STORE = "store"
"""The place of files whose bytes are rows too."""
MAX_CONTESTS, CONTEST_PAUSE = 6, 0.02
MAX_CLOCK_DOUBT = 5.0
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


class Limits(NamedTuple):
    quota: Usage
    total: int | None
    in_store: int


class FileIndex:
    def __init__(self, database: Database) -> None:
        self._database, self._skew = database, 0.0

    def now(self) -> float:
        """On the database's clock, so that no node takes another's upload for stalled."""
        return time.time() + self._skew

    async def set_clock(self) -> None:
        """On PostgreSQL. A look that was slow, as in a pause, is made again."""
        while True:
            before, stored = time.time(), await self._database.read(lambda it: it.execute(sql.select(NOW)).scalar_one())
            if time.time() - before < MAX_CLOCK_DOUBT:
                self._skew = stored - time.time()
                return

    async def reserve(self, record: FileRecord, *, held: int | None, least: int, limits: Limits) -> int | None:
        """Sets aside its `size`, or as much as there is room for. Returns that, or None if it is under `least`.

        `held` is what it has already, or None for one with no row yet. Nodes take no lock for this. Each writes and
        then counts again, so of two that want the last room at least one sees the other, and steps back.
        """
        own = files.c.id == record.id

        def work(connection: sql.Connection) -> tuple[int | None, bool]:
            if (room := _room(connection, record, limits)) < least:
                return None, False
            new = files.insert().values(asdict(record) | {"size": room})
            connection.execute(new if held is None else files.update().where(own).values(size=room))
            if not self._database.server or _room(connection, record, limits) >= room:
                return room, False
            connection.execute(
                files.delete().where(own) if held is None else files.update().where(own).values(size=held)
            )
            return None, True

        for contest in range(1, MAX_CONTESTS + 1):
            room, contested = await self._database.write_one(work)
            if not contested:
                break
            await asyncio.sleep(random.uniform(0, CONTEST_PAUSE * contest))
        return room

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

    async def held_in(self, place: str) -> int:
        used = await self._database.read(lambda it: _usage(it, files.c.place == place, files.c.expires_at > self.now()))
        return used.size

    async def in_place(self, place: str, *, after: str, limit: int) -> list[FileRecord]:
        there = files.c.place == place, files.c.ready, files.c.expires_at > self.now(), files.c.id > after
        return await self._database.records(FileRecord, files.select().where(*there).order_by(files.c.id).limit(limit))

    async def expired(self, *, now: float, limit: int, after: str = "") -> list[FileRecord]:
        query = files.select().where(files.c.expires_at <= now, files.c.id > after).order_by(files.c.id).limit(limit)
        return await self._database.records(FileRecord, query)

    async def condemn(self, file_id: str, *, expired_by: float | None = None) -> bool:
        chosen = [files.c.id == file_id, *([] if expired_by is None else [files.c.expires_at <= expired_by])]
        return bool(await self._database.execute(files.update().where(*chosen).values(expires_at=_CONDEMNED)))

    async def forget(self, file_id: str) -> None:
        await self._database.execute(files.delete().where(files.c.id == file_id))


def _room(connection: sql.Connection, record: FileRecord, limits: Limits) -> int:
    """Up to its `size`. Below zero if there is no room even for an empty file."""
    others = files.c.id != record.id, files.c.expires_at > record.created_at
    used = _usage(connection, files.c.principal == record.principal, *others)
    room = min(record.size, limits.quota.size - used.size)
    if limits.total is not None:
        room = min(room, limits.total - _usage(connection, *others).size)
    if record.place == IN_STORE:
        room = min(room, limits.in_store - _usage(connection, files.c.place == IN_STORE, *others).size)
    return room if used.files < limits.quota.files else -1


def _usage(connection: sql.Connection, *conditions: sql.ColumnElement[bool]) -> Usage:
    size, count = connection.execute(sql.select(sql.func.sum(files.c.size), sql.func.count()).where(*conditions)).one()
    return Usage(int(size or 0), count)
