"""How soon each client command answers, on an empty store and on a full one."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

from bench import Failure, functions, report, servers
from bench.callers import AGENT, KEY
from bench.connection import HOST
from bench.options import Options
from bench.process import Server
from bench.sections import console_data as data
from bench.sections.directory import await_loading
from bench.sections.python_api import EVENTS, HOSTED, SIZES
from bench.upstream import card
from sova.home import Home

MOST_MS = 300
WITHOUT_A_NODE = ("sova --help", "sova call --help", "sova ca<Tab>", "sova describe card.json")
WITH_A_NODE = (
    "curl -sf -H 'Authorization: Bearer {key}' {url}/api/agents",
    "sova agents",
    "sova find book a hotel room",
    f"sova call {AGENT} hello",
    "sova call --need 'canned answers for benchmarks'",
    "sova tasks",
    "sova tasks --state failed",
    "sova tasks show {task}",
    "sova add {agent} --name added",
    "sova remove added",
    *(
        f"sova {it}"
        for it in ("keys", "slices", "files", "topics groups", "trust", "audit", "peers", "sources", "systems")
    ),
)
_TAB = {"_SOVA_COMPLETE": "complete_bash", "COMP_WORDS": "sova ca", "COMP_CWORD": "1"}


class Shell:
    """Runs commands as an installed Sova would, which has its bytecode and buffers its output."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "SOVA_DATA": str(folder / "data"),
        }

    def run(self, line: str, stdin: bytes = b"") -> tuple[float, bytes]:
        """Milliseconds, and what it printed."""
        words, more = (["sova"], _TAB) if "<Tab>" in line else (shlex.split(line), {})
        began = perf_counter()
        done = subprocess.run(words, input=stdin, capture_output=True, cwd=self._folder, env=self._environment | more)
        if done.returncode:
            raise Failure(f"{line} exited with {done.returncode}: {done.stderr[-300:]!r}")
        return 1000 * (perf_counter() - began), done.stdout

    def medians(self, lines: tuple[str, ...], rounds: int, **names: str) -> list[float]:
        """Each round runs them all in order, since one may undo another."""
        taken = [[self.run(it.format(**names))[0] for it in lines] for _ in range(rounds)]
        return list(map(median, zip(*taken, strict=True)))


async def _with_a_node(folder: Path, agent: Server, rounds: int) -> list[float]:
    shell = Shell(folder)
    async with servers.sova(folder, agent) as sova:
        await await_loading(sova)
        task = json.loads(shell.run(f"sova call {AGENT} hello --json")[1].splitlines()[0])["task"]["id"]
        own, other = (f"http://{HOST}:{it.address.port}" for it in (sova, agent))
        return shell.medians(WITH_A_NODE, rounds, key=KEY, url=own, agent=other, task=task)


async def _large_calls(folder: Path, agent: Server) -> list[list[str]]:
    shell, size, events = Shell(folder), SIZES[-1], EVENTS[-1]
    cases = {
        f"`sova call` with {size:,} bytes each way": ("sova call echo -", b"x" * size, b"x" * size),
        f"`sova call` with {events:,} chunks": (f"sova call count {events}", b"", functions.CHUNK.encode() * events),
    }
    rows = []
    async with servers.sova(folder, agent, config={"agents": HOSTED}):
        for name, (line, given, expected) in cases.items():
            took, printed = shell.run(line, given)
            if printed != expected + b"\n":
                raise Failure(f"{line} printed a wrong answer")
            rows.append([name, report.number(took)])
    return rows


def _row(line: str, *took: float) -> list[str]:
    verdict = report.verdict(f"{MOST_MS} ms", max(took) <= MOST_MS) if line.startswith("sova") else ""
    return [
        f"`{line.partition(' -sf')[0].replace('{task}', 'ID').replace('{agent}', 'URL')}`",
        *map(report.number, took),
        verdict,
    ]


async def run(options: Options) -> None:
    agents, tasks = data.size(options)
    report.heading(
        "Commands",
        f"From exec to exit, as the median of {options.rounds}. The full store has {agents:,} agents and {tasks:,} "
        "tasks, and search is by keyword. `curl` lists agents as `sova agents` does.",
    )
    empty, full = options.folder / "empty", options.folder / "full"
    empty.mkdir()
    full.mkdir()
    (empty / "card.json").write_text(json.dumps(card(data.NOWHERE)))
    alone = ("python -c pass", *WITHOUT_A_NODE)
    report.table(["Command", "ms", "Target"], map(_row, alone, Shell(empty).medians(alone, options.rounds)))
    await data.seed(Home(full / "data"), "", agents=agents, tasks=tasks)
    async with servers.upstream(options.folder) as agent:
        took = [await _with_a_node(it, agent, options.rounds) for it in (empty, full)]
        report.table(["Command", "Empty, ms", "Full, ms", "Target"], map(_row, WITH_A_NODE, *took))
        report.table(["Once", "ms"], await _large_calls(empty, agent))
