"""Migrating, backing up, restoring and moving. Each blocks, and raises ConfigError."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import sqlalchemy as sql

from sova.home import Home
from sova.model.errors import ConfigError
from sova.store.backup import archive
from sova.store.backup.loading import put_together
from sova.store.backup.pieces import End, Heading
from sova.store.backup.reading import take_apart
from sova.store.database import Database, postgresql_engine
from sova.store.files.folder import sync_folder
from sova.store.glance import read_only, refuse_newer
from sova.store.migrations import format_of
from sova.store.schema import REVISION, facts


def migrate(location: str, home: Home) -> str | None:
    """Returns the format that it had, or None if it was empty."""
    with _explained("read the store"), _opened(location, home) as engine, engine.connect() as connection:
        found = format_of(connection)
    if found != REVISION:
        with nullcontext() if location else home.lock():
            asyncio.run(Database(location or home.store).close())
    return found


def back_up(location: str, home: Home, path: Path, *, allow_lost: bool) -> End:
    with _explained("back up the store"), _opened(location, home) as engine:
        if path.exists() and not (path.is_file() and archive.is_backup(path)):
            raise ConfigError(f"{path} is there already, and is no backup; name another file")
        with closing(take_apart(engine, home, allow_lost=allow_lost)) as pieces:
            return archive.write(pieces, path)


def restore(path: Path, location: str, home: Home) -> tuple[Heading, End]:
    with _explained("restore the backup"):
        heading = archive.check(path)
        with home.lock():
            return heading, put_together(archive.read(path), location, home)


def move(home: Home, location: str) -> End:
    """The files stay where they are. The SQLite store is put aside, so that no node runs its tasks a second time."""
    with _explained("move the store"), _opened("", home) as engine, home.lock():
        if home.moved.exists():
            raise ConfigError(f"{home.moved} is left from an earlier move; delete it, or keep it elsewhere")
        with closing(sqlite3.connect(home.store, timeout=0)) as connection:
            connection.execute("PRAGMA journal_mode = DELETE")  # Folds the log in. First, since any reader fails it.
        with closing(take_apart(engine, home, with_files=False)) as pieces:
            end = put_together(pieces, location, home)
        home.store.rename(home.moved)
        sync_folder(home.path)
        return end


def fact(location: str, home: Home, name: str) -> str | None:
    with _explained("read the store"), _opened(location, home) as engine, engine.connect() as connection:
        value: str | None = connection.scalar(sql.select(facts.c.value).where(facts.c.name == name))
        return value


@contextmanager
def _opened(location: str, home: Home) -> Iterator[sql.Engine]:
    if not location:
        if not home.store.exists():
            raise ConfigError(f"there is no store in {home.path}; check --data, or give --config for PostgreSQL")
        refuse_newer(home.store)
    engine = postgresql_engine(location) if location else read_only(home.store, steady=True)
    try:
        yield engine
    finally:
        engine.dispose()


@contextmanager
def _explained(action: str) -> Iterator[None]:
    """Only the first line of a driver's error is shown, since the rest may quote a row."""
    try:
        yield
    except OSError as error:
        raise ConfigError(f"cannot {action}: {error.strerror}" + f": {error.filename}" * bool(error.filename)) from None
    except Exception as error:
        cause = error.orig if isinstance(error, sql.exc.DBAPIError) else error
        if type(cause).__module__.partition(".")[0] not in ("sqlite3", "psycopg"):
            raise
        raise ConfigError(f"cannot {action}: {str(cause).partition(chr(10))[0]}") from None
