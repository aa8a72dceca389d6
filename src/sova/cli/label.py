"""`sova label`: writing a description into an image's labels. It needs no node."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli import describe
from sova.cli.output import say, shortened, show, show_json
from sova.model.errors import ConfigError, InvalidParams

if TYPE_CHECKING:
    from sova.model.description import Description


def label(
    source: Annotated[str, typer.Argument(metavar="FILE_OR_URL", help="A JSON or YAML file, a URL, or - for stdin.")],
    as_arguments: Annotated[bool, typer.Option("--args", help="Print --label arguments for a builder.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the labels as a JSON object.")] = False,
    layout: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Label the image in this OCI layout, and print its new digest.")
    ] = None,
    tag: Annotated[str, typer.Option(metavar="NAME", help="Which image, if the layout holds several.")] = "",
    agent: Annotated[str, typer.Option(metavar="NAME", help="Which agent, if the document describes several.")] = "",
) -> None:
    """Turn an agent's description into image labels. By default they are printed as Dockerfile lines."""
    from sova.discovery.images import dockerfile, labels

    if as_arguments + as_json + (layout is not None) > 1:
        raise ConfigError("give one of --args, --json and --layout")
    if tag and layout is None:
        raise ConfigError("--tag picks an image in a layout; give --layout too")
    written = labels.written(_one(describe.read(source), agent))
    if layout is not None:
        _relabel(layout, tag, written)
    elif as_json:
        show_json(written, indent=2)
    else:
        show(dockerfile.arguments(written) if as_arguments else dockerfile.instructions(written))


def _one(found: list[Description], name: str) -> Description:
    chosen = [it for it in found if not name or name in (it.name, it.identifier)]
    if len(chosen) != 1:
        names = shortened(", ".join(repr(it.name) for it in found), 300)
        raise ConfigError(f"the labels are for one agent; give --agent, with one of {names}")
    return chosen[0]


def _relabel(folder: Path, tag: str, written: dict[str, str]) -> None:
    from sova.discovery.images.layout import Labelling, Layout

    labelling = Labelling(Layout(folder), written)
    try:
        show(labelling.apply(tag))
    except InvalidParams as error:
        raise InvalidParams(f"{folder}: {error}") from None
    if labelling.dropped:
        say("The image's attestations were dropped, because they vouch for its old digests.")
