"""How fast a large file goes up and comes down, and the memory that takes, beside nginx."""

import asyncio
import hashlib
import json
import os
import random
import shutil
from pathlib import Path
from time import perf_counter

from bench import Failure, report, servers
from bench.callers import KEY
from bench.connection import HOST
from bench.options import Options
from bench.process import Server
from bench.usage import cpu_seconds, tree

MB = 10**6
ONCE_ABOVE = 1000
"""Megabytes. A larger file is moved in one round only."""
MAX_GROWTH_MB = 50


async def run(options: Options) -> None:
    report.heading(
        "Large files",
        "One `curl` on loopback, with random bytes; each copy is checked. Sova syncs a file to disk before it answers, "
        "and nginx does not. Memory is the peak of the server's processes, from a fresh start for each size.",
    )
    rows, growth = [], 0.0
    async with servers.upstream(options.folder) as agent:
        for megabytes in options.megabytes:
            file = options.folder / "file"
            digest = await asyncio.to_thread(_write, file, megabytes)
            for name in options.among("nginx", "sova"):
                async with servers.GATEWAYS[name](options.folder, agent) as server:
                    idle, rounds = _peak_mb(server), options.rounds if megabytes <= ONCE_ABOVE else 1
                    taken = [await _round(name, server, file, digest) for _ in range(rounds)]
                    peak = _peak_mb(server)
                up, down, cpu = zip(*taken, strict=True)
                speeds = [report.spread([megabytes / it for it in seconds]) for seconds in (up, down)]
                cost = report.spread([it * 1000 / megabytes for it in cpu])
                rows.append([f"{megabytes:,} MB", name, *speeds, cost, report.number(idle), report.number(peak)])
                growth = max(growth, peak - idle)
            file.unlink()
    report.table(["File", "Server", "Up, MB/s", "Down, MB/s", "CPU a GB both ways, s", "Idle, MB", "Peak, MB"], rows)
    print("\n" + report.verdict(f"Memory grows by under {MAX_GROWTH_MB} MB at any size", growth < MAX_GROWTH_MB))


def _write(file: Path, megabytes: int) -> bytes:
    block, digest = random.Random(0).randbytes(MB - 8), hashlib.sha256()
    with file.open("wb") as out:
        for number in range(megabytes):
            out.write(numbered := number.to_bytes(8) + block)
            digest.update(numbered)
        out.flush()
        os.fsync(out.fileno())  # Or the first server would pay for it.
    return digest.digest()


async def _round(name: str, server: Server, file: Path, digest: bytes) -> tuple[float, float, float]:
    """Seconds up, seconds down, and of CPU."""
    url = f"http://{HOST}:{server.address.port}/files" + ("" if name == "sova" else "/file")
    cpu, began = cpu_seconds(server.pid), perf_counter()
    answer = await _curl("-T", file, url)
    uploaded, link = perf_counter(), json.loads(answer)["url"] if name == "sova" else url
    await _curl("-o", os.devnull, link)
    times = uploaded - began, perf_counter() - uploaded, cpu_seconds(server.pid) - cpu
    if await _curl(link, digested=True) != digest:
        raise Failure(f"{name} gave back other bytes than it was sent")
    await _curl("-X", "DELETE", link)
    return times


async def _curl(*words: object, digested: bool = False) -> bytes:
    if not (program := shutil.which("curl")):
        raise Failure("curl is not installed. Install it with: sudo apt-get install curl")
    command = ["-sSf", "--noproxy", "*", "-H", f"Authorization: Bearer {KEY}", *map(str, words)]
    curl = await asyncio.create_subprocess_exec(program, *command, stdout=asyncio.subprocess.PIPE, limit=MB)
    assert curl.stdout is not None
    digest = hashlib.sha256()
    while digested and (chunk := await curl.stdout.read(MB)):
        digest.update(chunk)
    answer, _ = await curl.communicate()
    if curl.returncode:
        raise Failure(f"curl exited with status {curl.returncode}")
    return digest.digest() if digested else answer


def _peak_mb(server: Server) -> float:
    statuses = (Path(f"/proc/{it.pid}/status").read_text() for it in tree(server.pid))
    return sum(int(it.partition("VmHWM:")[2].split()[0]) for it in statuses) * 1024 / MB
