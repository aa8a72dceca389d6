"""`/api/tasks/{task_id}/timeline`, for a task's owner and for admins."""

import asyncio
from datetime import UTC, datetime
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from sova.api.context import Context
from sova.api.parameters import Anyone
from sova.api.tasks import find
from sova.exchange.timeline import Moment, timeline
from sova.model.call import Standing
from sova.model.lifecycle import State
from sova.store.records import TaskRecord

router = APIRouter(tags=["tasks"])

MAX_CHILDREN = 100
MAX_STEPS = 10_000


class Event(BaseModel):
    at: datetime | None = Field(description="By Sova's clock. Null in a task from before Sova kept times.")
    kind: Literal[
        "message",
        "queued",
        "mailed",
        "dispatched",
        "undelivered",
        "unconfirmed",
        "accepted",
        "detached",
        "reattached",
        "status",
        "artifact",
        "omitted",
    ]
    detail: str
    state: State | None
    count: int = Field(description="Of an artifact's chunks, or of the events that are omitted.")
    until: datetime | None = Field(description="When the last of those came.")
    replica: str | None = Field(description="The address to which it was dispatched. For admins only.")


class Hop(BaseModel):
    id: str | None = Field(description="For admins only, since a task that an agent starts has an owner of its own.")
    agent: str | None = Field(description="Null if it is gone, or the caller may not see it.")
    peer: str | None = Field(description="The Sova through which that agent is called.")
    state: State
    created_at: datetime
    updated_at: datetime


class Timeline(BaseModel):
    events: list[Event]
    peer: str | None = Field(description="The Sova through which the agent is called.")
    remote_id: str | None = Field(description="The agent's or the peer's own id for the task. For admins only.")
    parent: Hop | None = Field(description="The task whose agent started this one. For admins only.")
    children: list[Hop] = Field(description="The first tasks that its agent started through Sova.")
    more_children: bool
    trace_id: str | None = Field(description="Of its latest turn, if that was traced.")


def _time(at: float) -> datetime | None:
    return datetime.fromtimestamp(at, UTC) if at else None


def _event(it: Moment, is_admin: bool) -> Event:
    times = {"at": _time(it.at), "until": _time(it.until), "replica": it.replica if is_admin and it.replica else None}
    return Event.model_validate({"kind": it.kind, "detail": it.detail, "state": it.state, "count": it.count} | times)


async def _hops(context: Context, records: list[TaskRecord]) -> list[Hop]:
    directory, is_admin = context.directory, context.caller.standing is Standing.ADMIN
    names = await directory.registry.entries.names({it.agent_id for it in records})
    shown = {
        it.id: it
        for it in (await directory.registry.records(set(names.values()))).values()
        if is_admin or context.site.policy.shows(context.caller, directory.listings.of(it).target)
    }
    return [
        Hop(
            id=it.id if is_admin else None,
            agent=agent.name if (agent := shown.get(it.agent_id)) else None,
            peer=agent.name.rpartition("@")[2] if agent and agent.source == "peer" else None,
            state=it.state,
            created_at=datetime.fromtimestamp(it.created_at, UTC),
            updated_at=datetime.fromtimestamp(it.finished_at or it.status_at, UTC),
        )
        for it in records
    ]


@router.get("/tasks/{task_id}/timeline")
async def show_timeline(context: Anyone, task_id: str) -> Timeline:
    """Shows a task's messages, waits and deliveries, and what its agent did, oldest first."""
    run, is_admin = await find(context, task_id), context.caller.standing is Standing.ADMIN
    store, log, record = run.runs.store, run.log.copy(), run.record
    steps, children = await store.steps(record.id, MAX_STEPS), await store.children(record.id, MAX_CHILDREN + 1)
    parent = await store.record(record.parent_id) if is_admin and record.parent_id else None
    own, *hops = await _hops(context, [record, *children[:MAX_CHILDREN], *filter(None, [parent])])
    mark = run.turns()[-1][1].mark
    return Timeline(
        events=[_event(it, is_admin) for it in await asyncio.to_thread(timeline, log, steps, record.replica)],
        peer=own.peer,
        remote_id=record.remote_id if is_admin and record.remote_id else None,
        parent=hops.pop() if parent else None,
        children=hops,
        more_children=len(children) > MAX_CHILDREN,
        trace_id=mark.position.trace_id if mark else None,
    )
