"""`/api/nodes`, for admins."""

from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.parameters import Admin
from sova.cluster import Timing
from sova.cluster.roll import Listed

router = APIRouter(tags=["cluster"])


class Node(BaseModel):
    id: str
    """A node has another after each start, and after it was taken for dead."""
    state: Literal["serving", "draining", "silent"]
    """A silent one has not renewed its lease for half of the time after which it is taken for dead."""
    host: str
    pid: int
    listen: str
    version: str
    joined_at: datetime


class Nodes(BaseModel):
    answered_by: str
    nodes: list[Node]


def _view(it: Listed, timing: Timing) -> Node:
    return Node(
        id=it.id,
        state="silent" if it.silent_for > timing.lease / 2 else "draining" if it.draining else "serving",
        host=it.about.host,
        pid=it.about.pid,
        listen=it.about.listen,
        version=it.about.version,
        joined_at=datetime.fromtimestamp(it.joined_at, UTC),
    )


@router.get("/nodes")
async def list_nodes(context: Admin) -> Nodes:
    """The members of the cluster, oldest first. On SQLite there is one."""
    cluster = context.site.cluster
    return Nodes(answered_by=cluster.id, nodes=[_view(it, cluster.timing) for it in await cluster.members()])
