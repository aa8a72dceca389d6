"""`sova.Client`, `sova.AsyncClient` and hosted functions, beside the official a2a-sdk's client and server."""

import os
import sys
from collections.abc import Awaitable, Callable, Iterator
from statistics import median
from time import perf_counter, process_time
from typing import NamedTuple
from uuid import uuid4

import httpx

import sova
from bench import Failure, functions, report, servers
from bench.callers import KEY
from bench.connection import HOST
from bench.options import Options
from bench.process import Server, free_port
from bench.upstream import card
from bench.usage import cpu_seconds

SIZES = (400, 100_000, 1_600_000, 16_000_000)
EVENTS = (1, 100, 1000, 10_000, 100_000)
ROUND_SECONDS = 0.2
ONCE_SECONDS = 1.5
"""A call that takes longer is measured once."""
MOST_SECONDS = 1.5
"""After a call that takes longer, ten times as much is not tried."""
HOSTED = {name: {"python": f"{functions.__file__}:{name}"} for name in ("echo", "count")}

Call = Callable[[str, str], Awaitable[str]]
"""From an agent's name and a message to the text of the answer. That of `count` is read a chunk at a time."""


class Way(NamedTuple):
    name: str
    call: Call
    server: Server


def _blocking(client: sova.Client) -> Call:
    async def call(agent: str, text: str) -> str:
        return (
            "".join(it.text for it in client.stream(agent, text)) if agent == "count" else client.call(agent, text).text
        )

    return call


def _asynchronous(client: sova.AsyncClient) -> Call:
    async def call(agent: str, text: str) -> str:
        if agent == "count":
            return "".join([it.text async for it in client.stream(agent, text)])
        return (await client.call(agent, text)).text

    return call


def _official(http: httpx.AsyncClient, url: str) -> Call:
    os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"  # The SDK reads this on import.
    from a2a.client import ClientConfig, ClientFactory
    from a2a.types import AgentCard, Message, Part, Role, SendMessageRequest
    from google.protobuf.json_format import ParseDict

    clients = {
        agent: ClientFactory(ClientConfig(streaming=agent == "count", httpx_client=http)).create(
            ParseDict(card(f"{url}/agents/{agent}"), AgentCard())
        )
        for agent in HOSTED
    }

    async def call(agent: str, text: str) -> str:
        message, pieces = Message(message_id=str(uuid4()), role=Role.ROLE_USER, parts=[Part(text=text)]), []
        async for event in clients[agent].send_message(SendMessageRequest(message=message)):
            pieces += (part.text for it in (*event.task.artifacts, event.artifact_update.artifact) for part in it.parts)
        return "".join(pieces)

    return call


async def _round(way: Way, agent: str, text: str, expected: str) -> tuple[float, float, float]:
    """Seconds a call: on the clock, of the client's CPU, and of the server's."""
    began, own, served, calls = perf_counter(), process_time(), cpu_seconds(way.server.pid), 0
    while not calls or perf_counter() - began < ROUND_SECONDS:
        if await way.call(agent, text) != expected:
            raise Failure(f"{way.name} got a wrong answer from {agent}")
        calls += 1
    took, own = perf_counter() - began, process_time() - own
    return took / calls, own / calls, (cpu_seconds(way.server.pid) - served) / calls


async def _rows(way: Way, agent: str, cases: list[tuple[int, str, str]], rounds: int) -> list[list[str]]:
    await way.call(agent, "1")
    rows, took = [], 0.0
    for size, text, expected in cases:
        if took > MOST_SECONDS:
            rows.append([f"{size:,}", way.name, "not tried", "", ""])
            continue
        samples = [await _round(way, agent, text, expected)]
        for _ in range(rounds - 1 if samples[0][0] < ONCE_SECONDS else 0):
            samples.append(await _round(way, agent, text, expected))
        took, *cpu = map(median, zip(*samples, strict=True))
        rows.append([f"{size:,}", way.name, *(report.number(1000 * it) for it in (took, *cpu))])
    return rows


def _tables() -> Iterator[tuple[str, str, list[tuple[int, str, str]]]]:
    yield "Bytes each way", "echo", [(it, text := "x" * it, text) for it in SIZES]
    yield "Stream events", "count", [(it, str(it), functions.CHUNK * it) for it in EVENTS]


async def run(options: Options) -> None:
    report.heading(
        "Python",
        "One call at a time, to a function that echoes or streams. Sova hosts it, checks a key and stores the task; "
        f"the a2a-sdk's server keeps it in memory. After a call of over {MOST_SECONDS} s, no larger one is tried.",
    )
    port = free_port()
    official = Server([sys.executable, "-m", "bench.sdk_agent", port], port=port, log=options.folder / "sdk.log")
    node = servers.sova(options.folder, official, config={"agents": HOSTED})
    url, headers = f"http://{HOST}:{node.address.port}", {"Authorization": f"Bearer {KEY}"}
    http = httpx.AsyncClient(headers=headers, timeout=60, trust_env=False)
    async with official, node, http, sova.AsyncClient(url, KEY) as asynchronous:
        with sova.Client(url, KEY) as blocking:
            ways = [
                Way("`sova.Client` to Sova", _blocking(blocking), node),
                Way("`sova.AsyncClient` to Sova", _asynchronous(asynchronous), node),
                Way("a2a-sdk to Sova", _official(http, url), node),
                Way("a2a-sdk to a2a-sdk", _official(http, f"http://{HOST}:{port}"), official),
            ]
            for heading, agent, cases in _tables():
                by_way = [await _rows(way, agent, cases, options.rounds) for way in ways]
                report.table(
                    [heading, "Client and server", "A call, ms", "Client's CPU, ms", "Server's CPU, ms"],
                    (row for rows in zip(*by_way, strict=True) for row in rows),
                )
