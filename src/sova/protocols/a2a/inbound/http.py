"""An agent's card and its badge, JSON-RPC and HTTP+JSON, all under `/agents/{name}`."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any
from urllib.parse import unquote

from sova.directory.agent import Agent
from sova.formats.a2a import with_old_fields
from sova.model import errors, json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.settings import NAME
from sova.net import etag, sse
from sova.net.asgi import Headers, HttpRequest, headers_of
from sova.protocols.a2a.inbound.service import Ask, Service, Stream
from sova.protocols.a2a.wire import V03_PROTO, V10, Dialect, dialect_of, protobuf
from sova.protocols.a2a.wire.card import WELL_KNOWN
from sova.protocols.a2a.wire.errors import write_rest
from sova.protocols.a2a.wire.jsonrpc import JsonRpc
from sova.protocols.a2a.wire.operation import ROUTES, Operation
from sova.protocols.site import Site, explained
from sova.telemetry import Access

MAX_WRITE = 64 * 1024
"""Events are gathered into one write up to this size."""
BADGES, STATUSES = "/.well-known/vcs.json", "/.well-known/status/"

_ROUTES = [
    (method, re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", path)), operation) for operation, method, path in ROUTES
]


class _JsonRpc(JsonRpc):
    async def read(self, request: HttpRequest, path: str) -> tuple[Operation, Object]:
        if request.method != "POST":
            raise errors.NotFound(f"POST JSON-RPC here, or GET the card at {WELL_KNOWN[0]} beneath")
        return self.parse(await request.json())


class _Rest:
    dialect = V10

    async def read(self, request: HttpRequest, path: str) -> tuple[Operation, Object]:
        if path.startswith("/v1/"):
            self.dialect, path = V03_PROTO, path[3:]
        path = path.replace("%3A", ":").replace("%3a", ":")
        for method, pattern, operation in _ROUTES:
            if method == request.method and (match := pattern.fullmatch(path)):
                params = await request.json(empty={}) if method == "POST" else request.query()
                if type(params) is not dict:
                    raise errors.InvalidRequest("the body must be a JSON object")
                return operation, params | {name: unquote(value) for name, value in match.groupdict().items()}
        raise errors.UnknownMethod(f"there is no operation {request.method} {path[:100]}")

    def result(self, result: Any, operation: Operation) -> bytes:
        if self.dialect is V03_PROTO and operation not in (Operation.EXTENDED_CARD, Operation.LIST):
            result = protobuf.fit(result, protobuf.METHODS[V03_PROTO][operation].response)  # Its clients are strict.
        return json.encode(result)

    def error(self, error: SovaError) -> tuple[int, bytes]:
        status, written = write_rest(error, self.dialect)
        return status, json.encode(written)


class HttpServer:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._service = Service(site)

    async def serve(self, request: HttpRequest, agent: str, path: str, access: Access) -> None:
        binding = _Rest() if path else _JsonRpc()
        try:
            if path and request.method in ("GET", "HEAD") and (document := self._document(path)):
                await document(request, agent, access)
                return
            caller = await self._site.identify(request, access)
            operation, params = await binding.read(request, path)
            _version(request)
            ask = Ask(operation, binding.dialect, params, caller, agent, request.headers, access)
            del params
            result = await self._service.perform(ask)
            headers = _activated(ask) if ask.activated else ()
            if type(result) is Stream:
                await request.stream(_frames(result, binding, ask), headers)
            else:
                await request.respond(200, binding.result(result, operation), headers=headers)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            if not request.status:
                await request.respond(*binding.error(error), headers=headers_of(error))

    def _document(self, path: str) -> Callable[[HttpRequest, str, Access], Awaitable[None]] | None:
        if path.startswith(STATUSES):
            return partial(self._status, path.removeprefix(STATUSES))
        return self._card if path in WELL_KNOWN else self._badges if path == BADGES else None

    async def _unsigned_card(self, request: HttpRequest, name: str, access: Access) -> tuple[Agent, Object]:
        """One that both generations of SDK can read, unless the caller says that it speaks 1.0."""
        exchange = self._site.exchange
        agent = await exchange.public_agent(name) or await exchange.agent(
            await self._site.identify(request, access), name
        )
        card = await self._service.card(agent, request.headers)
        return agent, card if _version(request) is V10 else with_old_fields(card)

    def _own_url(self, request: HttpRequest, name: str) -> str:
        if self._service.own_base(request.headers) is None:
            raise errors.Unsupported(
                "Sova issues badges only for an address that it knows as its own; set `public_url`"
            )
        return self._site.agent_url(name, request.headers)

    async def _badges(self, request: HttpRequest, name: str, access: Access) -> None:
        """As an AGNTCY identity node lists them. The badge is of the card that the same request would get."""
        access.operation = "badge"
        agent, card = await self._unsigned_card(request, name, access)
        trust, url = self._site.trust, self._own_url(request, agent.name)
        status_url = url + STATUSES + trust.issuer.serial(agent.id, agent.edition)
        badge = trust.issuer.badge(card, url, status_url, ttl=trust.settings.badge_ttl)
        body = json.encode({"vcs": [{"envelopeType": "CREDENTIAL_ENVELOPE_TYPE_JOSE", "value": badge}]})
        await request.respond(200, body, headers=[(b"cache-control", b"no-store")])

    async def _status(self, serial: str, request: HttpRequest, name: str, access: Access) -> None:
        """For whoever holds the badge, with no key. To anyone else it says revoked, whether or not the agent exists."""
        access.operation = "badge_status"
        if not (NAME.fullmatch(name) and re.fullmatch("[0-9a-f]{32}", serial)):
            raise errors.NotFound("there is no such status list")
        trust, url = self._site.trust, self._own_url(request, name) + STATUSES + serial
        statuses = trust.issuer.status_list(url, revoked=not await trust.stands(name, serial))
        await request.respond(200, statuses.encode(), b"application/vc+jwt", [(b"cache-control", b"no-store")])

    async def _card(self, request: HttpRequest, name: str, access: Access) -> None:
        access.operation = "card"
        _, card = await self._unsigned_card(request, name, access)
        body = json.encode(self._service.signed(card, request.headers))
        await etag.respond_unless_known(request, body, b"application/json", [etag.PRIVATE, (b"vary", b"A2A-Version")])


def _version(request: HttpRequest) -> Dialect | None:
    version = request.headers.get("a2a-version") or request.query().get("A2A-Version")
    return dialect_of(version) if version else None


def _activated(ask: Ask) -> Headers:
    return [(ask.dialect.extensions_header.lower().encode(), ", ".join(ask.activated).encode())]


async def _frames(stream: Stream, binding: _JsonRpc | _Rest, ask: Ask) -> AsyncIterator[bytes]:
    try:
        async for batch in stream:
            frames: list[bytes] = []
            size = 0
            for event_id, item in batch:
                if size > MAX_WRITE:
                    yield b"".join(frames)
                    frames, size = [], 0
                frames.append(sse.frame(binding.result(item, ask.operation), event_id))
                size += len(frames[-1])
            yield b"".join(frames)
    except SovaError as error:
        yield sse.error_frame(binding.error(explained(error, ask.access))[1])
