"""Ways into a SQLite file that cannot change it."""

from pathlib import Path
from urllib.parse import quote

import sqlalchemy as sql

from sova.store.migrations import format_of


def refuse_newer(path: Path) -> None:
    """Merely to open a file for writing may change it, as by folding in the log that a crash has left."""
    with read_only(path).connect() as connection:
        format_of(connection)


def read_only(path: Path, *, steady: bool = False) -> sql.Engine:
    """Where there is no log, even a reader would make one, unless it is told that the file cannot change.

    `steady` is for a long read, which must stay right if a node starts meanwhile.
    """
    way = {"mode": "ro"} if steady or Path(f"{path}-wal").exists() else {"mode": "ro", "immutable": "1"}
    url = sql.URL.create("sqlite", database=f"file:{quote(str(path))}", query={"uri": "true", **way})
    return sql.create_engine(url, poolclass=sql.NullPool)
