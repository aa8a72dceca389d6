"""Streamable HTTP, in each era."""

import asyncio
import itertools
import re
from contextlib import suppress

from yarl import URL

from sova.background import Background
from sova.model import errors, json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.model.trace import trace_of
from sova.net import sse
from sova.net.client import Response
from sova.protocols.mcp.outbound.inbox import Call
from sova.protocols.mcp.outbound.link import MAX_MESSAGE_BYTES, Frames, Link, SessionGone, addressed, read_messages
from sova.protocols.mcp.outbound.session import Session
from sova.protocols.mcp.wire import headers, rpc
from sova.protocols.mcp.wire.rpc import Client, RpcError, object_in
from sova.protocols.upstream import Upstream, is_stream, read_object, refusal

STREAM_PATIENCE = 0.5
"""Seconds for a session's own stream to open. Some servers send no head until they have an event."""
TELL_PATIENCE, FAREWELL = 30.0, 1.0
MIN_PAUSE, MAX_PAUSE = 0.1, 5.0
"""Seconds before a stream that the server has closed is opened again, unless its `retry` says otherwise."""

POST = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
ACCEPT_STREAM = {"Accept": "text/event-stream"}
_MORE_SCOPE = re.compile(r'(?=.*insufficient_scope).*\bscope="([\w .:/-]{1,500})"', re.ASCII)
_CUT_OFF = "the server's answer ended before its result"


class StatelessLink(Link):
    """It holds nothing, so all callers can share it."""

    def __init__(self, upstream: Upstream, url: URL) -> None:
        super().__init__()
        self._upstream, self._url = upstream, url
        self._numbers = itertools.count(1)

    async def request(self, method: str, params: Object, client: Client, hold: str = "") -> Frames:
        number = next(self._numbers)
        sent = POST | headers.mirrored(method, params) | _trace(params)
        if client.headers:
            sent |= headers.passed_on(client.headers)
        body = json.encode(rpc.request(number, method, addressed(params, number, client)))
        with await self._upstream.request("POST", self._url, sent, body) as response:
            if response.status != 200 or not is_stream(response):
                frames = [await _whole_answer(response)]
            else:
                parser = sse.Parser(MAX_MESSAGE_BYTES)
                while True:
                    if (events := await response.events(parser)) is None:
                        raise errors.OutcomeUnknown(_CUT_OFF)
                    frames = _until_response(events)
                    if frames and "method" not in frames[-1]:
                        break
                    if frames:
                        yield frames
        yield frames


class HttpSession(Session):
    def __init__(self, upstream: Upstream, url: URL, background: Background) -> None:
        super().__init__(background)
        self._upstream, self._url = upstream, url
        self._named: dict[str, str] = {}
        """The headers that say which session, and which version."""
        self._stream: asyncio.Task[None] | None = None

    def _send(self, message: Object, call: Call) -> None:
        call.reader = self._background.spawn(self._carry(message, call))

    async def _carry(self, message: Object, call: Call) -> None:
        parser = sse.Parser(MAX_MESSAGE_BYTES)
        try:
            with await self._exchange("POST", POST | _trace(message["params"]), json.encode(message)) as response:
                if call.method == "initialize" and (name := response.headers.get("Mcp-Session-Id")):
                    self._named["Mcp-Session-Id"] = name
                if response.status != 200 or not is_stream(response):
                    self._receive(await _whole_answer(response), call)
                else:
                    await self._read(response, parser, call)
            await self._resume(call, parser)
        except SovaError as error:
            call.fail(error)

    async def _resume(self, call: Call, parser: sse.Parser) -> None:
        """A server that numbers its events may close a response early, and go on in another."""
        pause, last_id, asked = MIN_PAUSE, parser.last_id, parser.retry
        while not call.answered:
            if not last_id:
                raise errors.OutcomeUnknown(_CUT_OFF)
            await asyncio.sleep(max(asked, MIN_PAUSE) if asked else pause)
            parser, pause = sse.Parser(MAX_MESSAGE_BYTES), min(2 * pause, MAX_PAUSE)
            try:
                with await self._get(last_id) as response:
                    if response.status != 200 or not is_stream(response):
                        raise errors.OutcomeUnknown(_CUT_OFF)
                    await self._read(response, parser, call)
            except errors.Unavailable:
                raise errors.OutcomeUnknown(_CUT_OFF) from None
            last_id, asked = parser.last_id or last_id, parser.retry or asked

    async def _read(self, response: Response, parser: sse.Parser, call: Call | None) -> None:
        with suppress(errors.OutcomeUnknown):  # A stream that breaks is taken up again like one that ends.
            while not (call and call.answered) and (events := await response.events(parser)):
                for message in itertools.chain.from_iterable(map(read_messages, events)):
                    self._receive(message, call)

    async def open_stream(self) -> None:
        """The one for whatever the server sends outside any response."""
        opened = asyncio.Event()
        self._stream = self._background.spawn(self._keep_stream(opened))
        with suppress(TimeoutError):
            await asyncio.wait_for(opened.wait(), STREAM_PATIENCE)

    async def _keep_stream(self, opened: asyncio.Event) -> None:
        pause, last_id, asked = MIN_PAUSE, b"", 0.0
        while not self.ended:
            parser = sse.Parser(MAX_MESSAGE_BYTES)
            with suppress(SovaError), await self._get(last_id) as response:
                opened.set()
                if response.status == 200 and is_stream(response):
                    await self._read(response, parser, None)
                elif response.status < 500 and response.status not in (409, 429):
                    return
            last_id, pause = parser.last_id or last_id, MIN_PAUSE if parser.last_id else min(2 * pause, MAX_PAUSE)
            asked = parser.retry or asked
            await asyncio.sleep(max(asked, pause))

    async def _get(self, last_id: bytes) -> Response:
        after = last_id.decode("ascii", "ignore")
        resuming = {"Last-Event-ID": after} if after and after.isprintable() else {}
        return await self._upstream.request("GET", self._url, ACCEPT_STREAM | self._named | resuming)

    async def _exchange(self, method: str, sent: dict[str, str], body: bytes) -> Response:
        """The specification has 404 for a session that is unknown, and many servers 400."""
        response = await self._upstream.request(method, self._url, self._named | sent, body)
        if response.status in (400, 404) and "Mcp-Session-Id" in self._named and not await self._is_known(response):
            with response:
                self.ended = True  # Its other calls have connections of their own, and end as those do.
                for listener in self._listeners:
                    listener.fail(errors.OutcomeUnknown("the server has ended its session"))
                raise SessionGone("the server has ended its session")
        return response

    async def _is_known(self, refused: Response) -> bool:
        if refused.status == 404:
            return False
        ping = json.encode(rpc.request(next(self._numbers), "ping", {}))
        with (
            suppress(SovaError),
            await self._upstream.request("POST", self._url, self._named | POST, ping) as response,
        ):
            return response.status == 200
        return False

    async def tell(self, message: Object) -> None:
        self._named["MCP-Protocol-Version"] = self.server.version
        try:
            async with asyncio.timeout(TELL_PATIENCE):
                with await self._exchange("POST", POST, json.encode(message)) as response:
                    if response.status >= 300:
                        raise await refusal_of(response)
        except TimeoutError:
            raise errors.OutcomeUnknown("the server does not answer") from None

    async def close(self) -> None:
        known = not self.ended and "Mcp-Session-Id" in self._named
        await super().close()
        if self._stream is not None:
            self._stream.cancel()
        if known:
            with suppress(SovaError, TimeoutError):
                async with asyncio.timeout(FAREWELL):
                    with await self._upstream.request("DELETE", self._url, self._named):
                        pass


def _trace(params: Object) -> dict[str, str]:
    return trace_of(object_in(params, "_meta")) or {}


def _until_response(events: list[bytes]) -> list[Object]:
    frames: list[Object] = []
    for message in map(read_object, events):
        if "method" not in message:
            return [*frames, message]
        if "id" not in message and type(message["method"]) is str:
            frames.append(message)
    return frames


async def _whole_answer(response: Response) -> Object:
    if response.status == 200:
        return rpc.without(read_object(await response.read(MAX_MESSAGE_BYTES)), "method")
    error = await refusal_of(response)
    if isinstance(error, RpcError):
        return {"error": error.written()}
    raise error


async def refusal_of(response: Response) -> SovaError:
    if response.status == 401 and "bearer" in response.headers.get("WWW-Authenticate", "").lower():
        return errors.Unreachable(
            "it answered with HTTP status 401; sign in with `sova login NAME`, or check its `auth` setting"
        )
    if response.status == 403 and (scope := _MORE_SCOPE.match(response.headers.get("WWW-Authenticate", ""))):
        # The server is up, and other tools may need no more.
        return errors.Unsupported(f"this needs the scope {scope[1]!r} too; add it to `sova login NAME --scope`")
    error = await refusal(response, _read_error)
    # Many sites that are no MCP server forbid any POST, and detection must get past them.
    return errors.NothingThere(str(error)) if response.status == 403 else error


def _read_error(body: Object, _: int) -> RpcError | None:
    return RpcError.read(body["error"]) if body.get("jsonrpc") and type(body.get("error")) is dict else None
