"""`/api/keys`, for admins."""

from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.context import Context
from sova.api.parameters import Admin, Name
from sova.model.call import Standing
from sova.store.records import KeyRecord

router = APIRouter(tags=["keys"])


class KeyRequest(BaseModel, extra="forbid"):
    caller: Name
    standing: Literal["member", "admin", "peer"] = "member"


class KeyView(BaseModel):
    id: str
    caller: str
    standing: str
    created: datetime


class NewKey(KeyView):
    key: str


class KeyList(BaseModel):
    keys: list[KeyView]


def _view(key: KeyRecord) -> KeyView:
    return KeyView(
        id=key.id,
        caller=key.caller,
        standing=key.standing,
        created=datetime.fromtimestamp(key.created_at, UTC),
    )


def _note(context: Context, event: str, key: KeyRecord) -> None:
    context.site.audit.note(event, caller=context.caller.owner, id=key.id, name=key.caller, standing=key.standing)


@router.get("/keys")
async def list_keys(context: Admin) -> KeyList:
    """Lists the keys that were issued, without their secrets."""
    await context.site.gate.keyring.catch_up()
    return KeyList(keys=list(map(_view, context.site.gate.keyring.issued)))


@router.post("/keys", status_code=201)
async def create_key(context: Admin, request: KeyRequest) -> NewKey:
    """Issues a key, which is shown this once."""
    record, key = await context.site.gate.keyring.issue(request.caller, Standing[request.standing.upper()])
    _note(context, "key.issued", record)
    await context.site.audit.catch_up()  # No crash may leave a key in use of which the log does not know.
    return NewKey(key=key, **_view(record).model_dump())


@router.delete("/keys/{id_or_caller}")
async def revoke_keys(context: Admin, id_or_caller: str) -> KeyList:
    """Revokes one key by its id, or all of a caller's."""
    revoked = await context.site.gate.keyring.revoke(id_or_caller)
    for record in revoked:
        _note(context, "key.revoked", record)
    return KeyList(keys=list(map(_view, revoked)))
