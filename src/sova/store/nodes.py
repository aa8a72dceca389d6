"""Who the members of a cluster are, and tests of that for the statements of other tables."""

from typing import TYPE_CHECKING

import sqlalchemy as sql
from msgspec import Struct

from sova.store.schema import nodes

if TYPE_CHECKING:
    from sova.store.database import Database

NOW = sql.literal_column("extract(epoch FROM statement_timestamp())::float8", sql.Double)
"""PostgreSQL's clock, in seconds."""


def alive(node: sql.ColumnElement[str] | str) -> sql.ColumnElement[bool]:
    """Whether the node is a member. Death is final: it is the removal of the row. On SQLite there are no rows."""
    return sql.exists().where(nodes.c.id == node)


def gone(node: sql.ColumnElement[str], own_id: str) -> sql.ColumnElement[bool]:
    """Whether the column names a node that has left or died. On SQLite, that is every node but this one."""
    # Unlike NOT EXISTS, this is tested again on a row that another node has changed while an UPDATE waited for it.
    return sql.and_(node != own_id, node.not_in(sql.select(nodes.c.id)))


class Presence(Struct):
    id: str
    joined_at: float
    silent_for: float
    draining: bool
    about: str


class Nodes:
    def __init__(self, database: "Database") -> None:
        self._database = database

    async def present(self) -> list[Presence]:
        query = sql.select(nodes, (NOW - nodes.c.renewed_at).label("silent_for")).order_by(nodes.c.joined_at)
        return await self._database.records(Presence, query)
