"""`sova console`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json


@with_session
def console(
    session: Session, browser: Annotated[bool, typer.Option(help="Open the link, as well as printing it.")] = True
) -> None:
    """Open the web console, by a link that signs one browser in with this key."""
    import webbrowser

    link = session.api("POST", "session", "links")
    if session.as_json:
        show_json(link)
        return
    show(link["url"])
    say(f"The link works once, within {link['expires_in'] / 60:.0f} minutes.")
    if browser and link["url"].startswith(("http://", "https://")):
        webbrowser.open(link["url"])
