"""Brings a store up to date with Alembic. Each file in `versions` is one step, and never changes."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import sqlalchemy as sql

from sova.model.errors import ConfigError
from sova.store.schema import REVISION, facts, metadata

_version = sql.Table("alembic_version", sql.MetaData(), sql.Column("version_num", sql.String(32), primary_key=True))

Approve: TypeAlias = Callable[[Callable[[str], str | None]], None]
"""Is given a way to read an older store's facts, and raises ConfigError to leave that store as it is."""


def migrate(
    engine: sql.Engine, lock: Callable[[sql.Connection], None] | None = None, approve: Approve | None = None
) -> None:
    """All of it happens or none. Alembic takes a third of a second to load, so it is used only to upgrade."""
    with engine.begin() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")  # The driver begins no transaction for DDL.
        if lock:
            lock(connection)
        if (found := format_of(connection)) is None:
            metadata.create_all(connection, checkfirst=False)
            _version.create(connection)
            connection.execute(_version.insert().values(version_num=REVISION))
        elif found < REVISION:
            if approve:
                approve(lambda name: connection.scalar(sql.select(facts.c.value).where(facts.c.name == name)))
            upgrade(connection)


def format_of(connection: sql.Connection) -> str | None:
    """None if the store is empty. Raises ConfigError for one that is too new."""
    if not sql.inspect(connection).has_table(_version.name):
        return None
    found: str = connection.scalar(_version.select()) or ""
    require_known(found, "the store")
    return found


def require_known(found: str, holder: str) -> None:
    if found > REVISION:
        raise ConfigError(
            f"{holder} has format {found}, from a newer Sova; this one reads up to {REVISION}, so upgrade it"
        )


def tables_of(connection: sql.Connection) -> list[sql.Table]:
    """As the store has them, whatever its format, each after those that it refers to."""
    found = sql.MetaData()
    found.reflect(connection)
    return [it for it in found.sorted_tables if it.name != _version.name]


def tables_in(revision: str) -> list[sql.Table]:
    """As Sova makes them for that format. A store may also have other programs' tables."""
    if revision == REVISION:
        return metadata.sorted_tables
    with sql.create_engine("sqlite://", poolclass=sql.NullPool).begin() as connection:
        upgrade(connection, revision)
        return tables_of(connection)


def upgrade(connection: sql.Connection, to: str = "head") -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(settings, to)
