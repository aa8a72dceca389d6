"""One replica of an A2A agent: its card, and calls over the best of its bindings that works."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from yarl import URL

from sova.directory.endpoint import Endpoint, Errand, Reports, wished
from sova.directory.settings import AgentSettings
from sova.formats.a2a import GRPC, JSONRPC
from sova.model import errors, json
from sova.model.content import Request
from sova.model.description import Description
from sova.model.errors import InvalidAgentResponse, NothingThere, OutcomeUnknown, SovaError, Unreachable
from sova.model.json import Object
from sova.model.task import Note, Task
from sova.protocols.a2a.outbound.candidates import Candidate, candidates, card_urls, parse_url
from sova.protocols.a2a.outbound.grpc import Channels, GrpcBinding
from sova.protocols.a2a.outbound.http import Binding, JsonRpcBinding, RestBinding, Results
from sova.protocols.a2a.wire import V01, Dialect
from sova.protocols.a2a.wire.card import WELL_KNOWN, read_card, spoken_interfaces
from sova.protocols.a2a.wire.operation import Operation, Options, Send
from sova.protocols.a2a.wire.shape import Malformed
from sova.protocols.upstream import Reach, discreet, is_stream, meet, origin_of, read_http_status

MAX_CARD_BYTES = 1024 * 1024
"""Fifty times the largest real card seen."""
_VALIDATORS = {"If-None-Match": "ETag", "If-Modified-Since": "Last-Modified"}
_NOT_SPOKEN = (errors.UnknownMethod, errors.VersionNotSupported, errors.InvalidRequest)
"""Refusals that come before an agent acts, and may only mean that its card misled."""


@dataclass(slots=True, eq=False)
class _Way:
    candidate: Candidate
    binding: Binding
    streams: bool

    @property
    def dialect(self) -> Dialect:
        return self.candidate.dialect


class A2AEndpoint(Endpoint):
    names_tasks = True

    def __init__(self, url: str, settings: AgentSettings, reach: Reach, channels: Channels) -> None:
        self._given, self._client, self._channels = URL(url), reach.client, channels
        self._replicated = len(settings.replicas) > 1
        self._trusted = {origin_of(self._given)}
        self._route = reach.route(self._given, settings, lambda url: origin_of(url) in self._trusted)
        self._timeouts = settings.timeouts
        self._card_urls = card_urls(self._given)
        self._card: tuple[bytes, Description] | None = None
        self._conditions: dict[URL, dict[str, str]] = {}
        """The headers that spare the agent sending that card again, by where it came from."""
        self._ways: list[_Way] = []
        self._addresses = [str(self._given)]

    async def describe(self) -> Description:
        problem, ailing = "", False
        for url in self._card_urls:
            headers = {"Accept": "application/json", **self._conditions.get(url, {})}
            with await self._client.request("GET", url, self._route, headers) as response:
                if response.status == 304 and self._card is not None:
                    return self._card[1]
                if response.status in (401, 403) or response.status >= 500:
                    problem = problem or f"its card cannot be fetched: {read_http_status(response.status)}"
                ailing = ailing or response.status in (429, 502, 503, 504)
                if response.status != 200 or is_stream(response):
                    continue
                try:
                    body = await response.read(MAX_CARD_BYTES)
                except InvalidAgentResponse as error:  # It may be another protocol's document.
                    problem = problem or f"its card cannot be used: {error}"
                    continue
            try:
                if self._card is None or self._card[0] != body:
                    self._card = body, self._learn(body, url)
            except errors.CallerFault as error:
                problem = problem or f"its card cannot be used: {error}"
                continue
            self._card_urls.sort(key=lambda it: it != url)
            validators = ((name, response.headers.get(it, "")) for name, it in _VALIDATORS.items())
            self._conditions = {url: {name: it for name, it in validators if it and it.isascii() and it.isprintable()}}
            return self._card[1]
        raise (Unreachable if ailing else NothingThere)(problem or f"it has no card at {WELL_KNOWN[0]}")

    def _learn(self, body: bytes, card_url: URL) -> Description:
        description, _ = read_card(json.decode(body))
        self._adopt(description, card_url)
        return replace(description, original=body)

    def _adopt(self, description: Description, card_url: URL) -> None:
        given, interfaces = self._given, spoken_interfaces(description)
        named = [url for interface in interfaces if (url := parse_url(interface, given))]
        if not card_url.path.startswith(given.path.rstrip("/")) and not _names(named, given):
            raise Malformed("the one at the root of its host describes another agent")
        found = candidates(interfaces, given, card_url, replicated=self._replicated)
        if not found:
            raise Malformed("it names no JSON-RPC, HTTP+JSON or gRPC interface")
        # Other ports on the same host are trusted, but credentials never move from TLS to plain text.
        nearby = [it.url for it in found if it.url.host == given.host and it.url.scheme in (given.scheme, "https")]
        self._trusted = set(map(origin_of, [given, *nearby]))
        self._ways = [_Way(it, self._bind(it), description.streams) for it in found]
        self._addresses = [str(it) for it in (given, *named)]

    def _bind(self, candidate: Candidate) -> Binding:
        if candidate.binding == GRPC:
            return GrpcBinding(candidate, self._channels, self._route)
        return (JsonRpcBinding if candidate.binding == JSONRPC else RestBinding)(candidate, self._client, self._route)

    async def describe_extended(self) -> Description:
        def ask(way: _Way) -> Results:
            if Operation.EXTENDED_CARD not in way.dialect.methods:
                raise errors.UnknownMethod("the agent has no extended card")
            return way.binding.call(Operation.EXTENDED_CARD, {}, "", {})

        description: Description = await _only(self._call(ask, lambda _, card: read_card(card)[0]))
        return replace(description.shown(self._addresses), has_extended=True)

    def send(self, request: Request, errand: Errand) -> Reports:
        def ask(way: _Way) -> Results:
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
        if not self._ways:
            await meet(self, self._timeouts)
        if self._ways[0].streams and self._ways[0].dialect.snapshots_on_subscribe:
            # The task has finished, or the agent cannot keep up a stream of it. Asking may work all the same.
            with suppress(errors.CallerFault, errors.Unavailable, errors.AgentError, OutcomeUnknown, TimeoutError):
                async with aclosing(self._about(Operation.SUBSCRIBE, task_id, _read_update)) as reports:
                    async with asyncio.timeout(self._timeouts.reconnect / 2):
                        batch = await anext(reports, None)
                    while batch is not None:
                        yield batch
                        batch = await anext(reports, None)
        yield [await _only(self._about(Operation.GET, task_id, _read_task))]

    async def cancel(self, task_id: str) -> Task:
        task: Task = await _only(self._about(Operation.CANCEL, task_id, _read_task))
        return task

    def _about(self, operation: Operation, task_id: str, read: Callable[[Dialect, Object], Any]) -> Results:
        def ask(way: _Way) -> Results:
            if operation is Operation.SUBSCRIBE and not way.dialect.snapshots_on_subscribe:
                raise errors.UnknownMethod("a subscription in this version starts with no snapshot")
            return way.binding.call(operation, way.dialect.write_task_id(task_id), task_id, {})

        return self._call(ask, read)

    async def _call(self, ask: Callable[[_Way], Results], read: Callable[[Dialect, Object], Any]) -> Results:
        """Goes on to the next way only while the request has certainly not been acted on."""
        if not self._ways:
            await meet(self, self._timeouts)
        ways = list(self._ways)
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
                    ways.append(_Way(way.candidate, way.binding, streams=False))
            except SovaError as error:
                raise type(error)(self._discreet(error)) from None
        first = refusals[0]
        if isinstance(first, errors.UnknownMethod | errors.VersionNotSupported):
            raise errors.Unsupported(f"the agent does not know the operation: {self._discreet(first)}")
        raise type(first)(self._discreet(first))

    def _discreet(self, error: SovaError) -> str:
        return discreet(str(error), self._addresses, self._route)


def _read_update(dialect: Dialect, result: Object) -> Any:
    return dialect.read_update(result)


def _read_task(dialect: Dialect, result: Object) -> Task:
    task = dialect.read_update(result) if dialect.version == V01.version else dialect.task.read(result)
    if not isinstance(task, Task):
        raise Malformed("is not a task")
    return task


async def _only(results: Results) -> Any:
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


def _names(named: list[URL], given: URL) -> bool:
    return any(url.path.rstrip("/") == given.path.rstrip("/") for url in named)
