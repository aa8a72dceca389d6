"""`sova connect`."""

from pathlib import Path
from typing import Annotated

import typer

from sova.cli.connect import Session, with_session


@with_session
def connect(
    session: Session,
    agent: Annotated[str, typer.Argument(help="The local agent: its URL, FILE.py or FILE.py:FUNCTION.")],
    name: Annotated[str, typer.Option(help="Its name at Sova. Default: the one in its description.")] = "",
    protocol: Annotated[str, typer.Option(help="The one that it speaks. Default: the one that it answers in.")] = "",
    bearer: Annotated[str, typer.Option(envvar="SOVA_AGENT_BEARER", help="A token that the agent itself needs.")] = "",
    bearer_for_files: Annotated[
        bool, typer.Option("--bearer-for-files", help="Also send it to fetch the files in the agent's answers.")
    ] = False,
    folder: Annotated[
        Path | None,
        typer.Option(help="Where it remembers what it has run. Default: ~/.local/share/sova/connectors/NAME."),
    ] = None,
) -> None:
    """Make a local agent callable through a remote Sova, over one outbound WebSocket. It dials again after a break."""
    from sova.cli.process import run_connector
    from sova.connector import Connector
    from sova.directory.settings import names_file

    url, key, _ = session.locate()
    local = {"python" if names_file(agent) else "url": agent, "protocol": protocol, "auth": {"bearer": bearer}}
    local["files"] = {"fetch": "authenticated" if bearer_for_files else "plain"}
    tls = {"ca": session.ca, "cert": session.cert, "cert_key": session.cert_key}
    run_connector(Connector(local, url, key, name=name, folder=folder, **tls))
