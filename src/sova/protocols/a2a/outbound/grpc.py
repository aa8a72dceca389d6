"""gRPC toward an agent."""

import asyncio
from collections.abc import Mapping
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from yarl import URL

from sova.background import Background
from sova.model import errors
from sova.model.errors import SovaError, Unreachable
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES, Note
from sova.net import lane
from sova.net.address import Address
from sova.net.client import Client, Route
from sova.net.tls import ClientTls
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.outbound.credentials import credentials
from sova.protocols.a2a.outbound.http import Results
from sova.protocols.a2a.wire import V10, protobuf
from sova.protocols.a2a.wire.errors import read_old_grpc, read_reason
from sova.protocols.a2a.wire.operation import STREAMING, Operation, split_extensions
from sova.protocols.a2a.wire.shape import Malformed

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_TASK_BYTES),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise channels to one server share a connection.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
)
_BY_CODE: dict[grpc.StatusCode, type[SovaError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidParams,
    grpc.StatusCode.NOT_FOUND: errors.TaskNotFound,
    grpc.StatusCode.FAILED_PRECONDITION: errors.Unsupported,
    grpc.StatusCode.UNIMPLEMENTED: errors.UnknownMethod,
    grpc.StatusCode.INTERNAL: errors.AgentError,
    grpc.StatusCode.UNKNOWN: errors.AgentError,
    grpc.StatusCode.RESOURCE_EXHAUSTED: errors.AgentError,
}


class Channels:
    """One connection for each server and slice, shared by all its calls."""

    def __init__(self, client: Client) -> None:
        self.readers = Background()
        """Of WebSockets, which outlast a call as channels do."""
        self._client = client
        self._open: dict[tuple[URL, str, ClientTls | None, lane.Key], grpc.aio.Channel] = {}

    async def connected(self, url: URL, route: Route) -> grpc.aio.Channel:
        """A call fails in the same way whether or not it was sent, so none is made before there is a connection."""
        host, port, trusted = url.raw_host or "", url.port or 0, route.trusts(url)
        target = str(Address(host if trusted else await self._client.vetted_address(host, port), port))
        key = (url.origin(), target, route.tls if trusted else None, lane.key())
        channel = self._open.get(key) or self._open.setdefault(key, _channel(*key))
        try:
            async with asyncio.timeout(route.connect_timeout):
                while (state := channel.get_state(try_to_connect=True)) is not grpc.ChannelConnectivity.READY:
                    if state is grpc.ChannelConnectivity.TRANSIENT_FAILURE:
                        raise Unreachable("no gRPC connection could be made")
                    await channel.wait_for_state_change(state)
        except TimeoutError:
            raise Unreachable("no gRPC connection could be made") from None
        return channel

    async def close(self) -> None:
        await self.readers.close()
        for channel in self._open.values():
            await channel.close()


def _channel(origin: URL, target: str, tls: ClientTls | None, way: lane.Key) -> grpc.aio.Channel:
    marks = [("grpc.dscp", way[1].dscp)] if way[1] else []
    options = (*_OPTIONS, *marks, ("grpc.default_authority", str(Address(origin.raw_host or "", origin.port or 0))))
    if origin.scheme == "http":
        return grpc.aio.insecure_channel(f"dns:///{target}", options)
    files = (tls.ca, tls.key, tls.cert) if tls else ()
    credentials = grpc.ssl_channel_credentials(*(file.content if file else None for file in files))
    return grpc.aio.secure_channel(f"dns:///{target}", credentials, options)


class GrpcBinding:
    def __init__(self, candidate: Candidate, channels: Channels, route: Route) -> None:
        self._candidate, self._channels, self._route = candidate, channels, route

    async def call(self, operation: Operation, params: Object, task_id: str, headers: Mapping[str, str]) -> Results:
        url, _, dialect, tenant, _ = self._candidate
        method = protobuf.METHODS[dialect][operation]
        request = protobuf.encode({**params, "tenant": tenant} if dialect is V10 else params, method.request)
        sent = {"A2A-Version": dialect.version, **headers}
        if self._route.trusts(url):
            sent |= await credentials(self._route)
        channel = await self._channels.connected(url, self._route)
        start: Any = channel.unary_stream if operation in STREAMING else channel.unary_unary
        call = start(method.path)(request, metadata=[(name.lower(), value) for name, value in sent.items()])
        try:
            data = await (call.read() if operation in STREAMING else call)
            activated = (await call.initial_metadata()).get(dialect.extensions_header.lower())
            first: list[Any] = [Note(extensions=split_extensions(activated))] if activated else []
            while isinstance(data, bytes):
                yield [*first, protobuf.decode(data, method.response)]
                first, data = [], await call.read() if operation in STREAMING else None
        except grpc.aio.AioRpcError as error:
            status: Any = error.trailing_metadata().get("grpc-status-details-bin")
            raise read_status(error.code(), error.details() or "", status or b"") from None
        except Malformed as error:
            raise errors.InvalidAgentResponse(f"the agent's answer cannot be read: {error}") from None
        finally:
            call.cancel()


def read_status(code: grpc.StatusCode, details: str, status: bytes) -> SovaError:
    """`status` is a google.rpc.Status, or empty."""
    details = details[:1000]
    if code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED):
        return Unreachable(f"it answered with gRPC status {code.name}; check its `auth` setting")
    if code not in _BY_CODE:
        return errors.OutcomeUnknown(f"the call ended with gRPC status {code.name}")
    if reason := _reason(status):
        return read_reason(reason, details)
    return read_old_grpc(details) or _BY_CODE[code](details)


def _reason(status: bytes) -> str:
    info = error_details_pb2.ErrorInfo()
    try:
        return next((str(info.reason) for it in status_pb2.Status.FromString(status).details if it.Unpack(info)), "")
    except DecodeError:
        return ""
