"""Every command, from the declarations that `--help` reads."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import typer

from docs.generate.markdown import codes, link, one_line, table
from sova.cli import app

_COMMON = 20
"""An option that this many commands have is described once."""
_HEAD = ("Argument or option", "Default", "Meaning")


def page() -> Iterator[str]:
    root = typer.main.get_command(app)
    commands = {name: it for name, it in _walk("sova", root) if it is not root}
    uses = Counter(_row(it) for command in commands.values() for it in command.params)
    common = [row for row, count in uses.items() if count >= _COMMON]
    yield "# Commands"
    tops = sorted(f"sova {it}" for it in root.commands if f"sova {it}" in commands)
    yield table(("Command", "Does"), ((link(f"`{it}`", it), _paragraphs(commands[it])[0]) for it in tops))
    yield "## Common options"
    yield "`[COMMON]` stands for these. Most commands are clients of a running node."
    yield table(("Option", *_HEAD[1:]), common)
    for name in sorted(commands, key=lambda it: it.split()[1]):
        command = commands[name]
        has_common = set(common) <= set(map(_row, command.params))
        own = [it for it in command.params if not it.hidden and not (has_common and _row(it) in common)]
        yield f"{'#' * len(name.split())} {name}"
        yield f"`{_usage(name, command, own, has_common)}`"
        yield from _paragraphs(command)
        yield table(_HEAD, (_row(it) for it in own if it.help or not _is_argument(it)))


def _walk(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not command.hidden:
        yield name, command
        for word, inner in getattr(command, "commands", {}).items():
            yield from _walk(f"{name} {word}", inner)


def _paragraphs(command: Any) -> list[str]:
    return [one_line(it) for it in (command.help or "").split("\n\n")]


def _usage(name: str, command: Any, own: list[Any], has_common: bool) -> str:
    words = [name, *(_argument(it) if it.required else f"[{_argument(it)}]" for it in own if _is_argument(it))]
    if getattr(command, "commands", None):
        words.append("[COMMAND]" if command.invoke_without_command else "COMMAND")
    words += ["[OPTIONS]"] * any(not _is_argument(it) for it in own) + ["[COMMON]"] * has_common
    return " ".join(words)


def _is_argument(parameter: Any) -> bool:
    return isinstance(parameter, typer.core.TyperArgument)


def _argument(parameter: Any) -> str:
    name = (parameter.metavar or parameter.name.upper()).strip("[].")
    return f"{name}..." if parameter.nargs == -1 else name


def _row(parameter: Any) -> tuple[str, str, str]:
    notes = [parameter.help or ""]
    if _is_argument(parameter):
        name = f"`{_argument(parameter)}`"
    else:
        value = "" if parameter.is_flag else f" {parameter.metavar or parameter.opts[0].split('-')[-1].upper()}"
        name = codes([f"{parameter.opts[0]}{value}", *parameter.opts[1:], *parameter.secondary_opts])
        notes += ["It may be repeated."] * (parameter.multiple and "epeat" not in notes[0])
    if parameter.envvar:
        notes.append(f"Also `{parameter.envvar}`.")
    default = parameter.default
    if parameter.required and not _is_argument(parameter):
        return name, "required", " ".join(notes)
    is_shown = default and default is not True and parameter.show_default and not callable(default)
    return name, f"`{default}`" if is_shown else "", " ".join(notes).strip()
