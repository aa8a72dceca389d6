"""`/api/peers`, for admins."""

from datetime import UTC, datetime

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.parameters import Admin
from sova.discovery.federation.federation import Federation
from sova.discovery.federation.follower import Follower, State

router = APIRouter(tags=["federation"])


class Peer(BaseModel):
    name: str
    url: str
    origin: str
    """Empty until it has been reached."""
    state: State
    problem: str
    entries: int
    """That are served through it."""
    heard_at: datetime | None
    lease_ends_at: datetime | None
    received_bytes: int
    """Since it was configured or the node started, as are the counts below."""
    full_listings: int
    refused: int
    last_refusal: str


class Peers(BaseModel):
    origin: str
    """This node's identity."""
    peers: list[Peer]


def _view(it: Follower, entries: int) -> Peer:
    charter = it.charters.get(it.kept.origin)
    return Peer(
        name=it.name,
        url=str(it.url),
        origin=it.kept.origin,
        state=it.state,
        problem=it.problem,
        entries=entries,
        heard_at=datetime.fromtimestamp(it.heard_at, UTC) if it.heard_at else None,
        lease_ends_at=datetime.fromtimestamp(charter.terms.expires_at, UTC) if charter else None,
        received_bytes=it.received,
        full_listings=it.listings,
        refused=it.refused,
        last_refusal=it.refusal,
    )


@router.get("/peers")
async def list_peers(context: Admin) -> Peers:
    """The peers that this node follows."""
    federation, served = Federation.of(context.directory), await context.directory.registry.entries.served_by_peer()
    peers = [_view(it, served.get(it.name, 0)) for it in federation.followers.values()]
    return Peers(origin=federation.identity.origin, peers=peers)
