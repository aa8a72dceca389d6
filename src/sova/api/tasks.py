"""`/api/tasks`: an admin sees every task, and other callers their own. Tasks are written as in A2A 1.0."""

from collections.abc import AsyncIterator, Sequence
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse

from sova.api.context import Context
from sova.api.front import error_body
from sova.api.parameters import Anyone
from sova.exchange.listing import read_cursor
from sova.exchange.run import Run
from sova.exchange.ticket import Feed
from sova.model import json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Task
from sova.net import sse
from sova.protocols.a2a.wire import V10
from sova.security import standing
from sova.security.policy import Action
from sova.store.records import TaskQuery, TaskRecord

router = APIRouter(tags=["tasks"])


async def _views(tasks: Sequence[tuple[TaskRecord, Task]], context: Context) -> list[Object]:
    agents = await context.directory.registry.entries.names({record.agent_id for record, _ in tasks})
    return [
        {
            "id": record.id,
            "agent": agents.get(record.agent_id),
            "owner": record.owner,
            "state": task.status.state,
            "delivery": record.delivery,
            "task": V10.task.write(task),
        }
        for record, task in tasks
    ]


def _exact(body: Object) -> Response:
    return Response(json.encode(body), media_type="application/json")


async def _find(context: Context, task_id: str, action: Action = "get") -> Run:
    run = await context.site.exchange.any_task(context.caller, task_id, action)
    context.access.task = run.record.id
    return run


@router.get("/tasks")
async def list_tasks(
    context: Anyone,
    agent: str | None = None,
    state: State | None = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
    cursor: str = "",
) -> Response:
    """Latest status first, without history or artifacts."""
    exchange, caller = context.site.exchange, context.caller
    query = TaskQuery(
        owner=standing.listed_owner(caller),
        state=state,
        after=read_cursor(cursor),
        limit=limit,
    )
    page = await exchange.tasks(caller, query, agent or "")
    tasks = await _views([(it, task.view(history_length=0, artifacts=False)) for it, task in page.tasks], context)
    return _exact({"tasks": tasks, "total": page.total, "cursor": page.cursor})


@router.get("/tasks/{task_id}")
async def get_task(context: Anyone, task_id: str) -> Response:
    run = await _find(context, task_id)
    return _exact(*await _views([(run.record, run.task)], context))


@router.post("/tasks/{task_id}/cancel")
async def cancel_task(context: Anyone, task_id: str) -> Response:
    run = await _find(context, task_id, "cancel")
    await context.site.exchange.cancel(context.caller, run)
    return _exact(*await _views([(run.record, run.task)], context))


@router.get("/tasks/{task_id}/events")
async def watch_task(context: Anyone, task_id: str, last_event_id: Annotated[int, Header(ge=0)] = 0) -> Response:
    """Server-sent events: the task as it stands, or what followed `Last-Event-ID`, then updates until it finishes."""
    run = await _find(context, task_id)
    names = await context.directory.registry.entries.names({run.record.agent_id})
    context.access.agent = names.get(run.record.agent_id, "")
    return StreamingResponse(
        _frames(context, Feed.subscribe(run, after=last_event_id)),
        media_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},
    )


async def _frames(context: Context, feed: Feed) -> AsyncIterator[bytes]:
    try:
        async for items in feed:
            await context.request.check_credential()
            if not items:
                yield sse.KEEP_ALIVE
            for item in items:
                [update] = V10.write_update(item.update, feed.run.task, last=item.last)
                yield sse.frame(json.encode(update), item.id)
    except SovaError as error:
        yield sse.error_frame(error_body(error))
