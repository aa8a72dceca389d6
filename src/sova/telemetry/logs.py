"""JSON lines: one for each request, and one for each thing that an operator should know."""

import logging
import threading
import time
from collections import deque
from datetime import UTC, datetime
from typing import Protocol

import msgspec

from sova.telemetry import spans
from sova.telemetry.spans import Visit

FLUSH_INTERVAL = 0.1
MAX_BACKLOG = 50_000
"""Lines. If nobody reads the log, the oldest are dropped rather than calls held up."""
_OVER = Visit()
_OVER.close()


class Access(msgspec.Struct, omit_defaults=True, gc=False):
    """One request, filled in as it is served."""

    time: datetime
    protocol: str
    client: str
    operation: str = ""
    """One of a fixed set of names, never the caller's own text: it labels metrics."""
    caller: str = ""
    slice: str = ""
    agent: str = ""
    task: str = ""
    status: int = 0
    error: str = ""
    ms: float = 0.0
    trace: str = ""
    visit: Visit = _OVER
    """It is put back to its default at the end, so it is no part of the line."""

    @classmethod
    def start(cls, protocol: str, client: str) -> "Access":
        """Whatever this asyncio task sends to an agent from now on is part of the request's trace."""
        spans.current.set(visit := Visit())
        return cls(datetime.now(UTC), protocol, client, ms=time.perf_counter(), visit=visit)

    def stop(self) -> float:
        """Returns the seconds since the start."""
        self.visit.close()
        self.visit = _OVER
        seconds = time.perf_counter() - self.ms
        self.ms = int(seconds * 1e5) / 100
        return seconds


class Stream(Protocol):
    def write(self, lines: bytes, /) -> object: ...

    def flush(self) -> object: ...


class LogWriter(logging.Handler):
    """Writes from its own thread, so that a slow terminal or a full pipe never stalls the event loop."""

    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream
        self._lines: deque[object] = deque(maxlen=MAX_BACKLOG)
        self.write = self._lines.append
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="sova-log", daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        when = datetime.fromtimestamp(record.created, UTC)
        text = self.format(record).encode(errors="backslashreplace").decode()  # A file's name may not be Unicode.
        self.write({"time": when, "level": record.levelname.lower(), "message": text})

    def _run(self) -> None:
        encode = msgspec.json.Encoder().encode_lines
        closing = False
        while not closing:
            closing = self._closing.wait(FLUSH_INTERVAL)
            if lines := [self._lines.popleft() for _ in range(len(self._lines))]:
                try:
                    self._stream.write(encode(lines))
                    self._stream.flush()
                except (OSError, UnicodeError):
                    continue  # A full disk or a closed pipe: there is nowhere left to report it.

    def close(self) -> None:
        self._closing.set()
        self._thread.join(timeout=1)
        super().close()
