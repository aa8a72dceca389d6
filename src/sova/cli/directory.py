"""`sova directory export`. It needs no node."""

from __future__ import annotations

import asyncio
import logging
import re
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.output import say
from sova.cli.serve import DEFAULT_CONFIG
from sova.model.errors import ConfigError

if TYPE_CHECKING:
    from sova.config import Config
    from sova.directory.agent import Agent
    from sova.sdk.directory import Listed

app = typer.Typer(help="Work with the directory as a file.", no_args_is_help=True)


@app.command()
def export(
    path: Annotated[Path | None, typer.Argument(help="The file to write. Default: standard output.")] = None,
    config: Annotated[Path, typer.Option("--config", "-c", envvar="SOVA_CONFIG")] = DEFAULT_CONFIG,
    direct: Annotated[
        bool, typer.Option("--direct", help="Give each agent's own address, and not its address at Sova.")
    ] = False,
) -> None:
    """Write the config's agents to a file that `sova.Directory.load` searches with no server. It holds no secret.

    Exits with 1 if an agent did not answer. The others are written all the same.
    """
    from sova.config import load
    from sova.offline import configured_agents
    from sova.sdk.directory import Directory

    settings = load(config)
    logging.getLogger("sova.directory").addHandler(logging.NullHandler())  # What is down is reported below.
    agents = asyncio.run(configured_agents(settings))
    missing = {name: agents.pop(name) for name, it in list(agents.items()) if it.availability == "down"}
    for name, agent in missing.items():
        say(f"sova: {name} is left out: {agent.problem}")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        directory = Directory((_listed(*it, settings, direct) for it in agents.items()), settings.search.model)
    for warning in caught or ():
        say(f"sova: {warning.message}")
    if path is None:
        sys.stdout.buffer.write(directory.dump())
    else:
        try:
            path.write_bytes(directory.dump())
        except OSError as error:
            raise ConfigError(f"cannot write {path}: {error.strerror}") from None
        say(f"Agents written to {path}: {len(directory):,}.")
    raise typer.Exit(1 if missing else 0)


def _listed(name: str, agent: Agent, config: Config, direct: bool) -> Listed:
    from sova.net.address import without_query
    from sova.sdk.directory import Listed

    assert agent.whole is not None and agent.description is not None
    if direct:
        places = (*agent.pool.replicas, *(it.url for it in agent.whole.interfaces))  # Some are names, like `stdio:`.
        url = next((it for it in places if not it.endswith(":")), "")
        url = re.sub("//[^/]*@", "//", without_query(url), count=1)
    else:
        base = config.public_url or f"{'https' if config.tls else 'http'}://{config.listen}"
        url = f"{base.rstrip('/')}/agents/{name}" if agent.pool.replicas else ""
    return Listed(name, url, agent.description, agent.definition.facts(agent.whole))
