"""Sees a tool call through: sends its message, passes on progress, puts the task's questions, and gives its result."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

from sova.exchange.run import Run
from sova.exchange.ticket import Feed, Ticket
from sova.model import json
from sova.model.call import Call
from sova.model.content import Request
from sova.model.errors import InvalidParams, NotCancelable, ShuttingDown, SovaError
from sova.model.ids import derived_id
from sova.model.json import Object
from sova.model.lifecycle import PAUSED, SETTLED
from sova.model.round import rounds
from sova.protocols.mcp.inbound.ask import Ask, Withdrawn
from sova.protocols.mcp.inbound.views import Silence, View
from sova.protocols.mcp.wire.rpc import RpcError, object_in
from sova.protocols.site import keyed_message_id, trace_of

TASK_PATIENCE = 1.0
"""Seconds after which a caller that takes tasks is given one, in place of the result."""
POLL_INTERVAL_MS = 1_000


async def call(view: View, agent: str, request: Request, wait: float | None = None) -> Object:
    """A retry that bears answers sends those in place of the request."""
    ask = view.ask
    if state := ask.state():
        run = await ask.site.exchange.task(ask.caller, agent, state[0])
        sent = await answer(view, agent, run, state[1], object_in(ask.params, "inputResponses"))
        return await _conduct(view, agent, run, sent, wait)
    request.message.id = keyed_message_id(ask.caller, ask.request.headers)
    ticket = await _send(ask, agent, request, cancellable=False)
    return await _conduct(view, agent, ticket.run, ticket, wait)


async def _send(ask: Ask, agent: str, request: Request, *, cancellable: bool) -> Ticket:
    request.trace = trace_of(object_in(ask.params, "_meta")) or trace_of(ask.request.headers)
    return await ask.site.exchange.send(Call(ask.caller, agent, request), cancellable=cancellable)


async def _conduct(view: View, agent: str, run: Run, sent: Ticket | Silence, wait: float | None) -> Object:
    ask = view.ask
    ask.access.agent, ask.access.task = agent, run.record.id
    as_task = ask.takes_tasks and wait is None
    try:
        async with ask:
            while True:
                await settled(view, run, TASK_PATIENCE if as_task else wait, sent if type(sent) is Ticket else None)
                if as_task and run.record.state not in SETTLED:
                    return {"resultType": "task", **task_fields(run), "status": "working"}
                asking = run.record.state in PAUSED and sent not in (Silence.PUT_OFF, Silence.DECLINED)
                if not (asking and (questions := view.questions(run))):
                    return view.result(run)
                turn = turn_of(run)
                if ask.stateless:
                    return ask.input_required(questions, [run.record.id, turn])
                sent = await answer(view, agent, run, turn, await ask.answers(questions))
    except ShuttingDown as error:
        if not error.task_id:
            raise
        problem = f"Sova is restarting; the call has been made, so ask for task {error.task_id} and do not call again"
        raise RpcError(problem, data={"reason": error.reason, "taskId": error.task_id}) from None
    except Withdrawn:
        if ask.cancelled:
            with suppress(SovaError):  # Nobody is left to be told.
                await ask.site.exchange.cancel(ask.caller, run)
        raise


async def settled(view: View, run: Run, patience: float | None, ticket: Ticket | None = None) -> None:
    """Waits for the task to pause or finish, for `patience` at most. Raises what refused the ticket's message."""
    if patience is None:
        await _follow(view, run, ticket)
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            await _follow(view, run, ticket)
    if ticket is not None and run.record.state not in SETTLED:
        if not patience:
            await ticket.answer(wait=False)
        run.acknowledge()


async def _follow(view: View, run: Run, ticket: Ticket | None) -> None:
    if (ticket and view.notifies) or not (ticket or run.record.state in SETTLED):
        async for items in Feed(run, run.turns()[-1][0] if ticket else len(run.log), SETTLED, sender=bool(ticket)):
            if view.notifies:
                await view.ask.send(filter(None, (view.notification(it.update) for it in items)))
    if ticket is not None:
        await ticket.answer()


def turn_of(run: Run) -> int:
    """Tells a task's questions apart."""
    return len(rounds(run.log))


async def answer(view: View, agent: str, run: Run, turn: int, answers: Object) -> Ticket | Silence:
    """Answers the question of that turn. A repeat sends nothing, and nor does an answer that is no longer needed."""
    ask, done = view.ask, rounds(run.log)
    message_id = derived_id(run.record.id, str(turn), content=json.encode_sorted(answers))
    if len(done) > turn and done[turn].request.message.id != message_id:
        raise InvalidParams("that question has had another answer already", task_id=run.record.id)
    if len(done) > turn or run.record.state not in PAUSED:
        return Silence.UNANSWERED
    request = view.follow_up(run, answers)
    if request is Silence.DECLINED:
        with suppress(NotCancelable):
            await ask.site.exchange.cancel(ask.caller, run)
    if isinstance(request, Silence):
        return request
    request.message.id, request.message.task_id = message_id, run.record.id
    return await _send(ask, agent, request, cancellable=True)


def task_fields(run: Run) -> Object:
    """An unfinished task is never purged, so it has no time to live."""
    record = run.record
    return {
        "taskId": record.id,
        "createdAt": datetime.fromtimestamp(record.created_at, UTC),
        "lastUpdatedAt": datetime.fromtimestamp(record.status_at, UTC),
        "ttlMs": None,
        "pollIntervalMs": POLL_INTERVAL_MS,
    }
