"""`sova agents` and `sova remove`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, shortened, show, show_json, show_table
from sova.model.json import Object


@with_session
def agents(
    session: Session,
    limit: Annotated[int | None, typer.Option(help="Up to 1000. Default: 200.")] = None,
    after: Annotated[str | None, typer.Option(help="Go on after this name.")] = None,
) -> None:
    """List the agents that you may see."""
    answer = session.api("GET", "agents", limit=limit, cursor=after)
    if session.as_json:
        show_json(answer)
        return
    rows = (
        (it["name"], status(it), it["url"] if it["callable"] else "-", it["trust"], _about(it))
        for it in answer["agents"]
    )
    show_table(("NAME", "STATUS", "URL", "TRUST", "ABOUT"), rows, empty="No agents yet. Add one with `sova add URL`.")
    if answer["cursor"]:
        say(f"There are more. Go on with: {session.command('agents', '--after', answer['cursor'])}")


def _about(agent: Object) -> str:
    """With the reason for any level but the usual one."""
    why = [agent["trust_reason"]] if agent["trust"] != "accepted" else []
    notes = "; ".join([*why, *(agent["trust_problems"] or ())[:1]])
    return f"{agent['problem'] or shortened(agent['description'])}{notes and f' ({notes})'}"


def status(agent: dict[str, str]) -> str:
    if agent.get("visibility") == "held":
        return "held"
    return agent["availability"] if agent["callable"] else "listed"


@with_session
def remove(session: Session, name: str) -> None:
    """Stop serving an agent that was added with `sova add`."""
    session.api("DELETE", "agents", name)
    if session.as_json:
        show_json({"removed": name})
    else:
        show(f"Removed {name}.")
