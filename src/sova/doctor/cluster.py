"""What several nodes need of PostgreSQL, and of each other."""

import time
from collections.abc import Iterator

import sqlalchemy as sql

from sova.doctor.findings import Finding, counted, note, ok, problem, warning
from sova.exchange.files.settings import FilesSettings
from sova.home import Home
from sova.security.vault import given_secret
from sova.store.files.folder import Folder
from sova.store.files.index import IN_STORE
from sova.store.locks import NODE_LOCK
from sova.store.nodes import NOW
from sova.store.schema import files, nodes

CONNECTIONS = 7
"""The most that one node opens."""
FILES_SOUGHT = 20
NEARLY_FULL = 0.8

_LOCK_HELD_ALONE = sql.text(
    "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND granted AND mode = 'ExclusiveLock'"
    " AND objid::bigint = :lock AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
)
_CONNECTIONS = sql.text(
    "SELECT current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int,"
    " count(*) - 1 FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL"
)
_STANDBYS = sql.text(
    "SELECT current_setting('synchronous_standby_names'), current_setting('synchronous_commit'),"
    " (SELECT array_agg(sync_state) FROM pg_stat_replication)"
)


def server(connection: sql.Connection) -> Iterator[Finding]:
    if connection.scalar(_LOCK_HELD_ALONE, {"lock": NODE_LOCK}):
        text = "another Sova has it to itself: an older version, or one that is migrating or restoring it"
        yield problem(text, "stop that one, or let it finish")
    yield connections(*connection.execute(_CONNECTIONS).one())
    yield standbys(*connection.execute(_STANDBYS).one())


def connections(allowed: int, used: int) -> Finding:
    room, subject = max(allowed - used, 0) // CONNECTIONS, "max_connections"
    if room:
        return ok(f"there is room for {counted(room, 'more node')}, at {CONNECTIONS} each", subject=subject)
    text = f"{used} of {allowed} are in use, so there is no room for another node, as in a rolling restart"
    return warning(text, f"raise it in PostgreSQL: each node or worker takes up to {CONNECTIONS}", subject=subject)


def standbys(named: str, commit: str, states: list[str | None] | None) -> Finding:
    """A state is None where this user may not see it."""
    subject = "synchronous_standby_names"
    if not named:
        if states:
            text = "it is empty, so a failover to the standby may lose tasks that were answered, and run some twice"
            return warning(text, "name the standby there", subject=subject)
        text = "PostgreSQL shows no standby, so Sova is only as available as this server"
        return note(text, "for a failover that loses nothing, add a synchronous one", subject=subject)
    if commit in ("off", "local"):
        text = f"`synchronous_commit` is {commit}, so commits do not wait for the standby, and a failover may lose some"
        return warning(text, "set it to on", subject=subject)
    if not {"sync", "quorum", None} & set(states or ()):
        text = "no standby that it names is connected, so every commit waits"
        return problem(text, "bring one back, or empty the setting", subject=subject)
    return ok("commits wait for a standby", subject=subject)


def members(connection: sql.Connection, home: Home, settings: FilesSettings) -> Iterator[Finding]:
    """For a store of this version's format."""
    count = connection.scalar(sql.select(sql.func.count()).where(nodes.c.renewed_at + nodes.c.lease > NOW)) or 0
    yield ok(f"it has {counted(count, 'node')}", subject="cluster")
    if not given_secret():
        text = "it is not set, so only nodes with this data folder can join"
        yield note(text, f"give others the text of {home.secret} in it", subject="SOVA_SECRET")
    if not settings.s3:
        yield _files(connection, home, settings)


def _files(connection: sql.Connection, home: Home, settings: FilesSettings) -> Finding:
    remedy = f"set `files.s3`, or mount one volume at {home.files} on every node"
    stored = sql.select(files.c.id).where(files.c.ready, files.c.place == Folder.name, files.c.expires_at > time.time())
    latest = connection.scalars(stored.order_by(files.c.id.desc()).limit(FILES_SOUGHT)).all()
    if missing := sum(not (home.files / it).exists() for it in latest):
        text = f"this folder lacks {missing} of the latest {counted(len(latest), 'file')}, which depend on another node"
        return warning(text, remedy, subject="files")
    if held := int(connection.scalar(sql.select(sql.func.sum(files.c.size)).where(files.c.place == IN_STORE)) or 0):
        text = f"nodes share no folder, so PostgreSQL holds them: {held / settings.in_store:.0%} of `files.in_store`"
        return (warning if held > NEARLY_FULL * settings.in_store else note)(text, remedy, subject="files")
    return ok("they go to the data folder, or to PostgreSQL while nodes do not share one", subject="files")
