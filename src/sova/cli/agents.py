"""`sova agents`, `sova add` and `sova remove`."""

from typing import Annotated, Any

import typer

from sova.cli.connect import Data, Json, Key, Target, Url
from sova.cli.output import say, shortened, show, show_json, show_table


def agents(url: Url = None, key: Key = None, data: Data = None, as_json: Json = False) -> None:
    """List the agents that you may call."""
    answer = Target(url, key, data).api("GET", "agents")
    if as_json:
        show_json(answer)
        return
    rows = (
        (it["name"], it["availability"], it["url"], shortened(it["problem"] or it["description"]))
        for it in answer["agents"]
    )
    show_table(("NAME", "STATUS", "URL", "ABOUT"), rows, empty="No agents yet. Add one with `sova add URL`.")


def add(
    urls: Annotated[list[str], typer.Argument(help="The agent's URL, or its card's. Several are replicas.")],
    name: Annotated[str | None, typer.Option(help="Default: made from the name on its card.")] = None,
    bearer: Annotated[
        str | None, typer.Option(envvar="SOVA_AGENT_BEARER", help="A token that the agent requires.")
    ] = None,
    concurrency: Annotated[int | None, typer.Option(help="Seats on each replica.")] = None,
    visibility: Annotated[str | None, typer.Option(help="private, federated or public.")] = None,
    url: Url = None,
    key: Key = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Put an agent behind a running Sova. It stays there across restarts."""
    given: dict[str, Any] = {"urls": urls, "concurrency": concurrency, "visibility": visibility}
    settings = {**given, "auth": {"bearer": bearer}}
    request = ("PUT", "agents", name) if name else ("POST", "agents")
    agent = Target(url, key, data).api(*request, body=settings)
    if as_json:
        show_json(agent)
        return
    show(f"{agent['name']} is served at {agent['url']}")
    if agent["problem"]:
        say(f"It is down ({agent['problem']}), and will be picked up when it answers.")


def remove(name: str, url: Url = None, key: Key = None, data: Data = None, as_json: Json = False) -> None:
    """Stop serving an agent that was added with `sova add`."""
    Target(url, key, data).api("DELETE", "agents", name)
    if as_json:
        show_json({"removed": name})
    else:
        show(f"Removed {name}.")
