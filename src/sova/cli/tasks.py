"""`sova tasks`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.display import FAILED, Display
from sova.cli.files import save_linked
from sova.cli.output import say, show, show_json, show_table
from sova.model.lifecycle import State

if TYPE_CHECKING:
    from sova.sdk.client import Sova

app = typer.Typer(help="List, show, watch, cancel and replay tasks. An admin key sees everyone's.")

REMOVED = "(removed)"
MAX_COUNTED = 1000
"""Tasks beyond those that are shown."""

Save = Annotated[Path | None, typer.Option("--save", "-o", help="Save the task's files in this folder.")]


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_tasks(
    session: Session,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    dead: Annotated[bool, typer.Option("--dead", help="Only those whose message was not delivered.")] = False,
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
) -> None:
    """List tasks, latest first."""
    most = None if session.as_json else min(limit + MAX_COUNTED, 10**9)
    tasks, total = session.run(lambda sova: sova.tasks(agent, state, limit, dead=dead, count_to=most))
    if session.as_json:
        show_json({"tasks": tasks, "total": total})
        return
    rows = (
        (
            it["id"],
            it["agent"] or REMOVED,
            it["dead_letter"]["cause"] if dead and it["dead_letter"] else it["state"],
            it["owner"],
            it["task"]["status"]["timestamp"][:19] + "Z",
        )
        for it in tasks
    )
    headings = ("ID", "AGENT", "CAUSE" if dead else "STATE", "OWNER", "UPDATED")
    show_table(headings, rows, empty="No dead letters." if dead else "No tasks.")
    if total > len(tasks):
        say(f"{len(tasks):,} of {'at least ' * (total == most)}{total:,}; --limit shows more.")


@app.command("show")
@with_session
def show_task(
    session: Session,
    task_id: str,
    save: Save = None,
) -> None:
    """Show a task with its messages and results."""
    from sova.protocols.a2a.wire import V10

    found = session.api("GET", "tasks", task_id)
    task, display = V10.task.read(found["task"]), Display(save, quiet=session.as_json)
    if session.as_json:
        show_json(found)
    else:
        agent = found["agent"] or REMOVED
        show(f"Task {task.id} of {found['owner']} at {agent}: {found['state']}\nContext {task.context_id}")
        display.conversation(task)
    display.save_files(task)
    save_linked(session, display.linked, save)


@app.command()
@with_session
def watch(
    session: Session,
    task_id: str,
    save: Save = None,
) -> None:
    """Follow a task until it finishes. Exits with 1 unless it completes."""
    display = Display(save, as_json=session.as_json)

    async def follow(sova: Sova) -> None:
        async for update in sova.watch(task_id):
            display.update(update)

    try:
        session.run(follow)
    finally:
        display.end_line()
    code = display.finish()
    save_linked(session, display.linked, save)
    raise typer.Exit(code)


@app.command()
@with_session
def cancel(session: Session, task_id: str) -> None:
    """Cancel a task."""
    found = session.api("POST", "tasks", task_id, "cancel")
    if session.as_json:
        show_json(found)
    else:
        show(f"Task {found['id']} is {found['state']}.")


@app.command()
@with_session
def replay(
    session: Session,
    task_id: Annotated[str | None, typer.Argument(help="From `sova tasks --dead`.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every dead letter, oldest first.")] = False,
    agent: Annotated[str | None, typer.Option(help="With --all, only this agent's.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Even if the agent may have acted on it already.")] = False,
) -> None:
    """Send dead letters again, as their owners. Exits with 1 if any is left unsent."""
    if everything == bool(task_id) or (agent and not everything):
        raise typer.BadParameter("give either a task's id, or --all with or without --agent")
    replayed, skipped, cursor = [], [], None
    if task_id:
        again = session.api("POST", "tasks", task_id, "replay", force=int(force))
        replayed.append({"id": task_id, "as": again["id"]})
    while everything and cursor != "":
        page = session.api("POST", "tasks", "replay", agent=agent, force=int(force), cursor=cursor)
        replayed += page["replayed"]
        skipped += page["skipped"]
        cursor = page["cursor"]
    if session.as_json:
        show_json({"replayed": replayed, "skipped": skipped})
    else:
        show_table(("ID", "SENT AGAIN AS"), ((it["id"], it["as"]) for it in replayed), empty="Nothing was sent.")
        for it in skipped:
            say(f"Task {it['id']} was not sent again: {it['message']}")
    raise typer.Exit(FAILED if skipped else 0)


@app.command()
@with_session
def discard(session: Session, task_id: str) -> None:
    """Take a dead letter off the list, unsent."""
    session.api("DELETE", "tasks", task_id, "dead-letter")
    if session.as_json:
        show_json({"discarded": task_id})
    else:
        show(f"The dead letter of task {task_id} is discarded.")
