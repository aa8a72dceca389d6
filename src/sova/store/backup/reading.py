"""Takes a store apart as it is at one moment, while nodes go on writing to it."""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import IO, Any

import sqlalchemy as sql

from sova.home import Home
from sova.model.errors import ConfigError
from sova.model.files import BLOCK
from sova.store.backup.pieces import End, File, Gone, Heading, Pieces, Table
from sova.store.files.folder import Folder
from sova.store.files.index import IN_STORE
from sova.store.migrations import format_of, tables_in
from sova.store.schema import files


def take_apart(engine: sql.Engine, home: Home, *, with_files: bool = True, allow_lost: bool = False) -> Pieces:
    head, end = b"", End()
    with suppress(FileNotFoundError):
        head = home.audit_head.read_bytes()  # Before the snapshot, or it could name a block that is not in it.
    # The ids wait on disk, so that the snapshot need not be held while gigabytes are copied.
    with tempfile.TemporaryFile("w+") as listed:
        with engine.connect() as connection:
            _hold_still(connection)
            if (found := format_of(connection)) is None:
                raise ConfigError("the store is empty; check --config and --data")
            yield Heading(found, time.time(), head)
            for table in tables_in(found):
                yield Table(name := str(table.name), [str(it.name) for it in table.c])
                end.rows[name] = 0
                for row in _rows(connection, sql.select(*map(_portable, table.c))):
                    end.rows[name] += 1
                    yield list(row)
            if with_files and files.name in end.rows:
                _list_files(connection, listed, end)
        listed.seek(0)
        yield from _files(engine, home, map(str.split, listed), end)
    if end.lost_files and not allow_lost:
        raise ConfigError(
            f"{home.files} lacks {end.lost_files:,} of the files that the store lists; "
            "check --data, try again if nodes were moving them, or go without them with --allow-lost-files"
        )
    yield end


def _hold_still(connection: sql.Connection) -> None:
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("BEGIN")  # The driver begins none for reading.
        return
    connection.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
    take_time(connection)


def take_time(connection: sql.Connection) -> None:
    """Lifts the limits that suit a node's short transactions."""
    for limit in ("statement_timeout", "idle_in_transaction_session_timeout"):
        connection.exec_driver_sql(f"SET LOCAL {limit} = 0")


def _portable(column: sql.Column[Any]) -> sql.ColumnElement[Any]:
    """JSON stays the text that it is, so that no number in it is rounded."""
    return sql.cast(column, sql.Text) if isinstance(column.type, sql.JSON) else column


def _rows(connection: sql.Connection, query: sql.Select[Any]) -> Iterator[tuple[Any, ...]]:
    """From the driver and one at a time, since any number of rows may be megabytes each."""
    cursor: Any = connection.connection.cursor()
    text = str(query.compile(connection))
    rows = cursor.execute(text) if connection.dialect.name == "sqlite" else cursor.stream(text, binary=True)
    with closing(cursor), closing(rows):
        yield from rows


def _list_files(connection: sql.Connection, listed: IO[str], end: End) -> None:
    for file_id, place, size in _rows(
        connection, sql.select(files.c.id, files.c.place, files.c.size).where(files.c.ready)
    ):
        if place == Folder.name:
            listed.write(f"{file_id} {size}\n")
        elif place != IN_STORE:
            end.files_elsewhere += 1


def _files(engine: sql.Engine, home: Home, listed: Iterable[list[str]], end: End) -> Pieces:
    for file_id, size in listed:
        with suppress(FileNotFoundError), (home.files / file_id).open("rb") as file:
            if os.fstat(file.fileno()).st_size == int(size):
                end.files += 1
                yield File(file_id)
                yield from iter(lambda: file.read(BLOCK), b"")
                continue
        with engine.connect() as connection:
            alive = sql.select(files.c.id).where(files.c.id == file_id, files.c.expires_at > time.time())
            end.lost_files += connection.scalar(alive) is not None
        yield Gone(file_id)
