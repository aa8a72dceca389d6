"""`sova call`."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.display import Display
from sova.cli.files import save_linked
from sova.cli.input import read_text
from sova.cli.output import say
from sova.model import json
from sova.model.content import Message
from sova.model.errors import CallerFault
from sova.model.lifecycle import PAUSED, SETTLED
from sova.model.task import Task
from sova.sdk.messages import compose

if TYPE_CHECKING:
    from sova.sdk.client import Sova


@with_session
def call(
    session: Session,
    agent: Annotated[str, typer.Argument(help="Its name. With --need, leave it out.")] = "",
    text: Annotated[list[str] | None, typer.Argument(help="The message. `-` reads it from standard input.")] = None,
    files: Annotated[
        list[Path] | None,
        typer.Option(
            "--file", "-f", exists=True, dir_okay=False, help="Attach a file, by link if large. May be repeated."
        ),
    ] = None,
    save: Annotated[Path, typer.Option("--save", "-o", help="The folder for files that the agent returns.")] = Path(),
    skill: Annotated[str, typer.Option("--skill", "-s", help="The function, tool or operation to use.")] = "",
    arguments: Annotated[
        str | None,
        typer.Option("--arguments", "-a", metavar="JSON", help="Send data, such as a skill's arguments."),
    ] = None,
    task: Annotated[str, typer.Option(help="Answer this waiting task.")] = "",
    context: Annotated[str, typer.Option(help="Go on with this conversation.")] = "",
    need: Annotated[
        str | None, typer.Option(help="Call the best agent for this. With no message or file, it is also the message.")
    ] = None,
) -> None:
    """Send an agent a message and show its answer as it comes. If the agent asks, answer on standard input.

    Exits with 0 if the task completes, 1 if it does not, and 3 if it is left waiting for an answer.
    """
    has_more = files or skill or arguments is not None
    if need is not None:
        if task or context:
            raise typer.BadParameter("a task or a conversation stays with its agent; give its name, and no --need")
        if not need.strip():
            raise typer.BadParameter("--need is empty; say what you need")
        text = [agent, *(text or ())] if agent else [] if has_more else [need]
    elif not agent:
        raise typer.BadParameter("give an agent's name, or --need")
    said = _piped() if text == ["-"] else " ".join(text or ())
    if not (said or has_more):
        raise typer.BadParameter("give a message, or a file with --file, or --arguments")
    given = {} if arguments is None else _read_arguments(arguments, skill)
    message: Message | None = compose(said or None, files=files or (), skill=skill, task=task, context=context, **given)
    if need is not None:
        best = session.run(lambda sova: sova.best(need))
        say(f"Calling {best['name']} ({best['explanation']}).")
        agent = best["name"]
    display = Display(save, as_json=session.as_json)
    try:
        while message is not None:
            _take_turn(session, agent, message, display)
            if display.task is not None and display.task.status.state in PAUSED:  # The question may be about them.
                save_linked(session, display.linked, save)
            message = _answer(display)
    finally:
        display.end_line()
        if display.task is not None:
            _say_what_next(session, agent, display.task)
    code = display.finish()
    save_linked(session, display.linked, save)
    raise typer.Exit(code)


def _piped() -> str:
    try:
        return read_text(sys.stdin.buffer, json.MAX_REQUEST_BYTES, "the message")
    except CallerFault as error:
        raise type(error)(f"{error}; attach it with --file") from None


def _read_arguments(text: str, skill: str) -> json.Object:
    try:
        value = json.decode(os.fsencode(text))
    except CallerFault as error:
        raise typer.BadParameter(str(error).removeprefix("the body is "), param_hint="--arguments") from None
    if skill and type(value) is not dict:
        raise typer.BadParameter('a skill takes an object, such as {"city": "Oslo"}', param_hint="--arguments")
    return {"arguments" if skill else "data": value}


def _say_what_next(session: Session, agent: str, task: Task) -> None:
    if task.status.state in PAUSED:
        say(f"The task is waiting. Answer it with: {session.command('call', agent, '--task', task.id, 'ANSWER')}")
    elif task.status.state not in SETTLED:
        say(f"The task goes on. Follow it with: {session.command('tasks', 'watch', task.id)}")


def _take_turn(session: Session, agent: str, message: Message, display: Display) -> None:
    from sova.sdk.files import attach

    async def send(sova: Sova) -> None:
        await attach(sova, message)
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
        line = sys.stdin.readline(json.MAX_REQUEST_BYTES)
        if not line:
            return None
        if line.strip():
            return compose(line.rstrip("\r\n"), task=display.task.id)
