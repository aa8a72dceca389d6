"""`sova find`, and choosing an agent for `sova call --need`."""

from typing import Annotated, Any

import typer

from sova.cli.agents import status
from sova.cli.connect import Session, with_session
from sova.cli.output import say, shortened, show_json, show_table
from sova.directory.query import FILTERS
from sova.model.json import Object


def _filter(name: str) -> Any:
    return typer.Option(f"--{name}", help=FILTERS[name], rich_help_panel="Filters")


@with_session
def find(
    session: Session,
    need: Annotated[list[str] | None, typer.Argument(help="What you need, in plain words.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", help="The most to show.")] = 10,
    explain: Annotated[bool, typer.Option("--explain", help="Show what each score is made of.")] = False,
    protocol: Annotated[list[str] | None, _filter("protocol")] = None,
    tag: Annotated[list[str] | None, _filter("tag")] = None,
    takes: Annotated[list[str] | None, _filter("input")] = None,
    gives: Annotated[list[str] | None, _filter("output")] = None,
    provider: Annotated[str | None, _filter("provider")] = None,
    resource: Annotated[list[str] | None, _filter("resource")] = None,
    region: Annotated[str | None, _filter("region")] = None,
    country: Annotated[str | None, _filter("country")] = None,
    near: Annotated[str | None, _filter("near")] = None,
) -> None:
    """Find the agents that meet a need, best first."""
    filters = dict(zip(FILTERS, (protocol, tag, takes, gives, provider, resource, region, country, near), strict=True))
    if not (need or any(filters.values())):
        raise typer.BadParameter("say what you need, or give a filter")
    answer = _search(session, " ".join(need or ()), limit=limit, **filters)
    if session.as_json:
        show_json(answer)
        return
    rows = (
        (it["name"], f"{it['score']:.3f}", status(it), it["explanation"] if explain else shortened(it["description"]))
        for it in answer["results"]
    )
    show_table(("NAME", "SCORE", "STATUS", "WHY" if explain else "ABOUT"), rows, empty="No agent meets that need.")


def _search(session: Session, need: str, **query: Any) -> Object:
    answer: Object = session.api("GET", "search", q=need, **query)
    if "note" in answer:
        say(answer["note"])
    return answer
