"""Interrupt ids, which name a task and one of its turns, so that an answer reaches no other question."""

import re
from dataclasses import dataclass, field

from sova.exchange.exchange import Exchange
from sova.exchange.run import Run
from sova.model.call import Caller
from sova.model.errors import InvalidParams, TaskNotFound, Unsupported
from sova.model.lifecycle import PAUSED
from sova.model.round import rounds
from sova.protocols.agui.wire.input import RunInput

_ID = re.compile(r"([0-9a-f-]{36}):([1-9][0-9]{0,5})(?::(.*))?", re.DOTALL)


def interrupt_id(task_id: str, turn: int, own: str | None = None) -> str:
    """`own` is an AG-UI agent's id for it."""
    return f"{task_id}:{turn}" if own is None else f"{task_id}:{turn}:{own}"


@dataclass(slots=True)
class Resumed:
    """The turn that a run's `resume` is about."""

    run: Run
    turn: int
    own_ids: dict[int, str] = field(default_factory=dict)
    """By position in `resume`, for the entries that are about it."""
    is_open: bool = False
    """The task waits for this very answer."""
    is_retry: bool = False
    """This run has answered it before."""


async def resumed(exchange: Exchange, caller: Caller, agent: str, ask: RunInput, message_id: str) -> Resumed | None:
    """Giving up an interrupt always works. An answer that cannot reach its question is an error."""
    entries = ask.resume or []
    named = {at: match for at, it in enumerate(entries) if (match := _ID.fullmatch(it.interrupt_id))}
    turns = {(it[1], int(it[2])) for it in named.values()}
    if len(turns) > 1:
        raise InvalidParams("`resume` must name the interrupts of one run")
    found = await _find(exchange, caller, agent, ask.thread_id, *turns.pop()) if turns else None
    for at, entry in enumerate(entries):
        if entry.status == "resolved" and (found is None or at not in named):
            raise TaskNotFound(f"there is no interrupt {entry.interrupt_id[:100]!r} in this thread")
    if found is None:
        return None
    record, past = found.run.record, rounds(found.run.log)
    found.own_ids = {at: match[3] or "" for at, match in named.items()}
    found.is_open = len(past) == found.turn and record.state in PAUSED
    found.is_retry = len(past) > found.turn and past[found.turn].request.message.id == message_id
    if not (found.is_open or found.is_retry) and any(it.status == "resolved" for it in entries):
        problem = "that interrupt has been answered or cancelled; go on without it, or resume it as cancelled"
        raise Unsupported(problem, task_id=record.id)
    return found


async def _find(exchange: Exchange, caller: Caller, agent: str, thread: str, task_id: str, turn: int) -> Resumed | None:
    try:
        run = await exchange.task(caller, agent, task_id)
    except TaskNotFound:
        return None
    return Resumed(run, turn) if run.record.context_id == thread else None
