"""AConP at `/agents/{name}/aconp` for one agent, and at `/aconp` for all. A run is a task."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from typing import Annotated, Any, Literal
from urllib.parse import unquote
from weakref import WeakValueDictionary

from msgspec import UNSET, Meta, Struct

from sova.directory.agent import Agent
from sova.exchange.revision import fold
from sova.exchange.run import Run
from sova.exchange.ticket import Feed
from sova.model import errors, json
from sova.model.call import Webhook
from sova.model.ids import digest
from sova.model.json import Object
from sova.model.lifecycle import FINAL, SETTLED
from sova.net.asgi import HttpRequest, headers_of
from sova.protocols.aconp import NAME, lookup
from sova.protocols.aconp.lookup import form_of, thread_id
from sova.protocols.aconp.telling import Stream, write_output, write_run
from sova.protocols.chat.caller import frames
from sova.protocols.chat.content import shaped
from sova.protocols.runs.desk import Desk
from sova.protocols.runs.view import Conflict, before_turn, is_uuid, standing, status_code
from sova.protocols.site import Site, explained
from sova.telemetry import Access

_Mode = Literal["values", "custom"]
_KEPT = "Sova keeps a run until its `retention` ends, and a thread is only its runs"


class _Create(Struct):
    agent_id: str | None = None
    input: Any = UNSET
    metadata: Object | None = None
    config: Object | None = None
    webhook: Annotated[str, Meta(min_length=1)] | None = None
    stream_mode: list[_Mode] | _Mode | None = None
    on_disconnect: Literal["cancel", "continue"] | None = None
    multitask_strategy: Literal["reject", "rollback", "interrupt", "enqueue"] | None = None
    after_seconds: int | None = None


class HttpServer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._threads: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def serve(self, request: HttpRequest, name: str, path: str, access: Access) -> None:
        """An error is a bare JSON string."""
        try:
            if key := request.headers.get("x-api-key"):  # The only header that the SDK can be set to send.
                request.headers.setdefault("authorization", f"Bearer {key}")
            desk = Desk(self._site, request, await self._site.identify(request, access), name, access)
            answer = await self._route(desk, [unquote(it) for it in path.split("/")[1 if name else 2 :]])
            if not request.status:
                await request.respond(*((204, b"") if answer is None else (200, json.encode(answer))))
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if not request.status:
                await request.respond(status_code(error), json.encode(str(error)), headers=headers_of(error))

    async def _route(self, desk: Desk, path: list[str]) -> object:
        match desk.request.method, *path:
            case "POST", "runs", "search":
                return await lookup.search_runs(desk)
            case _, "runs", *rest:
                return await self._runs(desk, "", rest)
            case "GET", "threads", thread, "runs":
                return await lookup.runs_of(desk, thread_id(thread))
            case _, "threads", thread, "runs", *rest if thread:
                return await self._runs(desk, thread_id(thread), rest)
            case "POST", "agents", "search":
                return await lookup.search_agents(desk)
            case "GET", "agents", agent_id:
                return await lookup.agent(desk, agent_id)
            case "GET", "agents", agent_id, "descriptor":
                return await lookup.descriptor(desk, agent_id)
            case "POST", "threads":
                return await lookup.new_thread(desk)
            case "POST", "threads", "search":
                return await lookup.search_threads(desk)
            case "GET", "threads", thread:
                return await lookup.thread(desk, thread_id(thread))
            case "GET", "threads", thread, "history":
                return await lookup.history(desk, thread_id(thread))
            case ("PATCH" | "DELETE", "threads", _) | ("POST", "threads", _, "copy"):
                raise errors.Unsupported(f"a thread cannot be changed, copied or deleted: {_KEPT}")
        raise _no_operation()

    async def _runs(self, desk: Desk, thread: str, path: list[str]) -> object:
        access = desk.access
        match desk.request.method, *path:
            case ("POST",) | ("POST", "wait" | "stream"):
                access.operation = "run"
                return await self._create(desk, thread, path[0] if path else "")
            case "POST", run_id:
                access.operation = "resume"
                run, agent = await _found(desk, thread, run_id, "call")
                if (given := await desk.request.json()) is None:
                    raise errors.InvalidParams("the answer to an interrupt cannot be null")
                ticket = await desk.resume(run, agent, form_of(agent).read(given))
                await ticket.answer(wait=False)
                return _run(run)
            case "POST", run_id, "cancel":
                access.operation = "cancel"
                await _cancel(desk, (await _found(desk, thread, run_id, "cancel"))[0])
                return None
            case "GET", run_id:
                access.operation = "get"
                return _run((await _found(desk, thread, run_id))[0])
            case "GET", run_id, "wait":
                access.operation = "wait"
                run, agent = await _found(desk, thread, run_id)
                await _wait(desk, run)
                return _outcome(run, agent)
            case "GET", run_id, "stream":
                access.operation = "stream"
                await _join(desk, *await _found(desk, thread, run_id))
                return None
            case "DELETE", run_id:
                await _found(desk, thread, run_id)
                raise errors.Unsupported(f"a run cannot be deleted: {_KEPT}")
        raise _no_operation()

    async def _create(self, desk: Desk, thread: str, manner: str) -> Object | None:
        request = desk.request
        ask = shaped(await request.json(), _Create, "the run")
        agent = await _agent(desk, ask.agent_id)
        if ask.input in (UNSET, None):
            raise errors.InvalidParams('a run needs an `input`, such as {"text": "Hello"}')
        if ask.after_seconds:
            raise errors.Unsupported("Sova does not schedule runs; leave `after_seconds` out")
        if agent.description is None and not agent.queues:
            agent.on_call()
            await desk.exchange.describe(agent)
        message = form_of(agent).read(ask.input)
        if own := {key: it for key, it in (("config", ask.config), ("metadata", ask.metadata)) if it}:
            message.metadata = {NAME: own}
        webhook = Webhook(ask.webhook, format=f"{NAME}/{agent.id}") if ask.webhook else None
        if thread:
            message.context_id = thread
            async with self._alone_on(desk.caller.owner, thread):
                await _make_way(desk, agent, thread, ask.multitask_strategy or "reject")
                ticket = await desk.send(agent, message, webhook)
        else:
            ticket = await desk.send(agent, message, webhook)
        run = ticket.run
        if not manner:
            await ticket.answer(wait=False)
            return _run(run)
        with nullcontext() if ask.on_disconnect == "continue" else self._site.hang_ups.watched(request, run):
            if manner == "wait":
                await ticket.answer()
                return _outcome(run, agent)
            modes = [ask.stream_mode] if isinstance(ask.stream_mode, str) else ask.stream_mode or ["values"]
            writer = Stream(before_turn(run.task, run.log, desk.message_id), form_of(agent), modes)
            await request.stream(frames(await ticket.feed(), writer, desk.access))
            return None

    @asynccontextmanager
    async def _alone_on(self, owner: str, thread: str) -> AsyncIterator[None]:
        """Runs that reach a thread together, on any nodes, start one after the other."""
        cluster, duty = self._site.cluster, f"thread/{digest(owner, thread).hex()}"
        async with self._threads.setdefault(duty, asyncio.Lock()):
            try:
                if not await cluster.take(duty, patience=2 * cluster.timing.lease):
                    raise Conflict("another run is being started on the thread; wait for it")
                yield
            finally:
                await cluster.give_up(duty)


async def _agent(desk: Desk, agent_id: str | None) -> Agent:
    if agent_id or desk.name:
        return await desk.agent_by_id(agent_id or "")
    if (only := desk.exchange.only_agent(desk.caller)) is None:
        raise errors.InvalidParams("name an agent by `agent_id`; POST /agents/search lists them")
    return await desk.agent(only.name)


async def _make_way(desk: Desk, agent: Agent, thread: str, strategy: str) -> None:
    """For a new run on a thread that has one at work, unless this is a repeat of one that the thread has."""
    if not is_uuid(thread):
        raise errors.InvalidParams("a thread's id must be a UUID")
    at_work = await desk.exchange.at_work(desk.caller, agent if desk.name else None, thread)
    if at_work and desk.message_id:
        earlier = await desk.conversation(thread, lookup.MAX_SEARCHED)
        if any(task.history[0].id == desk.message_id for _, task in earlier):
            return
    for run in at_work:
        if strategy != "interrupt":
            raise Conflict(f"run {run.record.id} is at work on the thread; wait, or use the strategy `interrupt`")
        try:
            await desk.exchange.cancel(desk.caller, run)
        except errors.NotCancelable:
            if run.record.state not in FINAL:
                raise


async def _found(
    desk: Desk, thread: str, run_id: str, action: Literal["get", "call", "cancel"] = "get"
) -> tuple[Run, Agent]:
    run, agent = await desk.run(run_id, action)
    if thread not in ("", run.record.context_id):
        raise errors.TaskNotFound(f"run {run.record.id} is not of this thread")
    return run, agent


async def _cancel(desk: Desk, run: Run) -> None:
    query = desk.request.query()
    if query.get("action", "interrupt") != "interrupt":
        raise errors.Unsupported("an agent's work cannot be rolled back; leave `action` out")
    await desk.exchange.cancel(desk.caller, run)
    if query.get("wait", "").lower() in ("true", "1"):
        await _wait(desk, run)


def _feed(run: Run) -> Feed:
    """Of a run that has not settled."""
    feed = Feed.subscribe(run, until=SETTLED, after=run.log[-1].id)
    feed.sender = True  # Nobody is kept waiting for an agent that is away.
    return feed


async def _wait(desk: Desk, run: Run) -> None:
    if run.record.state not in SETTLED:
        async for _ in _feed(run):
            await desk.request.check_credential()


async def _join(desk: Desk, run: Run, agent: Agent) -> None:
    """It starts with the values so far, so nothing is missed."""
    writer = Stream(fold(run.record, run.log), form_of(agent), ["values"])
    if run.record.state in SETTLED:
        await desk.request.start_stream()
        await desk.request.write(writer.ending(standing(run.task, run.log), None), more=False)
    else:
        await desk.request.stream(frames(_feed(run), writer, desk.access))


def _run(run: Run) -> Object:
    return write_run(run.task, run.task.status, run.record.agent_id)


def _outcome(run: Run, agent: Agent) -> Object:
    """A run that waits for an agent which is away has no output."""
    status = standing(run.task, run.log)
    output = {"output": write_output(run.task, status, form_of(agent))} if status.state in SETTLED else {}
    return {"run": _run(run), **output}


def _no_operation() -> errors.NotFound:
    return errors.NotFound("there is no such operation; AConP has /agents/search, /runs and /threads")
