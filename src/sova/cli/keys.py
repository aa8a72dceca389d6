"""`sova keys`."""

from typing import Annotated

import typer

from sova.cli.connect import Data, Json, Key, Target, Url, inherit
from sova.cli.output import say, show, show_json, show_table

app = typer.Typer(help="Issue, list and revoke API keys.")


@app.callback(invoke_without_command=True)
def _default(
    context: typer.Context, url: Url = None, key: Key = None, data: Data = None, as_json: Json = False
) -> None:
    inherit(context, url=url, key=key, data=data, as_json=as_json)
    if context.invoked_subcommand is None:
        list_keys(url, key, data, as_json)


@app.command()
def create(
    caller: Annotated[str, typer.Argument(help="Whose key it is. Keys of one caller share that caller's tasks.")],
    admin: Annotated[bool, typer.Option("--admin", help="It may manage Sova.")] = False,
    url: Url = None,
    key: Key = None,
    data: Data = None,
    as_json: Json = False,
) -> None:
    """Issue a key and print it. From then on every request needs one."""
    body = {"caller": caller, "standing": "admin" if admin else "member"}
    issued = Target(url, key, data).api("POST", "keys", body=body)
    if as_json:
        show_json(issued)
        return
    show(issued["key"])
    say(f"Key {issued['id']} for {caller}. Keep it now: Sova stores only its hash.")


@app.command("list")
def list_keys(url: Url = None, key: Key = None, data: Data = None, as_json: Json = False) -> None:
    """List the issued keys. Those in the config file are not among them."""
    answer = Target(url, key, data).api("GET", "keys")
    if as_json:
        show_json(answer)
        return
    rows = ((it["id"], it["caller"], it["standing"], it["created"][:19] + "Z") for it in answer["keys"])
    show_table(
        ("ID", "CALLER", "STANDING", "CREATED"),
        rows,
        empty="No keys yet. Issue one with `sova keys create NAME`.",
    )


@app.command()
def revoke(id_or_caller: str, url: Url = None, key: Key = None, data: Data = None, as_json: Json = False) -> None:
    """Revoke one key by its id, or all of a caller's."""
    answer = Target(url, key, data).api("DELETE", "keys", id_or_caller)
    if as_json:
        show_json(answer)
        return
    for revoked in answer["keys"]:
        show(f"Revoked key {revoked['id']} of {revoked['caller']}.")
