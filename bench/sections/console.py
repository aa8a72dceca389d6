"""What the console's pages ask for, on a node with very many agents and tasks."""

import itertools
import json
from collections.abc import Iterator
from statistics import median
from time import perf_counter
from urllib.parse import urlencode

from bench import Failure, report, servers
from bench.callers import KEY
from bench.options import Options
from bench.sections import console_data as data
from bench.sections import console_pages
from bench.sections.directory import Client, await_loading, client_of
from sova.home import Home

MOST_MS = 300
PAGE = 50
COUNT_TO = 1000
"""As the pages ask."""
_STATES = ("", "completed", "failed", "input-required", "auth-required", "working")
_KEYS = {name: f"{KEY}-{name}" for name in (*data.CALLERS, "peer", "listed", "ruled")}
CONFIG = {
    "callers": {"bench": {"key": KEY}}
    | {name: {"key": key} for name, key in _KEYS.items()}
    | {"peer": {"key": _KEYS["peer"], "peer": True}, "listed": {"key": _KEYS["listed"], "allow": ["entry-00999*"]}},
    "rules": {"hide": {"deny": "caller.name == 'ruled' && !agent.name.endsWith('9999')"}},
}


def _path(path: str, **query: object) -> str:
    return f"/api/{path}?{urlencode({name: it for name, it in query.items() if it})}"


def requests() -> Iterator[tuple[str, str, str]]:
    """Each with its row of the table, and who asks."""
    agents = ("", data.BUSY_AGENT, data.EARLY_AGENT, data.QUIET_AGENT)
    for who, agent, state, dead in itertools.product(("admin", *data.CALLERS), agents, _STATES, ("", "true")):
        row = "Dead letters" if dead else "Questions" if state.endswith("required") else "Tasks"
        yield row, who, _path("tasks", agent=agent, state=state, dead=dead, limit=PAGE, count_to=COUNT_TO)
    for who in ("admin", "busy", "peer", "listed", "ruled"):
        yield "Agents", who, _path("agents", limit=PAGE, hurry="true")
        for protocol in ("", "mcp"):
            yield "Search", who, _path("search", q="book a hotel room", protocol=protocol, limit=PAGE)
        yield "Slices", who, _path("infrastructure")
    yield "Held agents", "admin", _path("trust", limit=100)
    yield "Peers", "admin", _path("peers")
    for query in ({}, {"event": "denied"}, {"caller": "key/quiet"}, {"agent": data.QUIET_AGENT}):
        yield "Audit", "admin", _path("audit", limit=PAGE, **query)


async def timed(client: Client, path: str, rounds: int) -> tuple[float, dict]:
    times = []
    for _ in range(rounds):
        began = perf_counter()
        answer = await client.ask("GET", path)
        times.append(1000 * (perf_counter() - began))
    return median(times), json.loads(answer.body)


async def visit(client: Client, row: str, path: str, rounds: int) -> list[tuple[str, float, str]]:
    """A first page, the one after it, and the timeline of a task on it."""
    took, page = await timed(client, path, rounds)
    found = [(row, took, path)]
    if cursor := page.get("cursor"):
        took, _ = await timed(client, f"{path}&{urlencode({'cursor': cursor})}", rounds)
        found.append((row, took, f"{path}&cursor"))
    if "tasks" in page and len(page["tasks"]) != min(page["total"], PAGE):
        raise Failure(f"{path} gave {len(page['tasks'])} tasks of {page['total']}")
    if tasks := page.get("tasks"):
        took, _ = await timed(client, f"/api/tasks/{tasks[0]['id']}/timeline", rounds)
        found.append(("Timeline", took, "/api/tasks/ID/timeline"))
    return found


async def run(options: Options) -> None:
    (agents, tasks), home = data.size(options), Home(options.folder / "data")
    report.heading(
        "Console",
        f"{agents:,} agents and {tasks:,} tasks are written into SQLite, and Sova is started on it with search by "
        "keyword. An admin and several callers ask for each list with every mix of its filters, and for the page "
        f"after. Each request's time is the median of {options.rounds}.",
    )
    await data.seed(home, "", agents=agents, tasks=tasks)
    rows: dict[tuple[str, str], list[tuple[float, str]]] = {}
    async with servers.upstream(options.folder) as agent, servers.sova(options.folder, agent, config=CONFIG) as sova:
        await await_loading(sova)
        keys = _KEYS | {"admin": home.admin_key.read_text().strip()}
        for row, who, path in requests():
            async with client_of(sova, keys[who]) as client:
                for name, took, asked in await visit(client, row, path, options.rounds):
                    whose = "an admin" if who == "admin" else "callers"
                    rows.setdefault((name, whose), []).append((took, f"{who}: `{asked}`"))
        report.table(
            ["List", "For", "Requests", "Median, ms", "Slowest, ms", "Target", "The slowest"],
            (_row(*key, sorted(it)) for key, it in sorted(rows.items())),
        )
        async with client_of(sova, keys["admin"]) as admin:
            await console_pages.run(admin, options.rounds)


def _row(name: str, whose: str, timings: list[tuple[float, str]]) -> list[str]:
    (slowest, which), middle = timings[-1], median(took for took, _ in timings)
    verdict = report.verdict(f"{MOST_MS} ms", slowest <= MOST_MS)
    return [name, whose, str(len(timings)), report.number(middle), report.number(slowest), verdict, which]
