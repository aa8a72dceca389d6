"""Who may use a PostgreSQL store at once: any number of nodes of its format, or one process that changes it."""

import sqlalchemy as sql

from sova.model.errors import ConfigError
from sova.store.migrations import format_of
from sova.store.nodes import NOW
from sova.store.schema import REVISION, nodes

NODE_LOCK = 0x736F7661  # "sova"
"""Each node shares it. A Sova from before clusters holds it alone, so each kind keeps the other out."""
OPENING_LOCK = NODE_LOCK + 1
LOCK_PATIENCE = "1s"
"""PostgreSQL lets go of a lock a moment after its holder has disconnected."""
LOCK_NOT_AVAILABLE = "55P03"
FIRST_WITH_NODES = "0006"


def lock_to_open(connection: sql.Connection) -> None:
    """Until the transaction ends. Nodes that start together take turns, so only the first one migrates."""
    connection.execute(sql.text("SET LOCAL idle_in_transaction_session_timeout = '60s'"))
    connection.execute(sql.select(sql.func.pg_advisory_xact_lock(OPENING_LOCK)))
    if (found := format_of(connection)) == REVISION:
        _lock(connection, sql.func.pg_advisory_xact_lock_shared(NODE_LOCK), "another Sova is using it alone")
        return
    problem = "another Sova is using it, and its format cannot be upgraded under an older node"
    _lock(connection, sql.func.pg_advisory_xact_lock(NODE_LOCK), problem)
    leased = sql.exists().where(nodes.c.renewed_at + nodes.c.lease > NOW)  # One that is reconnecting has no lock.
    if found and found >= FIRST_WITH_NODES and connection.scalar(sql.select(leased)):
        raise ConfigError(f"{problem}; stop that one first")


def _lock(connection: sql.Connection, lock: sql.Function[None], problem: str) -> None:
    connection.execute(sql.select(sql.func.set_config("lock_timeout", LOCK_PATIENCE, True)))
    try:
        connection.execute(sql.select(lock))
    except sql.exc.DBAPIError as error:
        if getattr(error.orig, "sqlstate", None) == LOCK_NOT_AVAILABLE:
            raise ConfigError(f"{problem}; stop that one first") from None
        raise
    connection.execute(sql.text("SET LOCAL lock_timeout TO DEFAULT"))
