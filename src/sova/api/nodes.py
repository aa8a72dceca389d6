"""`/api/nodes`, for admins."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.parameters import Admin

router = APIRouter(tags=["cluster"])


class Node(BaseModel):
    id: str
    """A node has another after each start, and after it was taken for dead."""
    self: bool
    """Whether it is the one that answered."""
    state: Literal["starting", "serving", "draining", "silent"]
    host: str
    pid: int
    listen: str
    version: str
    joined_at: float
    config_differs: list[str]
    """The sections in which its config is not that of the node that answered."""


class NodeList(BaseModel):
    nodes: list[Node]


@router.get("/nodes")
async def list_nodes(context: Admin) -> NodeList:
    """Lists the nodes on this store, oldest first. A `silent` one has not renewed its lease, and takes no work."""
    return NodeList(nodes=[Node(**it) for it in await context.site.census.nodes()])
