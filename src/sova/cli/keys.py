"""`sova keys`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import say, show, show_json, show_table

app = typer.Typer(help="Issue, list and revoke API keys.")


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
