"""Forms over HTTP, with long polls or server-sent events, and the HTTP profile's asynchronous actions."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from dataclasses import replace

from yarl import URL

from sova import formats
from sova.model import errors
from sova.model.errors import AgentFault, InvalidAgentResponse, NothingThere, SovaError, Unreachable
from sova.model.json import MAX_REQUEST_BYTES
from sova.net import sse
from sova.net.address import HttpUrl
from sova.net.client import Response
from sova.protocols.upstream import MAX_ERROR_BYTES, is_stream, read_http_status, read_object
from sova.protocols.wot.outbound.transport import Cursor, Home, Order, Reply, Transport
from sova.protocols.wot.wire.content import JSON, Content

STATUSES = ("pending", "running", "completed", "failed")
QUIET = 300.0
"""Seconds of silence after which a subscription is made anew, since its connection may have died unnoticed."""
SHORTEST_POLL, SHORTEST_IDLE_POLL = 0.01, 1.0
"""Seconds, for a Thing that answers a long poll at once."""

_NOBODY_BEHIND = (502, 503, 504)


class Http(Transport):
    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._client = home.reach.client
        self._fetched: tuple[URL, str, bytes] | None = None

    async def fetch(self, url: URL) -> bytes:
        at, tag, data = self._fetched or (None, "", b"")
        headers = {"Accept": f"application/td+json, {JSON};q=0.9, */*;q=0.8"}
        headers |= {"If-None-Match": tag} if tag and at == url else {}
        with await self._client.request("GET", url, self.home.route, headers) as response:
            if response.status == 304 and at == url:
                return data
            if response.status in (401, 403, 429, *_NOBODY_BEHIND):
                raise Unreachable(str(read_http_status(response.status)))
            if response.status != 200 or is_stream(response):
                raise NothingThere(f"it answered with HTTP status {response.status}")
            data = await response.read(formats.MAX_BYTES)
        tag = response.headers.get("ETag", "")
        self._fetched = url, tag if tag.isascii() and tag.isprintable() else "", data
        return data

    async def ping(self, url: URL) -> None:
        route = replace(self.home.route, credentials={})
        with suppress(AgentFault), await self._client.request("OPTIONS", url, route, {}, redirects=0) as response:
            if response.status in _NOBODY_BEHIND:
                raise Unreachable(str(read_http_status(response.status)))

    async def perform(self, order: Order) -> AsyncGenerator[Reply, None]:
        form, content = order.form, order.content
        headers = {"Accept": form.response_type, **form.headers, **(order.trace or {})}
        if content.body:
            headers["Content-Type"] = content.media_type
        with await self._request(form.method, order.url, headers, content.body) as response:
            content = await self._content(response, form.response_type)
        status_at = _status_at(order.url, response, content) if order.may_defer and response.status == 201 else None
        yield Reply(content, True, status_at)

    async def status(self, url: URL) -> Content:
        with await self._request("GET", url, {"Accept": JSON}) as response:
            if response.status in (404, 410):
                raise errors.TaskNotFound("the thing has forgotten the action")
            return await self._content(response, JSON)

    async def cancel(self, url: URL) -> None:
        with await self._request("DELETE", url, {}) as response:
            if response.status in (400, 404, 405, 409, 410, 501):
                raise errors.NotCancelable(f"the thing will not cancel the action: HTTP status {response.status}")
            await self._content(response, JSON)

    def follow(self, order: Order) -> AsyncGenerator[Content | None, None]:
        return self._stream(order) if order.form.subprotocol == "sse" else self._polls(order)

    async def _stream(self, order: Order) -> AsyncGenerator[Content | None, None]:
        form, cursor = order.form, order.cursor or Cursor()
        media_type = JSON if form.response_type == "text/event-stream" else form.response_type
        while True:
            last_id = cursor.last_id
            resuming = {"Last-Event-ID": last_id} if last_id and last_id.isascii() and last_id.isprintable() else {}
            headers = {**form.headers, "Accept": "text/event-stream", **resuming}
            with await self._request(form.method, order.url, headers) as response:
                await self._require_success(response)
                if not is_stream(response):
                    raise InvalidAgentResponse("the thing's answer is not a stream of events")
                yield None
                parser = sse.Parser(MAX_REQUEST_BYTES)
                while chunk := await _unless_quiet(response):
                    for data in parser.feed(chunk):
                        yield Content(data, media_type)
                    cursor.last_id = parser.last_id.decode("latin-1") or last_id
            if chunk is not None:
                return

    async def _polls(self, order: Order) -> AsyncGenerator[Content | None, None]:
        yield None
        while True:
            if (content := await self._poll(order)) is not None:
                yield content

    async def _poll(self, order: Order) -> Content | None:
        form, began, content = order.form, time.monotonic(), None
        with suppress(TimeoutError):
            async with asyncio.timeout(QUIET):
                with await self._request(form.method, order.url, {"Accept": form.response_type, **form.headers}) as it:
                    if it.status not in (204, 304, 408, 504):
                        content = await self._content(it, form.response_type)
        await asyncio.sleep(began + (SHORTEST_POLL if content else SHORTEST_IDLE_POLL) - time.monotonic())
        return content

    async def _request(self, method: str, url: URL, headers: Mapping[str, str], body: bytes = b"") -> Response:
        if body and method == "GET":
            raise errors.InvalidParams("the thing takes this with GET, so it can have no input but URI variables")
        return await self._client.request(method, url, self.home.route, headers, body)

    async def _content(self, response: Response, expected: str) -> Content:
        await self._require_success(response)
        return Content(await response.read(MAX_REQUEST_BYTES), response.headers.get("Content-Type") or expected)

    async def _require_success(self, response: Response) -> None:
        """A 404 may be about a URI variable, so it says nothing of whether the Thing is there."""
        status, said = response.status, b""
        if status < 300:
            return
        is_own = response.headers.get("Content-Type", "").startswith("application/problem+json")
        if status in (401, 407, 413, 429) or (status in _NOBODY_BEHIND and not is_own):
            raise read_http_status(status)
        with suppress(SovaError):
            said = await response.read(MAX_ERROR_BYTES)
        problem = f"the thing answered with HTTP status {status}" + (f": {self.home.words(said)}" if said else "")
        raise (errors.InvalidRequest if 400 <= status < 500 else errors.AgentError)(problem)


async def _unless_quiet(response: Response) -> bytes | None:
    with suppress(TimeoutError):
        async with asyncio.timeout(QUIET):
            return await response.chunk()
    return None


def _status_at(url: URL, response: Response, content: Content) -> URL | None:
    """None for an action that has simply created something."""
    try:
        status = read_object(content.body)
    except InvalidAgentResponse:
        return None
    if status.get("status") not in STATUSES:
        return None
    try:
        return URL(HttpUrl.parse(url.join(URL(response.headers.get("Location") or status["href"]))))
    except (KeyError, TypeError, ValueError):
        raise InvalidAgentResponse("the thing started the action, and did not say where its status is") from None
