"""`sova agents`, `sova add` and `sova remove`."""

from typing import Annotated, Any

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, shortened, show, show_json, show_table


@with_session
def agents(session: Session) -> None:
    """List the agents that you may call."""
    answer = session.api("GET", "agents")
    if session.as_json:
        show_json(answer)
        return
    rows = (
        (it["name"], it["availability"], it["url"], shortened(it["problem"] or it["description"]))
        for it in answer["agents"]
    )
    show_table(("NAME", "STATUS", "URL", "ABOUT"), rows, empty="No agents yet. Add one with `sova add URL`.")


@with_session
def add(
    session: Session,
    urls: Annotated[list[str], typer.Argument(help="The agent's URL, or its card's. Several are replicas.")],
    name: Annotated[str | None, typer.Option(help="Default: made from the name on its card.")] = None,
    bearer: Annotated[
        str | None, typer.Option(envvar="SOVA_AGENT_BEARER", help="A token that the agent requires.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(help="Seats on each replica.")] = None,
    visibility: Annotated[str | None, typer.Option(help="private, federated or public.")] = None,
) -> None:
    """Put an agent behind a running Sova. It stays there across restarts."""
    given: dict[str, Any] = {"urls": urls, "concurrency": concurrency, "visibility": visibility}
    settings = {**given, "auth": {"bearer": bearer}}
    request = ("PUT", "agents", name) if name else ("POST", "agents")
    agent = session.api(*request, body=settings)
    if session.as_json:
        show_json(agent)
        return
    show(f"{agent['name']} is served at {agent['url']}")
    if agent["problem"]:
        say(f"It is down ({agent['problem']}), and will be picked up when it answers.")


@with_session
def remove(session: Session, name: str) -> None:
    """Stop serving an agent that was added with `sova add`."""
    session.api("DELETE", "agents", name)
    if session.as_json:
        show_json({"removed": name})
    else:
        show(f"Removed {name}.")
