"""An OTLP collector on OpenTelemetry's own protobuf and gRPC definitions, which a test can stall."""

import asyncio
from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.collector.trace.v1.trace_service_pb2_grpc import add_TraceServiceServicer_to_server

from tests.calls.harness import until
from tests.peers.scripted import Server


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    kind: str
    began: float
    ended: float
    attributes: dict
    failed: bool
    links: list
    resource: dict

    @classmethod
    def read(cls, it, resource=()):
        ids = it.trace_id.hex(), it.span_id.hex(), it.parent_span_id.hex()
        kind = it.SpanKind.Name(it.kind).removeprefix("SPAN_KIND_")
        times = it.start_time_unix_nano / 1e9, it.end_time_unix_nano / 1e9
        failed, links = it.status.code == it.status.STATUS_CODE_ERROR, [link.trace_id.hex() for link in it.links]
        return cls(it.name, *ids, kind, *times, _mapping(it.attributes), failed, links, _mapping(resource))


def _mapping(pairs):
    return {it.key: getattr(it.value, it.value.WhichOneof("value")) for it in pairs}


class Collector(Server):
    def __init__(self):
        super().__init__()
        self.spans, self.headers, self.bodies = [], [], []
        self.answering = asyncio.Event()
        self.answering.set()

    async def over_grpc(self):
        self.grpc = grpc.aio.server()
        add_TraceServiceServicer_to_server(self, self.grpc)
        port = self.grpc.add_insecure_port("127.0.0.1:0")
        await self.grpc.start()
        return f"http://127.0.0.1:{port}"

    async def Export(self, request, context):
        return self._take(request, dict(context.invocation_metadata()))

    async def _handle(self, http):
        if http.path != "/v1/traces":
            return web.Response(status=404)
        request = service.ExportTraceServiceRequest.FromString(await http.read())
        await self.answering.wait()
        answer = self._take(request, {name.lower(): it for name, it in http.headers.items()})
        return web.Response(body=answer.SerializeToString(), content_type="application/x-protobuf")

    def _take(self, request, headers):
        self.headers.append(headers)
        self.bodies.append(request.SerializeToString())
        for group in request.resource_spans:
            self.spans += [Span.read(it, group.resource.attributes) for its in group.scope_spans for it in its.spans]
        return service.ExportTraceServiceResponse()

    def named(self, name):
        return [it for it in self.spans if it.name == name]

    async def gets(self, name, count=1):
        await until(lambda: len(self.named(name)) >= count)
        assert len(self.named(name)) == count
        return self.named(name)

    async def one(self, name):
        return (await self.gets(name))[0]
