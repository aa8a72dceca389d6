"""Calls to an A2A agent, over the best of its ways that works."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from sova.directory.endpoint import Endpoint, Errand, Reports, wished
from sova.directory.settings import Timeouts
from sova.model import errors
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import InvalidAgentResponse, NothingThere, OutcomeUnknown, SovaError, Unreachable
from sova.model.json import Object
from sova.model.task import Note, Task
from sova.model.trace import onward
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.outbound.http import Binding, Results
from sova.protocols.a2a.wire import V01, Dialect
from sova.protocols.a2a.wire.card import read_card
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.a2a.wire.shape import Malformed
from sova.protocols.upstream import meet

_NOT_SPOKEN = (errors.UnknownMethod, errors.VersionNotSupported, errors.InvalidRequest)
"""Refusals that come before an agent acts, and may only mean that its card misled."""


@dataclass(slots=True, eq=False)
class Way:
    candidate: Candidate
    binding: Binding
    streams: bool

    @property
    def dialect(self) -> Dialect:
        return self.candidate.dialect


class Calling(Endpoint):
    names_tasks = True

    def __init__(self, timeouts: Timeouts) -> None:
        self._timeouts = timeouts
        self._ways: list[Way] = []
        self._addresses: list[str] = []

    async def _known_ways(self) -> list[Way]:
        """Best first."""
        if not self._ways:
            await meet(self, self._timeouts)
        return self._ways

    async def describe_extended(self) -> Description:
        def ask(way: Way) -> Results:
            if Operation.EXTENDED_CARD not in way.dialect.methods:
                raise errors.UnknownMethod("the agent has no extended card")
            return way.binding.call(Operation.EXTENDED_CARD, {}, "", {})

        description: Description = await only(self._call(ask, lambda _, card: read_card(card)[0]))
        return replace(description.shown(self._addresses), has_extended=True)

    def send(self, request: Request, errand: Errand) -> Reports:
        def ask(way: Way) -> Results:
            # With the task's id known already, waiting is safe, and tells a new question from the old one.
            at_once = not way.streams and not request.message.task_id
            options = Options(request.accepted_output_modes, None, at_once, None, request.unknown_options)
            wanted = at_once or request.accepted_output_modes or request.unknown_options
            message = replace(request.message) if way.dialect.version == V01.version else request.message
            send = Send(message, options if wanted else None, request.metadata, request.unknown)
            operation = Operation.STREAM if way.streams else Operation.SEND
            return way.binding.call(operation, way.dialect.write_send(send), "", _headers(request, way.dialect))

        return self._call(ask, _read_update)

    async def watch(self, task_id: str) -> Reports:
        """Before 1.0 a subscription starts with no snapshot, and would leave a gap. So such agents are polled."""
        best, *_ = await self._known_ways()
        if best.streams and best.dialect.snapshots_on_subscribe:
            # The task has finished, or the agent cannot keep up a stream of it. Asking may work all the same.
            with suppress(errors.CallerFault, errors.Unavailable, errors.AgentError, OutcomeUnknown, TimeoutError):
                async with aclosing(self._about(Operation.SUBSCRIBE, task_id, _read_update)) as reports:
                    async with asyncio.timeout(self._timeouts.reconnect / 2):
                        batch = await anext(reports, None)
                    while batch is not None:
                        yield batch
                        batch = await anext(reports, None)
        yield [await only(self._about(Operation.GET, task_id, _read_task))]

    async def cancel(self, task_id: str) -> Task:
        task: Task = await only(self._about(Operation.CANCEL, task_id, _read_task))
        return task

    def _about(self, operation: Operation, task_id: str, read: Callable[[Dialect, Object], Any]) -> Results:
        def ask(way: Way) -> Results:
            if operation is Operation.SUBSCRIBE and not way.dialect.snapshots_on_subscribe:
                raise errors.UnknownMethod("a subscription in this version starts with no snapshot")
            return way.binding.call(operation, way.dialect.write_task_id(task_id), task_id, onward.get().fields or {})

        return self._call(ask, read)

    async def _call(self, ask: Callable[[Way], Results], read: Callable[[Dialect, Object], Any]) -> Results:
        """Goes on to the next way only while the request has certainly not been acted on."""
        ways = list(await self._known_ways())
        if wish := wished.get():
            ways.sort(key=lambda it: it.candidate.last_resort or it.candidate.binding != wish.binding)
        refusals: list[SovaError] = []
        while ways:
            way, answered = ways.pop(0), False
            if way.candidate.last_resort and refusals and not any(isinstance(it, NothingThere) for it in refusals):
                continue
            try:
                async with aclosing(ask(way)) as results:
                    async for batch in results:
                        if wish and way.candidate.binding != wish.binding:
                            wish.missed = True
                        if refusals and not (answered or wish):
                            self._ways = [way, *(it for it in self._ways if it.binding is not way.binding)]
                        answered, dialect, good = True, way.dialect, []
                        try:
                            for result in batch:
                                good.append(result if type(result) is Note else read(dialect, result))
                        except Malformed:
                            if good and type(good[-1]) is not Note:
                                yield good  # What came before the error still counts.
                            raise
                        yield good
                return
            except Malformed as error:
                raise InvalidAgentResponse(f"the agent's answer is not valid A2A: {error}") from None
            except (Unreachable, *_NOT_SPOKEN) as error:
                if answered:
                    raise errors.AgentError(self._discreet(error)) from None
                refusals.append(error)
                if way.streams and type(error) is errors.UnknownMethod:  # Its card may promise too much.
                    ways.append(Way(way.candidate, way.binding, streams=False))
            except SovaError as error:
                raise type(error)(self._discreet(error)) from None
        first = refusals[0]
        if isinstance(first, errors.UnknownMethod | errors.VersionNotSupported):
            raise errors.Unsupported(f"the agent does not know the operation: {self._discreet(first)}")
        raise type(first)(self._discreet(first))

    def _discreet(self, error: SovaError) -> str:
        return str(error)


def _read_update(dialect: Dialect, result: Object) -> Any:
    return dialect.read_update(result)


def _read_task(dialect: Dialect, result: Object) -> Task:
    task = dialect.read_update(result) if dialect.version == V01.version else dialect.task.read(result)
    if not isinstance(task, Task):
        raise Malformed("is not a task")
    return task


async def only(results: Results) -> Any:
    async with aclosing(results):
        async for batch in results:
            return batch[-1]
    raise InvalidAgentResponse("the agent's answer is empty")


def _headers(request: Request, dialect: Dialect) -> Mapping[str, str]:
    """Of the caller's headers, only these go on."""
    headers = dict(request.trace or ())
    if request.extensions:
        headers[dialect.extensions_header] = ",".join(request.extensions)
    return headers
