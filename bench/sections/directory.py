"""The directory at size: searching, loading, renewing leases, and what all that does to calls."""

import asyncio
import itertools
import json
import random
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, closing
from statistics import median, quantiles
from time import perf_counter

from bench import Failure, report, servers
from bench.callers import KEY
from bench.connection import Connection, Response
from bench.load import Load, together
from bench.options import Options
from bench.process import Server
from bench.sections import directory_entries as entries
from bench.usage import cpu_seconds, resident_bytes
from sova.directory.search import DEFAULT_MODEL
from sova.directory.search.model import Model
from sova.home import Home

P95_MS = {10_000: 10, 100_000: 20, 1_000_000: 50}
MOST_GB = 3
READY_SECONDS = 2
LOAD_PATIENCE = 600
SEARCHES = 300
MOST_CORES = 1 / 3
RENEWERS = 16
CATALOGUE = 200
"""Entries in one import."""


class Client:
    def __init__(self, connection: Connection, key: str) -> None:
        self._connection, self._headers = connection, f"Authorization: Bearer {key}\r\n"

    async def ask(self, method: str, path: str, body: object = None) -> Response:
        response = await self._connection.request(
            method, path, self._headers, json.dumps(body).encode() if body else b""
        )
        if response.status not in (200, 201):
            raise Failure(f"{method} {path} gave {response.status}: {response.body[:200]!r}")
        return response

    async def metric(self, name: str) -> float:
        return float(re.search(rf"(?m)^sova_{name} (.*)", (await self.ask("GET", "/metrics")).body.decode())[1])


@asynccontextmanager
async def client_of(sova: Server, key: str = KEY) -> AsyncIterator[Client]:
    with closing(await Connection.open(sova.address.port)) as connection:
        yield Client(connection, key)


async def run(options: Options) -> None:
    report.heading(
        "Directory",
        f"Synthetic entries are written into the store, and Sova is started on it. {SEARCHES} searches go through "
        "HTTP one at a time, each with two or three filters. Loaded is from exec until the model and the whole index "
        "are in use; calls are carried from Ready on.",
    )
    home, model = Home(options.folder / "data"), entries.NoisyModel(Model())
    busy_size = next((size for size in options.entries if size >= options.leases), options.entries[-1])
    rows = []
    async with servers.upstream(options.folder) as agent:
        sova = servers.sova(options.folder, agent, model=DEFAULT_MODEL)
        async with sova:
            await await_loading(sova)  # The configured agent is embedded now, so that nothing later should be.
        for seeded, size in itertools.pairwise([0, *options.entries]):
            await entries.seed(home, range(seeded, size), model, leases=options.leases)
            began = perf_counter()
            async with sova:
                rows.append(await measure_search(sova, size, began))
                if size == busy_size:
                    admin = home.admin_key.read_text().strip()
                    renewals = await measure_renewals(sova, admin, min(size, options.leases), options)
                    calls = await measure_calls(sova, admin, options)
    header = ["Entries", "p50, ms", "p95, ms", "Target", "Results", "Resident, GB", "Target", "Ready, s", "Target"]
    report.table([*header, "Loaded, s", "Embedded again"], rows)
    report.heading(
        "Leases",
        f"Renewals at the rate of {options.leases:,} a minute, over {RENEWERS} connections that stay open; "
        f"{options.rounds} x {options.seconds:g} s in one run.",
    )
    report.table(["Request", "A second", "CPU each, µs", "Cores", "Target"], renewals)
    report.heading("Calls beside the directory", f"One call at a time, among {busy_size:,} entries.")
    report.table(["Meanwhile", "Of those, a second", "Call p50, ms", "Call p99, ms"], calls)


async def await_loading(sova: Server) -> None:
    async def poll() -> None:
        while not await client.metric("search_loaded"):
            await asyncio.sleep(0.1)

    async with client_of(sova) as client:
        await together([poll()], within=LOAD_PATIENCE)


async def measure_search(sova: Server, size: int, began: float) -> list[str]:
    await await_loading(sova)
    loaded = perf_counter() - began
    async with client_of(sova) as client:
        answers = [await client.ask("GET", path) for path in itertools.islice(entries.searches(), SEARCHES)]
        embedded = await client.metric("embedded_total")
    bodies = [json.loads(it.body) for it in answers]
    if embedded or {it["mode"] for it in bodies} != {"hybrid"}:
        raise Failure(f"the restart embedded {embedded:.0f} entries again, or search was by keyword")
    times = [it.seconds * 1e3 for it in answers]
    p95, gigabytes = quantiles(times, n=20)[-1], resident_bytes(sova.pid) / 1e9
    most_ms = next((ms for up_to, ms in P95_MS.items() if size <= up_to), max(P95_MS.values()))
    return [
        *(f"{size:,}", report.number(median(times)), report.number(p95)),
        report.verdict(f"under {most_ms} ms", p95 < most_ms),
        report.number(sum(len(it["results"]) for it in bodies) / len(bodies)),
        *(report.number(gigabytes), report.verdict(f"under {MOST_GB} GB", gigabytes < MOST_GB)),
        report.number(sova.ready_seconds),
        report.verdict(f"within {READY_SECONDS} s", sova.ready_seconds <= READY_SECONDS),
        *(report.number(loaded), f"{embedded:.0f}"),
    ]


async def measure_renewals(sova: Server, key: str, leased: int, options: Options) -> list[list[str]]:
    """Paced, and not as fast as can be: a server that wakes for each request spends more on it."""
    rate = options.leases / 60
    count = int(rate * options.seconds * options.rounds) or 1
    requests = {
        "renew": lambda client, path: client.ask("POST", f"{path}/renew"),
        "patch the load": lambda client, path: client.ask("PATCH", path, {"facts": {"load": random.random()}}),
    }

    async def renew(request: Callable[[Client, str], Awaitable[object]], first: int, began: float) -> None:
        async with client_of(sova, key) as client:
            for number in range(first, count, RENEWERS):
                await asyncio.sleep(began + number / rate - perf_counter())
                await request(client, f"/api/agents/{entries.name(number * 7919 % leased)}")

    rows = []
    for label, request in requests.items():
        cpu_before, began = cpu_seconds(sova.pid), perf_counter()
        await together(renew(request, first, began) for first in range(RENEWERS))
        each, achieved = (cpu_seconds(sova.pid) - cpu_before) / count, count / (perf_counter() - began)
        target = report.verdict("under a third of a core", each * rate < MOST_CORES)
        rows.append([label, *map(report.number, (achieved, each * 1e6, each * rate)), target])
    return rows


async def measure_calls(sova: Server, key: str, options: Options) -> list[list[str]]:
    searches, numbers = entries.searches(), itertools.count()

    async def rest(client: Client) -> int:
        await asyncio.sleep(0.1)
        return 0

    async def search(client: Client) -> int:
        await client.ask("GET", next(searches))
        return 1

    async def put(client: Client) -> int:
        await client.ask("PUT", f"/api/agents/put-{(number := next(numbers))}", {"description": entries.card(number)})
        return 1

    async def add_catalogue(client: Client) -> int:
        cards = [entries.card(next(numbers)) for _ in range(CATALOGUE)]
        await client.ask("POST", "/api/imports", {"description": {"agents": cards}})
        return CATALOGUE

    rows = []
    async with client_of(sova, key) as client:
        await put(client)  # The management API loads on first use.
        for label, work in {"nothing": rest, "searches": search, "PUTs": put, "bulk indexing": add_catalogue}.items():
            calls = asyncio.ensure_future(Load(sova.address, None, connections=1).run(options.seconds))
            began, done = perf_counter(), 0
            while not calls.done():
                done += await work(client)
            figures = (done / (perf_counter() - began), calls.result().p50_ms, calls.result().p99_ms)
            rows.append([label, *map(report.number, figures)])
    return rows
