"""`sova keys`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json, show_table

app = typer.Typer(help="Manage API keys, grants and signing keys.")


@app.command()
@with_session
def create(
    session: Session,
    caller: Annotated[str, typer.Argument(help="Whose key it is. Keys of one caller share that caller's tasks.")],
    admin: Annotated[bool, typer.Option("--admin", help="It may manage Sova.")] = False,
    peer: Annotated[bool, typer.Option("--peer", help="It may call only federated and public agents.")] = False,
) -> None:
    """Issue a key and print it. From then on every request needs one."""
    if admin and peer:
        raise typer.BadParameter("give --admin or --peer, not both")
    body = {"caller": caller, "standing": "admin" if admin else "peer" if peer else "member"}
    issued = session.api("POST", "keys", body=body)
    if session.as_json:
        show_json(issued)
        return
    show(issued["key"])
    say(f"Key {issued['id']} for {caller}. Keep it now: Sova stores only its hash.")


@app.callback(invoke_without_command=True)
@app.command("list")
@with_session
def list_keys(session: Session) -> None:
    """List the issued keys. Those in the config file are not among them."""
    answer = session.api("GET", "keys")
    if session.as_json:
        show_json(answer)
        return
    rows = ((it["id"], it["caller"], it["standing"], it["created"][:19] + "Z") for it in answer["keys"])
    show_table(
        ("ID", "CALLER", "STANDING", "CREATED"),
        rows,
        empty="No keys yet. Issue one with `sova keys create NAME`.",
    )


@app.command()
@with_session
def revoke(session: Session, id_or_caller: str) -> None:
    """Revoke one key by its id, or all of a caller's."""
    answer = session.api("DELETE", "keys", id_or_caller)
    if session.as_json:
        show_json(answer)
        return
    for revoked in answer["keys"]:
        show(f"Revoked key {revoked['id']} of {revoked['caller']}.")


@app.command()
@with_session
def grant(
    session: Session,
    allow: Annotated[list[str], typer.Argument(help="AGENT or AGENT/SKILL, either of which may end in *.")],
    purpose: Annotated[str, typer.Option(help="What it is for. Rules and agents see this.")] = "",
    task: Annotated[str, typer.Option(help="One of your tasks, with which it ends.")] = "",
    holder: Annotated[str | None, typer.Option(help="Grants for one holder share their tasks.")] = None,
    ttl: Annotated[str | None, typer.Option(help="Default and longest: `grants.ttl`.")] = None,
) -> None:
    """Print a short-lived token with which another can call these agents for you."""
    body = {"allow": allow, "purpose": purpose, "task": task, "holder": holder, "ttl": ttl}
    issued = session.api("POST", "grants", body=body)
    if session.as_json:
        show_json(issued)
        return
    show(issued["token"])
    say(f"It expires at {issued['expires']}.")


@app.command()
@with_session
def rotate(
    session: Session,
    revoke: Annotated[bool, typer.Option("--revoke", help="Stop believing what the earlier keys signed.")] = False,
) -> None:
    """Have Sova sign its tokens, cards and badges with a new key."""
    key = session.api("POST", "signing-keys", body={"revoke": revoke})
    if session.as_json:
        show_json(key)
    else:
        show(f"Sova now signs with the key {key['id']}.")
