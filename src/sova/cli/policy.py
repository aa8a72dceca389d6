"""`sova policy`."""

from typing import Annotated

import typer

from sova.cli.connect import Session, with_session
from sova.cli.output import show, show_json
from sova.model import json
from sova.model.errors import CallerFault

app = typer.Typer(help="Ask what the policy decides.", no_args_is_help=True)


@app.command()
@with_session
def explain(
    session: Session,
    caller: Annotated[str, typer.Argument(help="A caller's name, or the subject of a token, certificate or DID.")],
    agent: Annotated[str, typer.Argument(help="AGENT, AGENT/SKILL or, to publish or subscribe, a topic.")],
    action: Annotated[str, typer.Option(help="call, read, get, list, cancel, publish or subscribe.")] = "call",
    issuer: Annotated[str, typer.Option(help="Whose token the caller shows.")] = "",
    claims: Annotated[str, typer.Option(help="That token's claims, as a JSON object.")] = "{}",
    on_behalf_of: Annotated[str, typer.Option(help="The user whom the caller names.")] = "",
    purpose: Annotated[str, typer.Option(help="The purpose that its grant declares.")] = "",
) -> None:
    """Say whether a caller may do something with an agent or a topic, and why. Exits with 1 if it may not."""
    from sova.security.policy import doing

    try:
        given = json.decode(claims.encode())
    except CallerFault:
        raise typer.BadParameter("""--claims takes JSON, like '{"groups": ["staff"]}'""") from None
    name, _, skill = agent.partition("/")
    about = {"topic": agent} if action in ("publish", "subscribe") else {"agent": name, "skill": skill or None}
    question = {"caller": caller, **about, "action": action, "purpose": purpose}
    body = question | {"issuer": issuer, "claims": given, "on_behalf_of": on_behalf_of}
    answer = session.api("POST", "policy", "explanation", body=body)
    if session.as_json:
        show_json(answer)
    else:
        verdict = "may" if answer["allowed"] else "may not"
        show(f"{answer['caller']} ({answer['standing']}) {verdict} {doing(action)} {agent}: {answer['reason']}.")
        for check in answer["checks"]:
            show(f"  before that: {check}")
    if not answer["allowed"]:
        raise typer.Exit(1)
