"""The log through which the nodes of a cluster keep one directory.

Each write to the directory leaves a numbered bulletin, in the same transaction, that names what it has touched. A
node applies the others' bulletins in order. Its own write is refused if one that it has yet to apply names the same
entry. So no lock is held while a node thinks, and a node that was paused cannot write from what it knew before.
"""

import asyncio
import random
import time
from collections.abc import Callable
from functools import partial

import sqlalchemy as sql
from msgspec import Struct

from sova.model import json
from sova.model.errors import StoreUnavailable
from sova.store.database import Database
from sova.store.schema import ailments, bulletins

LOCK = 0x736F766164  # "sovad"
LOCK_PATIENCE, MAX_LOCK_PAUSE = 20.0, 0.02
"""Seconds. The lock is tried and not waited for, since calls need the writer's thread meanwhile."""
KEPT = 5_000
"""A node that is further behind reads every entry again."""
PAGE = 64
_LAST = sql.select(sql.func.coalesce(sql.func.max(bulletins.c.number), 0))

Work = Callable[[sql.Connection], object]


class Overtaken(StoreUnavailable):
    """Nothing was stored. Read again, and decide again."""

    def __init__(self, message: str = "another node has just changed the same thing; try again") -> None:
        super().__init__(message)


class Ailment(Struct, omit_defaults=True):
    down: bool = False
    unreachable: dict[str, str] = {}
    """Why, by replica."""


class Bulletin(Struct, omit_defaults=True):
    """Its lists are of names."""

    revised: list[str] = []
    patched: list[str] = []
    """Only their facts have changed."""
    embedded: list[str] = []
    model: str = ""
    """That embedded them."""
    renewed: list[str] = []
    called: list[str] = []
    """Entries that are probed only while they are in use."""
    health: dict[str, Ailment] = {}
    leaver: str = ""
    """A node that stops, and has no more renewals to tell of."""
    in_feed: bool = False


_decode, _decode_ailment = json.decoder(Bulletin).decode, json.decoder(Ailment).decode


class Bulletins:
    """Until it has `join`ed, a write is only a write."""

    def __init__(self, database: Database) -> None:
        self.joined = False
        self.seen = 0
        """The number up to which this node has applied them."""
        self.on_posted: Callable[[], object] = lambda: None
        self._database = database
        self._own: set[int] = set()
        """Past `seen`. One whose commit was never confirmed is not among them, and is applied like another's."""

    async def join(self) -> dict[str, Ailment]:
        """Call it before reading any entry. Returns those that are not well."""
        self.seen, self.joined = await self.latest(), True
        return await self.ailments()

    async def ailments(self) -> dict[str, Ailment]:
        rows = await self._database.read(lambda connection: connection.execute(ailments.select()).all())
        return {it.name: _decode_ailment(it.body) for it in rows}

    async def latest(self) -> int:
        return int(await self._database.read(lambda connection: connection.execute(_LAST).scalar_one()))

    async def unseen(self) -> tuple[list[Bulletin], int] | None:
        """The next few, with the number of the last. None if they are no longer to be had."""
        query = bulletins.select().where(bulletins.c.number > self.seen).order_by(bulletins.c.number).limit(PAGE)
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        if not rows or rows[0].number != self.seen + 1:
            return None
        return [_decode(it.body) for it in rows if it.number not in self._own], rows[-1].number

    def advance(self, number: int) -> None:
        self.seen, self._own = number, {it for it in self._own if it > number}

    async def write(self, work: Work, bulletin: Bulletin | None = None) -> None:
        """Raises Overtaken."""
        if not self.joined:
            await self._database.write(work)
            return
        give_up_at = time.monotonic() + LOCK_PATIENCE
        attempt = partial(self._write, work, bulletin, self.seen, frozenset(self._own))
        while (number := await self._database.write(attempt)) is None:
            if time.monotonic() > give_up_at:
                raise StoreUnavailable("another node is holding up changes to the directory; try again")
            await asyncio.sleep(random.uniform(0, MAX_LOCK_PAUSE))
        if number:
            self._own.add(number)
            self.on_posted()

    def _write(
        self, work: Work, bulletin: Bulletin | None, seen: int, own: frozenset[int], connection: sql.Connection
    ) -> int | None:
        """The bulletin's number, or None while another has the lock, which keeps numbers in the order of commits."""
        if not connection.scalar(sql.select(sql.func.pg_try_advisory_xact_lock(LOCK))):
            return None
        if bulletin is None:
            work(connection)
            return 0
        last: int = connection.execute(_LAST).scalar_one()
        if last != seen and (names := {*bulletin.revised, *bulletin.patched}):
            rows = connection.execute(bulletins.select().where(bulletins.c.number > seen)).all()
            others = [_decode(it.body) for it in rows if it.number not in own]
            if len(rows) != last - seen or any(names.intersection(it.revised + it.patched) for it in others):
                raise Overtaken
        work(connection)
        if bulletin.health:
            connection.execute(ailments.delete().where(ailments.c.name.in_(bulletin.health)))
        if ailing := [
            {"name": name, "body": json.encode(it)} for name, it in bulletin.health.items() if it != Ailment()
        ]:
            connection.execute(ailments.insert(), ailing)
        connection.execute(bulletins.insert().values(number=last + 1, body=json.encode(bulletin)))
        return last + 1

    async def purge(self) -> None:
        if self.joined and self.seen > KEPT:
            old = bulletins.delete().where(bulletins.c.number <= self.seen - KEPT)
            await self.write(lambda connection: connection.execute(old))
