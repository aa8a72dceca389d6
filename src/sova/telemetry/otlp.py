"""Hands spans to the OpenTelemetry SDK, whose own thread sends them. It is imported only when tracing is on."""

import asyncio
import logging
import os
import threading
from collections import Counter
from collections.abc import Sequence
from importlib.metadata import version
from urllib.parse import urlsplit

from opentelemetry import trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from sova.model.errors import ConfigError
from sova.model.trace import Position
from sova.telemetry.settings import TracingSettings
from sova.telemetry.spans import MAX_NAME, Span

MAX_WAITING = 4096
"""Spans, of about a kilobyte each, unless OTEL_BSP_MAX_QUEUE_SIZE says otherwise. Newer ones are dropped."""
FAREWELL = 2.0
"""Seconds for the last spans to leave."""
_SAMPLED = trace.TraceFlags(trace.TraceFlags.SAMPLED)
_FINE, _FAILED = trace.Status(), trace.Status(trace.StatusCode.ERROR)

logging.getLogger("opentelemetry.exporter").setLevel(logging.ERROR)  # A line for each lost batch, not for each try.


class _Counted(SpanExporter):
    def __init__(self, exporter: SpanExporter, outcomes: Counter[str]) -> None:
        self._exporter, self._outcomes = exporter, outcomes
        self.taken = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.taken += len(spans)
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            self._outcomes["exported" if result is SpanExportResult.SUCCESS else "failed"] += len(spans)
        return result


class Exporter:
    def __init__(self, settings: TracingSettings, outcomes: Counter[str]) -> None:
        self._outcomes, self._given = outcomes, 0
        size = os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE", "")
        self._limit = int(size) if size.isdecimal() else MAX_WAITING
        try:
            self._wire = wire_to(settings)
            self._counted = _Counted(self._wire, outcomes)
            self._batches = BatchSpanProcessor(self._counted, max_queue_size=self._limit)
        except (ValueError, OSError) as error:
            raise ConfigError(f"tracing cannot start: {error}; check the OTEL_* variables") from None
        self._scope = InstrumentationScope("sova", version("sova-gateway"))
        named = settings.service or OTELResourceDetector().detect().attributes.get("service.name") or "sova"
        self._resource = Resource.create({"service.name": named, "service.version": version("sova-gateway")})

    def take(self, span: Span) -> None:
        if self._given - self._counted.taken >= self._limit:
            self._outcomes["dropped"] += 1
            return
        self._given += 1
        attributes = {name: it[:MAX_NAME] if isinstance(it, str) else it for name, it in span.attributes.items()}
        position = span.position
        self._batches.on_end(
            ReadableSpan(
                span.name,
                _context(position, position.span_id),
                _context(position, span.parent_id) if span.parent_id else None,
                self._resource,
                attributes | {"error.type": span.error} if span.error else attributes,
                links=[trace.Link(_context(span.link, span.link.span_id))] if span.link else (),
                kind=trace.SpanKind[span.kind],
                status=_FAILED if span.error else _FINE,
                start_time=int(span.began * 1e9),
                end_time=int(span.ended * 1e9),
                instrumentation_scope=self._scope,
            )
        )

    async def close(self) -> None:
        """The SDK would wait half a minute for a collector that is away."""
        flushing = threading.Thread(target=self._batches.shutdown, name="sova-spans", daemon=True)
        flushing.start()
        await asyncio.to_thread(flushing.join, FAREWELL)
        self._wire.shutdown()


def _context(position: Position, span_id: str) -> trace.SpanContext:
    return trace.SpanContext(int(position.trace_id, 16), int(span_id, 16), False, _SAMPLED)


def wire_to(settings: TracingSettings) -> SpanExporter:
    return _over_grpc(settings) if settings.protocol == "grpc" else _over_http(settings)


def _over_http(settings: TracingSettings) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    url = settings.url
    if url and not urlsplit(url).path.strip("/"):
        url = f"{url.rstrip('/')}/v1/traces"
    return OTLPSpanExporter(url or None, headers=settings.headers or None)


def _over_grpc(settings: TracingSettings) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter

    headers = {name.lower(): value for name, value in settings.headers.items()}
    return OTLPSpanExporter(settings.url or None, headers=headers or None)
