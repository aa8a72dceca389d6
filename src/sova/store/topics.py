"""The one log that holds the events of all topics, and the events that groups have yet to acknowledge."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import asdict

from sova.store.database import Database
from sova.store.records import OutboxRecord
from sova.store.schema import events, facts, leases, outbox

LOG = "topics"
"""Its name in the outbox."""
ROW_OVERHEAD = 64
_FLOOR = "topics.floor"


class Event(Struct, gc=False):
    topic: str
    payload: bytes
    content_type: str
    id: str
    publisher: str
    """An owner, such as `key/alice`, or `agents/NAME`."""
    at: float
    origin: str = ""
    """The id of the agent whose own event it is, or the name of the bridge that it came over."""
    key: bytes | None = None
    """What a retry has too."""
    trace: dict[str, str] | None = None
    """The trace context that it was published in, by header name."""
    position: int = 0
    """The store gives it. Positions begin at 1 and have no gaps."""
    size: int = 0
    written: bytes = b""
    """It as a frame of a stream, once one has needed that. This is not stored."""

    def __post_init__(self) -> None:
        names = len(self.topic) + len(self.content_type) + len(self.id) + len(self.publisher)
        context = sum(map(len, self.trace.values())) if self.trace else 0
        self.size = ROW_OVERHEAD + names + context + len(self.payload)


class Heading(NamedTuple):
    """As much of an event as it takes to choose it."""

    position: int
    topic: str
    origin: str
    size: int
    at: float


class Extent(NamedTuple):
    floor: int
    """The latest position that retention has passed."""
    head: int
    size: int
    """Of the events between them."""


class Lease(Struct, gc=False):
    """An event that a group has been given and has not acknowledged."""

    position: int
    attempts: int
    due_at: float | None
    """When it is to be given out again. None once it has been given up on."""


_STORED = Event.__struct_fields__[:-1]
_EVENTS = sql.select(*(events.c[name] for name in _STORED))
_HEADINGS = sql.select(*(events.c[name] for name in Heading._fields)).order_by(events.c.position)
_BY_KEY = _EVENTS.where(events.c.key.in_(sql.bindparam("keys", expanding=True)))
_BY_POSITION = _EVENTS.where(events.c.position.in_(sql.bindparam("at", expanding=True))).order_by(events.c.position)
_LAST = sql.select(sql.func.max(events.c.position))
_FLOOR_NOW = sql.select(sql.cast(facts.c.value, sql.BigInteger)).where(facts.c.name == _FLOOR)
_BOUNDS = sql.select(sql.func.coalesce(_FLOOR_NOW.scalar_subquery(), 0), sql.func.coalesce(_LAST.scalar_subquery(), 0))
_INSERT = events.insert()


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def extent(self) -> Extent:
        def read(connection: sql.Connection) -> Extent:
            floor, last = connection.execute(_BOUNDS).one()
            size = connection.scalar(sql.select(sql.func.sum(events.c.size)).where(events.c.position > floor))
            return Extent(floor, max(floor, last), int(size or 0))

        return await self._database.read(read)

    async def append(self, batch: Sequence[Event]) -> tuple[int, list[Event]]:
        """The head as it was, and for each event either itself, with its position, or the first that had its key.

        Two writers would choose the same positions, so one would fail. Commits are therefore in order of position.
        """

        def write(connection: sql.Connection) -> tuple[int, list[Event]]:
            keys = [it.key for it in batch if it.key]
            known = {it.key: Event(*it) for it in connection.execute(_BY_KEY, {"keys": keys})} if keys else {}
            head, rows, stored = max(connection.execute(_BOUNDS).one()), list[dict[str, object]](), []
            for event in batch:
                stored.append(known.setdefault(event.key, event) if event.key else event)
                if stored[-1] is event:
                    event.position = head + len(rows) + 1
                    rows.append({name: getattr(event, name) for name in _STORED})
            if rows:
                connection.execute(_INSERT, rows)
            return head, stored

        return await self._database.write(write)

    async def headings(self, after: int, through: int, limit: int) -> list[Heading]:
        query = _HEADINGS.where(events.c.position > after, events.c.position <= through).limit(limit)
        return await self._database.read(lambda connection: list(map(Heading._make, connection.execute(query))))

    async def at(self, positions: Collection[int]) -> list[Event]:
        """Those that are still kept, in order."""
        given = {"at": list(positions)}
        return await self._database.read(
            lambda connection: [Event(*it) for it in connection.execute(_BY_POSITION, given)]
        )

    async def purge(self, positions: Sequence[int], floor: int, passed: Collection[str], *, now: float) -> None:
        """`passed` are the readers that lose an event by it."""

        def write(connection: sql.Connection) -> None:
            connection.execute(events.delete().where(events.c.position.in_(positions)))
            connection.execute(leases.delete().where(leases.c.position.in_(positions)))
            connection.execute(self._database.upsert(facts).values(name=_FLOOR, value=str(floor)))
            unmarked = (outbox.c.log == LOG, outbox.c.id.in_(passed), outbox.c.failing_since.is_(None))
            connection.execute(outbox.update().where(*unmarked).values(failing_since=now))

        await self._database.write(write)

    async def leases(self, reader: str, *, dead: bool, limit: int, among: Collection[int] | None = None) -> list[Lease]:
        query = sql.select(leases).where(leases.c.reader == reader, leases.c.due_at.is_(None) == dead)
        query = query if among is None else query.where(leases.c.position.in_(among))
        return await self._database.records(Lease, query.order_by(leases.c.position).limit(limit))

    async def settle(self, reader: str, position: int, put: Sequence[Lease], remove: Collection[int]) -> None:
        """Saves a group's position together with the leases that account for the events before it."""

        def write(connection: sql.Connection) -> None:
            connection.execute(outbox.update().where(*_row_of(reader)).values(position=position))
            if put:
                connection.execute(self._database.upsert(leases), [{"reader": reader, **asdict(it)} for it in put])
            if remove:
                connection.execute(leases.delete().where(leases.c.reader == reader, leases.c.position.in_(remove)))

        await self._database.write(write)

    async def remove_group(self, reader: OutboxRecord) -> None:
        def write(connection: sql.Connection) -> None:
            connection.execute(leases.delete().where(leases.c.reader == reader.id))
            connection.execute(outbox.delete().where(*_row_of(reader.id)))

        await self._database.write(write)


def _row_of(reader: str) -> tuple[sql.ColumnElement[bool], ...]:
    return outbox.c.log == LOG, outbox.c.id == reader
