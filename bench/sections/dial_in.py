"""What agents that have dialled in cost Sova, idle and when called."""

import asyncio
import random
from contextlib import AsyncExitStack
from dataclasses import replace
from time import perf_counter

import msgspec

from bench import Failure, report, servers
from bench.callers import AGENT, KEY
from bench.connection import Connection
from bench.devices import Device
from bench.load import CONNECTIONS, Load, compare, together
from bench.options import Options
from bench.process import Server
from bench.sections.streams import SPARE_FILES, allow_files
from bench.usage import cpu_seconds, resident_bytes

MOST_MB = 1000
MOST_IDLE_SHARE = 0.05
IDLE_SECONDS = 60
"""Two rounds of pings, and four checks of each credential."""
SETTLE_SECONDS = 2
SAMPLE = 500
DEVICE_KEY = "a-key-for-benchmark-devices"


async def run(options: Options) -> None:
    count = options.devices
    report.heading(
        "Dial-in",
        f"{count:,} agents, each with its own entry and WebSocket. Memory is Sova's resident set, without the "
        f"kernel's socket buffers, and idle CPU is taken over {IDLE_SECONDS} s. Then {min(SAMPLE, count)} of them "
        "are called once, and one is put under load beside an agent that Sova calls by HTTP.",
    )
    allow_files(count + SPARE_FILES)
    names = [f"device-{number}" for number in range(count)]
    async with servers.upstream(options.folder) as agent, AsyncExitStack() as stack:
        config = {
            "agents": {AGENT: f"http://127.0.0.1:{agent.address.port}"} | {it: {"dial_in": "fleet"} for it in names},
            "callers": {"bench": {"key": KEY}, "fleet": {"key": DEVICE_KEY, "allow": []}},
        }
        sova = await stack.enter_async_context(servers.sova(options.folder, agent, config=config))
        began = perf_counter()
        devices = await _dial(stack, sova, names)
        dialling = perf_counter() - began
        await _stored(sova)
        listing = perf_counter() - began
        before = cpu_seconds(sova.pid)
        await asyncio.sleep(IDLE_SECONDS)
        idle = (cpu_seconds(sova.pid) - before) / IDLE_SECONDS
        for name in random.Random(0).sample(names, min(SAMPLE, count)):
            await Load(replace(sova.address, agent=name), None, connections=1, max_calls=1).run(0)
        held_mb = resident_bytes(sova.pid) / 1e6
        ways = {"HTTP": AGENT, "Dial-in": names[0]}
        loads = {way: Load(replace(sova.address, agent=name), sova.pid) for way, name in ways.items()}
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
        if dropped := sum(not it.connected for it in devices):
            raise Failure(f"{dropped:,} agents lost their connection")
    report.table(
        ["Agents", "Callable after, s", "Searchable after, s", "Memory, MB", "Idle CPU, % of a core", "Target"],
        [
            [
                f"{count:,}",
                *map(report.number, (dialling, listing, held_mb, idle * 100)),
                report.verdict(f"under {MOST_MB:,} MB", held_mb < MOST_MB)
                + "; "
                + report.verdict(f"under {MOST_IDLE_SHARE:.0%}", idle < MOST_IDLE_SHARE),
            ]
        ],
    )
    report.table(
        ["Agent reached by", *report.LOAD_HEADER], ([it, *report.load_cells(taken)] for it, taken in samples.items())
    )


async def _stored(sova: Server) -> None:
    """Cards that are new to Sova are stored and indexed one by one, each as a change in its feed."""
    connection, seen = await Connection.open(sova.address.port), None
    while True:
        page = await connection.request("GET", "/api/agents?limit=1", f"Authorization: Bearer {KEY}\r\n")
        before, seen = seen, msgspec.json.decode(page.body)["changes_cursor"]
        if seen == before:
            return connection.close()
        await asyncio.sleep(SETTLE_SECONDS)


async def _dial(stack: AsyncExitStack, sova: Server, names: list[str]) -> list[Device]:
    devices, waiting = [], iter(names)

    async def keep_dialling() -> None:
        for name in waiting:
            devices.append(device := await Device.dial(sova.address.port, name, DEVICE_KEY))
            stack.callback(device.close)

    await together(keep_dialling() for _ in range(CONNECTIONS))
    return devices
