"""An agent at `/agents/{name}/wot`, in the manner of the WoT HTTP profile. Errors are Problem Details."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import quote, unquote

from msgspec import UNSET

from sova.formats.wot import ACTIONS, EVENTS, PROPERTIES
from sova.model import errors, json
from sova.model.errors import SovaError
from sova.net import etag, sse
from sova.net.asgi import Headers, HttpRequest, headers_of
from sova.protocols.chat.caller import id_headers
from sova.protocols.site import explained, keyed_message_id, trace_of
from sova.protocols.wot import NAME
from sova.protocols.wot.inbound.places import thing_description
from sova.protocols.wot.inbound.service import Ask, Service
from sova.protocols.wot.tap import Tap
from sova.protocols.wot.wire.actions import problem, status_code
from sova.protocols.wot.wire.content import Content, answering, written
from sova.protocols.wot.wire.description import ASYNCHRONOUS
from sova.telemetry import Access

BETWEEN_POLLS = 5.0
"""Seconds for which a subscription is kept for its caller's next long poll, so that it misses nothing."""

_Key = tuple[str, str, str, str, bytes]


class HttpServer:
    def __init__(self, service: Service) -> None:
        self._service, self._site = service, service.site
        self._parked: dict[_Key, tuple[Tap, asyncio.TimerHandle]] = {}

    async def serve(self, request: HttpRequest, name: str, path: str, access: Access) -> None:
        try:
            if path in ("", ASYNCHRONOUS) and request.method == "GET":
                await self._describe(request, name, access, synchronous=not path)
            else:
                caller, headers = await self._site.identify(request, access), request.headers
                ask = Ask(caller, name, access, request.query(), keyed_message_id(caller, headers), trace_of(headers))
                if not (self._site.handover.applies(request) and await self._handed_over(request, ask, path)):
                    await self._route(request, ask, [unquote(it) for it in path.split("/")[1:]])
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if not request.status:
                body = json.encode(problem(error))
                await request.respond(status_code(error), body, b"application/problem+json", headers_of(error))

    async def _handed_over(self, request: HttpRequest, ask: Ask, path: str) -> bool:
        """A caller's long polls all go to one node, and what is no task goes to the node that runs the Thing."""
        handover, exchange, polls = self._site.handover, self._site.exchange, path.endswith("/longpoll")
        if path.split("/")[1:2] not in ([PROPERTIES], [EVENTS]):
            return False

        async def where() -> str | None:
            if (agent := exchange.roster.get(ask.agent)) and agent.settings.on_demand:
                return await exchange.homes.home_of(agent)
            return handover.node_for(ask.caller.owner, ask.agent, path) if polls else None

        if await where() in (None, self._site.cluster.id):
            return False
        body = await request.body()
        request.keep(body)
        return await handover.passed(
            request, ask.caller, ask.access, body, where, endless=polls or path.endswith("/sse")
        )

    async def _route(self, request: HttpRequest, ask: Ask, path: list[str]) -> None:
        service = self._service
        match request.method, *path:
            case "POST", "actions", name:
                await self._invoke(request, ask, name, waits="respond-async" not in request.headers.get("prefer", ""))
            case "POST", "async", "actions", name:
                await self._invoke(request, ask, name, waits=False)
            case "GET", "actions", name, task_id:
                await _respond(request, await service.query(ask, name, task_id))
            case "DELETE", "actions", _, task_id:
                await service.cancel(ask, task_id)
                await _respond(request, UNSET)
            case "GET", "properties":
                await _respond(request, await service.read_all(ask))
            case "GET", "properties", name:
                await _respond(request, await service.read(ask, name))
            case "PUT", "properties", *names if len(names) < 2:
                value = await _value(request)
                await service.write(ask, {names[0]: value} if names else value)
                await _respond(request, UNSET)
            case "GET", "properties" | "events" as kind, name, "sse":
                with await service.listen(ask, kind, name) as tap:
                    await request.stream(_frames(tap, ask.access))
            case "GET" | "HEAD", "properties" | "events" as kind, name, "longpoll":
                await self._poll(request, ask, kind, name)
            case _:
                raise errors.NotFound(
                    f"there is no such operation; GET /agents/NAME/{NAME} has the forms for its "
                    f"{ACTIONS}, {PROPERTIES} and {EVENTS}"
                )

    async def _describe(self, request: HttpRequest, name: str, access: Access, *, synchronous: bool) -> None:
        access.operation, exchange = "description", self._site.exchange
        agent = await exchange.public_agent(name) or await exchange.agent(
            await self._site.identify(request, access), name
        )
        about, source = await exchange.describe(agent), agent.definition.source
        body = json.encode(thing_description(self._site, name, about, source, request.headers, synchronous=synchronous))
        await etag.respond_unless_known(request, body, b"application/td+json", [etag.PRIVATE])

    async def _invoke(self, request: HttpRequest, ask: Ask, name: str, *, waits: bool) -> None:
        invoked = await self._service.invoke(ask, name, await _value(request), cancellable=False)
        run = invoked.ticket.run
        if waits:
            await _respond(request, await invoked.output(), headers=id_headers(run))
            return
        agent_url = self._site.agent_url(ask.agent, request.headers)
        href = f"{agent_url}/{NAME}/{ACTIONS}/{quote(name, safe='')}/{run.record.id}"
        status = await invoked.status(wait=False) | {"href": href}
        await _respond(request, status, 201, [(b"location", href.encode()), *id_headers(run)])

    async def _poll(self, request: HttpRequest, ask: Ask, kind: str, name: str) -> None:
        """HEAD only subscribes. node-wot sends one first."""
        key = ask.caller.owner, ask.agent, kind, name, request.scope["query_string"]
        if key in self._parked:
            await self._service.permitted(ask, kind, name)
        tap = self._claim(key) or await self._service.listen(ask, kind, name)
        try:
            value = UNSET if request.method == "HEAD" else await _next(request, tap)
        except BaseException:
            tap.close()
            raise
        if key in self._parked:
            tap.close()
        else:
            self._parked[key] = tap, asyncio.get_running_loop().call_later(BETWEEN_POLLS, self._let_go, key)
        await _respond(request, value)

    def _claim(self, key: _Key) -> Tap | None:
        if key not in self._parked:
            return None
        tap, timer = self._parked.pop(key)
        timer.cancel()
        return tap

    def _let_go(self, key: _Key) -> None:
        self._parked.pop(key)[0].close()


async def _next(request: HttpRequest, tap: Tap) -> Any:
    """UNSET if the caller has left."""
    gone = asyncio.ensure_future(request.disconnected())
    try:
        while (value := await tap.next()) is UNSET and not gone.done():
            await request.check_credential()
        await request.check_credential()
        return value
    finally:
        gone.cancel()


async def _frames(tap: Tap, access: Access) -> AsyncIterator[bytes]:
    try:
        yield b""
        while True:
            value = await tap.next()
            yield b"" if value is UNSET else sse.data_frame(json.encode(value))
    except SovaError as error:
        yield sse.error_frame(json.encode(problem(explained(error, access))))


async def _value(request: HttpRequest) -> Any:
    return Content(await request.body(), request.headers.get("content-type", "")).value()


async def _respond(request: HttpRequest, value: Any, status: int = 200, headers: Headers = ()) -> None:
    body, media_type = written(
        value, answering(request.headers.get("accept", ""), request.headers.get("content-type", ""))
    )
    await request.respond(status if body else 204, body, media_type.encode(), headers)
