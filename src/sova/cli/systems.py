"""`sova plan`, `sova apply` and `sova systems`."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json, show_table
from sova.model.errors import ConfigError
from sova.model.json import Object

app = typer.Typer(help="Show systems beside their objectives, or remove one.")

File = Annotated[Path, typer.Argument(help="A YAML file with `systems:`, as in sova.yaml.")]
Name = Annotated[str, typer.Argument(help="The system.")]
RECENT = 3


def _send(session: Session, path: str, file: Path) -> Any:
    """Only the node knows its slices and agents, so its complaints are traced back to their lines too."""
    from sova import settings_file
    from sova.model.settings import BadSetting
    from sova.systems.manifest import Manifest

    def send(document: Any) -> Any:
        if isinstance(document, Mapping) and "systems" in document:  # It may be a whole sova.yaml.
            document = {"systems": document["systems"]}
        Manifest.read(document)
        try:
            return session.api("POST", path, body=json.loads(json.dumps(document, default=str)))
        except ConfigError as error:
            key, _, problem = str(error).partition(": ")
            raise (BadSetting(tuple(key.split(".")), problem) if key.startswith("systems") else error) from None

    return settings_file.load(send, file, acts=True)


@with_session
def plan(session: Session, file: File) -> None:
    """Show what a manifest would choose, why, and what would change. It exits with 1 if it would be refused."""
    answer = _send(session, "plans", file)
    _show_plans(session, answer, "would change")
    if any(it["plan"].get("refusals") for it in answer["systems"]):
        raise typer.Exit(1)


@with_session
def apply(session: Session, file: File) -> None:
    """Make the systems in a manifest so, all of them or none. They last until they are removed."""
    _show_plans(session, _send(session, "systems", file), "changed")


def _show_plans(session: Session, answer: Object, verb: str) -> None:
    if session.as_json:
        show_json(answer)
        return
    for at, it in enumerate(answer["systems"]):
        show(f"{chr(10) if at else ''}System {it['name']}\n")
        problems = _show_plan(it["name"], it["plan"])
        show("\n".join(["", f"What {verb}:", *it["changes"]]) if it["changes"] else f"\nNothing {verb}.")
        for problem in problems:
            say(problem)


def _show_plan(name: str, given: Object) -> list[str]:
    """Returns what falls short."""
    from sova.systems.plan import Plan

    its, rows = msgspec.convert(given, Plan), []
    for role, casting in its.roles.items():
        filled = [[it.agent, str(it.way), str(it.seats or "-"), it.reason] for it in casting.members]
        rows += [[f"{name}.{role}", casting.slice or "-", *it] for it in filled or [["-", "-", "-", casting.problem]]]
    show_table(("ROLE", "SLICE", "MEMBER", "BY", "SEATS", "WHY"), rows, empty="It has not been planned yet.")
    if its.slices:
        show("")
        show_table(("SLICE", "IS", "WHY"), ([key, str(it), it.reason] for key, it in its.slices.items()), empty="")
    return [
        *(f"Degraded: systems.{name}.roles.{role}: {it.problem}" for role, it in its.roles.items() if it.problem),
        *(f"Refused: systems.{name}.{it}" for it in its.refusals),
        *([] if its.exact else ["The search was cut short, so there may be a better plan."]),
    ]


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_systems(session: Session) -> None:
    """Show each objective beside its measurement, and the latest changes of plan."""
    answer = session.api("GET", "systems")
    if session.as_json:
        show_json(answer)
        return
    if not answer["systems"]:
        say("There are no systems; `sova apply FILE` makes one.")
    for at, it in enumerate(answer["systems"]):
        show("", end="\n" if at else "")
        _show_objectives(it)
        _show_history(it["history"][-RECENT:])


@app.command("show")
@with_session
def show_system(session: Session, name: Name) -> None:
    """Show one system's objectives, its plan with the reasons, and all of its history."""
    it = session.api("GET", "systems", name)
    if session.as_json:
        show_json(it)
        return
    _show_objectives(it)
    show("")
    _show_plan(name, it["plan"])
    _show_history(it["history"])


@app.command()
@with_session
def remove(session: Session, name: Name) -> None:
    """Remove a system that was applied, and release what it holds. Its tasks go on."""
    session.api("DELETE", "systems", name)
    if session.as_json:
        show_json({"removed": name})
    else:
        show(f"Removed {name}.")


def _show_objectives(system: Object) -> None:
    from sova.systems.plan import listed

    show(f"System {system['name']} is {system['status']}\n")
    rows = []
    for it in system["objectives"]:
        members = system["plan"]["roles"][it["role"]].get("members", []) if it["name"] == "members" else []
        measured = it["measured_text"] + (f" ({listed([member['agent'] for member in members])})" if members else "")
        met = {True: "yes", False: "no", None: "-"}[it["met"]]
        rows.append([it["role"] or "-", it["name"], it["target_text"], met, measured])
    show_table(("ROLE", "OBJECTIVE", "TARGET", "MET", "MEASURED"), rows, empty="It has not been planned yet.")
    if system["problems"]:
        show("\n".join(["", *system["problems"]]))


def _show_history(history: list[Object]) -> None:
    for it in history:
        show(f"\n{datetime.fromtimestamp(float(it['at']), UTC):%Y-%m-%dT%H:%M:%SZ}  {it['why']}")
        show("\n".join(f"  {change}" for change in it["changes"]))
