"""Federation: how soon a change is everywhere, and what keeping a peer in step costs."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from time import perf_counter
from typing import Any

import msgspec

from bench import Failure, report, servers
from bench.callers import KEY
from bench.connection import HOST
from bench.load import Load, together
from bench.options import Options
from bench.process import Server
from bench.sections import directory_entries as entries
from bench.sections.directory import Client, await_loading, client_of
from bench.usage import resident_bytes
from sova.home import Home
from sova.model.ids import new_id
from sova.security.vault import Vault, kept_secret
from sova.store import Store
from sova.store.records import AgentRecord

ADMIN, PEER = "the-key-of-an-admin", "the-key-of-a-peer"
CALLERS = {"bench": {"key": KEY}, "ops": {"key": ADMIN, "admin": True}, "next": {"key": PEER, "peer": True}}
RING_SECONDS = 2
SMALL, LARGEST = 1_000, 100_000
CHANGES = (1, 10, 100)
SYNC_PATIENCE = 900


async def run(options: Options) -> None:
    async with servers.upstream(options.folder) as agent:
        report.heading(
            "Federation: a ring",
            "Each of three Sovas follows the one before it. An entry is added at each in turn, and timed from the "
            "start of its PUT until a search at both others finds it.",
        )
        seconds = await measure_ring(options, agent)
        met = report.verdict(f"within {RING_SECONDS} s", max(seconds) <= RING_SECONDS)
        report.table(["Changes", "Everywhere after, s", "Target"], [[str(len(seconds)), report.spread(seconds), met]])
        report.heading(
            "Federation: traffic",
            "One Sova follows another, whose entries are all federated; search is by keyword. After the first listing, "
            "entries are changed one PUT at a time. Traffic is the bodies of the answers that the follower gets. "
            "Calls go one at a time to an agent of the follower's own.",
        )
        sizes = sorted({SMALL, min(LARGEST, options.entries[-1])})
        rows = [await measure_traffic(options, agent, size) for size in sizes]
        first = ["Entries", "First listing, s", "MB", "Resident, MB", "Call p99 meanwhile, ms", "After, ms"]
        report.table([*first, *(f"{it} changed, kB" for it in CHANGES), "Restart, kB"], rows)


def node(folder: Path, agent: Server) -> Server:
    folder.mkdir()
    return servers.sova(folder, agent, config={"callers": CALLERS, "publish": {"federation": {"hops": 2}}})


def follow(folder: Path, peer: Server) -> None:
    file = folder / "sova.yaml"
    peers = {"peer": {"url": f"http://{HOST}:{peer.address.port}", "key": PEER}}
    file.write_text(json.dumps(json.loads(file.read_text()) | {"peers": peers}))


async def read(client: Client, path: str) -> Any:
    return json.loads((await client.ask("GET", path)).body)


async def until(condition: Callable[[], Awaitable[object]], *, every: float = 0.01) -> None:
    async def poll() -> None:
        while not await condition():
            await asyncio.sleep(every)

    await together([poll()], within=SYNC_PATIENCE)


async def share(client: Client, number: int, word: str) -> None:
    card = entries.card(number) | {"description": word}
    await client.ask("PUT", f"/api/agents/{entries.name(number)}", {"description": card, "visibility": "federated"})


async def await_word(client: Client, word: str) -> None:
    async def is_found() -> bool:
        return any(it["description"] == word for it in (await read(client, f"/api/search?q={word}"))["results"])

    await until(is_found)


async def measure_ring(options: Options, agent: Server) -> list[float]:
    folders = [options.folder / f"ring-{it}" for it in range(3)]
    ring, seconds = [node(it, agent) for it in folders], []
    for place, folder in enumerate(folders):
        follow(folder, ring[place - 1])
    async with AsyncExitStack() as stack:
        for sova in ring:
            await stack.enter_async_context(sova)
        for sova in ring:
            await settled(sova)
        clients = [await stack.enter_async_context(client_of(it, ADMIN)) for it in ring]
        for number in range(3 * options.rounds):
            began, word = perf_counter(), entries.WORDS[number] + "ring"
            await share(clients[number % 3], number, word)
            await together(await_word(it, word) for it in clients)
            seconds.append(perf_counter() - began)
    return seconds


async def settled(sova: Server) -> dict[str, Any]:
    """The state of its peer, once that is up to date."""
    found: dict[str, Any] = {}

    async def is_up() -> bool:
        found.update((await read(client, "/api/peers"))["peers"][0])
        return found["state"] == "up"

    async with client_of(sova, ADMIN) as client:
        await until(is_up, every=0.5)
    return found


async def seed(home: Home, size: int) -> None:
    home.path.mkdir()
    settings, store = Vault(kept_secret(home.secret)).seal(b'{"visibility":"federated"}'), Store(home.store)

    def record(number: int) -> AgentRecord:
        name, about = entries.name(number), msgspec.json.encode(entries.description(number))
        return AgentRecord(
            new_id(), name, name, visibility="federated", settings=settings, description=about, interfaces=b"[]"
        )

    try:
        for start in range(0, size, entries.BATCH):
            await store.entries.save(list(map(record, range(start, min(size, start + entries.BATCH)))))
    finally:
        await store.close()


async def measure_traffic(options: Options, agent: Server, size: int) -> list[str]:
    folders = options.folder / f"origin-{size}", options.folder / f"follower-{size}"
    origin, follower = (node(it, agent) for it in folders)
    follow(folders[1], origin)
    await seed(Home(folders[0] / "data"), size)
    calls, traffic = Load(follower.address, None, connections=1), []
    async with origin:
        async with follower:
            began = perf_counter()
            during, state = await asyncio.gather(calls.run(min(options.seconds, size / 10_000)), settled(follower))
            listing = perf_counter() - began, state["received_bytes"] / 1e6, resident_bytes(follower.pid) / 1e6
            if state["entries"] != size:
                raise Failure(f"the follower has {state['entries']:,} of {size:,} entries")
            await await_loading(origin)
            after = await calls.run(1)
            for count in CHANGES:
                before = (await settled(follower))["received_bytes"]
                async with client_of(origin, ADMIN) as client:
                    for number in range(count):
                        await share(client, number, word := f"changed{count}x{number}")
                async with client_of(follower) as client:
                    await await_word(client, word)
                traffic.append((await settled(follower))["received_bytes"] - before)
        async with follower:
            traffic.append((await settled(follower))["received_bytes"])
    return [f"{size:,}", *map(report.number, (*listing, during.p99_ms, after.p99_ms, *(it / 1e3 for it in traffic)))]
