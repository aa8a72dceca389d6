"""`/api/systems` and `/api/plans`, for admins, and `/api/reservations`, for peers."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Path
from pydantic import BaseModel, Field

from sova.api.context import Context
from sova.api.parameters import Admin, Anyone, Name
from sova.model.call import Standing
from sova.model.errors import Forbidden
from sova.systems.guests import LEASE, ReservationRefused
from sova.systems.office import Office
from sova.systems.systems import Systems

router = APIRouter(tags=["systems"])

Document = Annotated[dict[str, Any], Body(description="A manifest: `systems`, as in sova.yaml.")]
ReservationId = Annotated[str, Path(max_length=100)]


class Seats(BaseModel):
    agent: Name
    seats: int = Field(ge=1)


class Enquiry(Seats):
    besides: int = Field(0, ge=0)
    """Seats that the same plan would ask for at other agents."""
    instead_of: list[str] = Field([], max_length=10_000)
    """The caller's reservations that would be given up for it."""


class Lease(BaseModel):
    lease: int
    """Seconds, after which it lapses unless it is put again."""


def _office(context: Context) -> Office:
    return Systems.of(context.site).office


@router.get("/systems")
async def list_systems(context: Admin) -> dict[str, Any]:
    """Lists the systems, each with its objectives, measurements, plan and history."""
    return {"systems": await _office(context).reports()}


@router.get("/systems/{name}")
async def show_system(name: str, context: Admin) -> dict[str, Any]:
    """Shows one system's objectives, measurements, plan and history."""
    return dict(await _office(context).report(name))


@router.post("/plans")
async def plan_systems(context: Admin, manifest: Document) -> dict[str, Any]:
    """Says what applying a manifest would choose, refuse and change. Nothing changes."""
    return dict(await _office(context).plan(manifest))


@router.post("/systems")
async def apply_systems(context: Admin, manifest: Document) -> dict[str, Any]:
    """Applies all of a manifest's systems, or none. An intent that cannot be met is `INTENT_REFUSED`."""
    return dict(await _office(context).apply(manifest, context.caller.owner))


@router.delete("/systems/{name}", status_code=204)
async def remove_system(name: str, context: Admin) -> None:
    """Withdraws a system's roles and releases what it holds. Its tasks go on."""
    await _office(context).remove(name)


def _peer(context: Context) -> str:
    if context.caller.standing is not Standing.PEER or context.caller.grant:
        raise Forbidden("this is for a caller that has `peer: true`")
    return context.caller.name


async def _require_seats(context: Context, name: str) -> None:
    agent = await context.site.exchange.agent(context.caller, name)
    if agent.definition.source in ("peer", "system"):
        raise ReservationRefused("it only passes calls on to that agent, and has no seats there to give")
    if agent.availability == "down" or not agent.pool.replicas:
        raise ReservationRefused("the agent is down")


@router.post("/reservations/enquiries")
async def enquire_seats(context: Anyone, asked: Enquiry) -> Lease:
    """Answers a peer as its reservation would be answered, and reserves nothing."""
    peer = _peer(context)
    await _require_seats(context, asked.agent)
    await _office(context).enquire(peer, asked.agent, asked.seats, asked.besides, asked.instead_of)
    return Lease(lease=LEASE)


@router.put("/reservations/{name}")
async def reserve_seats(name: ReservationId, context: Anyone, asked: Seats) -> Lease:
    """Makes or renews a peer's reservation, under an id that the peer chooses."""
    peer = _peer(context)
    await _require_seats(context, asked.agent)
    await _office(context).reserve(peer, name, asked.agent, asked.seats)
    return Lease(lease=LEASE)


@router.delete("/reservations/{name}")
async def release_seats(name: ReservationId, context: Anyone) -> Lease:
    """Releases a peer's reservation."""
    await _office(context).release(_peer(context), name)
    return Lease(lease=0)
