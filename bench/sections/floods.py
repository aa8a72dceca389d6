"""An emergency caller's latency beside a flood, with and without slices."""

import asyncio
import random
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AsyncExitStack
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from time import monotonic
from uuid import uuid4

import uvloop

from bench import report, servers
from bench.callers import Address
from bench.calls import Call, Script
from bench.load import PATIENCE_SECONDS, connect, together
from bench.options import Options

SEATS, RESERVED, WORK = 8, 2, 0.05
RAMP = 3.0
"""Seconds of flood before anything is measured, in which the queue reaches its length."""
EMERGENCY_KEY = "a-key-for-emergencies"
SLICES = {"emergency": {"profile": "urllc", "reserve": f"{100 * RESERVED / SEATS}%"}, "research": {"profile": "mmtc"}}
CASES = UNLOADED, UNSLICED, SLICED = "unloaded", "flooded, no slices", "flooded, slices"


@dataclass(frozen=True, slots=True)
class Scenario:
    call: Call
    callers: int
    connections: int
    seats: int | None = None

    def flood_keys(self) -> list[str]:
        """One for each connection of the flood."""
        return [f"a-key-for-researcher-{number % self.callers}" for number in range(self.connections)]

    def config(self, *, sliced: bool) -> dict[str, object]:
        def caller(key: str, name: str) -> dict[str, str]:
            return {"key": key, "slice": name} if sliced else {"key": key}

        callers = {key: caller(key, "research") for key in self.flood_keys()}
        return {
            "callers": callers | {"ambulance": caller(EMERGENCY_KEY, "emergency")},
            "slices": SLICES if sliced else {},
        }


AGENT_BOUND = Scenario(Call(script=Script(seconds=WORK)), callers=200, connections=200, seats=SEATS)
GATEWAY_BOUND = Scenario(Call(), callers=1, connections=256)


@dataclass(frozen=True, slots=True)
class Outcome:
    latencies: list[float]
    flood_per_second: float

    def percentile(self, which: int) -> float:
        return sorted(self.latencies)[len(self.latencies) * which // 100]


async def _keep_calling(
    addresses: Sequence[Address], call: Call, start: float, end: float, *, pause: float = 0.0
) -> tuple[list[float], int]:
    """The latencies of the calls that began after `start`, and how many ended between then and `end`.

    A refusal fails the run.
    """
    latencies: list[float] = []
    ended = 0

    async def loop(address: Address) -> None:
        nonlocal ended
        caller = await connect(stack, address)
        while (began := monotonic()) < end:
            task, latency = await caller.send(call, str(uuid4()))
            task.check(call)
            ended += start <= monotonic() < end
            if began >= start:
                latencies.append(latency)
            if pause:
                await asyncio.sleep(random.uniform(0, 2 * pause))

    async with AsyncExitStack() as stack:
        await together(map(loop, addresses), within=end - monotonic() + PATIENCE_SECONDS)
    return latencies, ended


def _flood(addresses: Sequence[Address], call: Call, start: float, end: float) -> int:
    return uvloop.run(_keep_calling(addresses, call, start, end))[1]


async def _case(folder: Path, scenario: Scenario, case: str, seconds: float) -> Outcome:
    """The flood has a process of its own, so that the emergency caller does not wait for it there."""
    folder.mkdir(parents=True)
    config = scenario.config(sliced=case != UNSLICED)
    async with (
        servers.upstream(folder) as agent,
        servers.sova(folder, agent, config=config, concurrency=scenario.seats) as sova,
    ):
        port, start = sova.address.port, monotonic() + RAMP
        crowd = [] if case == UNLOADED else [Address(port, key=key) for key in scenario.flood_keys()]
        with ProcessPoolExecutor(1, get_context("spawn")) as other:
            flood = asyncio.wrap_future(other.submit(_flood, crowd, scenario.call, start, start + seconds))
            emergency = [Address(port, key=EMERGENCY_KEY)] * RESERVED
            latencies, _ = await _keep_calling(emergency, scenario.call, start, start + seconds, pause=0.01)
            return Outcome(latencies, await flood / seconds)


async def measure(options: Options, scenario: Scenario, name: str) -> dict[str, Outcome]:
    seconds = options.seconds * options.rounds
    return {case: await _case(options.folder / name / case, scenario, case, seconds) for case in CASES}


def _table(outcomes: dict[str, Outcome]) -> None:
    report.table(
        ["Case", "Emergency calls", "p50, ms", "p99, ms", "Flood, calls a second"],
        (
            [case, f"{len(it.latencies):,}"]
            + [
                report.number(value)
                for value in (it.percentile(50) * 1e3, it.percentile(99) * 1e3, it.flood_per_second)
            ]
            for case, it in outcomes.items()
        ),
    )


async def agent_bound(options: Options) -> dict[str, list[float]]:
    report.heading(
        "Slices: agent-bound",
        f"An agent with {SEATS} seats and {WORK * 1e3:g} ms of work, flooded by {AGENT_BOUND.callers} callers. "
        f"The emergency slice reserves {RESERVED} seats and calls on as many connections.",
    )
    outcomes = await measure(options, AGENT_BOUND, "agent")
    _table(outcomes)
    slowdown = outcomes[SLICED].percentile(99) / outcomes[UNLOADED].percentile(99)
    share = outcomes[SLICED].flood_per_second * WORK / (SEATS - RESERVED)
    print(f"\nEmergency p99 is {slowdown:.2f}x unloaded ({report.verdict('at most 1.25', slowdown <= 1.25)}).")
    print(f"The flood gets {share:.1%} of the unreserved seats ({report.verdict('at least 90%', share >= 0.9)}).")
    return {case: it.latencies for case, it in outcomes.items()}


async def gateway_bound(options: Options) -> dict[str, list[float]]:
    report.heading(
        "Slices: gateway-bound",
        f"An agent that answers at once, and {GATEWAY_BOUND.connections} connections that saturate Sova's core.",
    )
    outcomes = await measure(options, GATEWAY_BOUND, "gateway")
    _table(outcomes)
    gain = outcomes[UNSLICED].percentile(99) / outcomes[SLICED].percentile(99)
    print(f"\nSlices cut emergency p99 by {gain:.1f}x ({report.verdict('at least 5', gain >= 5)}).")
    return {case: it.latencies for case, it in outcomes.items()}
