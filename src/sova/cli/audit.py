"""`sova audit`."""

import asyncio
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json, show_table
from sova.home import Home
from sova.model.json import Object

app = typer.Typer(help="Read and verify the audit log.")


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_entries(
    session: Session,
    event: Annotated[str, typer.Option(help="Such as allowed, denied, refused, change or alert.")] = "",
    caller: Annotated[str, typer.Option(help="An owner, or its start, such as key/ambulance.")] = "",
    agent: Annotated[str, typer.Option(help="Only this agent's.")] = "",
    limit: Annotated[int, typer.Option(help="How many.")] = 50,
    cursor: Annotated[str, typer.Option(help="Where the page before ended.")] = "",
) -> None:
    """List decisions and changes, latest first."""
    page = session.api("GET", "audit", event=event, caller=caller, agent=agent, limit=limit, cursor=cursor)
    if session.as_json:
        show_json(page)
        return
    show_table(("TIME", "EVENT", "CALLER", "ACTION", "AGENT", "WHY"), map(_row, page["entries"]), empty="No entries.")
    if page["cursor"]:
        say(f"For earlier entries, add --cursor {page['cursor']}")


def _row(entry: Object) -> list[str]:
    details = (f"{name}={it}" for name, it in entry.get("detail", {}).items())
    when = f"{datetime.fromtimestamp(entry['at'], UTC):%Y-%m-%dT%H:%M:%SZ}"
    cells = (entry.get(it, "-") for it in ("event", "caller", "action", "agent"))
    return [when, *cells, " ".join((entry.get("reason", ""), *details))]


@app.command()
@with_session
def verify(
    session: Session,
    head: Annotated[
        str, typer.Option(help="A head that an earlier check printed, which the log must still hold.")
    ] = "",
    config: Annotated[
        Path | None, typer.Option(envvar="SOVA_CONFIG", help="For a stopped node whose store is PostgreSQL.")
    ] = None,
) -> None:
    """Check that no entry was altered, removed or reordered. Exits with 1 if one was.

    If the node is stopped, this reads its store directly.
    """
    home = Home(session.data)
    if session.url or home.is_serving():
        result = session.api("GET", "audit", "verification", head=head)
    else:
        result = asyncio.run(_verify_stopped(home, config, head))
    if session.as_json:
        show_json(result)
    elif result["problem"]:
        show(f"The audit log is not whole: {result['problem']}.")
    else:
        show(f"The audit log is whole: {result['entries']:,} entries, up to head {result['head']}")
    if result["problem"]:
        raise typer.Exit(1)


async def _verify_stopped(home: Home, path: Path | None, head: str) -> Object:
    from sova.config import load
    from sova.offline import stored_audit

    async with stored_audit(home, load(path).store if path else "") as audit:
        return await audit.verify(head)
