"""The rows on which a cluster's nodes write how much of a limit each holds. Only PostgreSQL has any."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import astuple

from sova.model.lifecycle import Delivery
from sova.store.database import Database
from sova.store.schema import agents, sheets, tasks

_NOW = "CAST(extract(epoch FROM clock_timestamp()) AS float8)"
# The outer join gives the time and the nodes even if there is no sheet.
_READ = sql.text(
    f"""SELECT {_NOW}, array(SELECT id FROM nodes), sheets.* FROM (SELECT) AS one LEFT JOIN sheets
    ON key = ANY(CAST(:keys AS text[])) OR wanting = ANY(array(SELECT id FROM nodes))"""
)
# In order of their keys, so that two nodes cannot wait for each other.
_REPLACE = sql.text(
    """INSERT INTO sheets SELECT * FROM unnest(
        CAST(:key AS text[]), CAST(:stamp AS text[]), CAST(:replaces AS text[]), CAST(:wanting AS text[]),
        CAST(:written_at AS float8[]), CAST(:body AS bytea[])
    ) ORDER BY 1 ON CONFLICT (key) DO UPDATE SET (stamp, replaces, wanting, written_at, body) =
        (excluded.stamp, excluded.replaces, excluded.wanting, excluded.written_at, excluded.body)
    WHERE sheets.stamp = excluded.replaces RETURNING key"""
)


class SheetRecord(Struct, gc=False):
    key: str
    stamp: str
    """Never used twice."""
    replaces: str
    """The stamp of the row from which it was made."""
    wanting: str
    """A node that is short of something, if any is."""
    written_at: float
    body: bytes


class Reading(NamedTuple):
    now: float
    nodes: frozenset[str]
    sheets: dict[str, SheetRecord]


class Sheets:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self, keys: Sequence[str]) -> Reading:
        """Those, and all on which a live node is short."""
        rows = await self._database.read(lambda connection: connection.execute(_READ, {"keys": list(keys)}).all())
        return Reading(rows[0][0], frozenset(rows[0][1]), {it.key: SheetRecord(*it[2:]) for it in rows if it.key})

    async def replace(self, records: Sequence[SheetRecord]) -> set[str]:
        """Returns the keys of those that were stored. The others had been written meanwhile."""
        columns = dict(zip(sheets.c.keys(), map(list, zip(*map(astuple, records), strict=True)), strict=True))

        def write(connection: sql.Connection) -> set[str]:
            return set(connection.scalars(_REPLACE, columns))

        return await self._database.write_one(write)

    async def at_work(self, replicas: Sequence[tuple[str, str]]) -> list[dict[str, int]]:
        """For each agent id and URL, its tasks by node. A role's task names no member, so its URL alone tells."""
        is_role = sql.exists().where(agents.c.id == tasks.c.agent_id, agents.c.source == "system")
        groups = tasks.c.agent_id, tasks.c.replica, tasks.c.node
        query = (
            sql.select(*groups, is_role, sql.func.count())
            .where(tasks.c.finished_at.is_(None), tasks.c.delivery.in_([Delivery.DISPATCHING, Delivery.ACCEPTED]))
            .group_by(*groups)
        )
        rows = await self._database.read(lambda connection: connection.execute(query).all())
        counts: dict[tuple[str | None, str], Counter[str]] = {}
        for agent_id, url, node, of_role, count in rows:
            counts.setdefault((None if of_role else agent_id, url), Counter())[node] += count
        return [counts.get(it, Counter()) + counts.get((None, it[1]), Counter()) for it in replicas]

    async def purge(self, *, older_than: float) -> None:
        await self._database.execute(sheets.delete().where(sheets.c.written_at < sql.literal_column(_NOW) - older_than))
