"""The `sova` command. Only the command that was asked for is loaded, and it loads what it needs when it runs."""

import atexit
import gc
import io
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from sova.model.errors import SovaError

COMMANDS = {
    "serve": "serve",
    "demo": "demo",
    "agents": "agents",
    "add": "add",
    "remove": "agents",
    "find": "find",
    "call": "call",
    "describe": "describe",
    "mcp": "mcp",
    "login": "login",
    "logout": "login",
    "slices": "slices",
    "connect": "dial_in",
    "discover": "discover",
    "sources": "discover",
    "label": "label",
    "peers": "peers",
    "nodes": "nodes",
    "console": "console",
    "doctor": "doctor",
    "schema": "schema",
    "plan": "systems",
    "apply": "systems",
    "oscore": "oscore",
}
"""Each with the module that has a function of its name."""
GROUPS = (
    *("systems", "tasks", "files", "topics", "directory", "dns", "keys"),
    *("policy", "trust", "conduct", "certs", "audit", "store"),
)
"""Modules that have an `app` of subcommands."""
THRESHOLDS = (50_000, 3, 10)
"""The collector's. With Python's own, a quarter of a command's time goes on looking at what is being imported.
In a node even a young pass looks at every call in flight, so a lower one makes pauses more frequent and hardly
shorter. A burst of some hundred calls stays under this one."""


class _Commands(Mapping[str, Any]):
    def __getitem__(self, name: str) -> Any:
        holder = typer.Typer()
        if name in GROUPS:
            holder.add_typer(import_module(f"sova.cli.{name}").app, name=name)
        else:
            holder.command()(getattr(import_module(f"sova.cli.{COMMANDS[name]}"), name))
        return typer.main.get_group(holder).commands[name]

    def __iter__(self) -> Iterator[str]:
        return iter((*COMMANDS, *GROUPS))

    def __len__(self) -> int:
        return len(COMMANDS) + len(GROUPS)


class _Lazy(TyperGroup):
    def __init__(self, **options: Any) -> None:
        options["commands"] = _Commands()
        super().__init__(**options)

    def list_commands(self, ctx: object) -> list[str]:
        return list(self.commands)


app = typer.Typer(
    cls=_Lazy,
    callback=lambda: None,
    help="Sova: a gateway and directory for AI agents.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def main() -> None:
    gc.set_threshold(*THRESHOLDS)
    atexit.register(gc.freeze)  # Spares the last pass, over all that was loaded.
    # Stray bytes are refused where they are read, and what a terminal cannot show is escaped.
    for stream, errors in ((sys.stdin, "surrogateescape"), (sys.stdout, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    try:
        app(prog_name="sova")
    except SovaError as error:
        from sova.cli.output import say

        say(f"sova: {error}" + (f" (task {error.task_id})" if error.task_id not in str(error) else ""))
        sys.exit(1)
