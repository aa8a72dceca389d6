"""Tests of membership, for the statements of other tables."""

import sqlalchemy as sql

from sova.store.schema import nodes

NOW = sql.literal_column("extract(epoch FROM statement_timestamp())::float8", sql.Double)
"""PostgreSQL's clock, in seconds."""


def alive(node: sql.ColumnElement[str] | str) -> sql.ColumnElement[bool]:
    """Whether the node is a member. Death is final: it is the removal of the row. On SQLite there are no rows."""
    return sql.exists().where(nodes.c.id == node)


def gone(node: sql.ColumnElement[str], own_id: str) -> sql.ColumnElement[bool]:
    """Whether the column names a node that has left or died. On SQLite, that is every node but this one."""
    # Unlike NOT EXISTS, this is tested again on a row that another node has changed while an UPDATE waited for it.
    return sql.and_(node != own_id, node.not_in(sql.select(nodes.c.id)))
