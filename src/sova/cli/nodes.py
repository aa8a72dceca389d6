"""`sova nodes`."""

from datetime import UTC, datetime

from sova.cli.connect import Session, with_session
from sova.cli.output import show_json, show_table
from sova.model.json import Object


@with_session
def nodes(session: Session) -> None:
    """List the members of the cluster, oldest first, and where a config is not that of the node that answers."""
    found = session.api("GET", "nodes")
    if session.as_json:
        show_json(found)
        return
    headings = ("NODE", "STATE", "HOST", "PID", "LISTEN", "VERSION", "JOINED", "CONFIG DIFFERS")
    show_table(headings, map(_row, found["nodes"]), empty="No node is a member.")


def _row(node: Object) -> list[str]:
    joined = f"{datetime.fromtimestamp(node['joined_at'], UTC):%Y-%m-%dT%H:%M:%SZ}"
    cells = (str(node[it] or "-") for it in ("id", "state", "host", "pid", "listen", "version"))
    return [*cells, joined, ",".join(node["config_differs"]) or "-"]
