"""`sova dns zone`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json

app = typer.Typer(help="Publish public agents in DNS.", no_args_is_help=True)


@app.command()
@with_session
def zone(
    session: Session,
    domain: Annotated[str | None, typer.Argument(help="Default: the one in `publish.dns`.")] = None,
) -> None:
    """Print the AID, DNS-AID, DN-ANR and ARD records of the public agents, for a zone file."""
    answer = session.api("GET", "dns", "zone", domain=domain)
    if session.as_json:
        show_json(answer)
    elif answer["text"]:
        show(answer["text"], end="")
    else:
        say("No agent is public; give one `visibility: public`.")
