"""The options that client commands share."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from sova.cli.output import command_line

if TYPE_CHECKING:
    from sova.sdk.client import Sova
    from sova.sdk.location import Whereabouts

T = TypeVar("T")

Data = Annotated[
    Path | None,
    typer.Option("--data", envvar="SOVA_DATA", help="The data folder. Default: ~/.local/share/sova."),
]


def _option(name: str, meaning: str) -> Any:
    variable = "SOVA_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=meaning, rich_help_panel="Reaching Sova")


@dataclass(frozen=True)
class Session:
    url: Annotated[str | None, _option("url", "Sova's address. Default: the local node.")] = None
    key: Annotated[str | None, _option("key", "An API key. Default: the local node's admin key.")] = None
    ca: Annotated[Path | None, _option("ca", "The PEM file of the authority that signed Sova's certificate.")] = None
    cert: Annotated[Path | None, _option("cert", "A client certificate, if Sova requires one.")] = None
    cert_key: Annotated[Path | None, _option("cert-key", "Its private key, unless --cert holds that too.")] = None
    data: Data = None
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False

    def run(self, work: "Callable[[Sova], Awaitable[T]]", *, many: bool = False) -> T:
        """For `many` requests, connections are kept. That takes longer to start."""
        import asyncio

        from sova.sdk.client import Sova

        async def connected() -> T:
            sova = Sova(*self.locate())
            if not many:
                return await work(sova)
            from sova.net.client import Client

            connections = Client()
            try:
                return await work(sova.over(connections))
            finally:
                await connections.close()

        return asyncio.run(connected())

    def api(self, method: str, *path: str, **options: Any) -> Any:
        return self.run(lambda sova: sova.api(method, *path, **options))

    def command(self, *words: str) -> str:
        """Another command for the same node, ready to paste. It leaves out the key."""
        options = {"--url": self.url, "--ca": self.ca, "--cert": self.cert, "--cert-key": self.cert_key}
        options["--data"] = self.data
        return command_line(*words, *(str(word) for option in options.items() if option[1] for word in option))

    def locate(self) -> "Whereabouts":
        from sova.sdk.location import Location

        return Location(self.url, self.key, self.ca, self.cert, self.cert_key, self.data).locate()


def with_session(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command a Session's options, in place of its first parameter.

    They may stand before a subcommand as well as after it. A group's own command runs when no subcommand does.
    """
    _, *own = inspect.signature(command, eval_str=True).parameters.values()
    shared = inspect.signature(Session).parameters

    @functools.wraps(command)
    def run(typer_context: typer.Context, **options: Any) -> None:
        given = {name: options.pop(name) for name in shared}
        typed = {name: it for name, it in given.items() if _was_typed(typer_context, name)}
        typer_context.obj = replace(typer_context.obj or Session(**given), **typed)
        if typer_context.invoked_subcommand is None:
            command(typer_context.obj, **options)
        elif misplaced := [name for name in options if _was_typed(typer_context, name)]:
            raise typer.BadParameter(f"put --{misplaced[0]} after `{typer_context.invoked_subcommand}`")

    context = inspect.Parameter("typer_context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    run.__signature__ = inspect.Signature([context, *own, *shared.values()])  # type: ignore[attr-defined]
    return run


def _was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
