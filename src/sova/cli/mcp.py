"""`sova mcp`."""

import asyncio
from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.model.settings import check_name


@with_session
def mcp(
    session: Session,
    agent: Annotated[str | None, typer.Argument(help="Default: the whole directory, as tools.")] = None,
) -> None:
    """Speak MCP on standard input and output, for a desktop host. It passes everything on to a running Sova.

    With no --key the host is a caller of its own, which cannot see your tasks or manage Sova.
    """
    from sova.cli.bridge import run

    try:
        path = f"/agents/{check_name(agent)}/mcp" if agent else "/mcp"
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
    asyncio.run(run(session, path))
