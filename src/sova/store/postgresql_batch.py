"""How PostgreSQL is given a group commit: as one prepared statement, which is a transaction by itself.

So a commit is one round trip, and a node that is paused holds no lock that it must wake to let go of. Each table's
rows go as one JSON array, which msgspec writes in less time than the driver takes to adapt a single row. The statement
locks tasks and then claims, each in order, so the commits of several nodes cannot deadlock.
"""

import random
from collections.abc import Iterable, Mapping
from itertools import accumulate
from operator import attrgetter
from typing import Any

import msgspec
import psycopg
import sqlalchemy as sql
from psycopg import errors, generators, pq
from sqlalchemy.pool import PoolProxiedConnection

from sova.store import schema
from sova.store.batch import Batch, Insert, Refused
from sova.store.records import Change, Claimed, Fenced

MAX_BYTES = 128 * 1024 * 1024
"""Of the pages of one statement, unless it has just one. The server takes no message over 1 GB."""

_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode  # A replica's address is of a subclass.
_TYPES = dict.fromkeys(Batch._fields, "json") | {"entries": "bytea", "counts": "int4[]"}
_AT = {name: f"${number}" for number, name in enumerate(_TYPES, 1)}
_OIDS = [psycopg.postgres.types.get_oid(it) for it in _TYPES.values()]
_FORMATS = [pq.Format.BINARY if it == "bytea" else pq.Format.TEXT for it in _TYPES.values()]
_REFUSALS: dict[str, type[Claimed | Fenced]] = {"sova: taken over:": Fenced, "sova: claimed already:": Claimed}
_TASK_IDS = {"tasks": "id", "claims": "task_id"}
_LETTERS = f"SELECT task_id FROM json_to_recordset({_AT['mail']}) AS it(task_id text)"
_DELETIONS = {
    "released": f"""DELETE FROM claims WHERE key = ANY(ARRAY(
        SELECT key FROM claims JOIN (SELECT decode(it->>0, 'base64') AS key, it->>1 AS task_id
        FROM json_array_elements({_AT["released"]}) AS it) AS given USING (key, task_id)
        ORDER BY key FOR UPDATE OF claims))""",
    # One statement cannot both delete a row and write it.
    "replayed": f"""DELETE FROM mail WHERE task_id NOT IN ({_LETTERS}) AND replay_key = ANY(ARRAY(
        SELECT decode(it, 'base64') FROM json_array_elements_text({_AT["replayed"]}) AS it))""",
    "delivered": f"DELETE FROM mail WHERE task_id = ANY(ARRAY(SELECT json_array_elements_text({_AT['delivered']})))",
}
_PAGES = f"""SELECT it->>0, (it->>1)::bigint, substr({_AT["entries"]}, (it->>2)::int + 1, (it->>3)::int)
    FROM json_array_elements({_AT["pages"]}) AS it"""


class PostgresqlWriter:
    def __init__(self, engine: sql.Engine, inserts: Mapping[str, Insert]) -> None:
        self.in_doubt = False
        """Whether a write that failed may have been stored all the same."""
        self._engine = engine
        self._clauses = _DELETIONS | {
            name: f"{it.head} {_PAGES if name == 'pages' else _rows(name, engine)}{it.tail} "
            f"RETURNING {_TASK_IDS.get(name, 1)}"
            for name, it in inserts.items()
        }
        self._connection: PoolProxiedConnection | None = None
        self._prepared: dict[tuple[bool, ...], bytes] = {}
        self._lock = random.SystemRandom().getrandbits(31)

    def parts(self, changes: list[Change]) -> Iterable[list[Change]]:
        """Those that may share a statement. One that both made claims and gave some up would lock them out of order."""
        for releases in (True, False):
            part, size = list[Change](), 0
            for change in (it for it in changes if bool(it.release) is releases):
                size += (its := len(change.page[1]) if change.page else 0)
                if part and size > MAX_BYTES:
                    yield part
                    part, size = [], its
                part.append(change)
            if part:
                yield part

    def write(self, batch: Batch) -> None:
        values, shape = _values(batch), tuple(map(bool, batch))
        was_connected = self._connection is not None
        try:
            self._execute(shape, values)
        except (psycopg.OperationalError, psycopg.InterfaceError):
            if self._connection is not None or not was_connected:
                raise
            self._execute(shape, values)  # The server has closed the connection, maybe long ago.

    def close(self) -> None:
        if self._connection is not None:
            self._connection.invalidate()  # It holds a lock, so it must not go back to the pool.
            self._connection = None

    def _execute(self, shape: tuple[bool, ...], values: list[bytes]) -> None:
        link: Any = self.connect().driver_connection
        server, sent = link.pgconn, False
        try:
            # The first reads any farewell, and the second finds that the server has gone. Then nothing is in doubt.
            server.consume_input()
            server.consume_input()
            if (name := self._prepared.get(shape)) is None:
                name = b"journal_%d" % len(self._prepared)
                server.send_prepare(name, self._statement(shape).encode(), _OIDS)
                _finish(link)
                self._prepared[shape] = name
            sent = True
            server.send_query_prepared(name, values, _FORMATS)
            _finish(link)
        except errors.InvalidTextRepresentation as error:
            said = str(error)
            raise next((Refused(kind, said.split()) for it, kind in _REFUSALS.items() if it in said), error) from None
        except errors.DeadlockDetected as error:
            raise RuntimeError("the commit met another's locks") from error  # No outage, so it is tried in halves.
        except psycopg.Error as error:
            if server.status == pq.ConnStatus.OK and error.diag.severity_nonlocalized == "ERROR":
                if isinstance(error, errors.ReadOnlySqlTransaction):  # Another server may be the primary by now.
                    self.close()
                    raise psycopg.OperationalError(str(error)) from None
                raise
            self.in_doubt |= sent
            self.close()
            raise psycopg.OperationalError(str(error)) from None

    def connect(self) -> PoolProxiedConnection:
        """Ends the last session first: a statement that is still on its way there would undo later ones."""
        if self._connection is not None:
            return self._connection
        connection, self._prepared = self._engine.raw_connection(), {}
        try:
            connection.cursor().execute(
                f"""SELECT pg_terminate_backend(pid) FROM pg_locks
                WHERE locktype = 'advisory' AND (classid, objid, objsubid) = ({self._lock}, {self._lock}, 2);
                SELECT pg_advisory_lock({self._lock}, {self._lock})"""
            )
            connection.commit()
        except BaseException:
            connection.invalidate()
            raise
        self._connection = connection
        return connection

    def _statement(self, shape: tuple[bool, ...]) -> str:
        """SQL has no other way to raise an error, and so to undo a statement, than a cast that fails."""
        names = [name for name, has_rows in zip(Batch._fields, shape, strict=True) if has_rows]
        checks = (
            f"""WHEN (SELECT count(*) FROM new_{name}) < ({_AT["counts"]})[{number}] THEN (
                SELECT '{text} ' || string_agg(id, ' ') || ' .' FROM (
                SELECT it->>'{_TASK_IDS[name]}' AS id FROM json_array_elements({_AT[name]}) AS it
                EXCEPT ALL SELECT * FROM new_{name}) AS refused)"""
            for number, (name, text) in enumerate(zip(_TASK_IDS, _REFUSALS, strict=True), 1)
            if name in names
        )
        clauses = ", ".join(f"new_{name} AS ({self._clauses[name]})" for name in names)
        return f"WITH {clauses} SELECT CAST(CASE {' '.join(checks)} ELSE '0' END AS int)"


def _rows(name: str, engine: sql.Engine) -> str:
    """Reads a table's records from JSON, in which bytes are in base 64."""
    columns = [(f'"{it.name}"', it.type.compile(engine.dialect).lower()) for it in schema.metadata.tables[name].c]
    read = ", ".join(f"decode({it}, 'base64')" if kind == "bytea" else it for it, kind in columns)
    given = ", ".join(f"{it} {'text' if kind.startswith(('bytea', 'text')) else kind}" for it, kind in columns)
    return f"SELECT {read} FROM json_to_recordset({_AT[name]}) AS it({given})"


def _values(batch: Batch) -> list[bytes]:
    """Pages may be large, so they go as they are, end to end."""
    batch.tasks.sort(key=attrgetter("id"))
    batch.claims.sort(key=attrgetter("key"))
    entries = [it for _, _, it in batch.pages]
    starts = accumulate(map(len, entries), initial=0)
    places = [(task, last, start, len(it)) for (task, last, it), start in zip(batch.pages, starts, strict=False)]
    tables = (_encode(places if it is batch.pages else it) for it in batch)
    return [*tables, b"".join(entries), b"{%d,%d}" % (len(batch.tasks), len(batch.claims))]


def _finish(link: psycopg.Connection[Any]) -> None:
    """Waits as a cursor would, and so no longer than the connection allows."""
    for result in link.wait(generators.execute(link.pgconn)):
        if result.status not in (pq.ExecStatus.COMMAND_OK, pq.ExecStatus.TUPLES_OK):
            raise errors.error_from_result(result)
