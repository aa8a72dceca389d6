"""Connections that send the same headers with every call. Both SDKs' clients are built on them."""

import ssl

import grpc
import httpx

TIMEOUT = 20  # Seconds that a client waits for an answer.

_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Unused, but httpx takes 20 ms to make its own.


def http_client(headers):
    return httpx.AsyncClient(headers=headers, timeout=TIMEOUT, trust_env=False, verify=_tls)


def grpc_channel(address, headers):
    async def add_headers(proceed, details, request):
        metadata = grpc.aio.Metadata(*(details.metadata or ()), *headers.items())
        return await proceed(details._replace(metadata=metadata, timeout=TIMEOUT), request)

    # gRPC files an interceptor under one kind of call only.
    class Unary(grpc.aio.UnaryUnaryClientInterceptor):
        intercept_unary_unary = staticmethod(add_headers)

    class Streaming(grpc.aio.UnaryStreamClientInterceptor):
        intercept_unary_stream = staticmethod(add_headers)

    return grpc.aio.insecure_channel(
        address, options=[("grpc.enable_http_proxy", 0)], interceptors=[Unary(), Streaming()]
    )
