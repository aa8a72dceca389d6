"""`/api/changes`: what has happened to the entries that the caller may see."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from sova.api.context import Context
from sova.api.front import error_body
from sova.api.parameters import EVENT_STREAM, Anyone
from sova.directory.feed import Batch
from sova.exchange.exchange import HEARTBEAT
from sova.model.errors import SovaError
from sova.net import sse
from sova.store.records import ChangeRecord, Kind

router = APIRouter(tags=["changes"])

MAX_LIMIT = 1000


class Change(BaseModel):
    cursor: int
    time: datetime
    name: str
    kind: Kind


class ChangePage(BaseModel):
    changes: list[Change]
    cursor: int
    """For the next request."""
    more: bool


def _view(it: ChangeRecord) -> Change:
    return Change(cursor=it.number, time=datetime.fromtimestamp(it.at, UTC), name=it.name, kind=it.kind)


@router.get("/changes", response_model=ChangePage, responses=EVENT_STREAM)
async def list_changes(
    context: Anyone,
    cursor: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=MAX_LIMIT)] = MAX_LIMIT,
    last_event_id: Annotated[int | None, Header(ge=0, lt=2**63)] = None,
) -> ChangePage | Response:
    """Lists changes to the directory, oldest first. A cursor that is too old gets a 410.

    With `Accept: text/event-stream` they come as server-sent events, and `Last-Event-ID` is the cursor.
    """
    cursor = cursor if last_event_id is None else last_event_id
    batch = await context.directory.listings.changes(cursor, limit, context.caller)
    if "text/event-stream" in context.request.headers.get("accept", ""):
        headers = {"X-Accel-Buffering": "no", "Cache-Control": "no-store"}
        return StreamingResponse(_frames(context, batch), media_type="text/event-stream", headers=headers)
    return ChangePage(changes=list(map(_view, batch.changes)), cursor=batch.cursor, more=batch.more)


async def _frames(context: Context, batch: Batch) -> AsyncIterator[bytes]:
    feed = context.directory.registry.feed
    try:
        while not feed.closed:
            await context.request.check_credential()
            frames = (sse.frame(_view(it).model_dump_json().encode(), it.number) for it in batch.changes)
            yield b"".join(frames) or sse.KEEP_ALIVE
            batch = await context.directory.listings.changes(batch.cursor, MAX_LIMIT, context.caller, wait=HEARTBEAT)
    except SovaError as error:
        yield sse.error_frame(error_body(error))
