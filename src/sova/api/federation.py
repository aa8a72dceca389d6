"""`/api/peers`, for admins."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.parameters import Admin
from sova.discovery.federation.federation import Federation
from sova.discovery.federation.follower import State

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
    """Since the node that follows it started or was given it, as are the counts below."""
    full_listings: int
    refused: int
    last_refusal: str


class Peers(BaseModel):
    origin: str
    """This node's identity."""
    peers: list[Peer]


@router.get("/peers")
async def list_peers(context: Admin) -> Peers:
    """Lists the peers that Sova follows, and the state of each."""
    federation, served = Federation.of(context.directory), await context.directory.registry.entries.served_by_peer()
    peers = [Peer(**it, entries=served.get(it["name"], 0)) for it in await federation.statuses()]
    return Peers(origin=federation.identity.origin, peers=peers)
