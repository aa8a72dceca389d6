"""`sova doctor`."""

import asyncio
import logging
import os
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import show, show_json
from sova.cli.serve import config_file
from sova.home import Home
from sova.model.errors import ConfigError
from sova.model.settings import NAME, Duration, within

if TYPE_CHECKING:
    from sova.doctor.findings import Finding

PATIENCE, PATIENCE_WITH_WORK = 15, 120
MAX_INDENT = 28
_GATEWAY, _AGENT = "Checking a config", "Trying an agent"


@with_session
def doctor(
    session: Session,
    agent: Annotated[str | None, typer.Argument(help="An agent's URL, or its name at Sova.")] = None,
    config: Annotated[
        Path | None,
        typer.Option("--config", "-c", envvar="SOVA_CONFIG", help="Default: sova.yaml.", rich_help_panel=_GATEWAY),
    ] = None,
    listen: Annotated[str | None, typer.Option(help="As for `sova serve`.", rich_help_panel=_GATEWAY)] = None,
    run: Annotated[
        bool, typer.Option("--run", help="Start each `command`, and import each `python`.", rich_help_panel=_GATEWAY)
    ] = False,
    send: Annotated[
        str | None, typer.Option(help="Send this message, once. The agent will act on it.", rich_help_panel=_AGENT)
    ] = None,
    protocol: Annotated[str | None, typer.Option(help="Try only this one.", rich_help_panel=_AGENT)] = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", help="'NAME: VALUE', for the agent.", rich_help_panel=_AGENT)
    ] = None,
    timeout: Annotated[
        str | None, typer.Option(help=f"For each check. Default: {PATIENCE}s, or 2m with --send or --run.")
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 for a warning too.")] = False,
) -> None:
    """Check the config and all that it names, or try an agent, and say what to mend. It changes nothing."""
    for_agent = {
        "--send": send is not None,
        "--protocol": protocol,
        "--header": header,
        "--url": _typed(session, "url"),
    }
    if misplaced := [name for name, it in ({"--listen": listen, "--run": run} if agent else for_agent).items() if it]:
        raise typer.BadParameter(
            f"{misplaced[0]} is for {'a config; name no agent' if agent else 'an agent; name one'}"
        )
    with within("--timeout"):
        patience = Duration.parse(timeout or (PATIENCE_WITH_WORK if run or send is not None else PATIENCE))
    logging.getLogger("sova").addHandler(logging.NullHandler())  # What it would log is among the findings.
    if agent:
        found = _try_agent(session, agent, header or [], protocol, send, patience)
    else:
        found = _check_config(session, config, listen, run, patience)
    counts = Counter(it.level for it in found)
    healthy = not (counts["problem"] or (strict and counts["warning"]))
    if session.as_json:
        show_json({"ok": healthy, "problems": counts["problem"], "warnings": counts["warning"], "findings": found})
    else:
        _show(found, counts["problem"], counts["warning"])
    raise typer.Exit(0 if healthy else 1)


def _check_config(
    session: Session, path: Path | None, listen: str | None, run: bool, patience: float
) -> "list[Finding]":
    from sova.doctor.gateway import examine
    from sova.net.address import Address

    with within("--listen"):
        address = Address.parse(listen) if listen else None
    home, path = Home(session.data), config_file(path)
    where = replace(session, url=None, key=None).locate() if home.is_serving() else None
    return asyncio.run(examine(path, home, address, where, run_code=run, patience=patience))


def _try_agent(
    session: Session, agent: str, headers: list[str], protocol: str | None, send: str | None, patience: float
) -> "list[Finding]":
    from sova.directory.settings import Auth
    from sova.doctor.trial import PROTOCOLS, examine
    from sova.net.address import HttpUrl

    if protocol not in (None, *PROTOCOLS):
        raise typer.BadParameter(f"choose --protocol from {', '.join(PROTOCOLS)}")
    if protocol == "agui" and send is None:
        raise typer.BadParameter("AG-UI can be tried only with a message; add --send TEXT")
    if not all(":" in it for it in headers):
        raise typer.BadParameter("write --header as 'NAME: VALUE'")
    if NAME.fullmatch(agent):
        where = session.locate()
        url = HttpUrl(f"{where.url}/agents/{agent}")
    else:
        with within("the agent's URL"):
            url = HttpUrl.parse(agent)
        where = _at(url, session).locate()
    given = {name.strip(): value for name, _, value in (it.partition(":") for it in headers)}
    credentials = Auth.read({"headers": given, "bearer": where.key or ""}).as_headers()
    return asyncio.run(examine(url, credentials, where.tls, protocol=protocol, send=send, patience=patience))


def _at(url: str, session: Session) -> Session:
    """What the environment and the data folder hold is for Sova. Any other server gets only what was typed."""
    with suppress(ConfigError):
        if f"{url}/".startswith(f"{session.locate().url}/"):
            return session
    return Session(url, data=session.data, **{it: _typed(session, it) for it in ("key", "ca", "cert", "cert_key")})


def _typed(session: Session, option: str) -> Any:
    value, variable = getattr(session, option), os.environ.get(f"SOVA_{option.upper()}")
    return None if variable and value in (variable, Path(variable)) else value


def _show(found: "list[Finding]", problems: int, warnings: int) -> None:
    from sova.doctor.findings import counted

    width = max((len(it.subject) for it in found if len(it.subject) <= MAX_INDENT), default=0)
    for it in found:
        show(f"{it.level if it.level in ('ok', 'note') else it.level.upper():9}{it.subject:{width}}  {it.text}")
        if it.remedy:
            show(f"{'':{9 + width}}  -> {it.remedy}")
    show(
        f"\n{counted(problems, 'problem')}, {counted(warnings, 'warning')}."
        if problems or warnings
        else "\nAll is well."
    )
