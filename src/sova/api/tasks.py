"""`/api/tasks`: an admin sees every task, and other callers their own. Tasks are written as in A2A 1.0."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.responses import StreamingResponse

from sova.api.context import Context
from sova.api.front import error_body
from sova.api.parameters import EVENT_STREAM, Anyone
from sova.exchange.deputy import Deputy
from sova.exchange.listing import read_cursor
from sova.exchange.mail.dead import may_have_run
from sova.exchange.run import Run
from sova.exchange.ticket import Feed
from sova.infrastructure.settings import DEFAULT_SLICE
from sova.model import json
from sova.model.errors import CallerFault, InvalidParams, NotFound, SovaError, Unavailable
from sova.model.ids import is_id, new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Task
from sova.net import sse
from sova.protocols.a2a.wire import V10
from sova.security import standing
from sova.security.policy import Action
from sova.store.records import TaskQuery, TaskRecord

router = APIRouter(tags=["tasks"])

REPLAY_BATCH = 100


async def _views(tasks: Sequence[tuple[TaskRecord, Task]], slices: Mapping[str, str], context: Context) -> list[Object]:
    agents = await context.directory.registry.entries.names({record.agent_id for record, _ in tasks})
    causes = await context.site.exchange.causes_of_death([record.id for record, _ in tasks])
    dead = {task_id: {"cause": it, "may_have_run": may_have_run(it)} for task_id, it in causes.items()}
    return [
        {
            "id": record.id,
            "agent": agents.get(record.agent_id),
            "owner": record.owner,
            "mine": record.owner == context.caller.owner,
            "slice": slices.get(record.id) or DEFAULT_SLICE,
            "created_at": datetime.fromtimestamp(record.created_at, UTC),
            "updated_at": datetime.fromtimestamp(record.finished_at or record.status_at, UTC),
            "state": task.status.state,
            "delivery": record.delivery,
            "dead_letter": dead.get(record.id),
            "task": V10.task.write(task),
        }
        for record, task in tasks
    ]


def _exact(body: Object) -> Response:
    return Response(json.encode(body), media_type="application/json")


async def _one(run: Run, context: Context) -> Response:
    return _exact(*await _views([(run.record, run.task)], {run.record.id: run.slice.name}, context))


async def find(context: Context, task_id: str, action: Action = "get") -> Run:
    run = await context.site.exchange.any_task(context.caller, task_id, action)
    context.access.task = run.record.id
    return run


@router.get("/tasks")
async def list_tasks(
    context: Anyone,
    agent: str | None = None,
    state: State | None = None,
    dead: Annotated[bool, Query(description="Only those with a dead letter.")] = False,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
    cursor: str = "",
    count_to: Annotated[int | None, Query(ge=1, le=10**9, description="`total` goes no higher. Quicker.")] = None,
) -> Response:
    """Lists tasks, latest status first, without history or artifacts."""
    exchange, caller = context.site.exchange, context.caller
    query = TaskQuery(
        owner=standing.listed_owner(caller),
        state=state,
        dead=dead,
        after=read_cursor(cursor),
        limit=limit,
        count_to=count_to,
    )
    page = await exchange.tasks(caller, query, agent or "")
    brief = [(it, task.view(history_length=0, artifacts=False)) for it, task in page.tasks]
    tasks = await _views(brief, page.slices, context)
    return _exact({"tasks": tasks, "total": page.total, "cursor": page.cursor})


@router.get("/tasks/{task_id}")
async def get_task(context: Anyone, task_id: str) -> Response:
    """Shows a task, with its history and artifacts."""
    run = await find(context, task_id)
    return await _one(run, context)


@router.post("/tasks/{task_id}/cancel")
async def cancel_task(context: Anyone, task_id: str) -> Response:
    """Cancels a task."""
    run = await find(context, task_id, "cancel")
    await context.site.exchange.cancel(context.caller, run)
    return await _one(run, context)


@router.post("/tasks/{task_id}/replay")
async def replay_task(context: Anyone, task_id: str, force: bool = False) -> Response:
    """Sends a task's dead letter again, as its owner, as a new task. One that may have run needs `force`."""
    again = await _replay(context, await find(context, task_id), force)
    return await _one(again, context)


@router.post("/tasks/replay")
async def replay_tasks(context: Anyone, agent: str = "", force: bool = False, cursor: str = "") -> Response:
    """Sends up to 100 dead letters again, oldest first. Repeat with `cursor` until that is empty.

    It stops at the first that is refused for now, as by a full mailbox, so that the rest stay in order.
    """
    exchange = context.site.exchange
    # The end is fixed by the first request, or a letter that dies again would be sent for ever.
    after, _, before = (cursor or f"_{new_id()}").partition("_")
    if not (before and is_id(cursor)):
        raise InvalidParams("the cursor is not one that Sova gave")
    letters = await exchange.dead_letters(context.caller, agent, after, before, REPLAY_BATCH)
    replayed: list[Object] = []
    skipped: list[Object] = []
    cursor = f"{letters[-1].task_id}_{before}" if len(letters) == REPLAY_BATCH else ""
    for letter in letters:
        try:
            again = await _replay(context, await exchange.any_task(context.caller, letter.task_id), force)
            replayed.append({"id": letter.task_id, "as": again.record.id})
        except (CallerFault, Unavailable) as error:
            skipped.append({"id": letter.task_id, "reason": error.reason, "message": str(error)})
            if isinstance(error, Unavailable):
                cursor = ""
                break
    return _exact({"replayed": replayed, "skipped": skipped, "cursor": cursor})


async def _replay(context: Context, run: Run, force: bool) -> Run:
    site = context.site
    again = await Deputy(site.exchange, site.gate.as_now).replay(run, force=force)
    about: Object = {"task": run.record.id, "owner": run.record.owner, "as": again.record.id, "force": force}
    site.audit.note("change", caller=context.caller.owner, action="replay_task", **about)
    return again


@router.delete("/tasks/{task_id}/dead-letter", status_code=204)
async def discard_dead_letter(context: Anyone, task_id: str) -> None:
    """Takes a task's dead letter off the list, unsent. The task stays."""
    run, site = await find(context, task_id), context.site
    if (letter := await Deputy(site.exchange, site.gate.as_now).dead_letter(run)) is None:
        raise NotFound("the task has no dead letter", task_id=run.record.id)
    async with site.audit.changing(caller=context.caller.owner, action="discard_dead_letter", task=run.record.id):
        await run.runs.store.mail.discard(letter)


@router.get("/tasks/{task_id}/events", response_class=StreamingResponse, responses=EVENT_STREAM)
async def watch_task(context: Anyone, task_id: str, last_event_id: Annotated[int, Header(ge=0)] = 0) -> Response:
    """Streams a task as it stands, or what followed `Last-Event-ID`, and then its updates until it finishes."""
    run = await find(context, task_id)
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
