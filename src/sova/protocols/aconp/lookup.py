"""AConP's searches, descriptors and threads.

A thread is a context of the caller's, and Sova stores nothing of it but its runs. So each UUID is an empty thread until
a run is made on it, and another owner's thread looks like that too.
"""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal
from uuid import UUID

from msgspec import Struct

from sova.directory.agent import Agent
from sova.formats.writing import NO_VERSION, summary
from sova.model import errors
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.model.task import Task
from sova.protocols.aconp import NAME
from sova.protocols.aconp.telling import write_descriptor, write_run, write_thread, write_values
from sova.protocols.aconp.values import Form, settings_in
from sova.protocols.chat.content import shaped
from sova.protocols.runs.desk import MAX_PAGE, Desk, Offer, window
from sova.protocols.runs.view import Conflict, is_uuid
from sova.store.records import TaskQuery, TaskRecord

USUAL_PAGE = 10
MAX_SEARCHED = MAX_PAGE
"""The latest runs, of a caller or of a thread, that a search looks at."""


class _AgentSearch(Struct):
    name: str | None = None
    version: str | None = None


class _RunSearch(Struct):
    agent_id: str | None = None
    status: Literal["pending", "error", "success", "timeout", "interrupted"] | None = None
    metadata: Object | None = None


class _ThreadSearch(Struct):
    status: Literal["idle", "busy", "interrupted", "error"] | None = None
    metadata: Object | None = None
    values: Object | None = None


class _NewThread(Struct):
    thread_id: UUID | None = None
    metadata: Object | None = None
    if_exists: Literal["raise", "do_nothing"] | None = None


def form_of(agent: Agent | None) -> Form:
    return Form.of(agent.description) if agent and agent.description else Form()


def thread_id(given: str) -> str:
    return given.lower() if is_uuid(given) else given


async def search_agents(desk: Desk) -> list[Object]:
    desk.access.operation = "agents"
    body = await desk.request.json({})
    ask, page = shaped(body, _AgentSearch, "the search"), window(body, USUAL_PAGE)

    def wanted(it: Offer) -> bool:
        return ask.name in (None, it.name) and ask.version in (None, it.description.version or NO_VERSION)

    if ask.name is None or desk.name:
        return list(map(_agent, await desk.offers(page, wanted)))
    try:
        listing = await desk.site.listings.get(ask.name, desk.caller)
    except errors.NotFound:
        return []
    offer = Offer(listing.record.id, ask.name, listing.description)
    return [_agent(offer)][page] if listing.callable and wanted(offer) else []


async def agent(desk: Desk, agent_id: str) -> Object:
    desk.access.operation = "agent"
    return _agent(await desk.offer(await desk.agent_by_id(agent_id)))


def _agent(offer: Offer) -> Object:
    reference = {"name": offer.name, "version": offer.description.version or NO_VERSION}
    return {"agent_id": offer.id, "metadata": {"ref": reference, "description": summary(offer.description)}}


async def descriptor(desk: Desk, agent_id: str) -> Object:
    desk.access.operation = "descriptor"
    return write_descriptor(desk.described(await desk.offer(await desk.agent_by_id(agent_id)), NAME))


async def search_runs(desk: Desk) -> list[Object]:
    desk.access.operation = "list"
    body = await desk.request.json({})
    ask, page = shaped(body, _RunSearch, "the search"), window(body, USUAL_PAGE)
    name = (await desk.agent_by_id(ask.agent_id)).name if ask.agent_id else desk.name
    for limit in sorted({min(page.stop, MAX_SEARCHED), MAX_SEARCHED}):  # The first few are often enough.
        latest = await _latest(desk, name, limit)
        marked = (it for it in latest if _has(settings_in(it[1].history[0]).get("metadata"), ask.metadata))
        if len(found := [it for it in map(_run, marked) if ask.status in (None, it["status"])]) >= page.stop:
            break
    return found[page]


async def runs_of(desk: Desk, thread: str) -> list[Object]:
    desk.access.operation = "list"
    page = window(desk.request.query(), USUAL_PAGE)
    return list(map(_run, reversed(await _runs_on(desk, thread))))[page]


async def new_thread(desk: Desk) -> Object:
    desk.access.operation = "thread"
    ask = shaped(await desk.request.json({}), _NewThread, "the thread")
    if ask.metadata:
        raise errors.Unsupported("Sova keeps no `metadata` for a thread; give it to the thread's runs")
    thread = str(ask.thread_id or new_id())
    found = await _runs_on(desk, thread)
    if found and ask.if_exists != "do_nothing":
        raise Conflict(f"thread {thread} exists already")
    return await _thread(desk, thread, found)


async def thread(desk: Desk, wanted: str) -> Object:
    desk.access.operation = "thread"
    return await _thread(desk, wanted, await _runs_on(desk, wanted))


async def search_threads(desk: Desk) -> list[Object]:
    desk.access.operation = "list"
    body = await desk.request.json({})
    ask, page = shaped(body, _ThreadSearch, "the search"), window(body, USUAL_PAGE)
    contexts = defaultdict(list)
    for it in await _latest(desk, desk.name):
        contexts[it[0].context_id].append(it)
    threads = [await _thread(desk, key, sorted(its, key=lambda it: it[0].id)) for key, its in contexts.items()]
    matching = (it for it in threads if _has(it["values"], ask.values) and not ask.metadata)
    return [it for it in matching if ask.status in (None, it["status"])][page]


async def history(desk: Desk, wanted: str) -> list[Object]:
    """Each run that has succeeded is a checkpoint, latest first."""
    desk.access.operation = "thread"
    query = desk.request.query()
    page, before = window(query, USUAL_PAGE), query.get("before", "").lower()
    found = reversed(await _runs_on(desk, wanted))
    done = [it for it in found if it[0].state is State.COMPLETED and (not before or it[0].id < before)]
    return [{"checkpoint": {"checkpoint_id": it[0].id}, **await _values(desk, *it)} for it in done[page]]


async def _runs_on(desk: Desk, thread: str) -> list[tuple[TaskRecord, Task]]:
    """A context that was named in another protocol need not be a UUID."""
    found = await desk.conversation(thread, MAX_SEARCHED)
    if not (found or is_uuid(thread)):
        raise errors.NotFound("there is no such thread; a thread's id is a UUID")
    return found


async def _latest(desk: Desk, name: str, limit: int = MAX_SEARCHED) -> list[tuple[TaskRecord, Task]]:
    query = TaskQuery(owner=desk.caller.owner, limit=limit, count_to=1)
    return (await desk.exchange.tasks(desk.caller, query, name)).tasks


async def _thread(desk: Desk, key: str, found: Sequence[tuple[TaskRecord, Task]]) -> Object:
    values = await _values(desk, *found[-1]) if found else {}
    return write_thread(key, [task for _, task in found], values, datetime.now(UTC))


async def _values(desk: Desk, record: TaskRecord, task: Task) -> Object:
    return write_values(task, task.status, form_of(await desk.exchange.roster.by_id(record.agent_id)))


def _run(found: tuple[TaskRecord, Task]) -> Object:
    record, task = found
    return write_run(task, task.status, record.agent_id)


def _has(fields: Object | None, wanted: Object | None) -> bool:
    return not wanted or (fields is not None and wanted.items() <= fields.items())
