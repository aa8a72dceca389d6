"""`/api/grants`, for any caller, and `/api/signing-keys`, for admins."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field

from sova.api.parameters import Admin, Anyone, Name
from sova.model.errors import InvalidParams, Unsupported
from sova.model.json import Object
from sova.model.lifecycle import FINAL
from sova.model.settings import Duration
from sova.security import standing
from sova.security.rights import Right

router = APIRouter(tags=["grants"])


class GrantRequest(BaseModel, extra="forbid"):
    allow: Annotated[list[str], Field(max_length=32)] | None = None
    """Agents and skills. By default, all that the caller may call."""
    purpose: Annotated[str, Field(max_length=200)] = ""
    task: str = ""
    """One of the caller's own, with which the grant ends."""
    holder: Name | None = None
    """Grants for one holder share their tasks."""
    ttl: float | str | None = None


class NewGrant(BaseModel):
    token: str
    expires: datetime


@router.post("/grants", status_code=201)
async def create_grant(context: Anyone, request: GrantRequest | None = None) -> NewGrant:
    """Issues a token with which another can call for this caller, or renews one that is tied to a task."""
    site, caller, request = context.site, context.caller, request or GrantRequest()
    standing.require_credential(caller)
    try:
        allow = None if request.allow is None else list(map(Right.parse, request.allow))
        ttl = None if request.ttl is None else Duration.parse(request.ttl)
    except ValueError as error:
        raise InvalidParams(str(error)) from None
    if request.task and not caller.grant:
        run, _ = await site.exchange.own_task(caller, request.task)
        if run.record.state in FINAL:
            raise Unsupported(f"the task is {run.record.state}, so a grant would end at once", task_id=run.record.id)
    asked = {"purpose": request.purpose, "task": request.task, "holder": request.holder or ""}
    token, expires_at = site.gate.grants.narrowed(caller, allow=allow, ttl=ttl, **asked)
    expires = datetime.fromtimestamp(int(expires_at), UTC)
    given: Object = {name: it for name, it in (asked | {"allow": list(map(str, allow or ()))}).items() if it}
    await site.audit.commit("grant.issued", caller=caller.owner, **given, expires=expires)
    return NewGrant(token=token, expires=expires)


class Rotation(BaseModel, extra="forbid"):
    revoke: bool = False
    """Nothing that the earlier keys signed is believed any more."""


class SigningKey(BaseModel):
    id: str


@router.post("/signing-keys", status_code=201)
async def rotate_signing_key(context: Admin, request: Rotation | None = None) -> SigningKey:
    """Signs with a new key from now on. Earlier ones stay in `/.well-known/jwks.json` for a month."""
    site, revoke = context.site, bool(request and request.revoke)
    await site.signer.rotate(revoke=revoke)
    site.audit.note("key.rotated", caller=context.caller.owner, id=site.signer.key_id, revoke=revoke)
    return SigningKey(id=site.signer.key_id)
