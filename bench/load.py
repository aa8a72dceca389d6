"""Send checked calls to one server on loopback, in a closed loop, and measure what they cost."""

import argparse
import asyncio
import statistics
import sys
from collections.abc import Awaitable, Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from time import perf_counter
from typing import Protocol, TypeVar
from uuid import uuid4

import uvloop

from bench import Failure
from bench.callers import AGENT, KEY, Address, Caller, JsonRpcCaller
from bench.calls import Call
from bench.usage import cpu_seconds

K = TypeVar("K")
S = TypeVar("S", covariant=True)

CONNECTIONS = 32
MAX_CALLS = 2_000_000  # A minute of the fastest target; bounds the list of latencies.
PATIENCE_SECONDS = 120  # For an answer. The slowest case, 100,000 chunks, should need a small part of it.
WARM_UP_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Sample:
    calls: int
    per_second: float
    cpu_us: float  # For each call, in the server and its children.
    p50_ms: float
    p99_ms: float


@dataclass(frozen=True, slots=True)
class Load:
    address: Address
    pid: int | None  # Whose CPU to count.
    call: Call = field(default_factory=Call)
    connections: int = CONNECTIONS
    binding: type[Caller] = JsonRpcCaller
    max_calls: int = MAX_CALLS

    async def run(self, seconds: float) -> Sample:
        """Calls under way when the time is up are finished and counted, so no CPU goes unaccounted for."""
        latencies: list[float] = []
        tickets = iter(range(self.max_calls))

        async def keep_calling(caller: Caller) -> None:
            for _ in tickets:
                task, latency = await caller.send(self.call, str(uuid4()))
                task.check(self.call)
                latencies.append(latency)
                if perf_counter() - began >= seconds:
                    return

        async with AsyncExitStack() as stack:
            callers = [await connect(stack, self.address, self.binding) for _ in range(self.connections)]
            cpu_before, began = self._cpu(), perf_counter()
            await together(map(keep_calling, callers), within=seconds + PATIENCE_SECONDS)
            elapsed, cpu = perf_counter() - began, self._cpu() - cpu_before
        latencies.sort()
        calls = len(latencies)
        return Sample(
            calls=calls,
            per_second=calls / elapsed,
            cpu_us=cpu / calls * 1e6,
            p50_ms=statistics.median(latencies) * 1e3,
            p99_ms=latencies[calls * 99 // 100] * 1e3,
        )

    def _cpu(self) -> float:
        return cpu_seconds(self.pid) if self.pid else float("nan")


async def connect(stack: AsyncExitStack, address: Address, binding: type[Caller] = JsonRpcCaller) -> Caller:
    caller = await binding.open(address)
    stack.push_async_callback(caller.close)
    return caller


async def together(jobs: Iterable[Awaitable[object]], *, within: float = PATIENCE_SECONDS) -> None:
    """Run jobs at once. The first failure ends the rest and is raised alone: the others are its echoes."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        async with asyncio.timeout(within):
            await asyncio.gather(*tasks)
    except TimeoutError:
        raise Failure(f"still waiting for an answer after {within:.0f} s") from None
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Measurable(Protocol[S]):
    async def run(self, seconds: float) -> S: ...


async def compare(loads: Mapping[K, Measurable[S]], *, seconds: float, rounds: int) -> dict[K, list[S]]:
    """Warm up, then take turns, so that a slow spell of the machine falls on every load alike."""
    samples: dict[K, list[S]] = {name: [] for name in loads}
    for length in [min(seconds, WARM_UP_SECONDS)] + [seconds] * rounds:
        for name, load in loads.items():
            try:
                samples[name].append(await load.run(length))
            except Failure as failure:
                raise Failure(f"{name}: {failure}") from failure
    return {name: taken[1:] for name, taken in samples.items()}


def main() -> None:
    """For profiling a server that was started by hand."""
    parser = argparse.ArgumentParser(prog="python -m bench.load", description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("--agent", default=AGENT, help="default: %(default)s")
    parser.add_argument("--key", default=KEY, help="default: %(default)s")
    parser.add_argument("--pid", type=int, help="the process whose CPU to count")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--connections", type=int, default=CONNECTIONS)
    parser.add_argument("--stream", action="store_true")
    arguments = parser.parse_args()
    address = Address(arguments.port, arguments.agent, arguments.key)
    load = Load(address, arguments.pid, Call(stream=arguments.stream), arguments.connections)
    try:
        sample = uvloop.run(load.run(arguments.seconds))
    except Failure as failure:
        sys.exit(str(failure))
    print(
        f"{sample.calls:,} calls, {sample.per_second:,.0f} a second, {sample.cpu_us:,.1f} µs of CPU each, "
        f"p50 {sample.p50_ms:.2f} ms, p99 {sample.p99_ms:.2f} ms"
    )


if __name__ == "__main__":
    main()
