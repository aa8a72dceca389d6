"""ACP at `/agents/{name}/acp` for one agent, and at `/acp` for all. A run is a task, and a session is a context."""

from typing import Literal
from urllib.parse import unquote
from uuid import UUID

from msgspec import Struct

from sova import formats
from sova.exchange.ticket import Ticket
from sova.model import errors, json
from sova.model.json import Object
from sova.model.lifecycle import FINAL, SETTLED, State
from sova.model.task import Task
from sova.net.asgi import HttpRequest, headers_of
from sova.protocols.acp import NAME
from sova.protocols.acp.parts import Said, read_input, write_input, write_message
from sova.protocols.acp.telling import Stream, replay, role_of, write_error, write_run
from sova.protocols.chat.caller import frames
from sova.protocols.chat.content import shaped
from sova.protocols.runs.desk import MAX_PAGE, Desk, Offer, window
from sova.protocols.runs.view import before_turn, outputs, standing, status_code
from sova.protocols.site import Site, explained
from sova.telemetry import Access

MAX_HISTORY = 1000
"""A session's latest runs."""

_Mode = Literal["sync", "async", "stream"]


class _Session(Struct):
    id: UUID
    history: list[str] = []
    state: str | None = None


class _Create(Struct):
    agent_name: str
    input: list[Said]
    session_id: UUID | None = None
    session: _Session | None = None
    mode: _Mode = "sync"


class _Answer(Struct):
    message: Said
    type: Literal["message"] = "message"


class _Resume(Struct):
    await_resume: _Answer
    mode: _Mode = "sync"


async def serve(site: Site, request: HttpRequest, name: str, path: str, access: Access) -> None:
    try:
        desk = Desk(site, request, await site.identify(request, access), name, access)
        await _route(desk, [unquote(it) for it in path.split("/")[1 if name else 2 :]])
    except Exception as failure:  # noqa: BLE001 - the request ends here
        error = explained(failure, access)
        if not request.status:
            await request.respond(status_code(error), json.encode(write_error(error)), headers=headers_of(error))


async def _route(desk: Desk, path: list[str]) -> None:
    request, access, status = desk.request, desk.access, 200
    answer: Object
    match request.method, *path:
        case "POST", "runs":
            access.operation = "run"
            await _create(desk)
            return
        case "POST", "runs", run_id:
            access.operation = "resume"
            await _resume(desk, run_id)
            return
        case "POST", "runs", run_id, "cancel":
            access.operation = "cancel"
            status, answer = 202, await _cancel(desk, run_id)
        case "GET", "runs", run_id:
            access.operation = "get"
            run, agent = await desk.run(run_id)
            answer = write_run(run.task, standing(run.task, run.log), agent.name)
        case "GET", "runs", run_id, "events":
            access.operation = "events"
            run, agent = await desk.run(run_id)
            answer = {"events": replay(run.task, run.log, agent.name)}
        case "GET", "runs", run_id, "messages", number:
            access.operation = "message"
            answer = await _message(desk, run_id, number)
        case "GET", "sessions" | "session", session_id:  # The specification has the one, and its SDK the other.
            access.operation = "session"
            answer = await _session(desk, session_id.lower())
        case "GET", "agents":
            access.operation = "agents"
            page = window(request.query(), MAX_PAGE)  # The SDK asks for one page only, and names no limit.
            answer = {"agents": [_manifest(desk, it) for it in await desk.offers(page)]}
        case "GET", "agents", name:
            access.operation = "manifest"
            answer = _manifest(desk, await desk.offer(await desk.agent(name)))
        case "GET", "ping":
            access.operation, answer = "ping", {}
            if desk.name:
                await desk.agent("")
        case _:
            raise errors.NotFound("there is no such operation; ACP has /ping, /agents, /runs and /sessions")
    await request.respond(status, json.encode(answer))


async def _create(desk: Desk) -> None:
    ask = shaped(await desk.request.json(), _Create, "the run")
    agent, message = await desk.agent(ask.agent_name), read_input(ask.input)
    if session := ask.session:
        if ask.session_id not in (None, session.id):
            raise errors.InvalidParams("`session_id` is not the id of `session`")
        if session.state or not await _is_own_history(desk, session):
            raise errors.Unsupported("Sova fetches no session from elsewhere; send its messages in `input`")
    message.context_id = str(session.id if session else ask.session_id or "")
    await _answer(desk, await desk.send(agent, message), agent.name, ask.mode, resumed=False)


async def _is_own_history(desk: Desk, session: _Session) -> bool:
    """The agent remembers only the session's own runs. The oldest of them may have been purged."""
    if not session.history:
        return True
    runs = f"{desk.base_url(NAME)}/runs"
    own = {f"{runs}/{record.id}" for record, _ in await desk.conversation(str(session.id), MAX_HISTORY)}
    is_here = all(it.startswith(f"{runs}/") for it in session.history)
    return is_here and any(it.rpartition("/messages/")[0] in own for it in session.history)


async def _resume(desk: Desk, run_id: str) -> None:
    run, agent = await desk.run(run_id, "call")
    ask = shaped(await desk.request.json(), _Resume, "the answer")
    ticket = await desk.resume(run, agent, read_input([ask.await_resume.message]))
    await _answer(desk, ticket, agent.name, ask.mode, resumed=True)


async def _answer(desk: Desk, ticket: Ticket, agent: str, mode: _Mode, *, resumed: bool) -> None:
    run = ticket.run
    headers = [(b"run-id", run.record.id.encode())]
    if mode == "stream":
        writer = Stream(before_turn(run.task, run.log, desk.message_id), agent, resumed=resumed)
        await desk.request.stream(frames(await ticket.feed(), writer, desk.access), headers)
        return
    await ticket.answer(wait=mode == "sync")
    status = standing(run.task, run.log)
    code = 200 if mode == "sync" and status.state in SETTLED else 202
    await desk.request.respond(code, json.encode(write_run(run.task, status, agent)), headers=headers)


async def _cancel(desk: Desk, run_id: str) -> Object:
    run, agent = await desk.run(run_id, "cancel")
    task = await desk.exchange.cancel(desk.caller, run)
    written = write_run(task, standing(task, run.log), agent.name)
    return written if task.status.state in FINAL else written | {"status": "cancelling"}


async def _session(desk: Desk, session_id: str) -> Object:
    """As in the SDK's server, its history is of the runs that have completed."""
    if not (found := await desk.conversation(session_id, MAX_HISTORY)):
        raise errors.NotFound("there is no such session; one begins with its first run")
    runs = f"{desk.base_url(NAME)}/runs"
    done = (task for _, task in found if task.status.state is State.COMPLETED)
    history = [f"{runs}/{it.id}/messages/{number}" for it in done for number in range(len(_messages(it, "")))]
    return {"id": session_id, "history": history}


async def _message(desk: Desk, run_id: str, number: str) -> Object:
    run, agent = await desk.run(run_id)
    for at, message in enumerate(_messages(run.task, agent.name)):
        if str(at) == number:
            return message
    raise errors.NotFound("the run has no such message")


def _messages(task: Task, agent: str) -> list[Object]:
    return [*write_input(task.history[0]), *(write_message(role_of(agent), it) for it in outputs(task, task.status))]


def _manifest(desk: Desk, offer: Offer) -> Object:
    return formats.named(NAME).write(desk.described(offer, NAME)) | {"name": offer.name}
