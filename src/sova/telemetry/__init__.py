"""Metrics and logs. Neither ever holds a payload or a secret."""

from sova.telemetry.logs import Access, LogWriter
from sova.telemetry.metrics import Metrics

__all__ = ["Access", "LogWriter", "Telemetry"]


class Telemetry:
    def __init__(self, writer: LogWriter | None = None) -> None:
        self.metrics = Metrics()
        self.access_log = writer

    def finish(self, access: Access) -> None:
        """Counts and logs a request that has ended."""
        seconds = access.stop()
        self.metrics.request(access.protocol, access.operation, access.error or "OK", seconds)
        if self.access_log is not None:
            self.access_log.write(access)
