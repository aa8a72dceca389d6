"""What a call costs in the nodes and in the database as a cluster grows, beside a lone node on SQLite."""

import asyncio
import shutil
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from time import perf_counter

import psycopg

from bench import report, servers
from bench.load import CONNECTIONS, Load, compare
from bench.options import Options
from bench.process import Server
from bench.usage import cpu_seconds
from tests.peers.postgres import Postgres

SIZES = (1, 2, 4)
MOST_SPREAD = 1.25
MOST_TIMES_SQLITE = 1.3
SQLITE = "SQLite"


@dataclass(frozen=True, slots=True)
class Cost:
    """Of one call, but for the first."""

    per_second: float
    node_us: float
    database_us: float
    wal_bytes: float


@dataclass(frozen=True, slots=True)
class Cluster:
    nodes: list[Server]
    database: Postgres | None = None
    connections: int = CONNECTIONS
    """To each node."""

    async def run(self, seconds: float) -> Cost:
        before, began = self._spent(), perf_counter()
        loads = (Load(it.address, None, connections=self.connections) for it in self.nodes)
        calls = sum(it.calls for it in await asyncio.gather(*(it.run(seconds) for it in loads)))
        per_second = calls / (perf_counter() - began)
        return Cost(per_second, *((now - then) / calls for then, now in zip(before, self._spent(), strict=True)))

    def _spent(self) -> tuple[float, float, float]:
        nodes = sum(cpu_seconds(it.pid) for it in self.nodes) * 1e6
        if self.database is None:
            return nodes, 0, 0
        database = cpu_seconds(self.database.pid) * 1e6
        with psycopg.connect(self.database.url("postgres")) as connection:
            [(written,)] = connection.execute("SELECT (pg_current_wal_lsn() - '0/0')::float8")
        return nodes, database, written


async def run(options: Options) -> None:
    report.heading(
        "A cluster",
        f"Blocking calls as in `cpu`, on {CONNECTIONS} connections to each node unless it says otherwise; "
        f"{options.rounds} x {options.seconds:g} s, taken in turns. Each cluster has a PostgreSQL server of its own, "
        "with default settings, fsync on and no standby. CPU is that of all the nodes, and of all the server's "
        "processes, divided by all the calls.",
    )
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(servers.upstream(options.folder))
        clusters = {SQLITE: Cluster(await _start(stack, options.folder / "sqlite", agent, 1, {}))}
        for size in SIZES:
            database = stack.enter_context(Postgres(under=options.folder.parent, fsync="on"))
            nodes = await _start(stack, options.folder / str(size), agent, size, {"store": database.new_database()})
            clusters[_name(size)] = Cluster(nodes, database)
        few = CONNECTIONS // len(nodes)
        clusters[f"{_name(len(nodes))}, {few} connections each"] = Cluster(nodes, database, few)
        costs = await compare(clusters, seconds=options.seconds, rounds=options.rounds)
    header = ["Store", "Calls a second", "Node CPU a call, µs", "Database CPU a call, µs", "WAL a call, bytes"]
    report.table(header, ([name, *_cells(taken)] for name, taken in costs.items()))
    report.table(["CPU a call", "Ratio", "Target"], _ratio_rows(costs))


async def _start(stack: AsyncExitStack, folder: Path, agent: Server, size: int, config: dict[str, str]) -> list[Server]:
    nodes = []
    for number in range(size):
        (data := folder / str(number) / "data").mkdir(parents=True)
        if number:
            shutil.copy(folder / "0/data/secret", data)
        nodes.append(await stack.enter_async_context(servers.sova(data.parent, agent, config=config)))
    return nodes


def _name(size: int) -> str:
    return f"PostgreSQL, {size} node{'s' * (size > 1)}"


def _cells(costs: list[Cost]) -> list[str]:
    columns = ([getattr(it, name) for it in costs] for name in Cost.__slots__)
    return [report.spread(it) if any(it) else "" for it in columns]


def _ratio_rows(costs: dict[str, list[Cost]]) -> Iterator[list[str]]:
    for size in SIZES:
        # Round by round, which cancels the machine's drift.
        ratios = [it.node_us / lone.node_us for it, lone in zip(costs[_name(size)], costs[SQLITE], strict=True)]
        verdict = report.verdict(f"at most {MOST_TIMES_SQLITE}", median(ratios) <= MOST_TIMES_SQLITE)
        yield [f"Node: {_name(size)} / {SQLITE}", report.spread(ratios), verdict]
    for title, name in ("Node", "node_us"), ("Database", "database_us"):
        medians = [median(getattr(it, name) for it in costs[_name(size)]) for size in SIZES]
        ratio = max(medians) / min(medians)
        verdict = report.verdict(f"at most {MOST_SPREAD}", ratio <= MOST_SPREAD)
        yield [f"{title}: costliest size / cheapest", report.number(ratio), verdict]
