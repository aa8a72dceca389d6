"""The one log that holds the events of all topics."""

import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sql
from msgspec import Struct

from sova.store.database import Database
from sova.store.nodes import alive
from sova.store.schema import events, facts, leases, outbox

LOG = "topics"
"""Its name in the outbox."""
ROW_OVERHEAD = 64
_FLOOR, _FREED, _HEAD = "topics.floor", "topics.freed", "topics.head"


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
    chain: int = 0
    """How many events in a row have each caused the next, up to this one."""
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


class Bounds(NamedTuple):
    floor: int
    """The latest position that retention has passed."""
    head: int
    freed: int
    """The size of all the events up to the floor. It only grows, so a node can tell what another has purged."""


class Extent(NamedTuple):
    bounds: Bounds
    size: int
    """Of the events between the floor and the head."""


def _number(fact: str) -> sql.ColumnElement[int]:
    value = sql.select(sql.cast(facts.c.value, sql.BigInteger)).where(facts.c.name == fact)
    return sql.func.coalesce(value.scalar_subquery(), 0)


_STORED = Event.__struct_fields__[:-1]
_EVENTS = sql.select(*(events.c[name] for name in _STORED))
_HEADINGS = sql.select(*(events.c[name] for name in Heading._fields)).order_by(events.c.position)
_BY_KEY = _EVENTS.where(events.c.key.in_(sql.bindparam("keys", expanding=True)))
_BY_POSITION = _EVENTS.where(events.c.position.in_(sql.bindparam("at", expanding=True))).order_by(events.c.position)
_LAST = sql.func.coalesce(sql.select(sql.func.max(events.c.position)).scalar_subquery(), 0)
_BOUNDS = sql.select(_number(_FLOOR), _LAST, _number(_FREED))
_SIZE = sql.select(sql.func.sum(events.c.size)).where(events.c.position > _number(_FLOOR)).scalar_subquery()
_INSERT = events.insert()

# The head's row stays locked until the commit is visible, so commits become visible in order of position, and one
# that fails leaves no gap. It is all one statement, so a node that is paused never holds that lock.
_NUMBER_AND_INSERT = f"""
WITH head AS (
    INSERT INTO facts (name, value)
    SELECT '{_HEAD}', %(count)s + greatest(
        (SELECT max(position) FROM events), (SELECT value::bigint FROM facts WHERE name = '{_FLOOR}'), 0
    )
    ON CONFLICT (name) DO UPDATE SET value = greatest(facts.value::bigint + %(count)s, excluded.value::bigint)
    RETURNING value::bigint - %(count)s AS was
), added AS (
    INSERT INTO events (position, at, topic, origin, size, publisher, id, key, content_type, payload, chain, trace)
    SELECT was + number, at, topic, origin, size, publisher, id, key, content_type, payload, chain, trace::json
    FROM head, unnest(
        %(at)s::float8[], %(topic)s::text[], %(origin)s::text[], %(size)s::int[], %(publisher)s::text[], %(id)s::text[],
        %(key)s::bytea[], %(content_type)s::text[], %(payload)b::bytea[], %(chain)s::int[], %(trace)s::text[]
    ) WITH ORDINALITY
    AS given (at, topic, origin, size, publisher, id, key, content_type, payload, chain, trace, number)
)
SELECT was FROM head
"""


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def extent(self) -> Extent:
        *bounds, size = await self._database.read(lambda it: it.execute(_BOUNDS.add_columns(_SIZE)).one())
        return Extent(_bounds(*bounds), int(size or 0))

    async def append(self, batch: Sequence[Event]) -> list[Event]:
        """For each event either itself, with its position, or the first that had its key."""
        keys = [it.key for it in batch if it.key]

        def write(connection: sql.Connection) -> list[Event]:
            known = {it.key: Event(*it) for it in connection.execute(_BY_KEY, {"keys": keys})} if keys else {}
            stored = [known.setdefault(it.key, it) if it.key else it for it in batch]
            if new := [it for it, first in zip(batch, stored, strict=True) if it is first]:
                (_insert_among_others if self._database.server else _insert_alone)(connection, new)
            return stored

        def write_anew(connection: sql.Connection) -> list[Event]:
            for _ in keys if self._database.server else ():
                with suppress(sql.exc.IntegrityError):  # Another node has just stored one of the keys.
                    return write(connection)
            return write(connection)

        return await self._database.write_one(write_anew)

    async def news(self, after: int, limit: int, *, room: int) -> tuple[Bounds, list[Event] | list[Heading]]:
        """What follows a position: whole if it fits the `room`. Whatever is missing from it lies below the floor."""
        query = _HEADINGS.where(events.c.position > after).limit(limit)

        def read(connection: sql.Connection) -> tuple[Bounds, list[Event] | list[Heading]]:
            headings, whole = list(map(Heading._make, connection.execute(query))), []
            if 0 < sum(it.size for it in headings) <= room:
                whole = [Event(*it) for it in connection.execute(_BY_POSITION, {"at": [h.position for h in headings]})]
            return _bounds(*connection.execute(_BOUNDS).one()), whole if len(whole) == len(headings) else headings

        return await self._database.read(read)

    async def headings(self, after: int, through: int, limit: int) -> list[Heading]:
        query = _HEADINGS.where(events.c.position > after, events.c.position <= through).limit(limit)
        return await self._database.read(lambda connection: list(map(Heading._make, connection.execute(query))))

    async def at(self, positions: Collection[int]) -> list[Event]:
        """Those that are still kept, in order."""
        given = {"at": list(positions)}
        return await self._database.read(
            lambda connection: [Event(*it) for it in connection.execute(_BY_POSITION, given)]
        )

    async def purge(
        self, positions: Sequence[int], floor: int, freed: int, passed: Collection[str], *, node: str, now: float
    ) -> None:
        """`passed` are the readers that lose an event by it. No event goes before they and the floor say so."""
        fence = [alive(node)] if self._database.server else []
        unmarked = (outbox.c.log == LOG, outbox.c.id.in_(passed), outbox.c.failing_since.is_(None))
        insert = self._database.insert(facts).values([(_FLOOR, str(floor)), (_FREED, str(freed))])
        rises = sql.cast(insert.excluded.value, sql.BigInteger) > sql.cast(facts.c.value, sql.BigInteger)
        statements = (
            outbox.update().where(*unmarked, *fence).values(failing_since=now),
            insert.on_conflict_do_update(
                index_elements=[facts.c.name], set_={"value": insert.excluded.value}, where=sql.and_(rises, *fence)
            ),
            *(it.delete().where(it.c.position.in_(positions), *fence) for it in (leases, events)),
        )
        await self._database.write_one(lambda connection: [connection.execute(it).rowcount for it in statements])


def _bounds(floor: int, last: int, freed: int) -> Bounds:
    return Bounds(floor, max(floor, last), freed)


def _insert_alone(connection: sql.Connection, new: list[Event]) -> None:
    _place(new, after=_bounds(*connection.execute(_BOUNDS).one()).head)
    connection.execute(_INSERT, [{name: getattr(it, name) for name in _STORED} for it in new])


def _insert_among_others(connection: sql.Connection, new: list[Event]) -> None:
    columns = {name: [getattr(it, name) for it in new] for name in _STORED}
    given = {**columns, "trace": [json.dumps(it.trace) if it.trace else None for it in new], "count": len(new)}
    _place(new, after=connection.exec_driver_sql(_NUMBER_AND_INSERT, given).scalar_one())


def _place(new: list[Event], *, after: int) -> None:
    for position, event in enumerate(new, after + 1):
        event.position = position
