"""`sova tasks`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Data, Json, Key, Target, Url, inherit
from sova.cli.display import Display
from sova.cli.output import say, show, show_json, show_table
from sova.model.json import Object
from sova.model.lifecycle import State

if TYPE_CHECKING:
    from sova.sdk.client import Sova

app = typer.Typer(help="List, show, watch and cancel tasks. An admin key sees everyone's.")

Save = Annotated[Path | None, typer.Option("--save", "-o", help="Save the task's files in this folder.")]


@app.callback(invoke_without_command=True)
def _default(
    context: typer.Context, url: Url = None, key: Key = None, data: Data = None, as_json: Json = False
) -> None:
    inherit(context, url=url, key=key, data=data, as_json=as_json)
    if context.invoked_subcommand is None:
        list_tasks(url=url, key=key, data=data, as_json=as_json)


@app.command("list")
def list_tasks(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    state: Annotated[State | None, typer.Option(help="Only those in this state.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="How many.")] = 20,
    url: Url = None,
    key: Key = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """List tasks, latest first."""

    async def fetch(sova: Sova) -> tuple[list[Object], int]:
        tasks: list[Object] = []
        cursor = None
        while True:
            page = await sova.api(
                "GET",
                "tasks",
                agent=agent,
                state=state and state.value,
                limit=min(limit - len(tasks), 100),
                cursor=cursor,
            )
            tasks, cursor = tasks + page["tasks"], page["cursor"]
            if not cursor or len(tasks) >= limit:
                return tasks, page["total"]

    tasks, total = Target(url, key, data).run(fetch)
    if as_json:
        show_json({"tasks": tasks, "total": total})
        return
    rows = (
        (
            it["id"],
            it["agent"] or "(removed)",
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
def show_task(
    task_id: str,
    save: Save = None,
    url: Url = None,
    key: Key = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Show a task with its messages and results."""
    from sova.protocols.a2a.wire import V10

    found = Target(url, key, data).api("GET", "tasks", task_id)
    task, display = V10.task.read(found["task"]), Display(save, quiet=as_json)
    if as_json:
        show_json(found)
    else:
        show(f"Task {task.id} of {found['owner']} at {found['agent']}: {found['state']}\nContext {task.context_id}")
        display.conversation(task)
    display.save_files(task)


@app.command()
def watch(
    task_id: str,
    save: Save = None,
    url: Url = None,
    key: Key = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Follow a task until it finishes. Exits with 1 unless it completes."""
    display = Display(save, as_json=as_json)

    async def follow(sova: Sova) -> None:
        async for update in sova.watch(task_id):
            display.update(update)

    Target(url, key, data).run(follow)
    raise typer.Exit(display.finish())


@app.command()
def cancel(task_id: str, url: Url = None, key: Key = None, data: Data = None, as_json: Json = False) -> None:
    """Cancel a task."""
    found = Target(url, key, data).api("POST", "tasks", task_id, "cancel")
    if as_json:
        show_json(found)
    else:
        show(f"Task {found['id']} is {found['state']}.")
