"""`sova add`."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.input import read_text
from sova.cli.output import say, show, show_json
from sova.cli.serve import DEFAULT_CONFIG
from sova.model import json
from sova.model.errors import CallerFault, InvalidParams, InvalidRequest, TooLarge
from sova.model.json import MAX_REQUEST_BYTES, Object

if TYPE_CHECKING:
    from sova.cli.host_file import HostFile
    from sova.sdk.client import Sova

SUFFIXES = (".json", ".jsonld", ".yaml", ".yml")


@with_session
def add(
    session: Session,
    sources: Annotated[
        list[str],
        typer.Argument(
            help="The agent's URL or its card's (several are replicas), files and folders that describe agents, "
            "or a desktop host's mcpServers file."
        ),
    ],
    name: Annotated[str | None, typer.Option(help="Default: made from the name in its description.")] = None,
    bearer: Annotated[
        str | None, typer.Option(envvar="SOVA_AGENT_BEARER", help="A token that the agent at a URL requires.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(help="Seats on each replica.")] = None,
    visibility: Annotated[str | None, typer.Option(help="private, federated or public.")] = None,
    ttl: Annotated[str | None, typer.Option(help="Let it lapse unless it is renewed this often, such as 60s.")] = None,
    protocol: Annotated[str | None, typer.Option(help="Such as a2a, mcp or openai. Default: detected.")] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="One of the protocol's own settings. Write a list or a map as JSON."),
    ] = None,
    badge: Annotated[
        list[str] | None, typer.Option(help="A credential that vouches for its description, or the URL of one.")
    ] = None,
    config: Annotated[
        Path, typer.Option("--config", "-c", envvar="SOVA_CONFIG", help="Where a desktop host's servers go.")
    ] = DEFAULT_CONFIG,
) -> None:
    """Put agents in a running Sova's directory. They stay there across restarts, and adding one again updates it.

    A desktop host's MCP servers go into the config file instead, and need no running Sova.

    Exits with 1 if any file or server was refused. The others are added all the same.
    """
    given: Object = {"concurrency": concurrency, "visibility": visibility, "ttl": ttl, "protocol": protocol}
    settings = {
        key: it for key, it in (given | {"options": read_options(option), "badges": badge}).items() if it is not None
    }
    urls = [it for it in sources if re.search(r"://|:\d+(/|$)", it) and not os.path.lexists(it)]
    if urls == sources:
        _add_url(session, name, {**settings, "urls": urls} | ({"auth": {"bearer": bearer}} if bearer else {}))
        return
    if urls:
        raise typer.BadParameter("give either URLs, or files and folders")
    if hosts := list(filter(None, map(_host_file, sources))):
        from sova.cli.host_import import import_servers

        if len(hosts) < len(sources):
            raise typer.BadParameter(f"add {hosts[0].path} by itself, since its servers go into the config file")
        raise typer.Exit(0 if import_servers(session, hosts, config, name, settings) else 1)
    files = [file for source in sources for file in _files(Path(source))]
    if name and len(files) > 1:
        raise typer.BadParameter("--name is for one agent, and these are several files")
    if not session.run(
        lambda sova: _add_files(sova, files, name, settings, as_json=session.as_json), many=len(files) > 1
    ):
        raise typer.Exit(1)


def read_options(pairs: list[str] | None) -> Object | None:
    """Numbers and switches stay text, which settings accept."""
    options: Object = {}
    for key, equals, value in (it.partition("=") for it in pairs or ()):
        if not (key and equals):
            raise typer.BadParameter("write --option KEY=VALUE")
        options[key] = value
        if value.startswith(("[", "{")):
            with suppress(CallerFault):
                options[key] = json.decode(os.fsencode(value))
    return options or None


def _host_file(source: str) -> HostFile | None:
    """Only a file that is named: Sova must not run what it happens to find in a folder."""
    from sova.cli.host_file import HostFile

    try:
        text = _text(Path(source)) if Path(source).is_file() else ""
    except (CallerFault, OSError):  # It is refused with the other files.
        return None
    try:
        return HostFile.read(Path(source), text)
    except InvalidParams as error:
        raise InvalidParams(f"{source}: {error}") from None


def _add_url(session: Session, name: str | None, settings: Object) -> None:
    agent = session.api(*(("PUT", "agents", name) if name else ("POST", "agents")), body=settings)
    if session.as_json:
        show_json(agent)
        return
    _show(agent)
    if agent["problem"]:
        say(f"It is down ({agent['problem']}), and will be picked up when it answers.")


def _show(agent: Object) -> None:
    where = f"is served at {agent['url']}" if agent["callable"] else "is listed, though Sova cannot call it"
    if agent["visibility"] == "held":
        where = f"is held: {agent['trust_reason']}"
    show(f"{agent['name']} {where}")
    for problem in agent["trust_problems"] or ():
        say(f"  not believed: {problem}")
    for oddity in agent["oddities"]:
        say(f"  odd: {oddity}")


def _files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    if not (files := list(_walk(source))):
        raise InvalidParams(f"{source} holds no file that ends in {', '.join(SUFFIXES)}")
    return files


def _walk(top: Path) -> Iterator[Path]:
    """Hidden files and folders are passed over, but for `.well-known`."""
    for folder, folders, names in os.walk(top):
        folders[:] = sorted(it for it in folders if not it.startswith(".") or it == ".well-known")
        paths = (Path(folder, it) for it in sorted(names) if it.lower().endswith(SUFFIXES) and not it.startswith("."))
        yield from (it for it in paths if not it.is_fifo())


async def _add_files(sova: Sova, files: list[Path], name: str | None, settings: Object, *, as_json: bool) -> bool:
    """Whether all were added."""
    added: dict[str, Object] = {}
    refused: list[Object] = []
    for number, file in enumerate(files, 1):
        if len(files) > 1 and (not as_json or sys.stderr.isatty()):
            say(f"[{number}/{len(files)}] {file}")
        try:
            agents = await _add_file(sova, file, name, settings)
        except (InvalidParams, InvalidRequest, TooLarge) as error:  # Any other error would strike every file.
            refused.append({"file": _printable(file), "problem": str(error)})
            say(f"sova: {file}: {error}")
            continue
        for agent in agents:
            if not as_json:
                _show(agent)
            if earlier := added.get(agent["name"]):
                say(f"  the same description as in {earlier['file']}, so they share one entry")
            added[agent["name"]] = agent | {"file": _printable(file)}
    if as_json:
        show_json({"agents": list(added.values()), "refused": refused})
    elif len(files) > 1:
        say(f"Agents added or updated: {len(added):,}. Files refused: {len(refused):,} of {len(files):,}.")
    return not refused


async def _add_file(sova: Sova, file: Path, name: str | None, settings: Object) -> list[Object]:
    body = settings | _described_by(file)
    if name:
        return [await sova.api("PUT", "agents", name, body=body)]
    agents: list[Object] = (await sova.api("POST", "imports", body=body))["agents"]
    return agents


def _described_by(file: Path) -> Object:
    return {"description": _text(file), "origin": _printable(file.resolve())}


def _text(file: Path) -> str:
    try:
        with file.open("rb") as opened:
            return read_text(opened, MAX_REQUEST_BYTES // 2)
    except OSError as error:
        raise InvalidParams(f"cannot read it: {error.strerror}") from None


def _printable(file: Path) -> str:
    return os.fsencode(file).decode(errors="replace")
