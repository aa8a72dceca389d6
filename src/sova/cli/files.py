"""`sova files`, and saving the files that a result links to."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json, show_table
from sova.model.content import Part
from sova.model.errors import NotFound
from sova.model.files import LINK, in_words

app = typer.Typer(help="Upload, download, list and remove large files.")
Links = Annotated[list[str], typer.Argument(metavar="LINK...", help="Or a file's id.")]


@app.callback(invoke_without_command=True)
@with_session
def listing(session: Session) -> None:
    """List your uploads. Results are reached through their tasks."""
    from sova.sdk import files

    found = session.run(files.listing)
    if session.as_json:
        show_json(found, indent=2)
        return
    rows = ([it["id"], in_words(it["size"]), it["expires"], it["name"]] for it in found["files"])
    show_table(["ID", "SIZE", "EXPIRES", "NAME"], rows, empty="No uploads.")
    say(f"With results, {in_words(found['used'])} of {in_words(found['quota'])} is in use.")


@app.command()
@with_session
def upload(session: Session, paths: Annotated[list[Path], typer.Argument(exists=True, dir_okay=False)]) -> None:
    """Upload files, and print a link to each."""
    from sova.sdk import files

    for path in paths:
        part = session.run(partial(files.upload, source=path))
        show_json({"name": part.filename, "url": part.url}) if session.as_json else show(str(part.url))


@app.command()
@with_session
def download(
    session: Session, links: Links, save: Annotated[Path, typer.Option("--save", "-o", help="The folder.")] = Path()
) -> None:
    """Save files, and print where. Nothing is overwritten."""
    from sova.sdk import files

    for link in links:
        path = str(session.run(partial(files.download, file=link, folder=save)))
        show_json({"path": path}) if session.as_json else show(path)


@app.command()
@with_session
def remove(session: Session, links: Links) -> None:
    """Remove uploads or results."""
    from sova.sdk import files

    for link in links:
        session.run(partial(files.remove, file=link))


def save_linked(session: Session, parts: list[Part], folder: Path | None) -> None:
    """Saves those that Sova keeps, and empties the list. No other address is fetched."""
    from sova.sdk import files

    linked = {it.url: it for it in parts if it.url and LINK.fullmatch(it.url)}
    parts.clear()
    for url, part in linked.items():
        try:
            say(f"Saved {session.run(partial(files.download, file=part, folder=folder or Path()))}")
        except NotFound:
            if url.startswith(f"{session.locate().url}/"):
                raise
            say(f"{url} was not saved: this Sova has no such file.")
