"""The time that Sova adds to a call when nothing else is waiting."""

import os
from pathlib import Path
from statistics import median
from time import perf_counter

from bench import report, servers
from bench.calls import MODES
from bench.load import Load, compare
from bench.options import Options

ALLOWANCE_MS = 1
FSYNCS_A_CALL = 2  # One before the send, one before the result is shown.
PAGE = 4096
PAGES = 200


async def run(options: Options) -> None:
    report.heading(
        "Added latency",
        f"Median time for a whole call on one connection; {options.rounds} x {options.seconds:g} s. "
        "The fsync is of one overwritten page, on the disk that holds Sova's data.",
    )
    async with servers.running(options.folder, ["direct", "sova"]) as running:
        loads = {
            (mode, target): Load(server.address, server.pid, call, connections=1)
            for mode, call in MODES.items()
            for target, server in running.items()
        }
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    fsyncs = [fsync_ms(options.folder) for _ in range(options.rounds)]
    limit = ALLOWANCE_MS + FSYNCS_A_CALL * median(fsyncs)
    target = f"under {ALLOWANCE_MS} ms + {FSYNCS_A_CALL} fsyncs = {report.number(limit)}"
    rows = []
    for mode in MODES:
        direct, through = ([sample.p50_ms for sample in samples[mode, name]] for name in ("direct", "sova"))
        added = [longer - shorter for longer, shorter in zip(through, direct, strict=True)]
        figures = map(report.spread, (direct, through, added, fsyncs))
        rows.append([mode, *figures, report.verdict(target, median(added) < limit)])
    report.table(["Call", "Direct, ms", "Through Sova, ms", "Added, ms", "One fsync, ms", "Target"], rows)


def fsync_ms(folder: Path) -> float:
    """Overwrites, as a write-ahead log mostly does. Growing a file is slower, and would loosen the target."""
    times = []
    with (folder / "fsync-probe").open("wb", buffering=0) as file:
        file.write(bytes(PAGE * PAGES))
        os.fsync(file)
        file.seek(0)
        for _ in range(PAGES):
            file.write(os.urandom(PAGE))
            began = perf_counter()
            os.fsync(file)
            times.append(perf_counter() - began)
    return median(times) * 1e3
