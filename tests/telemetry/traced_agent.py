"""The stock agent with OpenTelemetry turned on. The A2A SDK makes spans, but reads no header for their parent."""

import runpy

from opentelemetry import context, propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from starlette.applications import Starlette

serve = Starlette.__call__


async def in_the_callers_trace(app, scope, receive, send):
    context.attach(propagate.extract({name.decode(): it.decode() for name, it in scope.get("headers", ())}))
    await serve(app, scope, receive, send)


if __name__ == "__main__":
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    Starlette.__call__ = in_the_callers_trace
    runpy.run_module("tests.peers.agent_1_0", run_name="__main__")
