"""Connections, and the threads that keep SQL off the event loop: one writer and a few readers."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import NoneType
from typing import Any, TypeVar

import msgspec
import sqlalchemy as sql
from sqlalchemy.dialects import postgresql, sqlite

from sova.model.errors import ConfigError, StoreUnavailable
from sova.model.lifecycle import Delivery, State
from sova.store.glance import refuse_newer
from sova.store.migrations import migrate
from sova.store.records import OUTAGE

T = TypeVar("T")
log = logging.getLogger(__name__)

READERS = 2
NODE_LOCK = 0x736F7661  # "sova"
LOCK_PATIENCE = "1s"
"""PostgreSQL lets go of a lock a moment after its holder has disconnected."""
LOCK_NOT_AVAILABLE = "55P03"


class Database:
    def __init__(self, location: str | Path) -> None:
        self.engine = _sqlite(location) if isinstance(location, Path) else postgresql_engine(location)
        driver = self.engine.dialect.loaded_dbapi
        self.outages: tuple[type[Exception], ...] = (driver.OperationalError, driver.InterfaceError)
        """What the driver raises when the store is full or away, whatever is being written."""
        self.writable = True
        """False from a failed write until one succeeds."""
        self._node_lock: sql.Connection | None = None
        try:
            if isinstance(location, Path):
                refuse_newer(location)
            self._lock_out_other_nodes()
            migrate(self.engine)
        except (sql.exc.DBAPIError, ConfigError) as error:
            self._disconnect()
            raise ConfigError(f"cannot open the store at {self._location}: {getattr(error, 'orig', error)}") from None
        self._writer = ThreadPoolExecutor(1, "sova-writer")
        self._readers = ThreadPoolExecutor(READERS, "sova-reader")

    @property
    def _location(self) -> str:
        url = self.engine.url
        return str(url.database if self.engine.name == "sqlite" else url.set(drivername="postgresql", query={}))

    async def keep_lock(self) -> None:
        """PostgreSQL forgets the lock when it restarts."""
        if self._node_lock is not None:
            with suppress(sql.exc.DBAPIError):
                await self._run(self._readers, self._lock_out_other_nodes)

    def _lock_out_other_nodes(self) -> None:
        """A starting node takes over every unfinished task, so it must be alone.

        A SQLite file needs no lock here: it lies in the data folder, which has one.
        """
        if self.engine.name == "sqlite":
            return
        if self._node_lock is not None and not self._node_lock.invalidated:
            with suppress(sql.exc.DBAPIError):
                self._node_lock.scalar(sql.select(1))
                return
            self._node_lock.invalidate()
        self._node_lock = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            self._node_lock.execute(sql.select(sql.func.set_config("lock_timeout", LOCK_PATIENCE, False)))
            self._node_lock.execute(sql.select(sql.func.pg_advisory_lock(NODE_LOCK)))
        except sql.exc.DBAPIError as error:
            self._node_lock.invalidate()
            if getattr(error.orig, "sqlstate", None) == LOCK_NOT_AVAILABLE:
                raise ConfigError("another Sova is using it; stop that one first") from None
            raise

    def insert(self, table: sql.Table) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that has `on_conflict_do_update`."""
        return sqlite.insert(table) if self.engine.name == "sqlite" else postgresql.insert(table)

    def upsert(self, table: sql.Table) -> sqlite.Insert | postgresql.Insert:
        insert = self.insert(table)
        changes = {column.name: insert.excluded[column.name] for column in table.c if not column.primary_key}
        return insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)

    async def read(self, work: Callable[[sql.Connection], T]) -> T:
        return await self._run(self._readers, lambda: self._transact(work))

    async def records(self, kind: type[T], query: sql.Select[Any]) -> list[T]:
        return await self.read(lambda connection: as_records(kind, connection.execute(query).all()))

    async def write(self, work: Callable[[sql.Connection], T]) -> T:
        return await self.on_writer(lambda: self._transact(work))

    async def execute(self, statement: sql.Insert | sql.Update | sql.Delete) -> int:
        """Returns the number of rows changed."""
        return await self.write(lambda connection: connection.execute(statement).rowcount)

    async def on_writer(self, work: Callable[[], T]) -> T:
        try:
            result = await self._run(self._writer, work)
        except StoreUnavailable as error:
            if self.writable:
                log.error("the store cannot be written, so new work is refused: %s", error.__cause__)
            self.writable = False
            raise
        if not self.writable:
            log.info("the store can be written again")
            self.writable = True
        return result

    def _transact(self, work: Callable[[sql.Connection], T]) -> T:
        try:
            with self.engine.begin() as connection:
                return work(connection)
        except sql.exc.DBAPIError as error:
            raise error.orig or error from None  # SQLAlchemy's own text quotes the parameters.

    async def _run(self, threads: ThreadPoolExecutor, work: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(threads, work)
        except self.outages as error:
            raise StoreUnavailable(OUTAGE) from error

    async def close(self) -> None:
        await asyncio.to_thread(self._readers.shutdown)
        await asyncio.to_thread(self._writer.shutdown)
        self._disconnect()

    def _disconnect(self) -> None:
        if self._node_lock is not None:
            self._node_lock.invalidate()
        self.engine.dispose()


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


def postgresql_engine(url: str) -> sql.Engine:
    try:
        parsed = sql.make_url(url).set(drivername="postgresql+psycopg")
        return sql.create_engine(
            parsed.update_query_dict({"connect_timeout": "5", "tcp_user_timeout": "15000", **parsed.query}),
            paramstyle="format",
            pool_pre_ping=True,
        )
    except ImportError:
        raise ConfigError("PostgreSQL needs an extra: in Sova's folder, pip install '.[postgresql]'") from None
    except (ValueError, sql.exc.ArgumentError):
        raise ConfigError("store: expected a URL like postgresql://user:password@host/database") from None
