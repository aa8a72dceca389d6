"""Connections, and the threads that keep SQL off the event loop: one writer and a few readers."""

import importlib
import logging
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import msgspec
import sqlalchemy as sql

from sova.model.errors import ConfigError, StoreUnavailable
from sova.model.lifecycle import Delivery, State
from sova.store.glance import refuse_newer
from sova.store.locks import lock_to_open
from sova.store.migrations import Approve, migrate
from sova.store.records import OUTAGE
from sova.store.threads import Threads

if TYPE_CHECKING:
    from sqlalchemy.dialects import postgresql, sqlite

    from sova.store.postgresql import Server

T = TypeVar("T")
log = logging.getLogger(__name__)

READERS = 2


class Database:
    def __init__(self, location: str | Path, approve: Approve | None = None) -> None:
        self.engine = _sqlite(location) if isinstance(location, Path) else postgresql_engine(location)
        driver = self.engine.dialect.loaded_dbapi
        self.outages: tuple[type[Exception], ...] = (driver.OperationalError, driver.InterfaceError)
        """What the driver raises when the store is full or away, whatever is being written."""
        self.writable = True
        """False from a failed write until one succeeds."""
        try:
            if isinstance(location, Path):
                refuse_newer(location)
            migrate(self.engine, None if isinstance(location, Path) else lock_to_open, approve)
        except (sql.exc.DBAPIError, ConfigError) as error:
            self.engine.dispose()
            raise ConfigError(f"cannot open the store at {self._location}: {getattr(error, 'orig', error)}") from None
        self.server = None if isinstance(location, Path) else _bounded(self.engine)
        """Makes connections to PostgreSQL."""
        self._single = self.engine.execution_options(isolation_level="AUTOCOMMIT") if self.server else self.engine
        self._writer = Threads(1, "sova-writer")
        self._transactions = Threads(1, "sova-transaction") if self.server else self._writer
        self._readers = Threads(READERS, "sova-reader")
        self._express = Threads(1, "sova-express") if self.server else self._readers

    @property
    def _location(self) -> str:
        url = self.engine.url
        return str(url.database if self.engine.name == "sqlite" else url.set(drivername="postgresql", query={}))

    def insert(self, table: sql.Table) -> "sqlite.Insert | postgresql.Insert":
        """An INSERT that has `on_conflict_do_update`. Only the dialect in use is loaded, which saves 2 MB."""
        dialect = importlib.import_module(f"sqlalchemy.dialects.{self.engine.name}")
        return cast("sqlite.Insert | postgresql.Insert", dialect.insert(table))

    def upsert(self, table: sql.Table) -> "sqlite.Insert | postgresql.Insert":
        insert = self.insert(table)
        changes = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)

    async def read(self, work: Callable[[sql.Connection], T]) -> T:
        return await self._run(self._readers, lambda: _transact(self.engine, work))

    async def look(self, work: Callable[[sql.Connection], T]) -> T:
        """For work that needs no cursor. On PostgreSQL it spares the two round trips of a transaction."""
        return await self._run(self._readers, lambda: _transact(self._single, work))

    async def look_first(self, work: Callable[[sql.Connection], T]) -> T:
        """Past the callers' reads, for adoption, which is needed just when a survivor is swamped with them."""
        return await self._run(self._express, lambda: _transact(self._single, work))

    async def records(self, kind: type[T], query: sql.Select[Any]) -> list[T]:
        return await self.look(lambda connection: as_records(kind, connection.execute(query).all()))

    async def write(self, work: Callable[[sql.Connection], T]) -> T:
        """For several statements. Only these can meet a paused node's locks, so they wait apart from other writes."""
        return await self._write(self._transactions, lambda: _transact(self.engine, work))

    async def write_one(self, work: Callable[[sql.Connection], T]) -> T:
        """For a single statement. On PostgreSQL it commits by itself, so a node that is paused holds no lock."""
        return await self.on_writer(lambda: _transact(self._single, work))

    async def execute(self, statement: sql.Insert | sql.Update | sql.Delete) -> int:
        """Returns the number of rows changed."""
        return await self.write_one(lambda connection: connection.execute(statement).rowcount)

    async def on_writer(self, work: Callable[[], T]) -> T:
        return await self._write(self._writer, work)

    async def _write(self, thread: Threads, work: Callable[[], T]) -> T:
        try:
            result = await self._run(thread, work)
        except StoreUnavailable as error:
            if self.writable and isinstance(error.__cause__, self.outages):  # Not if it only lost a race.
                log.error("the store cannot be written, so new work is refused: %s", error.__cause__)
                self.writable = False
            raise
        if not self.writable:
            log.info("the store can be written again")
            self.writable = True
        return result

    async def _run(self, threads: Threads, work: Callable[[], T]) -> T:
        try:
            return await threads.run(work)
        except self.outages as error:
            raise StoreUnavailable(OUTAGE) from error

    async def close(self) -> None:
        for threads in self._express, self._readers, self._transactions, self._writer:
            await threads.close()
        self.engine.dispose()


def _transact(engine: sql.Engine, work: Callable[[sql.Connection], T]) -> T:
    try:
        with engine.begin() as connection:
            return work(connection)
    except sql.exc.DBAPIError as error:
        raise error.orig or error from None  # SQLAlchemy's own text quotes the parameters.


def as_records(kind: type[T], rows: Sequence[Any]) -> list[T]:
    return [msgspec.convert(row, kind, from_attributes=True) for row in rows]


def _sqlite(path: Path) -> sql.Engine:
    if not path.exists():
        path.touch(mode=0o600)
    # The driver binds these types as they are, but only after a costly search for an adapter.
    for kind in (bytes, NoneType, State, Delivery):
        sqlite3.register_adapter(kind, lambda value: value)
    engine = sql.create_engine(
        sql.URL.create("sqlite", database=str(path)),
        # The journal has a statement for each table and batch size.
        connect_args={"cached_statements": 512},
    )

    @sql.event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA temp_store = MEMORY")  # Or each statement of many rows journals to a file.
        connection.execute("PRAGMA cache_size = -8000")  # KiB
        connection.execute("PRAGMA wal_autocheckpoint = 4000")  # Pages; busy ones are copied less often.
        connection.execute("PRAGMA fullfsync = ON")  # Without it, fsync on macOS stops at the drive's cache.

    return engine


def _bounded(engine: sql.Engine) -> "Server":
    from sova.store.postgresql import Server

    engine.dispose()  # The connection that migrated has no limits.
    return Server(engine)


def postgresql_engine(url: str) -> sql.Engine:
    """With no limit on how long a statement may take."""
    try:
        from sova.store.postgresql import parsed

        return sql.create_engine(parsed(url), paramstyle="format", pool_pre_ping=True)
    except ImportError:
        raise ConfigError("PostgreSQL needs an extra: in Sova's folder, pip install '.[postgresql]'") from None
    except (ValueError, sql.exc.ArgumentError):
        raise ConfigError("store: expected a URL like postgresql://user:password@host/database") from None
