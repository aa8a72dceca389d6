"""A way to a server, on which every request has the stateless form."""

import time
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import aclosing, suppress
from typing import TypeAlias

from sova.model import errors, json
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES
from sova.protocols.mcp.wire import rpc
from sova.protocols.mcp.wire.rpc import Client, RpcError, Server, object_in
from sova.protocols.mcp.wire.tool import STAND_IN
from sova.protocols.upstream import read_object

Frames: TypeAlias = AsyncGenerator[list[Object], None]
"""Batches of notifications. The last ends with the response."""

MAX_MESSAGE_BYTES = MAX_TASK_BYTES
MARK = b'"jsonrpc"'
"""What every message has, and noise seldom."""


class SessionGone(errors.Unreachable):
    """The request was not taken, and would be in a new session."""


class Link(ABC):
    server: Server
    """Once it has been greeted."""

    def __init__(self) -> None:
        self.ended = False
        self.busy = 0
        """Requests that wait for the server."""
        self.used_at = time.monotonic()

    @abstractmethod
    def request(self, method: str, params: Object, client: Client, hold: str = "") -> Frames:
        """Closing it cancels the request. `hold` names it, should it have to be kept open while its caller is asked."""

    async def result(self, method: str, params: Object, client: Client = STAND_IN) -> Object:
        """Raises RpcError."""
        async with aclosing(self.request(method, params, client)) as batches:
            async for frames in batches:
                last = frames[-1]
        return result_of(last)

    async def discover(self) -> bool:
        """Whether the server is of the stateless era. The others may answer with anything at all."""
        try:
            found = await self.result("server/discover", {})
        except (RpcError, errors.NothingThere, errors.CallerFault, errors.AgentFault):
            return False
        if type(versions := found.get("supportedVersions")) is not list or rpc.STATELESS not in versions:
            return False
        self.server = read_server(found, rpc.STATELESS, object_in(found, "_meta", rpc.SERVER_INFO))
        return True

    @property
    def attached(self) -> bool:
        """A caller is listening, or has been asked a question."""
        return False

    async def tell(self, message: Object) -> None:  # noqa: B027
        """Sends a notification or a response, if the server takes any."""

    def release(self, hold: str) -> None:  # noqa: B027
        """Cancels the request of that name."""

    def sweep(self, *, now: float) -> None: ...  # noqa: B027

    async def close(self) -> None:
        self.ended = True


def read_server(greeting: Object, agreed: str, info: Object) -> Server:
    return Server(agreed, object_in(greeting, "capabilities"), info, str(greeting.get("instructions") or ""))


def read_messages(data: bytes) -> list[Object]:
    """One, or a batch as 2025-03-26 allows."""
    if data.startswith(b"["):
        with suppress(errors.CallerFault):
            return [it for it in json.decode(data) if type(it) is dict]
    return [read_object(data)]


def messages_among(texts: Iterable[bytes]) -> Iterator[Object]:
    """Many servers say other things too. But a call would wait in vain for a response that cannot be read."""
    for text in texts:
        if MARK in text:
            try:
                yield from (it for it in read_messages(text) if "jsonrpc" in it)
            except errors.InvalidAgentResponse:
                if text.startswith(b"{"):
                    raise


def result_of(response: Object) -> Object:
    if type(result := response.get("result")) is dict:
        return result
    if type(response.get("error")) is dict:
        raise RpcError.read(response["error"])
    raise errors.InvalidAgentResponse("the server's answer is not a JSON-RPC response")


def addressed(params: Object, request_id: int, client: Client | None) -> Object:
    """With a progress token that no other request has and, for a stateless server, what it must know of `client`."""
    meta = {key: it for key, it in object_in(params, "_meta").items() if key not in rpc.ENVELOPE}
    if "progressToken" in meta:
        meta["progressToken"] = request_id
    if client is None:
        return rpc.without(params, "_meta", "inputResponses") | ({"_meta": meta} if meta else {})
    meta[rpc.VERSION], meta[rpc.CAPABILITIES] = rpc.STATELESS, client.capabilities
    meta[rpc.CLIENT_INFO] = client.info or rpc.own_info()
    if client.level:
        meta[rpc.LOG_LEVEL] = client.level
    return params | {"_meta": meta}
