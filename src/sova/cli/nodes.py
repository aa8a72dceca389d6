"""`sova nodes`."""

from sova.cli.connect import Session, with_session
from sova.cli.output import show_json, show_table


@with_session
def nodes(session: Session) -> None:
    """List the members of the cluster, oldest first."""
    found = session.api("GET", "nodes")
    if session.as_json:
        show_json(found)
        return
    rows = (
        [it["id"], it["state"], it["host"], str(it["pid"]), it["listen"], it["version"], it["joined_at"][:19] + "Z"]
        for it in found["nodes"]
    )
    show_table(("NODE", "STATE", "HOST", "PID", "LISTEN", "VERSION", "JOINED"), rows, empty="No node is a member.")
