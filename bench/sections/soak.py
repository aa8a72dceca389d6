"""Whether memory, descriptors and the store level off under a steady, mixed load, once retention applies."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import fmean
from time import perf_counter

import psutil

from bench import Failure, report, servers
from bench.load import PATIENCE_SECONDS, together
from bench.options import Options
from bench.process import Server
from bench.sections import soak_jobs
from bench.sections.directory import await_loading
from bench.transports import Mosquitto
from sova.directory.search import DEFAULT_MODEL
from sova.home import Home

RETENTION_SHARE = 1 / 15
READINGS = 180
ROWS = 6
MOST_GROWTH = 1.05
GAUGES = ("Memory without mapped files, MB", "Descriptors", "Threads", "Data folder, MB")


async def run(options: Options) -> None:
    seconds = options.soak_minutes * 60
    retention = round(seconds * RETENTION_SHARE)
    report.heading(
        "Soak",
        f"{options.soak_minutes:g} minutes of the jobs below, each at a steady rate and with new ids every "
        f"time, with the search model on. Tasks, retries, events, files and the audit log are kept for {retention} "
        f"s. Each row is the mean of {READINGS // ROWS} readings. Growth is from the middle third to the last.",
    )
    home, done = Home(options.folder / "data"), Counter[str]()
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(servers.upstream(options.folder))
        broker = await stack.enter_async_context(Mosquitto(options.folder))
        config = soak_jobs.config(upstream, broker, retention)
        sova = servers.sova(options.folder, upstream, model=DEFAULT_MODEL, config=config)
        await await_loading(await stack.enter_async_context(sova))
        jobs = soak_jobs.Jobs(sova, upstream, broker, home.admin_key.read_text().strip())
        readings: list[tuple[float, ...]] = []
        until = perf_counter() + seconds
        paced = [_paced(name, *it, until, done) for name, it in jobs.schedule().items()]
        await together([_watch(sova, home.path, seconds, readings), *paced], within=seconds + PATIENCE_SECONDS)
    report.table(["Job", "Done"], ([name, f"{count:,}"] for name, count in done.items()))
    step, third = READINGS // ROWS, READINGS // 3
    rows = [
        [f"{options.soak_minutes * (at + step) / READINGS:g}", *map(report.number, _means(readings[at : at + step]))]
        for at in range(0, READINGS, step)
    ]
    growth = [
        late / early for early, late in zip(_means(readings[third:-third]), _means(readings[-third:]), strict=True)
    ]
    verdicts = (report.verdict(f"{it:.3f}, at most {MOST_GROWTH}", it <= MOST_GROWTH) for it in growth)
    report.table(["Up to minute", *GAUGES], [*rows, ["Growth", *verdicts]])


async def _paced(
    name: str, job: Callable[[], Awaitable[object]], rate: float, until: float, done: Counter[str]
) -> None:
    """One at a time, so a job that takes longer than its interval is done less often."""
    while (began := perf_counter()) < until:
        try:
            await job()
        except Failure as failure:
            raise Failure(f"{name}, after {done[name]:,}: {failure}") from failure
        done[name] += 1
        await asyncio.sleep(min(began + 1 / rate, until) - perf_counter())


async def _watch(sova: Server, folder: Path, seconds: float, readings: list[tuple[float, ...]]) -> None:
    process, began = psutil.Process(sova.pid), perf_counter()
    for number in range(1, READINGS + 1):
        await asyncio.sleep(began + seconds * number / READINGS - perf_counter())
        memory = process.memory_info()
        own = memory.rss - memory.shared  # The kernel takes back mapped files when it likes, which would hide a leak.
        readings.append((own / 1e6, process.num_fds(), process.num_threads(), _bytes(folder) / 1e6))


def _bytes(folder: Path) -> int:
    try:
        return sum(it.stat().st_size for it in folder.rglob("*"))
    except FileNotFoundError:  # Retention has just taken one.
        return _bytes(folder)


def _means(readings: list[tuple[float, ...]]) -> list[float]:
    return list(map(fmean, zip(*readings, strict=True)))
