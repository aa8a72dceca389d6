"""`sova tasks`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.display import Display
from sova.cli.files import save_linked
from sova.cli.output import say, show, show_json, show_table
from sova.model.lifecycle import State

if TYPE_CHECKING:
    from sova.sdk.client import Sova

app = typer.Typer(help="List, show, watch and cancel tasks. An admin key sees everyone's.")

REMOVED = "(removed)"

Save = Annotated[Path | None, typer.Option("--save", "-o", help="Save the task's files in this folder.")]


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_tasks(
    session: Session,
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
) -> None:
    """List tasks, latest first."""
    tasks, total = session.run(lambda sova: sova.tasks(agent, state, limit))
    if session.as_json:
        show_json({"tasks": tasks, "total": total})
        return
    rows = (
        (
            it["id"],
            it["agent"] or REMOVED,
            it["state"],
            it["owner"],
            it["task"]["status"]["timestamp"][:19] + "Z",
        )
        for it in tasks
    )
    show_table(("ID", "AGENT", "STATE", "OWNER", "UPDATED"), rows, empty="No tasks.")
    if total > len(tasks):
        say(f"{len(tasks)} of {total}; --limit shows more.")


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
