"""The HTTP+SSE transport of 2024. One stream brings all that the server says, and first names where to post."""

import asyncio
import re
from contextlib import suppress

from yarl import URL

from sova.background import Background
from sova.model import errors, json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net import sse
from sova.net.client import Response
from sova.protocols.mcp.outbound.http import ACCEPT_STREAM, POST, TELL_PATIENCE, refusal_of
from sova.protocols.mcp.outbound.inbox import Call
from sova.protocols.mcp.outbound.link import MAX_MESSAGE_BYTES, SessionGone, messages_among
from sova.protocols.mcp.outbound.session import Session
from sova.protocols.upstream import Upstream, is_stream, origin_of

ENDPOINT_PATIENCE = 3.0
"""Seconds from the head of the stream to its first event. Any other kind of stream may stay silent."""
MAX_OPENING_BYTES = 64 * 1024

_ENDPOINT_EVENT = re.compile(rb"(?:\A|[\r\n])event: ?endpoint[\r\n]")


class SseSession(Session):
    def __init__(self, upstream: Upstream, url: URL, background: Background) -> None:
        super().__init__(background)
        self._upstream, self._url = upstream, url
        self._stream: asyncio.Task[None] | None = None
        self._endpoint = asyncio.Future[URL | SovaError]()

    async def start(self) -> None:
        """Raises NothingThere if the server has no such transport."""
        self._stream = self._background.spawn(self._read())
        if isinstance(endpoint := await asyncio.shield(self._endpoint), SovaError):
            raise endpoint
        self._url = endpoint

    async def _read(self) -> None:
        """The session lasts as long as this stream."""
        parser = sse.Parser(MAX_MESSAGE_BYTES)
        failure: SovaError = errors.OutcomeUnknown("the server has ended its session")
        try:
            with await self._upstream.request("GET", self._url, ACCEPT_STREAM) as response:
                first, *events = await _opening(response, parser)
                self._endpoint.set_result(self._beside(first))
                while True:
                    for message in messages_among(events):
                        self._receive(message)
                    if not (events := await response.events(parser) or []):
                        break
        except SovaError as error:
            failure = error
        finally:
            self._end(failure)
            if not self._endpoint.done():
                self._endpoint.set_result(failure)

    def _beside(self, endpoint: bytes) -> URL:
        """Calls must not go to a party that the operator has not named."""
        with suppress(ValueError):
            if origin_of(url := self._url.join(URL(endpoint.decode().strip()))) == origin_of(self._url):
                return url
        raise errors.Unreachable("it asks for messages at another origin than its own")

    def _send(self, message: Object, call: Call) -> None:
        call.reader = self._background.spawn(self._carry(message, call))

    async def _carry(self, message: Object, call: Call) -> None:
        try:
            await self._deliver(message)
        except SovaError as error:
            call.fail(error)

    async def tell(self, message: Object) -> None:
        try:
            await asyncio.wait_for(self._deliver(message), TELL_PATIENCE)
        except TimeoutError:
            raise errors.OutcomeUnknown("the server does not answer") from None

    async def _deliver(self, message: Object) -> None:
        with await self._upstream.request("POST", self._url, POST, json.encode(message)) as response:
            if response.status == 404:
                self.ended = True
                raise SessionGone("the server has ended its session")
            if response.status >= 300:
                raise await refusal_of(response)

    async def close(self) -> None:
        await super().close()
        if self._stream is not None:
            self._stream.cancel()


async def _opening(response: Response, parser: sse.Parser) -> list[bytes]:
    """The first events, which begin with the endpoint."""
    if response.status == 401:
        raise await refusal_of(response)
    if response.status == 200 and is_stream(response):
        head = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(ENDPOINT_PATIENCE):
                while len(head) < MAX_OPENING_BYTES and (chunk := await response.chunk()):
                    head += chunk
                    if events := parser.feed(chunk):
                        if _ENDPOINT_EVENT.search(head):
                            return events
                        break
    raise errors.NothingThere("it opens no stream that names an endpoint")
