"""`sova trust`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json, show_table
from sova.model.json import Object

app = typer.Typer(help="Review the agents that are held.")


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_held(
    session: Session, after: Annotated[str | None, typer.Option(help="Go on after this name.")] = None
) -> None:
    """List the agents that are held, and why."""
    answer = session.api("GET", "trust", cursor=after)
    if session.as_json:
        show_json(answer)
        return
    rows = ((it["name"], it["owner"] or "-", it["reason"]) for it in answer["agents"])
    show_table(("NAME", "OWNER", "WHY"), rows, empty="No agent is held.")
    if answer["cursor"]:
        say(f"There are more. Go on with: {session.command('trust', 'list', '--after', answer['cursor'])}")


@app.command("show")
@with_session
def show_one(session: Session, name: str) -> None:
    """Say how far an agent is trusted and why, and what it has changed since it was accepted."""
    case = session.api("GET", "trust", name)
    if session.as_json:
        show_json(case)
        return
    _tell(case)
    about = case["description"] or {}
    facts = [("registered by", case["owner"]), ("title", about.get("name")), ("about", about.get("description"))]
    for label, text in (*facts, *(("odd", it) for it in about.get("oddities", ()))):
        if text:
            show(f"  {label}: {' '.join(text.split())}")
    if case["diff"]:
        show("\n".join(["", *case["diff"], ""]))
    if case["held"] and case["version"]:
        say(f"To accept this version: {session.command('trust', 'accept', name, case['version'])}")


@app.command()
@with_session
def accept(
    session: Session, name: str, version: Annotated[str, typer.Argument(help="As `sova trust show` gave it.")]
) -> None:
    """Accept the version of an agent that you have reviewed. Exits with 1 if it is held all the same."""
    standing = session.api("POST", "trust", name, "accept", body={"version": version})
    (show_json if session.as_json else _tell)(standing)
    if standing["held"]:
        raise typer.Exit(1)


@app.command()
@with_session
def reject(session: Session, name: str) -> None:
    """Keep an agent held, whatever it changes, until you accept or remove it."""
    (show_json if session.as_json else _tell)(session.api("POST", "trust", name, "reject"))


def _tell(standing: Object) -> None:
    show(f"{standing['name']} is {'held' if standing['held'] else standing['trust']}: {standing['reason']}.")
    for problem in standing["problems"]:
        show(f"  not believed: {problem}")
