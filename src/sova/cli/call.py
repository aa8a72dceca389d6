"""`sova call`."""

from __future__ import annotations

import mimetypes
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.display import Display
from sova.cli.find import choose
from sova.cli.output import say
from sova.model.content import Message, Part
from sova.model.errors import InvalidParams
from sova.model.ids import new_id
from sova.model.json import MAX_REQUEST_BYTES
from sova.model.lifecycle import PAUSED, SETTLED
from sova.model.task import Task

if TYPE_CHECKING:
    from sova.sdk.client import Sova

MAX_ATTACHED = MAX_REQUEST_BYTES * 3 // 4
"""Base64 makes a file a third larger."""


@with_session
def call(
    session: Session,
    agent: Annotated[str, typer.Argument(help="Its name. With --need, leave it out.")] = "",
    text: Annotated[list[str] | None, typer.Argument(help="The message. `-` reads it from standard input.")] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option("--file", "-f", exists=True, dir_okay=False, help="Attach a file. May be repeated."),
    ] = None,
    save: Annotated[Path, typer.Option("--save", "-o", help="The folder for files that the agent returns.")] = Path(),
    task: Annotated[str, typer.Option(help="Answer this waiting task.")] = "",
    context: Annotated[str, typer.Option(help="Go on with this conversation.")] = "",
    need: Annotated[
        str | None, typer.Option(help="Call the best agent for this. With no message or file, it is also the message.")
    ] = None,
) -> None:
    """Send an agent a message and show its answer as it comes. If the agent asks, answer on standard input.

    Exits with 0 if the task completes, 1 if it does not, and 3 if it is left waiting for an answer.
    """
    if need is not None:
        if task or context:
            raise typer.BadParameter("a task or a conversation stays with its agent; give its name, and no --need")
        text = [agent, *(text or ())] if agent else [] if files else [need]
    elif not agent:
        raise typer.BadParameter("give an agent's name, or --need")
    said = sys.stdin.read() if text == ["-"] else " ".join(text or ())
    parts = ([_text(said)] if said else []) + _attachments(files or [])
    if not parts:
        raise typer.BadParameter("give a message, or a file with --file")
    if need is not None:
        agent = choose(session, need)
    display = Display(save, as_json=session.as_json)
    message: Message | None = Message(new_id(), parts=parts, task_id=task, context_id=context)
    try:
        while message is not None:
            _take_turn(session, agent, message, display)
            message = _answer(display)
    finally:
        display.end_line()
        if display.task is not None:
            _say_what_next(session, agent, display.task)
    raise typer.Exit(display.finish())


def _say_what_next(session: Session, agent: str, task: Task) -> None:
    if task.status.state in PAUSED:
        say(f"The task is waiting. Answer it with: {session.command('call', agent, '--task', task.id, 'ANSWER')}")
    elif task.status.state not in SETTLED:
        say(f"The task goes on. Follow it with: {session.command('tasks', 'watch', task.id)}")


def _take_turn(session: Session, agent: str, message: Message, display: Display) -> None:
    async def send(sova: Sova) -> None:
        async for update in sova.send(agent, message):
            display.update(update)

    session.run(send)


def _answer(display: Display) -> Message | None:
    if display.task is None or display.task.status.state not in PAUSED:
        return None
    display.end_line()
    while True:
        if sys.stdin.isatty():
            say("> ", end="")
        line = sys.stdin.readline()
        if not line:
            return None
        if line.strip():
            return Message(new_id(), parts=[_text(line.rstrip("\r\n"))], task_id=display.task.id)


def _text(said: str) -> Part:
    try:
        said.encode()
    except UnicodeError:
        raise InvalidParams("the message is not UTF-8 text; attach it with --file") from None
    return Part(text=said)


def _attachments(paths: list[Path]) -> list[Part]:
    if sum(path.stat().st_size for path in paths) > MAX_ATTACHED:
        raise InvalidParams(f"a message holds up to {MAX_ATTACHED >> 20} MiB of files; give the agent a URL instead")
    return [
        Part(
            raw=path.read_bytes(),
            filename=os.fsencode(path.name).decode(errors="replace"),
            media_type=mimetypes.guess_type(path)[0] or "application/octet-stream",
        )
        for path in paths
    ]
