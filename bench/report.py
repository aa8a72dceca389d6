"""Print figures as Markdown."""

import os
import platform
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

from bench.load import Sample


def hardware(folder: Path) -> None:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    disk = max(mounts, key=lambda mount: len(mount.mountpoint))
    print(
        f"Measured on {_processor()}, {os.cpu_count()} logical cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, data on {disk.fstype}, "
        f"{platform.system()} {platform.release()}, Python {platform.python_version()}; "
        f"load average {os.getloadavg()[0]:.1f} at the start. The load, the gateway and the upstream share "
        "the machine. Figures are medians of the rounds, with the lowest and highest in brackets.",
        flush=True,
    )


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def heading(title: str, method: str) -> None:
    print(f"\n## {title}\n\n{method}", flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    if len(lines) == 1:
        return
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print()
    for line in lines:
        print(f"| {' | '.join(map(str.ljust, line, widths))} |", flush=True)


def number(value: float) -> str:
    """About three significant digits, and never an exponent."""
    decimals = sum(abs(value) < limit for limit in (100, 10, 1))
    return f"{value:,.{decimals}f}"


def spread(values: Sequence[float]) -> str:
    middle = number(statistics.median(values))
    return f"{middle} ({number(min(values))} to {number(max(values))})" if len(values) > 1 else middle


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"


LOAD_HEADER = ["CPU a call, µs", "Calls a second", "p50, ms", "p99, ms"]


def load_cells(samples: Sequence[Sample]) -> list[str]:
    return [
        spread([sample.cpu_us for sample in samples]),
        number(statistics.median(sample.per_second for sample in samples)),
        number(statistics.median(sample.p50_ms for sample in samples)),
        number(statistics.median(sample.p99_ms for sample in samples)),
    ]
