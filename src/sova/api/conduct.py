"""`/api/conduct`, for admins."""

import time
from typing import Annotated

from fastapi import APIRouter, Query
from msgspec.structs import asdict
from pydantic import BaseModel

from sova.api.parameters import Admin
from sova.security.conduct.findings import Kind
from sova.security.conduct.settings import Signal

router = APIRouter(tags=["conduct"])


class Reputation(BaseModel):
    agent: str
    failure_rate: float
    reporters: int


class Alert(BaseModel):
    at: float
    kind: Kind
    name: str
    signal: Signal
    reason: str


class Quarantine(Alert):
    until: float


class Overview(BaseModel):
    reputation: list[Reputation]
    """Worst first."""
    alerts: list[Alert]
    """Since the node started, latest first. The audit log has them all."""
    quarantines: list[Quarantine]


class Release(BaseModel):
    kind: Kind
    name: str


@router.get("/conduct")
async def get_conduct(context: Admin, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Overview:
    """Shows the worst reputations, the latest alerts, and the quarantines."""
    conduct, now = context.site.exchange.warden.conduct, time.time()
    reputes = {key: it.repute(now=now) for key in conduct.reputations.ids() if (it := conduct.reputations.of(key))}
    worst = sorted(reputes, key=lambda it: -reputes[it].failure_rate)[:limit]
    names = await context.directory.registry.entries.names(set(worst))
    return Overview(
        reputation=[Reputation(agent=names[it], **reputes[it]._asdict()) for it in worst if it in names],
        alerts=[Alert(**asdict(it)) for it in reversed(conduct.alerts)][:limit],
        quarantines=[Quarantine(**asdict(it)) for it in conduct.quarantines.values() if it.until > now],
    )


@router.post("/conduct/releases")
async def release_quarantine(context: Admin, release: Release) -> Release:
    """Ends the quarantine of a caller or an agent, whose baseline is then learned anew."""
    await context.site.exchange.warden.conduct.release(release.kind, release.name)
    about: dict[str, str] = {release.kind: release.name, "reason": f"released by {context.caller.owner}"}
    context.site.audit.note("quarantine.ended", **about)
    return release
