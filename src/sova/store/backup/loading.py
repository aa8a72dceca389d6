"""Puts pieces together in an empty store, and brings that up to date. All of it happens or none."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sql

from sova.home import Home
from sova.model.errors import ConfigError
from sova.store.backup.pieces import End, File, Gone, Heading, Pieces, Table
from sova.store.backup.reading import take_time
from sova.store.database import postgresql_engine
from sova.store.files.folder import sync_folder
from sova.store.locks import lock_to_open
from sova.store.migrations import tables_of, upgrade
from sova.store.schema import file_blocks, files, nodes


def put_together(pieces: Pieces, location: str, home: Home) -> End:
    """The caller holds the data folder's lock."""
    with _empty_postgresql(location) if location else _empty_sqlite(home.store) as connection:
        heading = next(pieces)
        assert isinstance(heading, Heading)
        upgrade(connection, heading.format)
        with _staging(home.files) as staged:
            end = _Loader(connection, staged).load(pieces)
            upgrade(connection)
            connection.execute(nodes.delete())  # None of them serves this store, so their work is free at once.
            connection.execute(file_blocks.delete().where(~sql.exists().where(files.c.id == file_blocks.c.file)))
    # One that is there has seen more, and lets `sova audit verify` tell what the restore has cut off.
    if heading.audit_head and not home.audit_head.exists():
        home.audit_head.write_bytes(heading.audit_head)
    return end


@contextmanager
def _empty_postgresql(url: str) -> Iterator[sql.Connection]:
    """A node that starts meanwhile waits."""
    engine = postgresql_engine(url)
    try:
        with engine.begin() as connection:
            lock_to_open(connection)
            take_time(connection)
            if sql.inspect(connection).get_table_names():
                raise ConfigError("the database is not empty, and nodes may be using it; make a new one")
            yield connection
            connection.exec_driver_sql("ANALYZE")  # Or the first queries are planned as for empty tables.
    finally:
        engine.dispose()


@contextmanager
def _empty_sqlite(path: Path) -> Iterator[sql.Connection]:
    for found in (path, Path(f"{path}-wal")):
        if found.exists() and found.stat().st_size:
            raise ConfigError(f"there is a store at {found}; move it away, or choose another folder with --data")
    draft = path.with_suffix(".partial")
    draft.unlink(missing_ok=True)
    draft.touch(mode=0o600)
    try:
        engine = sql.create_engine(sql.URL.create("sqlite", database=str(draft)), poolclass=sql.NullPool)
        with engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = OFF")  # What fails is thrown away.
            connection.exec_driver_sql("BEGIN")
            yield connection
        draft.replace(path)
        sync_folder(path.parent)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _staging(folder: Path) -> Iterator[Path]:
    """Inside the folder of files, which may be a disk of its own."""
    staged = folder / ".partial"
    shutil.rmtree(staged, ignore_errors=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    staged.mkdir(mode=0o700)
    try:
        yield staged
        with os.scandir(staged) as entries:
            for entry in entries:
                Path(entry).replace(folder / entry.name)
        sync_folder(folder)
    finally:
        shutil.rmtree(staged)


class _Loader:
    def __init__(self, connection: sql.Connection, staged: Path) -> None:
        self._connection, self._staged = connection, staged
        self._tables = {it.name: it for it in tables_of(connection)}
        self._quote = connection.dialect.identifier_preparer.quote

    def load(self, pieces: Pieces) -> End:
        last: Any = None
        for kind, group in groupby(cast("Iterable[Any]", pieces), type):
            if kind is list:
                self._insert(last, group)
            elif kind is bytes:
                self._fill(last, group)
            else:
                for last in group:
                    self._begin(last)
        assert isinstance(last, End)
        if self._connection.dialect.name != "sqlite":
            self._advance_sequences()
        return last

    def _begin(self, piece: Table | File | Gone | End) -> None:
        match piece:
            case Table(name, columns):
                if name not in self._tables or set(columns) != set(self._tables[name].c.keys()):
                    raise ConfigError(f"the table {name!r} is not as this Sova makes it; use the one that wrote it")
                self._connection.execute(self._tables[name].delete())  # A step may have put rows in.
            case File(file_id):
                (self._staged / file_id).touch(mode=0o600)
            case Gone(file_id):
                self._connection.execute(files.delete().where(files.c.id == file_id))

    def _insert(self, table: Table, rows: Iterable[list[Any]]) -> None:
        cursor: Any = self._connection.connection.cursor()
        target = f"{self._quote(table.name)} ({', '.join(map(self._quote, table.columns))})"
        if self._connection.dialect.name == "sqlite":
            cursor.executemany(f"INSERT INTO {target} VALUES ({', '.join('?' * len(table.columns))})", rows)
            return
        with cursor.copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def _fill(self, file: File, blocks: Iterable[bytes]) -> None:
        with (self._staged / file.id).open("wb") as written:
            written.writelines(blocks)
            written.flush()
            os.fsync(written.fileno())

    def _advance_sequences(self) -> None:
        for table in self._tables.values():
            if (column := table.autoincrement_column) is not None:
                sequence = sql.func.pg_get_serial_sequence(table.name, column.name)
                self._connection.execute(sql.select(sql.func.setval(sequence, sql.func.max(column))))
