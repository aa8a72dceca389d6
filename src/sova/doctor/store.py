"""A look into the store that takes no lock, makes no file and upgrades nothing."""

from collections.abc import Iterator

import sqlalchemy as sql

from sova.config import Config
from sova.doctor import cluster
from sova.doctor.findings import Finding, failure, note, ok, problem, warning
from sova.doctor.risks import GOOD_KEY
from sova.home import Home
from sova.security.vault import SAMPLE, given_secret, secret_problem
from sova.store.database import postgresql_engine
from sova.store.glance import read_only
from sova.store.migrations import format_of
from sova.store.schema import REVISION, facts

MAX_SCANNED = 128 * 2**20
"""Bytes of a SQLite file that is read whole for damage. A larger one would take too long."""


class StoreVisit:
    def __init__(self, config: Config, home: Home) -> None:
        self._location, self._home, self._files = config.store, home, config.files
        self.logins: set[str] = set()

    def findings(self) -> Iterator[Finding]:
        """This blocks."""
        given = given_secret()
        if given and len(given) < GOOD_KEY:
            text = "it is short enough to be guessed by anyone who gets a copy of the store"
            yield warning(text, "for a new store, use `openssl rand -hex 32`", subject="SOVA_SECRET")
        if not (self._location or self._home.sqlite_store().exists()):
            yield ok("there is none yet, and the first start makes one")
            return
        engine = postgresql_engine(self._location) if self._location else read_only(self._home.store)
        try:
            with engine.connect() as connection:
                yield from self._inside(connection)
        except sql.exc.DBAPIError as error:
            remedy = "check `store`, and that the server is running" if self._location else "restore it from a backup"
            yield problem(f"it cannot be opened: {str(error.orig).splitlines()[0]}", remedy)
        finally:
            engine.dispose()

    def _inside(self, connection: sql.Connection) -> Iterator[Finding]:
        kind = "PostgreSQL" if self._location else "SQLite"
        yield from self._server(connection) if self._location else self._file(connection)
        if (found := format_of(connection)) is None:
            yield ok(f"{kind}, empty; the first start makes its tables")
            return
        if found == REVISION:
            yield ok(f"{kind}, format {found}")
        else:
            text = f"{kind}, format {found}; the next start upgrades it to {REVISION}, which an older Sova cannot read"
            yield note(text, "back it up first")
        self.logins = set(connection.scalars(sql.select(facts.c.name).where(facts.c.name.startswith("login:"))))
        sample = connection.scalar(sql.select(facts.c.value).where(facts.c.name == SAMPLE))
        if unfit := secret_problem(sample, self._home.secret):
            yield failure(unfit, "")
        if self._location and found == REVISION:
            yield from cluster.members(connection, self._home, self._files)

    def _server(self, connection: sql.Connection) -> Iterator[Finding]:
        if connection.scalar(sql.text("SHOW transaction_read_only")) == "on":
            yield problem("it is read-only, as a replica is", "name the primary in `store`")
        for setting in ("fsync", "synchronous_commit"):
            if connection.scalar(sql.text(f"SHOW {setting}")) == "off":
                yield warning(f"`{setting}` is off, so a crash may lose tasks that were answered", "turn it on")
        yield from cluster.server(connection)

    def _file(self, connection: sql.Connection) -> Iterator[Finding]:
        if self._home.store.stat().st_size > MAX_SCANNED:
            yield note("it is too large to be scanned for damage here", "run `PRAGMA quick_check` on a backup")
        elif (verdict := connection.scalar(sql.text("PRAGMA quick_check(1)"))) != "ok":
            yield problem(f"it is damaged: {verdict}", "restore it from a backup")
