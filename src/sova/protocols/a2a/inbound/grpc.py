"""A2A over gRPC, 1.0 and 0.3 on one port."""

import math
from functools import partial
from typing import Any, NoReturn, TypeAlias
from urllib.parse import unquote

import grpc
from google.rpc import error_details_pb2, status_pb2

from sova.model.call import Caller
from sova.model.errors import ConfigError, InvalidParams, SovaError, Unavailable
from sova.model.json import MAX_REQUEST_BYTES
from sova.net.address import Address
from sova.protocols.a2a.inbound.service import Ask, Service
from sova.protocols.a2a.wire import dialect_of, protobuf
from sova.protocols.a2a.wire.errors import codes_of, error_info
from sova.protocols.a2a.wire.operation import STREAMING
from sova.protocols.a2a.wire.protobuf import Method
from sova.protocols.site import Site, explained
from sova.telemetry import Access

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    ("grpc.so_reuseport", 0),  # Otherwise a second server on the port would silently share its calls.
)
_LONGEST_DRAIN = 24 * 3600


class GrpcServer(grpc.GenericRpcHandler):
    def __init__(self, site: Site) -> None:
        self._site = site
        self._service = Service(site)
        self._server = grpc.aio.server(handlers=[self], options=_OPTIONS)
        self._port = 0
        self._handlers: dict[str, grpc.RpcMethodHandler[Any, Any]] = {}
        for methods in protobuf.METHODS.values():
            for method in methods.values():
                if method.operation in STREAMING:
                    self._handlers[method.path] = grpc.unary_stream_rpc_method_handler(partial(self._call, method))
                else:
                    self._handlers[method.path] = grpc.unary_unary_rpc_method_handler(partial(self._call, method))

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(handler_call_details.method)

    async def start(self, address: Address) -> Address:
        tls = self._site.tls
        try:
            if tls is None:
                self._port = self._server.add_insecure_port(str(address))
            else:
                client_ca = tls.client_ca.content if tls.client_ca else None
                pair = (tls.key.content, tls.cert.content)
                credentials = grpc.ssl_server_credentials([pair], client_ca, client_ca is not None)
                self._port = self._server.add_secure_port(str(address), credentials)
        except RuntimeError:
            raise ConfigError(
                f"cannot listen for gRPC on {address}; free the port, or set `grpc` to another address or to false"
            ) from None
        await self._server.start()
        return Address(address.host, self._port)

    async def stop(self, *, wait: bool) -> None:
        await self._server.stop(_LONGEST_DRAIN if wait else None)

    async def _call(self, method: Method, request: bytes, context: Context) -> bytes | None:
        client = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        access = Access.start("a2a/grpc", client)
        try:
            ask = await self._read(method, request, context, access)
            result = await self._service.perform(ask)
            if ask.activated:
                header = method.dialect.extensions_header.lower()
                await context.send_initial_metadata([(header, ", ".join(ask.activated))])
            if method.operation not in STREAMING:
                return protobuf.encode(result, method.response)
            async for batch in result:
                for _, item in batch:
                    await context.write(protobuf.encode(item, method.response))
            return None
        except Exception as failure:  # noqa: BLE001 - the request ends here
            if context.done():
                return None  # The client has gone, and a write to it failed.
            await _abort(context, explained(failure, access))
        finally:
            self._site.telemetry.finish(access)

    async def _read(self, method: Method, request: bytes, context: Context, access: Access) -> Ask:
        headers: dict[str, str] = {}
        for name, value in context.invocation_metadata() or ():
            if isinstance(value, str):
                headers[name] = f"{headers[name]},{value}" if name in headers else value
        caller = self._site.gate.identify(headers, client=access.client, port=self._port)
        await self._site.let_in(caller, access)
        if version := headers.get("a2a-version"):
            dialect_of(version)
        params = protobuf.decode(request, method.request)
        agent = params.get("tenant") or headers.get("sova-agent") or self._only_agent(caller)
        access.agent = agent[:100]
        return Ask(method.operation, method.dialect, params, caller, agent, headers, access, over_grpc=True)

    def _only_agent(self, caller: Caller) -> str:
        if (agent := self._site.exchange.only_agent(caller)) is None:
            raise InvalidParams("name the agent in `tenant` or, in A2A 0.3, in the metadata `sova-agent`")
        return agent.name


async def _abort(context: Context, error: SovaError) -> NoReturn:
    code = grpc.StatusCode[codes_of(error).grpc]
    status = status_pb2.Status(code=code.value[0], message=str(error))
    status.details.add().Pack(error_details_pb2.ErrorInfo(**error_info(error)))
    if isinstance(error, Unavailable):
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(math.ceil(max(1, error.retry_after) * 1000))
        status.details.add().Pack(retry)
    await context.abort(code, str(error), (("grpc-status-details-bin", status.SerializeToString()),))
