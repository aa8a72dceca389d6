"""Server-sent events, read and written. No I/O."""

import codecs

from sova.model.errors import InvalidAgentResponse

# No blank line follows: once an event has had an id, httpx-sse takes one for an empty event, and the
# A2A 0.3 client fails on that.
KEEP_ALIVE = b": keep-alive\n"
_CR, _LF = b"\r\n"


def data_frame(data: bytes) -> bytes:
    return b"data: %b\n\n" % data


def frame(data: bytes, event_id: int) -> bytes:
    """`data` must be one line, as compact JSON is."""
    return b"id: %d\ndata: %b\n\n" % (event_id, data)


def error_frame(data: bytes) -> bytes:
    return b"event: error\ndata: %b\n\n" % data


class Parser:
    def __init__(self, limit: int) -> None:
        self.last_id = b""
        self.retry: float | None = None
        """Seconds that the server asks a client to wait before it connects again."""
        self._limit = limit
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self._id = b""
        self._held = 0
        self._after_cr = False
        self._started = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Returns the data of each event that this chunk completes."""
        if not chunk:
            return []
        if self._after_cr and chunk.startswith(b"\n"):
            chunk = chunk[1:]  # The other half of a CRLF.
        self._after_cr = chunk.endswith(b"\r")
        # The pieces of a long line are spared `splitlines`, which is slow to find nothing.
        lines = chunk.splitlines() if _LF in chunk or _CR in chunk else [chunk]
        rest = lines.pop() if lines and not chunk.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            self._held -= sum(map(len, self._line))
            lines[0] = b"".join((*self._line, lines[0]))
            self._line.clear()
        if lines and not self._started:
            lines[0], self._started = lines[0].removeprefix(codecs.BOM_UTF8), True
        events = []
        for line in lines:
            if not line:
                if data := b"\n".join(self._data):
                    events.append(data)
                self._data, self._held, self.last_id = [], 0, self._id
            elif line[:6] == b"data: ":
                self._data.append(line[6:])
                self._held += len(line)
            elif line[:5] in (b"data:", b"data"):
                self._data.append(line[5:])
                self._held += len(line)
            elif line[:3] in (b"id:", b"id") and 0 not in line:
                self._id = line[3:].strip()
            elif line[:6] == b"retry:" and len(digits := line[6:].strip()) < 10 and digits.isdigit():
                self.retry = int(digits) / 1000
        if rest:
            self._line.append(rest)
            self._held += len(rest)
        if self._held > self._limit:
            raise InvalidAgentResponse(f"the agent sent an event of more than {self._limit >> 20} MiB")
        return events

    def finish(self) -> list[bytes]:
        """Returns the last event of a stream that ended properly but without a blank line."""
        return self.feed(b"\r\n\n\n")
