"""A2A over gRPC, 1.0 and 0.3 on one port."""

import math
import ssl
from collections.abc import Sequence
from functools import partial
from typing import Any, NoReturn, TypeAlias
from urllib.parse import unquote

import grpc
from google.rpc import error_details_pb2, status_pb2

from sova.model.call import Caller
from sova.model.errors import ConfigError, InvalidParams, SovaError, Unavailable
from sova.model.json import MAX_REQUEST_BYTES
from sova.net.address import Address
from sova.net.tls import ServerTls
from sova.protocols.a2a.inbound.service import Ask, Service
from sova.protocols.a2a.wire import dialect_of, protobuf
from sova.protocols.a2a.wire.errors import codes_of, error_info
from sova.protocols.a2a.wire.operation import STREAMING
from sova.protocols.a2a.wire.protobuf import Method
from sova.protocols.site import Site, explained
from sova.security.identity.shown import Shown
from sova.telemetry import Access

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

_LONGEST_DRAIN = 24 * 3600


class _GrpcShown(Shown):
    """To a proof or a signature, a call is a POST of the serialized message to the method's path."""

    def __init__(self, site: Site, method: Method, request: bytes, context: Context, client: str) -> None:
        headers: dict[str, str] = {}
        for name, value in context.invocation_metadata() or ():
            if isinstance(value, str):
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
        self.headers, self.client, self.port = headers, client, site.grpc.port if site.grpc else 0
        self._site, self._path, self._request, self._context = site, method.path, request, context

    def url(self) -> str:
        site = self._site
        scheme = site.public_url.partition(":")[0] if site.public_url and site.public_grpc else site.scheme
        return f"{scheme}://{site.public_grpc or site.grpc}{self._path}"

    async def body(self) -> bytes:
        return self._request

    def certificate(self) -> bytes | None:
        own = self._context.auth_context().get("x509_pem_cert", ())
        return next((ssl.PEM_cert_to_DER_cert(it.decode()) for it in own), None)

    def chain(self) -> Sequence[bytes]:
        return list(self._context.auth_context().get("x509_pem_cert_chain", ()))


def _credentials(tls: ServerTls) -> grpc.ServerCredentials:
    """gRPC asks for the files at each handshake. It can demand a client's certificate, but not merely ask for one."""
    given = tls

    def configuration(it: ServerTls) -> grpc.ServerCertificateConfiguration:
        authorities = b"\n".join(file.content for file in it.authorities)
        return grpc.ssl_server_certificate_configuration([(it.key.content, it.cert.content)], authorities or None)

    def renewed() -> Any:
        nonlocal given
        earlier, given = given, tls.renewals.current()
        return None if given is earlier else configuration(given)

    return grpc.dynamic_ssl_server_credentials(configuration(tls), renewed, bool(tls.authorities))


class GrpcServer(grpc.GenericRpcHandler):
    def __init__(self, site: Site) -> None:
        self._site = site
        self._service = Service(site)
        options = (
            ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
            ("grpc.so_reuseport", int(site.is_worker)),  # It lets a second server on the port silently share the calls.
        )
        self._server = grpc.aio.server(handlers=[self], options=options)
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
                port = self._server.add_insecure_port(str(address))
            else:
                port = self._server.add_secure_port(str(address), _credentials(tls))
        except RuntimeError:
            raise ConfigError(
                f"cannot listen for gRPC on {address}; free the port, or set `grpc` to another address or to false"
            ) from None
        await self._server.start()
        return Address(address.host, port)

    async def stop(self, *, wait: bool) -> None:
        await self._server.stop(_LONGEST_DRAIN if wait else None)

    async def _call(self, method: Method, request: bytes, context: Context) -> bytes | None:
        client = unquote(context.peer()).partition(":")[2].rpartition(":")[0].strip("[]")
        access = Access.start("a2a/grpc", client)
        try:
            shown = _GrpcShown(self._site, method, request, context, client)
            ask = await read_ask(self._site, method, request, shown, access)
            result = await self._service.perform(ask)
            if ask.activated:
                header = method.dialect.extensions_header.lower()
                await context.send_initial_metadata([(header, ", ".join(ask.activated))])
            if method.operation not in STREAMING:
                return protobuf.encode(result, method.response)
            async for batch in result:
                await self._site.gate.confirm(shown)
                for _, item in batch:
                    await context.write(protobuf.encode(item, method.response))
            return None
        except Exception as failure:  # noqa: BLE001 - the request ends here
            if context.done():
                return None  # The client has gone, and a write to it failed.
            await _abort(context, explained(failure, access))
        finally:
            self._site.telemetry.finish(access)


async def read_ask(site: Site, method: Method, request: bytes, shown: Shown, access: Access, agent: str = "") -> Ask:
    """With no `agent` in its address, a request names its own."""
    headers, (caller, _) = shown.headers, await site.let_in(shown, access)
    if version := headers.get("a2a-version"):
        dialect_of(version)
    params = protobuf.decode(request, method.request)
    agent = agent or params.get("tenant") or headers.get("sova-agent") or _only_agent(site, caller)
    access.agent = agent[:100]
    return Ask(method.operation, method.dialect, params, caller, agent, headers, access, over_grpc=True)


def _only_agent(site: Site, caller: Caller) -> str:
    if (agent := site.exchange.only_agent(caller)) is None:
        raise InvalidParams("name the agent in `tenant` or, in A2A 0.3, in the metadata `sova-agent`")
    return agent.name


def write_status(error: SovaError) -> bytes:
    """As a google.rpc.Status."""
    status = status_pb2.Status(code=grpc.StatusCode[codes_of(error).grpc].value[0], message=str(error))
    status.details.add().Pack(error_details_pb2.ErrorInfo(**error_info(error)))
    if isinstance(error, Unavailable):
        retry = error_details_pb2.RetryInfo()
        retry.retry_delay.FromMilliseconds(math.ceil(max(1, error.retry_after) * 1000))
        status.details.add().Pack(retry)
    return bytes(status.SerializeToString())


async def _abort(context: Context, error: SovaError) -> NoReturn:
    code = grpc.StatusCode[codes_of(error).grpc]
    await context.abort(code, str(error), (("grpc-status-details-bin", write_status(error)),))
