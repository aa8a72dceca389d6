"""One publisher's events to many subscribers, in Sova and in Mosquitto.

A general MQTT client would be far slower than the broker, so this one, like the HTTP one, does the least that works.
"""

import asyncio
import re
import statistics
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from bench import Failure, report, servers
from bench.callers import KEY
from bench.connection import HOST, Connection
from bench.load import together
from bench.options import Options
from bench.sections.streams import SPARE_FILES, allow_files
from bench.transports import Mosquitto
from bench.usage import cpu_seconds, resident_bytes

TOPIC, FILTER = b"plant/line/temperature", b"plant/+/temperature"
PAYLOAD = b'{"n":%d,"celsius":21.5,"note":"' + b"x" * 64 + b'"}'
PACE = 100
PATIENCE_SECONDS = 600
_NUMBER = re.compile(rb'\{"n":(\d+),')
_AUTHORIZED = f"Authorization: Bearer {KEY}\r\n"
_CONNECT, _PUBLISH, _PUBACK, _SUBSCRIBE, _SUBACK = 0x10, 0x32, 0x40, 0x82, 0x90


class Tally:
    """Checks that one subscriber gets every event once, in order."""

    def __init__(self, events: int) -> None:
        loop = asyncio.get_running_loop()
        self.ready, self.done = loop.create_future(), loop.create_future()
        self.arrivals: list[float] = []
        self._events = events

    def add(self, data: bytes) -> None:
        numbers, count = list(map(int, _NUMBER.findall(data))), len(self.arrivals)
        if numbers != list(range(count, count + len(numbers))):
            self.fail(f"a subscriber got event {numbers[0]} when {count} was next, or a later one out of turn")
        self.arrivals += [perf_counter()] * len(numbers)
        if len(self.arrivals) == self._events and not self.done.done():
            self.done.set_result(None)

    def fail(self, problem: str) -> None:
        if not self.done.done():
            self.done.set_exception(Failure(problem))


class Sse(Connection):
    tally: Tally
    _rest = b""

    def on_body(self, data: bytes) -> None:
        whole, _, self._rest = (self._rest + data).rpartition(b"\n")
        if not self.tally.ready.done():
            self.tally.ready.set_result(None)
        self.tally.add(whole)


class Mqtt(asyncio.Protocol):
    """MQTT 3.1.1 with QoS 1."""

    def __init__(self, tally: Tally) -> None:
        self._tally, self._rest = tally, b""

    def connection_made(self, transport: asyncio.Transport) -> None:
        self.transport = transport
        self.send(_CONNECT, _text(b"MQTT") + b"\x04\x02\x00\x00" + _text(b""))

    def send(self, kind: int, body: bytes) -> None:
        length = bytes([len(body)] if len(body) < 128 else [len(body) % 128 + 128, len(body) // 128])
        self.transport.write(bytes([kind]) + length + body)

    async def publish(self, payload: bytes) -> None:
        self._taken = asyncio.get_running_loop().create_future()
        self.send(_PUBLISH, _text(TOPIC) + b"\x00\x01" + payload)
        await self._taken

    def data_received(self, data: bytes) -> None:
        data, at, acknowledgements = self._rest + data, 0, []
        while len(data) - at >= 4:
            short = data[at + 1] < 128
            start = at + (2 if short else 3)
            end = start + (data[at + 1] if short else data[at + 1] - 128 + 128 * data[at + 2])
            if end > len(data):
                break
            if data[at] == _PUBLISH:
                acknowledgements.append(b"\x40\x02" + data[start + len(TOPIC) + 2 : start + len(TOPIC) + 4])
            elif data[at] == _PUBACK:
                self._taken.set_result(None)
            elif data[at] == _SUBACK:
                self._tally.ready.set_result(None)
            at = end
        self._rest = data[at:]
        if acknowledgements:
            self.transport.write(b"".join(acknowledgements))
            self._tally.add(data[:at])


def _text(text: bytes) -> bytes:
    return len(text).to_bytes(2) + text


class Target(NamedTuple):
    pid: int
    subscribe: Callable[[Tally], Awaitable[None]]
    publish: Callable[[bytes], Awaitable[None]]


@asynccontextmanager
async def _sova(folder: Path) -> AsyncIterator[Target]:
    callers = {"bench": {"key": KEY, "publish": ["plant/#"], "subscribe": ["plant/#"]}}
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(servers.upstream(folder))
        sova = await stack.enter_async_context(servers.sova(folder, agent, config={"callers": callers}))
        publisher = await Connection.open(sova.address.port)
        stack.callback(publisher.close)

        async def subscribe(tally: Tally) -> None:
            stream = await Sse.open(sova.address.port)
            stream.tally = tally
            reading = asyncio.ensure_future(stream.request("GET", f"/topics/{FILTER.decode()}", _AUTHORIZED))
            reading.add_done_callback(lambda it: it.cancelled() or tally.fail(f"a stream ended: {it.exception()}"))
            stack.callback(stream.close)
            stack.callback(reading.cancel)

        async def publish(payload: bytes) -> None:
            headers = f"{_AUTHORIZED}Content-Type: application/json\r\n"
            if (answer := await publisher.request("POST", f"/topics/{TOPIC.decode()}", headers, payload)).status != 200:
                raise Failure(f"an event was refused: {answer.body.decode()}")

        yield Target(sova.pid, subscribe, publish)


@asynccontextmanager
async def _mosquitto(folder: Path) -> AsyncIterator[Target]:
    async with AsyncExitStack() as stack:
        # With a limit, it drops what a subscriber is behind by.
        broker = await stack.enter_async_context(Mosquitto(folder, "max_queued_messages 0"))
        port = broker.address.port

        async def connect(tally: Tally) -> Mqtt:
            transport, client = await asyncio.get_running_loop().create_connection(lambda: Mqtt(tally), HOST, port)
            stack.callback(transport.abort)
            return client

        async def subscribe(tally: Tally) -> None:
            (await connect(tally)).send(_SUBSCRIBE, b"\x00\x01" + _text(FILTER) + b"\x01")

        yield Target(broker.pid, subscribe, (await connect(Tally(0))).publish)


async def run(options: Options) -> None:
    size = options.fan_out
    report.heading(
        "Topics",
        f"One publisher sends {size:,} events of about {len(PAYLOAD)} bytes to {size:,} subscribers, each once the "
        f"last is acknowledged: at once, and then at {PACE} a second. Sova commits each with fsync, checks keys and "
        "policy, and streams over SSE, many events to a write. Mosquitto keeps them in memory, checks nobody, and has "
        "each delivery acknowledged (QoS 1). Every subscriber's order is checked. Delay is from publishing to arrival.",
    )
    allow_files(size + SPARE_FILES)
    rows = []
    for pace in (0, PACE):
        for name, start in (("Sova", _sova), ("Mosquitto", _mosquitto)):
            rounds = []
            for number in range(options.rounds):
                (folder := options.folder / f"{name}-{pace}-{number}").mkdir()
                async with start(folder) as target:
                    rounds.append(await _measure(target, size, pace))
            rows.append([name, f"{pace}/s" if pace else "at once", *map(report.spread, zip(*rounds, strict=True))])
    figures = ["Seconds", "CPU a delivery, µs", "Median delay, ms", "Memory before, MB", "After, MB"]
    report.table(["Server", "Publishing", *figures], rows)


async def _measure(target: Target, size: int, pace: int) -> tuple[float, ...]:
    before, tallies, sent = resident_bytes(target.pid), [Tally(size) for _ in range(size)], []

    async def subscribe() -> None:
        for tally in tallies:
            await target.subscribe(tally)
            await tally.ready

    async def publish() -> None:
        for number in range(size):
            if pace:
                await asyncio.sleep(began + number / pace - perf_counter())
            sent.append(perf_counter())
            await target.publish(PAYLOAD % number)

    await together([subscribe()])
    cpu, began = cpu_seconds(target.pid), perf_counter()
    await together([publish(), *(it.done for it in tallies)], within=PATIENCE_SECONDS)
    seconds, cpu = perf_counter() - began, cpu_seconds(target.pid) - cpu
    delay = statistics.median(at - sent[number] for it in tallies[::10] for number, at in enumerate(it.arrivals))
    return seconds, cpu / size**2 * 1e6, delay * 1e3, before / 1e6, resident_bytes(target.pid) / 1e6
