"""Metrics, traces and logs. None of them ever holds a payload or a secret."""

from sova.telemetry.logs import Access, LogWriter
from sova.telemetry.metrics import Metrics
from sova.telemetry.tracer import Tracer

__all__ = ["Access", "LogWriter", "Telemetry"]


class Telemetry:
    def __init__(self, writer: LogWriter | None = None) -> None:
        self.metrics, self.tracer = Metrics(), Tracer()
        outcomes = self.tracer.outcomes
        meaning = "Spans that the collector took, that failed to reach it, or that found the buffer full."
        self.metrics.scraped("spans_total", meaning, ["outcome"], lambda: (([it], outcomes[it]) for it in outcomes))
        self.access_log = writer

    def finish(self, access: Access) -> None:
        """Counts, traces and logs a request that has ended."""
        self.tracer.finish(access)
        seconds = access.stop()
        self.metrics.request(access.protocol, access.operation, access.error or "OK", seconds)
        if self.access_log is not None:
            self.access_log.write(access)
