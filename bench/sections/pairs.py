"""What translation costs: each pair of HTTP protocols, beside A2A to A2A."""

import shutil
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean, median

from bench import Failure, report, servers
from bench.calls import Call, Script
from bench.load import CONNECTIONS, Load
from bench.options import Options
from bench.process import Server
from bench.protocols import A2A, AGENTS, CALLERS, gateway

MOST_TIMES_A2A = 1.5
TEXT_BYTES = {"400 B": 400, "64 KiB": 64 * 2**10}
PASSES = 3  # In a round. Short turns keep a pair close in time to what it is compared with, as the machine drifts.
SHARE_OF_SECONDS = 1 / 20  # For one turn, of which a pass has 70.
WARM_UP_SECONDS = 0.05
BYTES_A_TURN = 12 * 2**20  # Sova stores each text twice, so a round takes up to 3 GiB of disk.

Case = tuple[str, str, str]  # The size, the caller and the agent.


async def run(options: Options) -> None:
    seconds = options.seconds * SHARE_OF_SECONDS
    report.heading(
        "Pairs of protocols",
        f"CPU of Sova for a call whose text the agent says back. {CONNECTIONS} connections; {options.rounds} x "
        f"{PASSES} x {seconds:.2g} s, each round on a new store. A ratio is to A2A to A2A, measured just before "
        "that caller's turns, so the first row shows the noise. Calls are blocking and in no conversation, except "
        "that AG-UI always streams and names a thread. MCP is of the stateless era.",
    )
    costs: dict[Case, list[tuple[float, float]]] = defaultdict(list)
    async with servers.upstream(options.folder) as upstream:
        for _ in range(options.rounds):
            async with gateway(options.folder, upstream) as sova:
                await _pass(sova, WARM_UP_SECONDS)
                passes = [await _pass(sova, seconds) for _ in range(PASSES)]
            for case in passes[0]:
                costs[case].append((fmean(it[case][0] for it in passes), fmean(it[case][1] for it in passes)))
            shutil.rmtree(options.folder / "data")
    report.table(["Text", "Caller", "Agent", "CPU a call, µs", "Ratio", "Target"], _rows(costs))


def load(sova: Server, size: str, caller: str, agent: str) -> Load:
    call, address = Call("x" * TEXT_BYTES[size], Script(echo=True)), replace(sova.address, agent=AGENTS[agent][0])
    return Load(address, sova.pid, call, binding=CALLERS[caller], max_calls=BYTES_A_TURN // len(call.text))


async def _pass(sova: Server, seconds: float) -> dict[Case, tuple[float, float]]:
    """The CPU of each case, and of A2A to A2A beside it."""

    async def cost(*case: str) -> float:
        try:
            return (await load(sova, *case).run(seconds)).cpu_us
        except Failure as failure:
            raise Failure(f"{case}: {failure}") from failure

    costs = {}
    for size in TEXT_BYTES:
        for caller in CALLERS:
            base = await cost(size, A2A, A2A)
            for agent in AGENTS:
                costs[size, caller, agent] = await cost(size, caller, agent), base
    return costs


def _rows(costs: dict[Case, list[tuple[float, float]]]) -> Iterator[list[str]]:
    for case, taken in costs.items():
        ratios = [cost / base if base else float("inf") for cost, base in taken]
        verdict = report.verdict(f"at most {MOST_TIMES_A2A}", median(ratios) <= MOST_TIMES_A2A)
        cpu = report.spread([cost for cost, _ in taken])
        yield [*case, cpu, report.spread(ratios), "none" if case[1:] == (A2A, A2A) else verdict]
