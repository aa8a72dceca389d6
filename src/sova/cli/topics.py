"""`sova topics`."""

from __future__ import annotations

import os
import sys
from base64 import b64encode
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer

from sova.cli.connect import Session, with_session
from sova.cli.input import read_bytes
from sova.cli.output import say, show, show_json, show_table
from sova.exchange.topics.payloads import BYTES, JSON, TEXT
from sova.model import json
from sova.model.errors import CallerFault

if TYPE_CHECKING:
    from sova.sdk.client import Sova
    from sova.sdk.events import Event, Reading

app = typer.Typer(help="Publish events, read them, and look after consumer groups.", no_args_is_help=True)

Owner = Annotated[str | None, typer.Option(help="For an admin: whose group it is, such as key/alice.")]


@app.command()
@with_session
def publish(
    session: Session,
    topic: Annotated[str, typer.Argument(help="Like sensors/kitchen/alarm.")],
    payload: Annotated[str, typer.Argument(help="Or - for standard input.")],
    content_type: Annotated[str, typer.Option("--type", help="Default: JSON, text or bytes, by its look.")] = "",
    event_id: Annotated[str, typer.Option("--id", help="Publishing again with the same id makes one event.")] = "",
) -> None:
    """Publish an event, and wait until it is stored."""
    from sova.sdk import events

    content = (
        read_bytes(sys.stdin.buffer, json.MAX_REQUEST_BYTES, "the payload") if payload == "-" else os.fsencode(payload)
    )
    event = session.run(lambda sova: events.publish(sova, topic, content, content_type or _type_of(content), event_id))
    if session.as_json:
        show_json(_facts(event))
    else:
        show(f"Published to {event.topic} at position {event.position}.")


def _type_of(content: bytes) -> str:
    try:
        content.decode()
        json.decode(content)
    except UnicodeDecodeError:
        return BYTES
    except CallerFault:
        return TEXT
    return JSON


@app.command()
@with_session
def subscribe(
    session: Session,
    filters: Annotated[list[str], typer.Argument(help="Like 'sensors/+/alarm' or 'sensors/#'.")],
    after: Annotated[str | None, typer.Option(help="A position, or `oldest`. Default: the present.")] = None,
    group: Annotated[str | None, typer.Option(help="Read in this group, acknowledging what is printed.")] = None,
    count: Annotated[int | None, typer.Option("--count", "-n", min=1, help="Stop after so many events.")] = None,
) -> None:
    """Print events as they come, one to a line."""
    from sova.sdk import events

    options = cast("Reading", {name: it for name, it in (("after", after), ("group", group)) if it is not None})

    async def follow(sova: Sova) -> None:
        async with events.AsyncSubscription(lambda: nullcontext(sova), filters, options) as subscription:
            say(f"Subscribed to {', '.join(filters)}.")
            seen = 0
            async for event in subscription:
                _show(event, as_json=session.as_json)
                if group:
                    await events.settle(sova, "ack", event)
                if (seen := seen + 1) == count:
                    return

    session.run(follow, many=bool(group))


def _facts(event: Event) -> dict[str, Any]:
    return {name: getattr(event, name) for name in ("position", "topic", "id", "publisher", "time", "content_type")}


def _show(event: Event, *, as_json: bool) -> None:
    try:
        key, value = "text", event.text
    except UnicodeDecodeError:
        key, value = "base64", b64encode(event.payload).decode()
    if as_json:
        data = {"data": event.data} if _type_of(event.payload) == JSON else {}
        show_json(_facts(event) | data | {key: value})
    else:
        said = value.replace("\n", "\\n") if key == "text" else f"({len(event.payload):,} bytes)"
        show(f"{event.position}  {event.topic}  {event.publisher}  {said}")


@app.command()
@with_session
def groups(session: Session) -> None:
    """List consumer groups. An admin key sees everyone's."""
    found = _ask(session, "GET", None)
    if session.as_json:
        show_json(found)
        return
    rows = (
        (it["name"], it["owner"], " ".join(it["filters"]), str(it["position"]), str(it["unacknowledged"]), _state(it))
        for it in found["groups"]
    )
    show_table(("GROUP", "OWNER", "FILTERS", "POSITION", "UNACKNOWLEDGED", "STATE"), rows, empty="No groups.")


def _state(group: dict[str, Any]) -> str:
    return "passed-by-retention" if group["passed"] else "reading" if group["members"] else "idle"


@app.command()
@with_session
def resume(session: Session, group: str, owner: Owner = None) -> None:
    """Give a group's dead events new attempts, and let it go on if retention has passed it."""
    dead = _ask(session, "GET", owner, group)["dead"]
    found = _ask(session, "POST", owner, group, body=json.encode({"retry": dead, "resume": True}))
    if session.as_json:
        show_json(found | {"retried": dead})
    else:
        show(f"The group {group} goes on. Events to be tried again: {len(dead)}.")


@app.command()
@with_session
def remove(session: Session, group: str, owner: Owner = None) -> None:
    """Remove a consumer group. Its events stay."""
    found = _ask(session, "DELETE", owner, group)
    if session.as_json:
        show_json(found)
    else:
        show(f"Removed the group {group}.")


def _ask(session: Session, method: str, owner: str | None, *name: str, body: bytes | None = None) -> Any:
    return json.decode(session.run(lambda sova: sova.topics(method, ("_groups", *name), {"owner": owner}, body)))
