"""`sova peers`."""

from sova.cli.connect import Session, with_session
from sova.cli.output import show, show_json, show_table


@with_session
def peers(session: Session) -> None:
    """Show the peers that this node follows, and the identity by which they know it."""
    found = session.api("GET", "peers")
    if session.as_json:
        show_json(found)
        return
    rows = (
        [it["name"], it["state"], str(it["entries"]), str(it["refused"]), it["problem"] or it["last_refusal"]]
        for it in found["peers"]
    )
    show_table(("PEER", "STATE", "ENTRIES", "REFUSED", "PROBLEM"), rows, empty="No peers; name some under `peers`.")
    show(f"\nThis node's origin is {found['origin']}")
