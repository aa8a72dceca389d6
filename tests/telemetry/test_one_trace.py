"""Real processes, the official SDKs at both ends, and an OTLP receiver that is not ours."""

import asyncio
import json
import subprocess
import sys

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from oteltap import OtelTapHttpProtobufReceiver, OtelTapHttpProtobufReceiverSettings

from tests.calls.harness import until
from tests.peers.collector import Span
from tests.peers.processes import Sova, StockAgent, free_port_pair, running
from tests.telemetry.context import ancestry

ALICE, PEER = "alices-own-key", "the-key-of-the-peer"


class TracedAgent(StockAgent):
    def __init__(self, folder, collector):
        super().__init__(folder, bindings=["JSONRPC"])
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector, "OTEL_SERVICE_NAME": "agent"}
        self.command[2] = "tests.telemetry.traced_agent"


def servers(folder, collector):
    """One Sova is told of the collector by its config, and the other by the standard variable."""
    agent = TracedAgent(folder, collector)
    hotel = {"agents": {"booking": {"url": agent.url, "visibility": "federated"}}}
    hotel["callers"] = {"city": {"key": PEER, "peer": True}}
    far = Sova(folder, hotel, env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector, "OTEL_SERVICE_NAME": "hotel"})
    city = {"peers": {"hotel": {"url": far.url, "key": PEER}}, "callers": {"alice": {"key": ALICE}}}
    return agent, far, Sova(folder, city | {"tracing": {"url": collector, "sample": 0, "service": "city"}})


async def call(near, collector):
    """Returns the trace's id."""
    provider, headers = TracerProvider(), {"Authorization": f"Bearer {ALICE}"}
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(f"{collector}/v1/traces")))
    async with httpx2.AsyncClient(headers=headers, trust_env=False) as http:

        async def listed():
            return (await http.get(f"{near.url}/api/agents/booking@hotel")).is_success

        await until(listed)
        async with Client(streamable_http_client(f"{near.url}/mcp", http_client=http)) as client:
            with provider.get_tracer("host").start_as_current_span("plan a trip") as span:
                TraceContextTextMapPropagator().inject(meta := {})
                result = await client.call_tool(
                    "call_agent", {"agent": "booking@hotel", "message": "a room"}, meta=meta
                )
    assert result.structured_content["state"] == "completed"
    await asyncio.to_thread(provider.shutdown)
    return trace.format_trace_id(span.get_span_context().trace_id)


async def test_one_trace_covers_an_mcp_caller_two_sovas_and_an_a2a_agent(tmp_path):
    port, spans = free_port_pair(), []
    agent, far, near = servers(tmp_path, collector := f"http://127.0.0.1:{port}")

    async def listen(stream):
        async for it in stream:
            spans.append(Span.read(it))

    def whole():
        lines = [ancestry(it, spans) for it in spans if it.trace == trace_id and "DefaultRequestHandler" in it.name]
        return next((names for names, root in lines if names[0] == "plan a trip" and not root), None)

    async with OtelTapHttpProtobufReceiver(OtelTapHttpProtobufReceiverSettings(port)) as receiver:
        listening = asyncio.create_task(listen(receiver.stream_traces()))
        with running(agent, far, near):
            trace_id = await call(near, collector)
            names = await until(whole)
            assert (near.stop(), far.stop()) == (0, 0)
        listening.cancel()
    at_city, at_hotel = ["tools/call call_agent", "invoke_agent booking@hotel"], ["a2a stream", "invoke_agent booking"]
    assert names[:7] == ["plan a trip", *at_city, "deliver", *at_hotel, "deliver"]
    assert names[7].startswith("a2a.server.")
    [request] = [it for it in spans if it.name == "tools/call call_agent"]
    expected = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "call_agent",
        "mcp.method.name": "tools/call",
    }
    assert request.attributes.items() >= expected.items()
    for sova in near, far:
        lines = [json.loads(it) for it in sova.log.read_text().splitlines() if it.startswith("{")]
        assert [it["agent"].partition("@")[0] for it in lines if it.get("trace") == trace_id and "task" in it] == [
            "booking"
        ]
        assert not [it for it in lines if "visit" in it]


def test_a_node_that_does_not_trace_loads_nothing_of_opentelemetry():
    script = "import sys, sova.node; sys.exit(any(it.startswith('opentelemetry') for it in sys.modules))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
