"""Over MQTT a requester chooses its task's id, and sends that again for a retry, an answer or a question about it."""

import asyncio
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager, suppress
from weakref import WeakValueDictionary

from sova.exchange.exchange import Exchange
from sova.exchange.intake import never_left
from sova.exchange.run import Run
from sova.exchange.ticket import Ticket
from sova.model.call import Call
from sova.model.content import Message
from sova.model.errors import Forbidden, InvalidParams, TaskNotFound, Unsupported
from sova.model.lifecycle import FINAL, PAUSED
from sova.protocols.a2a.mqtt.wire import UUID, BadTransport

MAX_REFERENCES = 32
"""Of those in one message, how many are looked up as aliases."""


class Aliases:
    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._locks: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def in_turn(self, *task: str) -> AsyncIterator[None]:
        """Requests about one task take effect in the order of their arrival."""
        async with self._locks.setdefault(task, asyncio.Lock()):
            yield

    async def send(self, call: Call) -> Ticket:
        """Unlike the exchange's own aliases, these never name a second task."""
        message = call.request.message
        if not UUID.fullmatch(message.task_id):
            raise BadTransport("over MQTT the requester names the task; put a new UUID in `message.taskId`")
        call.alias, message.task_id = message.task_id, ""
        if call.webhook is not None:
            call.webhook.task_name = call.alias
        if named := message.reference_task_ids:
            found = {it: await self._task(call, it) for it in named[:MAX_REFERENCES]}
            message.reference_task_ids = [run.record.id if (run := found.get(it)) else it for it in named]
        async with self.in_turn(call.caller.owner, call.agent, call.alias):
            run = None
            try:
                run = await self._exchange.task(call.caller, call.agent, call.alias)
            except TaskNotFound:
                call.alias_is_new = True
            except Forbidden:
                pass  # It may call and not get. The exchange still knows a retry by its message id.
            return (run and _repeat(run, message)) or await self._exchange.send(call)

    async def _task(self, call: Call, name: str) -> Run | None:
        with suppress(TaskNotFound, Forbidden):
            return await self._exchange.task(call.caller, call.agent, name)
        return None


def _repeat(run: Run, message: Message) -> Ticket | None:
    """The stock requester gives a request a new message id each time that it writes it out.

    So the same parts make a retry too, unless they may be the answer to a question.
    """
    record = run.record
    if message.context_id not in ("", record.context_id):
        raise InvalidParams("the message's context is not that of its task", task_id=record.id)
    for position, turn in reversed(run.turns()):
        earlier = turn.request.message
        if earlier.parts == message.parts and (earlier.id == message.id or record.state not in PAUSED):
            return None if never_left(run, position) else Ticket(run, position)
    if record.state in FINAL:
        raise Unsupported(f"the task is {record.state} and takes no more messages; use a new id", task_id=record.id)
    return None
