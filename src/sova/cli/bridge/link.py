"""JSON-RPC messages, and carrying them to the node."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self

from yarl import URL

from sova.cli.bridge import stdio
from sova.cli.connect import Session
from sova.model import json
from sova.model.errors import (
    CallerFault,
    InvalidAgentResponse,
    InvalidRequest,
    MalformedJson,
    OutcomeUnknown,
    SovaError,
    TooLarge,
    Unreachable,
)
from sova.model.json import MAX_REQUEST_BYTES, Object
from sova.model.task import MAX_TASK_BYTES
from sova.net import sse
from sova.net.client import Client, Response, Route
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import object_in

HOST_USER = "mcp-host"
"""With the admin key, Sova is called on behalf of this user. That is another owner, so a model that has been misled
cannot reach the admin's tasks; and the key stays in this process, which asks for nothing but MCP."""
_MAX_ANSWER = 2 * MAX_TASK_BYTES
_HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
_CODES: dict[type[SovaError], int] = {
    MalformedJson: rpc.PARSE_ERROR,
    InvalidRequest: rpc.INVALID_REQUEST,
    TooLarge: rpc.INVALID_REQUEST,
}


@dataclass(slots=True)
class Message:
    raw: bytes
    body: Object
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    """Sova has begun to answer it."""

    @classmethod
    def read(cls, line: bytes) -> Self:
        """From the host."""
        if len(line) > MAX_REQUEST_BYTES:
            raise TooLarge(f"the message is longer than {MAX_REQUEST_BYTES >> 20} MiB")
        body = json.decode(line)
        if type(body) is not dict or not (type(body.get("method")) is str or body.keys() & {"result", "error"}):
            raise InvalidRequest("expected one JSON-RPC message on each line")
        message = cls(line.removeprefix(b"\xef\xbb\xbf"), body)
        if message.is_request and type(message.id) not in (str, int):
            raise InvalidRequest("a request's id is text or a whole number")
        return message

    @classmethod
    def of(cls, **fields: Any) -> Self:
        body = {"jsonrpc": "2.0", **fields}
        return cls(json.encode(body), body)

    @property
    def id(self) -> Any:
        return self.body.get("id")

    @property
    def method(self) -> str:
        return str(self.body.get("method") or "")

    @property
    def is_request(self) -> bool:
        return "id" in self.body and "method" in self.body

    @property
    def params(self) -> Object:
        return object_in(self.body, "params")

    @property
    def result(self) -> Object:
        return object_in(self.body, "result")


def failure(request_id: Any, error: SovaError) -> Object:
    written = rpc.RpcError(str(error), _CODES.get(type(error), rpc.INTERNAL_ERROR), {"reason": error.reason}).written()
    return rpc.response(request_id, {"error": written})


class Link:
    def __init__(self, session: Session, path: str, client: Client) -> None:
        self._session, self._path, self._client = session, path, client
        self._had_key = False

    async def send(self, method: str, headers: Mapping[str, str], body: bytes | None = None) -> Response:
        """Finds the node anew each time: it may have moved, or stopped and left its port to a stranger."""
        base, key, tls = self._session.locate()
        if self._had_key and not key:  # A node that is starting could take the host for a caller of the first try.
            raise Unreachable("Sova has stopped; start it with `sova serve`")
        self._had_key = bool(key)
        url, credentials = URL(base + self._path), {"Authorization": f"Bearer {key.strip()}"} if key else {}
        if key and not self._session.key:
            credentials["Sova-On-Behalf-Of"] = HOST_USER
        route = Route(lambda it: it.origin() == url.origin(), credentials, tls)
        try:
            with _staying():
                return await self._client.request(method, url, route, {**_HEADERS, **headers}, body)
        except Unreachable as error:
            problem = f"cannot reach Sova at {base}: {error}; start it with `sova serve`, or give --url"
            raise Unreachable(problem) from None

    async def answer(self, request: Message, response: Response) -> Message:
        """Whatever comes before it goes straight to the host."""
        request.arrived.set()
        with response, _staying():
            async for message in messages(response):
                if message.method:
                    stdio.write(message.raw)
                elif message.id == request.id and message.body.keys() & {"result", "error"}:
                    return message
                elif error := object_in(message.body, "error"):  # It was refused before its id was read.
                    if type(error.get("code")) is not int:
                        raise SovaError.named(str(error.get("reason")))(str(error.get("message")))
                    return Message.of(id=request.id, error=error)
            if _is_stream(response):
                raise OutcomeUnknown("the stream ended before the answer")
        raise SovaError(f"the answer, with HTTP status {response.status}, is not MCP; does --url lead to Sova?")


async def messages(response: Response) -> AsyncIterator[Message]:
    if not _is_stream(response):
        with suppress(CallerFault):
            yield _from_sova(await response.read(_MAX_ANSWER))
        return
    parser = sse.Parser(_MAX_ANSWER)
    while events := await response.events(parser):
        for data in events:
            yield _from_sova(data)


def _from_sova(data: bytes) -> Message:
    if type(body := json.decode(data)) is not dict:
        raise MalformedJson("Sova's answer is not a JSON object")
    return Message(data, body)


def _is_stream(response: Response) -> bool:
    return response.headers.get("Content-Type", "").startswith("text/event-stream")


@contextmanager
def _staying() -> Iterator[None]:
    try:
        yield
    except (OutcomeUnknown, InvalidAgentResponse) as error:
        raise OutcomeUnknown(f"lost Sova: {error}; the request may have been carried out") from None
