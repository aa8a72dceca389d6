"""The options that client commands share, and finding the node and its key."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from sova.home import Home
from sova.model.errors import ConfigError

if TYPE_CHECKING:
    from sova.sdk.client import Sova

T = TypeVar("T")

DEFAULT_URL = "http://127.0.0.1:8700"

Url = Annotated[str | None, typer.Option("--url", envvar="SOVA_URL", help="Sova's address. Default: the local node.")]
Key = Annotated[
    str | None,
    typer.Option("--key", envvar="SOVA_KEY", help="An API key. Default: the local node's admin key."),
]
Data = Annotated[
    Path | None,
    typer.Option("--data", envvar="SOVA_DATA", help="The data folder. Default: ~/.local/share/sova."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


class Target:
    def __init__(self, url: str | None, key: str | None, data: Path | None) -> None:
        from sova.net.address import HttpUrl

        home = Home(data)
        local = _read(home.url) or DEFAULT_URL
        try:
            self.url = HttpUrl.parse(url or local)
        except ValueError as error:
            raise ConfigError(f"--url: {error}") from None
        # The admin key goes only to the node that it belongs to.
        is_local = self.url.rstrip("/").replace("//localhost:", "//127.0.0.1:") == local.replace(
            "//localhost:", "//127.0.0.1:"
        )
        self.key = key or (_read(home.admin_key) if is_local else None)
        if self.key and not self.key.strip().isprintable():
            raise ConfigError("--key: a key is one line of text")

    def run(self, work: Callable[[Sova], Awaitable[T]]) -> T:
        from sova.sdk.client import Sova

        async def session() -> T:
            async with Sova(self.url, self.key) as sova:
                return await work(sova)

        return asyncio.run(session())

    def api(self, method: str, *path: str, **options: Any) -> Any:
        return self.run(lambda sova: sova.api(method, *path, **options))


def _read(path: Path) -> str | None:
    try:
        return path.read_text("utf-8-sig").strip()
    except OSError:
        return None


def inherit(context: typer.Context, **options: Any) -> None:
    """Lets options be given before a subcommand as well as after it."""
    if context.invoked_subcommand:
        context.default_map = {context.invoked_subcommand: {name: it for name, it in options.items() if it}}
