"""What the served APIs share. A read needs no key, so it waits as the lowest slice does, and looks at few entries."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

from yarl import URL

from sova.background import paced
from sova.directory.listings import Listing
from sova.discovery.mechanism import Mechanism
from sova.discovery.pacing import Turns
from sova.discovery.window import PAGE, WORLD, Window
from sova.model import json
from sova.model.call import Caller, Standing
from sova.model.errors import AgentFault, CallerFault, InvalidParams, NotFound, SovaError, TooLarge
from sova.model.json import Object
from sova.model.settings import NAME
from sova.net.asgi import Headers, HttpRequest, headers_of, status_of
from sova.protocols.chat.content import shaped
from sova.protocols.site import explained
from sova.store.records import AgentRecord
from sova.telemetry import Access

T = TypeVar("T")

MAX_SCANNED = 2048
"""Entries that one read looks at."""
MAX_QUERY_BYTES = 16 * 1024
MAX_STREAMS = 64


class NotOffered(CallerFault, reason="NOT_IMPLEMENTED"):
    """A directory's API has that operation, and Sova does not."""


class WrongMethod(CallerFault, reason="METHOD_NOT_ALLOWED"):
    """A directory's API does not take that method at that path."""


class Conflict(CallerFault, reason="CONFLICT"):
    """In a directory's API, the name is taken, or the entry was registered through another API."""


_STATUS: dict[type[SovaError], int] = {NotOffered: 501, WrongMethod: 405, Conflict: 409, AgentFault: 502}


class Reply(NamedTuple):
    document: Any = None
    status: int = 200
    headers: Headers = ()
    media_type: str = "application/json"


@dataclass(slots=True)
class Ask:
    """One request."""

    request: HttpRequest
    window: Window
    access: Access
    settings: Any
    query: Mapping[str, str]
    caller: Caller = WORLD
    body: bytes = b""
    turn: AsyncExitStack = field(default_factory=AsyncExitStack)
    """A read's. Close it before a wait that costs no CPU."""

    @property
    def base(self) -> str:
        return self.window.site.base_url(self.request.headers)

    def url(self, path: str) -> URL:
        return URL(self.base + path)

    def document(self) -> Object:
        if type(value := json.decode(self.body)) is not dict:
            raise InvalidParams("the body must be a JSON object")
        return value

    def shaped(self, kind: type[T]) -> T:
        return shaped(self.document(), kind, "the request")

    async def read_body(self, limit: int) -> None:
        request = self.request
        if int(request.headers.get("content-length", 0)) > limit or len(body := await request.body()) > limit:
            raise TooLarge(f"the body is over {limit >> 10:,} KiB")
        self.body = body

    def number(self, name: str, default: int, least: int = 0) -> int:
        text = self.query.get(name, str(default))
        if not re.fullmatch("[0-9]{1,18}", text) or int(text) < least:
            raise InvalidParams(f"{name}: expected a whole number, {least} or more")
        return int(text)

    def after(self, name: str, mark: str = "") -> str:
        """The agent's name that a cursor holds, perhaps with a mark after it."""
        if (text := self.query.get(name, "").removesuffix(mark)) and not NAME.fullmatch(text):
            raise InvalidParams(f"{name}: send back what the page before gave, or start again without it")
        return text

    def next_link(self, path: str, **changed: str | int) -> tuple[bytes, bytes]:
        return b"link", f'<{self.url(path).with_query({**self.query, **changed})}>; rel="next"'.encode()


class Route(NamedTuple):
    method: str
    path: str
    """A pattern, whose groups the handler is given."""
    handle: Callable[..., Awaitable[Reply | None]]
    """None if it has answered by itself."""
    kind: Literal["read", "stream", "keyed"] = "read"

    def match(self, path: str) -> re.Match[str] | None:
        return re.fullmatch(f"{self.path}/?", path)


class Api(Mechanism):
    routes: Sequence[Route] = ()
    shows_peers_more: ClassVar[bool] = False
    steady = True

    def __init__(self) -> None:
        self._turns = {"read": Turns(), "stream": Turns(MAX_STREAMS, MAX_STREAMS)}

    def refusal(self, error: SovaError, status: int) -> Reply:
        """As RFC 9457 has it, unless the API has a form of its own."""
        problem = {"title": HTTPStatus(status).phrase, "status": status, "detail": str(error)}
        return Reply(problem, status, media_type="application/problem+json")

    async def serve(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        try:
            reply = await self._answer(Ask(request, window, access, self.settings, request.query()), path)
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            status = next((it for kind, it in _STATUS.items() if isinstance(error, kind)), 0) or status_of(error)
            task = [(b"sova-task-id", error.task_id.encode())] if error.task_id else []
            allowed = [(b"allow", self._methods(path).encode())] if status == 405 else []
            reply = self.refusal(error, status)._replace(headers=[*headers_of(error), *task, *allowed])
        if reply is not None and not request.status:
            document = b"" if reply.document is None else reply.document
            body = document if type(document) is bytes else json.encode(document)
            await request.respond(reply.status, body, reply.media_type.encode(), reply.headers)

    async def _answer(self, ask: Ask, path: str) -> Reply | None:
        request, site = ask.request, ask.window.site
        route, given = self._route(request.method, path)
        if route.kind == "keyed":
            ask.caller = await site.identify(request, ask.access)
            return await route.handle(ask, *given)
        if self.shows_peers_more and "authorization" in request.headers:
            caller = await site.identify(request, ask.access)
            ask.caller = caller if caller.standing is Standing.PEER else WORLD
        else:
            await site.hold_back_stranger()
        if request.method == "POST":
            await ask.read_body(MAX_QUERY_BYTES)
        with (turns := self._turns[route.kind]).opened():
            async with ask.turn:
                await ask.turn.enter_async_context(turns.working)
                return await route.handle(ask, *given)

    def _route(self, method: str, path: str) -> tuple[Route, list[str]]:
        for route in self.routes:
            if route.method == ("GET" if method == "HEAD" else method) and (match := route.match(path)):
                return route, [unquote(it or "") for it in match.groups()]
        if methods := self._methods(path):
            raise WrongMethod(f"this path takes {methods}")
        raise NotFound("this API has no such path")

    def _methods(self, path: str) -> str:
        return ", ".join(dict.fromkeys(it.method for it in self.routes if it.match(path)))


class Scan(NamedTuple):
    found: list[Listing]
    resume: str
    """The name to go on after. Empty if there are no more."""


async def scan(
    ask: Ask, count: int, wanted: Callable[[Listing], object] = bool, *, after: str = "", skip: int = 0, last: str = "~"
) -> Scan:
    """By name, up to `last`. It gives fewer than `count` early if few of those that it may look at are wanted."""
    found: list[Listing] = []
    scanned, size = 0, min(skip + count + 1, PAGE)
    while scanned < MAX_SCANNED:
        page = await ask.window.directory.listings.page(after, size, ask.caller)
        async for listing in paced(page):
            if listing.record.name > last:
                return Scan(found, "")
            if wanted(listing):
                if len(found) == count:
                    return Scan(found, after)
                if skip:
                    skip -= 1
                else:
                    found.append(listing)
            after = listing.record.name
        if len(page) < size:
            return Scan(found, "")
        scanned, size = scanned + size, PAGE
    if skip:
        raise InvalidParams(f"that is too far to jump to, past {MAX_SCANNED:,} entries; follow the `next` links")
    return Scan(found, after)


async def spelt(ask: Ask, written: str) -> list[Listing]:
    """Those that a name may stand for where it has `_` in place of `@`."""
    found = []
    for name in dict.fromkeys((written, "@".join(written.rsplit("_", 1)))):
        with suppress(NotFound):
            found.append(await ask.window.directory.listings.get(name, ask.caller))
    return found


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def added_at(record: AgentRecord) -> str:
    """A version 7 UUID starts with its time."""
    return timestamp(int(record.id.replace("-", "")[:12], 16) / 1000)


def moment(name: str, text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.upper())
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InvalidParams(f"{name}: expected a time such as 2026-01-31T12:00:00Z, with any + as %2B") from None
