"""Decides which requests are traced, and gives each its span. With tracing off it only passes the context on."""

import asyncio
import importlib
import os
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sova.model.call import principal_of
from sova.model.content import Request
from sova.model.errors import CallerFault, SovaError
from sova.model.trace import NOTHING_ONWARD, Format, Onward, Position, joined, onward, position_in, trace_of
from sova.telemetry import spans
from sova.telemetry.logs import Access
from sova.telemetry.sampling import Sampler
from sova.telemetry.settings import TracingSettings, in_effect
from sova.telemetry.spans import Attributes, Span, Visit, new_id

if TYPE_CHECKING:
    from sova.telemetry.otlp import Exporter


class Tracer:
    def __init__(self) -> None:
        self.sampler: Sampler | None = None
        """None while tracing is off."""
        self.outcomes: Counter[str] = Counter(exported=0, failed=0, dropped=0)
        self._settings: TracingSettings | None = None
        self._exporter: Exporter | None = None
        self._formats: tuple[Format, ...] = ()

    async def configure(self, given: TracingSettings | None) -> None:
        settings = in_effect(given, os.environ)
        if settings == self._settings:
            return
        exporter, sampler = None, None
        if settings is not None:  # The SDK takes a good part of a second to load, and calls go on meanwhile.
            otlp = await asyncio.to_thread(importlib.import_module, "sova.telemetry.otlp")
            exporter = otlp.Exporter(settings, self.outcomes)
            sampler = Sampler(settings.sample, settings.follow, clock=time.monotonic, draw=random.Random().random)
            self._formats = settings.propagate or ("tracecontext",)
        self._settings, self.sampler, self._exporter, old = settings, sampler, exporter, self._exporter
        if old is not None:
            await old.close()

    async def close(self) -> None:
        self.sampler, self._exporter, old = None, None, self._exporter
        if old is not None:
            await old.close()

    def export(self, span: Span) -> None:
        if self._exporter is not None:
            self._exporter.take(span)

    def message(self, request: Request, owner: str, earlier: Position | None) -> Span | None:
        """For a message that is being sent, if it is to be traced. One with no context joins its task's trace."""
        visit = spans.current.get()
        if visit is not None and visit.ended:
            visit = None
        if request.trace is None:  # With no request in hand, Sova sends it: for a topic, or as part of another call.
            request.trace = trace_of(visit.carrier) if visit else onward.get().fields
        trace = request.trace or (earlier.fields() if earlier else None)
        if visit is None:
            return self._begin(position_in(trace) if trace else None, owner, time.time(), is_message=True)
        parent = self._decide(visit, trace, owner, is_message=True)
        return parent and parent.child("")

    @contextmanager
    def relaying(self, owner: str, agent: str) -> Iterator[None]:
        """Round an operation at an agent that is no task."""
        visit, span, trace = spans.current.get(), None, None
        if visit is not None and not visit.ended:
            trace = trace_of(visit.carrier)
            if parent := self._decide(visit, trace, owner, is_message=False):
                span = parent.child(f"relay {agent}", "CLIENT")
                span.attributes = {"gen_ai.agent.name": agent}
        with sending(span, trace):
            yield

    def context(self, owner: str) -> dict[str, str] | None:
        """That of the request in hand, for what it leads to that is no message."""
        if (visit := spans.current.get()) is None or visit.ended:
            return None
        span = self._decide(visit, trace := trace_of(visit.carrier), owner, is_message=False)
        return span.position.fields() if span else trace

    def finish(self, access: Access) -> None:
        visit = access.visit
        if not (visit.decided or visit.ended or access.operation == "metrics"):
            self._decide(visit, trace_of(visit.carrier), access.caller, is_message=False)
        if visit.span is not None:
            _end_request(visit.span, access, visit)
        access.trace = visit.trace_id

    def _decide(self, visit: Visit, trace: dict[str, str] | None, owner: str, *, is_message: bool) -> Span | None:
        if not visit.decided:
            parent = position_in(trace) if trace else None
            visit.decided, visit.span = True, self._begin(parent, owner, visit.began, is_message=is_message)
            if position := visit.span.position if visit.span else parent:
                visit.trace_id = position.trace_id
        return visit.span

    def _begin(self, parent: Position | None, owner: str, began: float, *, is_message: bool) -> Span | None:
        if (sampler := self.sampler) is None:
            return None
        if parent is None:
            if not sampler.takes(None, "", is_message=is_message):
                return None
            return Span(self.export, Position(new_id(128), new_id(64), formats=self._formats), "", began)
        if not sampler.takes(parent.sampled, principal_of(owner), is_message=is_message):
            return None
        position = replace(parent, span_id=new_id(64), sampled=True, formats=joined(parent.formats, self._formats))
        return Span(self.export, position, parent.span_id, began)


def leave_request() -> None:
    """For an asyncio task that outlives the request or call that started it, and may be about another."""
    spans.current.set(None)
    if onward.get() is not NOTHING_ONWARD or spans.outgoing.get() is not None:
        spans.outgoing.set(None)
        onward.set(NOTHING_ONWARD)


@contextmanager
def sending(span: Span | None, trace: dict[str, str] | None) -> Iterator[dict[str, str] | None]:
    """Meanwhile agents are sent the span's context or, with no span, the caller's own. Ends the span."""
    earlier = onward.get()
    onward.set(context := Onward(span.position.fields() if span else trace))
    spans.outgoing.set(span)
    error = ""
    try:
        yield context.fields
    except Exception as failure:
        error = failure.reason if isinstance(failure, SovaError) else SovaError.reason
        raise
    finally:
        context.fields = None
        onward.set(earlier)
        if span is not None:
            span.end(error)


def _end_request(span: Span, access: Access, visit: Visit) -> None:
    refused = bool(access.error) and issubclass(SovaError.named(access.error), CallerFault)
    about: Attributes = {
        "sova.protocol": access.protocol,
        "sova.operation": access.operation,
        "sova.caller": principal_of(access.caller),
        "sova.slice": access.slice,
        "sova.task.id": access.task,
        "sova.refusal": access.error if refused else "",
        "gen_ai.agent.name": "" if refused else access.agent,  # Otherwise it may be any text of the caller's.
        "http.response.status_code": access.status,
    }
    span.name, span.kind = f"{access.protocol} {access.operation}".rstrip(), "SERVER"
    span.attributes = {name: value for name, value in about.items() if value}
    if visit.account is not None:
        span.take(visit.account())
    if visit.transport and (trace := trace_of(visit.transport)):
        link = position_in(trace)
        span.link = link if link and link.span_id != span.parent_id else None
    for what, since, until in visit.waits:
        span.child(what, began=since).end(at=until)
    span.end("" if refused else access.error)  # By the conventions, a caller's mistake is no error of the server's.
