"""How soon Sova is ready, and how much memory it holds with nothing to do."""

import asyncio
from collections import defaultdict
from statistics import median

from bench import report, servers
from bench.load import PATIENCE_SECONDS, Load
from bench.options import Options
from bench.usage import resident_bytes

MOST_SECONDS = 2
MOST_MB = 120
STORED_TASKS = 2000


async def run(options: Options) -> None:
    report.heading(
        "Start and idle",
        f"Time from exec to a 200 from `/readyz`, and resident memory {options.seconds:g} s later. "
        f"The existing folder holds {STORED_TASKS:,} finished tasks, and its last Sova was killed.",
    )
    ready: dict[str, list[float]] = defaultdict(list)
    idle: dict[str, list[float]] = defaultdict(list)
    async with servers.upstream(options.folder) as agent:
        for number in range(options.rounds):
            folder = options.folder / f"round-{number}"
            folder.mkdir()
            sova = servers.sova(folder, agent)
            for data, calls in ("fresh", STORED_TASKS), ("existing", 1):
                async with sova:
                    ready[data].append(sova.ready_seconds)
                    await asyncio.sleep(options.seconds)
                    idle[data].append(resident_bytes(sova.pid) / 1e6)
                    # Fills the folder, and proves that a Sova that says it is ready can carry a call.
                    await Load(sova.address, sova.pid, max_calls=calls).run(PATIENCE_SECONDS)
    report.table(
        ["Data folder", "Ready, s", "Target", "Idle, MB", "Target"],
        (
            [
                data,
                report.spread(ready[data]),
                report.verdict(f"within {MOST_SECONDS} s", median(ready[data]) <= MOST_SECONDS),
                report.spread(idle[data]),
                report.verdict(f"under {MOST_MB} MB", median(idle[data]) < MOST_MB),
            ]
            for data in ready
        ),
    )
