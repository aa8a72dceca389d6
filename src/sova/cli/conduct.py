"""`sova conduct`."""

from datetime import UTC, datetime
from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import show, show_json, show_table

app = typer.Typer(help="Show reputation, alerts and quarantines.")


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_conduct(session: Session, limit: Annotated[int, typer.Option(help="How many.")] = 20) -> None:
    """Show the agents with the worst reputation, the latest alerts, and who is in quarantine."""
    found = session.api("GET", "conduct", limit=limit)
    if session.as_json:
        show_json(found)
        return
    reputes = ([it["agent"], f"{it['failure_rate']:.0%}", str(it["reporters"])] for it in found["reputation"])
    show_table(("AGENT", "FAILS", "REPORTERS"), reputes, empty="No agent has a reputation yet.")
    for key, moment, heading in ("alerts", "at", "ALERT AT"), ("quarantines", "until", "QUARANTINED UNTIL"):
        rows = ([_time(it[moment]), it["kind"], it["name"], it["reason"]] for it in found[key])
        show("")
        show_table((heading, "KIND", "NAME", "WHY"), rows, empty=f"No {key}.")


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"


@app.command()
@with_session
def release(
    session: Session,
    name: Annotated[str, typer.Argument(help="An agent, or a caller as `sova conduct` shows it, like key/alice.")],
) -> None:
    """End a quarantine."""
    answer = session.api(
        "POST", "conduct", "releases", body={"kind": "caller" if "/" in name else "agent", "name": name}
    )
    if session.as_json:
        show_json(answer)
    else:
        show(f"Released the {answer['kind']} {name}.")
