"""`sova store`. These commands open the store themselves, and need no node."""

import signal
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Data
from sova.cli.output import say, show
from sova.cli.serve import ConfigFile, config_file
from sova.home import Home
from sova.model.errors import ConfigError

if TYPE_CHECKING:
    from sova.store.backup.pieces import End

app = typer.Typer(help="Upgrade, back up, restore and move the store.", no_args_is_help=True)

Location = Annotated[
    str, typer.Option("--store", envvar="SOVA_STORE", help="A PostgreSQL URL. Default: the config's `store`.")
]


def _begin(store: str, config: Path | None) -> str:
    """Returns the PostgreSQL URL, which is empty for SQLite."""
    from sova.config import Config, load

    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So that no draft is left.
    if store:
        return Config.read({"store": store}).store
    return load(path).store if (path := config_file(config)) else ""


def _contents(end: "End") -> str:
    counts = {"task": end.rows["tasks"], "row": sum(end.rows.values()), "file": end.files}
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items() if count) or "nothing"


def _named(location: str, home: Home) -> str:
    """So that a forgotten --config shows."""
    return "PostgreSQL" if location else str(home.store)


def _tell_of_files(end: "End") -> None:
    if end.files_elsewhere:
        say(f"It leaves out the bytes of the files that are in a bucket: {end.files_elsewhere:,}.")
    if end.lost_files:
        say(f"It leaves out the files that the data folder did not have: {end.lost_files:,}.")


@app.command()
def migrate(config: ConfigFile = None, store: Location = "", data: Data = None) -> None:
    """Bring the store to this version's format, as the next start would. Older versions cannot read it afterwards."""
    from sova.store.backup import commands
    from sova.store.schema import REVISION

    found = commands.migrate(_begin(store, config), Home(data))
    change = "" if found == REVISION else f" It had format {found}." if found else " It was empty."
    show(f"The store has format {REVISION}.{change}")


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it. An earlier backup there is replaced at the end.")],
    config: ConfigFile = None,
    store: Location = "",
    data: Data = None,
    allow_lost_files: Annotated[
        bool, typer.Option("--allow-lost-files", help="Go on if the data folder lacks files that the store lists.")
    ] = False,
) -> None:
    """Write the store as it is now, and the data folder's files, to one file. Nodes may go on serving."""
    from sova.security.vault import given_secret
    from sova.store.backup import commands

    home, location = Home(data), _begin(store, config)
    end = commands.back_up(location, home, file, allow_lost=allow_lost_files)
    show(f"Backed up {_contents(end)} from {_named(location, home)} to {file}")
    secret = home.secret if home.secret.exists() and not given_secret() else "SOVA_SECRET"
    say(f"It leaves out the config, the admin key and the secret. Keep {secret} too: no node starts without it.")
    _tell_of_files(end)


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A backup, of either kind of store.")],
    config: ConfigFile = None,
    store: Location = "",
    data: Data = None,
) -> None:
    """Fill an empty database, or a data folder that has no store, from a backup."""
    from sova.security.vault import SAMPLE, secret_problem
    from sova.store.backup import commands

    home, location = Home(data), _begin(store, config)
    heading, end = commands.restore(file, location, home)
    made_at = datetime.fromtimestamp(heading.made_at, UTC)
    show(f"Restored {_contents(end)} to {_named(location, home)}, as of {made_at:%Y-%m-%dT%H:%M:%SZ}")
    _tell_of_files(end)
    if problem := secret_problem(commands.fact(location, home, SAMPLE), home.secret):
        say(f"No node can use this store yet: {problem}.")


@app.command()
def move(config: ConfigFile = None, store: Location = "", data: Data = None) -> None:
    """Move a stopped node's SQLite store to the empty PostgreSQL database that `store` now names."""
    from sova.security.vault import given_secret
    from sova.store.backup import commands

    home = Home(data)
    if not (location := _begin(store, config)):
        raise ConfigError("there is nowhere to move to; name a PostgreSQL database in the config's `store`, or --store")
    end = commands.move(home, location)
    show(f"Moved {_contents(end)} to PostgreSQL. The SQLite store is kept as {home.moved}")
    if home.secret.exists() and not given_secret():
        say(f"A node with another data folder needs the text of {home.secret} in SOVA_SECRET.")
