"""A streamed answer: when each piece came, and what that says of the agent and of the proxies before it."""

import time
from collections.abc import Awaitable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from sova.doctor.findings import Finding, counted, ok, problem, warning
from sova.model.errors import InvalidAgentResponse
from sova.model.json import Object
from sova.model.lifecycle import SETTLED, State
from sova.model.task import Status, StatusUpdate, Task
from sova.net import sse
from sova.net.client import Response
from sova.protocols.upstream import is_stream

MAX_STREAM = 16 * 2**20
AT_ONCE = 0.05
"""Seconds within which events count as having come together."""
NOTICEABLE = 0.5
CLIENT_PATIENCE = 5.0
"""httpx's default, and so that of a2a-sdk's client, for each read."""
UNBUFFER = "have the agent send `X-Accel-Buffering: no`, or turn off buffering and compression in the proxy"


@dataclass
class Heard:
    status: int
    headers: Mapping[str, str]
    streamed: bool
    body: bytearray = field(default_factory=bytearray)
    events: list[bytes] = field(default_factory=list)
    times: list[float] = field(default_factory=list)
    """Of the events, in seconds after the request."""
    longest_silence: float = 0

    @property
    def together(self) -> bool:
        return len(self.times) > 1 and self.times[-1] - self.times[0] < AT_ONCE


async def listen(asking: Awaitable[Response]) -> Heard:
    began = last = time.monotonic()
    with await asking as response:
        heard, parser = Heard(response.status, response.headers, is_stream(response)), sse.Parser(MAX_STREAM)
        while chunk := await response.chunk():
            now = time.monotonic()
            heard.longest_silence, last = max(heard.longest_silence, now - last), now
            heard.body += chunk
            if len(heard.body) > MAX_STREAM:
                raise InvalidAgentResponse(f"its answer is over {MAX_STREAM >> 20} MiB; ask for less with --send")
            arrived = parser.feed(chunk) if heard.streamed else []
            heard.events += arrived
            heard.times += [now - began] * len(arrived)
    return heard


def delivery(heard: Heard) -> Iterator[Finding]:
    """What holds for any protocol."""
    if not heard.streamed:
        kind, start = heard.headers.get("Content-Type", "no type"), heard.body[:150].decode(errors="replace")
        text = f"asked to stream, it answers with status {heard.status} and {kind}: {start}"
        yield problem(text, "send server-sent events as text/event-stream, or do not say that it streams")
    elif not heard.events:
        yield problem("its stream holds no event", "write each as a `data:` line and then a blank one")
    elif heard.together and (heard.times[0] > NOTICEABLE or "Content-Length" in heard.headers):
        text = f"all {len(heard.events)} events came at once, after {heard.times[0]:.1f} s, as from a buffering proxy"
        yield warning(text, UNBUFFER)
    if heard.longest_silence > CLIENT_PATIENCE:
        text = f"it was silent for {heard.longest_silence:.0f} s, and a stock Python client gives up after 5"
        yield warning(text, "send an event at once, and a keep-alive comment every few seconds")


def a2a_order(updates: Sequence[object], heard: Heard) -> Iterator[Finding]:
    first = updates[0]
    if not (isinstance(first, Task) or (isinstance(first, StatusUpdate) and first.reply)):
        yield problem("the stream starts with neither a task nor a message", "send the Task before any update of it")
    statuses = [it.status for it in updates if isinstance(it, Task | StatusUpdate)]
    yield ending(statuses[-1] if statuses else None, f"{counted(len(updates), 'event')} in {heard.times[-1]:.1f} s")


def ending(status: Status | None, how: str) -> Finding:
    if status is None or status.state not in SETTLED:
        text = f"the answer ended with the task {status.state if status else 'in no state'}"
        return problem(text, "keep it open until the task pauses or finishes, and check any proxy's time limit")
    if status.state in (State.FAILED, State.REJECTED, State.CANCELED):
        said = " ".join(it.text for it in status.message.parts if it.text) if status.message else "it gave no reason"
        return problem(f"the task ended as {status.state}: {said}", "see the agent's log, or try another message")
    return ok(f"the message was answered, and the task is {status.state}: {how}")


def agui_order(events: Sequence[Object], heard: Heard) -> Iterator[Finding]:
    """By what `@ag-ui/client` checks."""
    kinds = [it.get("type") for it in events]
    if b"\r\n" in heard.body:
        yield problem("its lines end in CRLF, which @ag-ui/client cannot read", 'give sse-starlette `sep="\\n"`')
    if kinds[0] not in ("RUN_STARTED", "RUN_ERROR"):
        yield problem("the stream does not start with RUN_STARTED", "send that first")
    optional = ("timestamp", "parentRunId", "parentMessageId", "role", "name", "code")
    if nulls := sorted({key for it in events for key in optional if it.get(key, "") is None}):
        yield problem(f"an event has null for `{nulls[0]}`, which @ag-ui/client refuses", "leave out empty fields")
    if kinds[-1] == "RUN_ERROR":
        yield problem(f"the run failed: {events[-1].get('message')}", "see the agent's log, or try another message")
    elif kinds[-1] != "RUN_FINISHED":
        yield problem("the stream ends with no final event, which clients take for success", "end with RUN_FINISHED")
    elif kinds.count("TEXT_MESSAGE_START") > kinds.count("TEXT_MESSAGE_END"):
        yield problem("the run finishes with a message still open", "send TEXT_MESSAGE_END first")
    else:
        yield ok(f"the run finished: {counted(len(events), 'event')} in {heard.times[-1]:.1f} s")
