"""`/api/audit`, for admins."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from sova.api.parameters import Admin

router = APIRouter(tags=["audit"])

PATIENCE = 0.15
"""Seconds for which one request looks through further blocks for entries that match."""


class AuditPage(BaseModel):
    entries: list[dict[str, Any]]
    cursor: str
    """Leads to earlier entries. Empty once there are none."""


class Verification(BaseModel):
    problem: str
    """Empty if the log is whole."""
    entries: int
    head: str


@router.get("/audit")
async def list_audit(
    context: Admin,
    event: str = "",
    caller: str = "",
    agent: str = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: Annotated[str, Query(pattern=r"^([0-9]{1,18}\.[0-9]{1,9})?$")] = "",
) -> AuditPage:
    """Lists the audit log, latest first.

    `event` and `caller` match from the start. A page may be short although more follow.
    """
    start, skip = map(int, cursor.split(".")) if cursor else (None, 0)
    found: list[dict[str, Any]] = []
    give_up_at = None
    async for number, entries in context.site.audit.latest(None if start is None else start + 1):
        give_up_at = give_up_at or time.monotonic() + PATIENCE
        if time.monotonic() > give_up_at:
            return AuditPage(entries=found, cursor=f"{number}.0")
        for at, it in enumerate(entries):
            if number == start and at < skip:
                continue
            if len(found) == limit:
                return AuditPage(entries=found, cursor=f"{number}.{at}")
            if (
                it["event"].startswith(event)
                and it.get("caller", "").startswith(caller)
                and agent in ("", it.get("agent"))
            ):
                found.append(it)
    return AuditPage(entries=found, cursor="")


@router.get("/audit/verification")
async def verify_audit(context: Admin, head: str = "") -> Verification:
    """Checks every block, and that the log still holds a `head` that an earlier check gave."""
    return Verification(**await context.site.audit.verify(head))
