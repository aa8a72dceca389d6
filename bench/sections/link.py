"""An emergency caller's latency on a link that bulk artifacts fill, with and without the `tc` driver.

    Sova and the agent ──── router ══ 20 Mbit/s ══ callers

The bottleneck is the router's, a plain token bucket with one queue, and it is the same in every case. Sova shapes only
its own interface, to a little less, so that the queue forms where it can be sorted.
"""

import asyncio
import json
import random
import sys
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from pathlib import Path
from time import monotonic
from uuid import uuid4

from bench import report, servers
from bench.callers import AGENT, Address, JsonRpcCaller
from bench.calls import Call, Script
from bench.connection import HOST, Connection
from bench.load import PATIENCE_SECONDS, together
from bench.namespaces import Namespace
from bench.options import Options
from bench.process import Server, free_port
from bench.sections.floods import CASES, EMERGENCY_KEY, RAMP, SLICED, UNLOADED, UNSLICED, Outcome

LINK_MBIT, SHAPED_MBIT, BUFFER_MS = 20, 19, 100
WORK = 0.03
BULK_CONNECTIONS, EMERGENCY_CONNECTIONS = 8, 2
BULK = Call("x" * 7999 + "\n", Script(echo=True, times=32))
BULK_KEY = "a-key-for-research"
GATEWAY, CALLERS = "10.9.1", "10.9.2"

SLICING = {
    "infrastructure": {"uplink": {"driver": "tc", "interface": "uplink", "bandwidth": f"{SHAPED_MBIT}Mbit/s"}},
    "slices": {
        "emergency": {"profile": "urllc", "uses": "uplink", "bandwidth": "5Mbit/s"},
        "research": {"profile": "mmtc", "uses": "uplink"},
    },
    "callers": {
        "ambulance": {"key": EMERGENCY_KEY, "slice": "emergency"},
        "lab": {"key": BULK_KEY, "slice": "research"},
    },
}
NO_SLICING = {"callers": {"ambulance": {"key": EMERGENCY_KEY}, "lab": {"key": BULK_KEY}}}


@contextmanager
def _network() -> Iterator[tuple[Namespace, Namespace]]:
    """The gateway's namespace, and the callers'."""
    with ExitStack() as stack:
        gateway, router, callers = (stack.enter_context(Namespace()) for _ in range(3))
        for end, network, port in ((gateway, GATEWAY, "near"), (callers, CALLERS, "far")):
            end.join("uplink", router, port, network)
            end.run(f"ip route add default via {network}.2")
            router.run(f"tc qdisc add dev {port} root tbf rate {LINK_MBIT}mbit burst 5kb latency {BUFFER_MS}ms")
        with router.entered():
            Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        yield gateway, callers


def _sova(folder: Path, agent: Server, config: Mapping[str, object]) -> Server:
    """Unlike that of the other sections, it listens beyond loopback: on all that its namespace has."""
    port, file = free_port(), folder / "sova.yaml"
    agents = {AGENT: f"http://{HOST}:{agent.address.port}"}
    file.write_text(json.dumps({"listen": f"0.0.0.0:{port}", "agents": agents, "search": {"model": "none"}, **config}))
    command = [sys.executable, "-m", "sova", "serve", "--config", file, "--data", folder / "data"]
    return Server(command, port=port, log=folder / "sova.log")


async def _case(folder: Path, case: str, work: float, seconds: float) -> Outcome:
    folder.mkdir(parents=True)
    latencies: list[float] = []
    artifacts = 0

    async def connect(key: str) -> JsonRpcCaller:
        port = sova.address.port
        with far.entered():
            _, connection = await asyncio.get_running_loop().create_connection(
                lambda: Connection(port), f"{GATEWAY}.1", port
            )
        stack.callback(connection.close)
        return JsonRpcCaller(connection, Address(port, key=key))

    async def keep_calling(caller: JsonRpcCaller, call: Call) -> None:
        nonlocal artifacts
        while (began := monotonic()) < start + seconds:
            task, latency = await caller.send(call, str(uuid4()))
            task.check(call)
            if call is BULK:
                artifacts += start <= monotonic() < start + seconds
                continue
            if began >= start:
                latencies.append(latency)
            await asyncio.sleep(random.uniform(0, 0.02))

    async with AsyncExitStack() as stack:
        near, far = stack.enter_context(_network())
        stack.enter_context(near.entered())
        agent = await stack.enter_async_context(servers.upstream(folder))
        config = NO_SLICING if case == UNSLICED else SLICING
        sova = await stack.enter_async_context(_sova(folder, agent, config))
        urgent = Call(script=Script(seconds=work) if work else None)
        jobs = [(await connect(EMERGENCY_KEY), urgent) for _ in range(EMERGENCY_CONNECTIONS)]
        jobs += [(await connect(BULK_KEY), BULK) for _ in range(0 if case == UNLOADED else BULK_CONNECTIONS)]
        start = monotonic() + RAMP
        await together((keep_calling(*job) for job in jobs), within=RAMP + seconds + PATIENCE_SECONDS)
    return Outcome(latencies, artifacts / seconds)


async def _outcomes(options: Options, work: float) -> dict[str, Outcome]:
    seconds = options.seconds * options.rounds
    return {case: await _case(options.folder / f"link-{work}" / case, case, work, seconds) for case in CASES}


async def measure(options: Options) -> dict[str, list[float]]:
    """Emergency latencies in seconds, by case, for the agent that works. It prints the section too."""
    report.heading(
        "Slices: link-bound",
        f"A router carries {LINK_MBIT} Mbit/s between Sova and its callers, with a {BUFFER_MS} ms buffer and no other "
        f"delay. {BULK_CONNECTIONS} connections fetch artifacts of {len(BULK.answer) // 1000} kB, which fills the "
        f"direction from Sova. The `tc` driver shapes that direction to {SHAPED_MBIT} Mbit/s; it could do nothing "
        "about a flood toward Sova.",
    )
    runs = {work: await _outcomes(options, work) for work in (WORK, 0.0)}
    report.table(
        ["Agent's work, ms", "Case", "Emergency calls", "p50, ms", "p99, ms", "Artifacts, Mbit/s"],
        (
            [f"{work * 1e3:g}", case, f"{len(it.latencies):,}"]
            + [report.number(it.percentile(which) * 1e3) for which in (50, 99)]
            + [report.number(it.flood_per_second * len(BULK.answer) * 8 / 1e6)]
            for work, outcomes in runs.items()
            for case, it in outcomes.items()
        ),
    )
    print()
    for work, outcomes in runs.items():
        slowdown = outcomes[SLICED].percentile(99) / outcomes[UNLOADED].percentile(99)
        met = report.verdict("at most 2", slowdown <= 2)
        print(f"With {work * 1e3:g} ms of work, emergency p99 is {slowdown:.2f}x unloaded ({met}).")
    return {case: it.latencies for case, it in runs[WORK].items()}
