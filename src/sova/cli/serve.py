"""`sova serve`."""

from pathlib import Path
from typing import Annotated

import typer

from sova.cli.connect import Data
from sova.home import Home

DEFAULT_CONFIG = Path("sova.yaml")
MAX_WORKERS = 64

ConfigFile = Annotated[
    Path | None, typer.Option("--config", "-c", envvar="SOVA_CONFIG", help="Default: sova.yaml, if there is one.")
]


def config_file(given: Path | None) -> Path | None:
    return given or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)


def serve(
    agents: Annotated[
        list[str] | None,
        typer.Argument(help="Agents to serve: a URL, a FILE.py with @sova.agent functions, or FILE.py:FUNCTION."),
    ] = None,
    config: ConfigFile = None,
    listen: Annotated[
        str | None, typer.Option(help="HOST:PORT; gRPC takes the next port. Default: 127.0.0.1:8700.")
    ] = None,
    data: Data = None,
    workers: Annotated[
        int, typer.Option(min=1, max=MAX_WORKERS, help="Nodes that share the port, one to a core. Needs PostgreSQL.")
    ] = 1,
) -> None:
    """Run the gateway. It reloads its config when the file changes, and drains on SIGTERM or Ctrl-C."""
    from sova.cli.process import run

    run(config_file(config), listen, Home(data), agents or [], workers)
