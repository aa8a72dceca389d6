"""Planning among many agents, and what a hop through a role adds to a call."""

import json
import random
from dataclasses import replace
from statistics import median
from time import perf_counter

from bench import Failure, report, servers
from bench.callers import AGENT
from bench.load import CONNECTIONS, Load, compare
from bench.options import Options
from bench.sections import directory_entries as entries
from bench.sections.directory import await_loading, client_of
from sova.directory.search import DEFAULT_MODEL
from sova.directory.search.model import Model
from sova.home import Home

ROLES, AGENTS, MOST_SECONDS = 50, 100_000, 2
TIGHT = 0.6
"""The budget, as a share of what the best plan costs without one."""
SERVICES = {f"link-{it}": {"driver": "dscp", "bandwidth": f"{it}00Mbit/s"} for it in (1, 2, 3)}


def _roles() -> dict[str, object]:
    """Each is for one of the entries' topics, so that thousands of agents could fill it."""
    intents = [{}, {"latency": "50ms"}, {"throughput": "10Mbit/s"}, {"profile": "mmtc"}]
    return {
        f"role-{at}": {
            "need": entries.TOPICS[at % len(entries.TOPICS)][1]["description"],
            "count": 1 + at % 3,
            "intent": intents[at % len(intents)],
            **random.choice([{}, {"resources": {"gpu": 1}}, {"location": random.choice(entries.REGIONS)}]),
        }
        for at in range(ROLES)
    }


async def run(options: Options) -> None:
    await _hops(options)
    await _planning(options)


async def _hops(options: Options) -> None:
    report.heading(
        "A hop through a role",
        f"Blocking calls to one agent, directly and through a role; {options.rounds} x {options.seconds:g} s.",
    )
    roles = {"one": {"agents": AGENT}}
    folder = options.folder / "hops"
    folder.mkdir()
    config = {"systems": {"bench": {"roles": roles}}}
    async with servers.upstream(folder) as agent, servers.sova(folder, agent, config=config) as sova:
        addresses = {"Direct": sova.address, "Through a role": replace(sova.address, agent="bench.one")}
        loads = {
            (name, count): Load(it, sova.pid, connections=count)
            for count in (1, CONNECTIONS)
            for name, it in addresses.items()
        }
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    rows = ([name, str(count), *report.load_cells(taken)] for (name, count), taken in samples.items())
    report.table(["Call", "Connections", *report.LOAD_HEADER], rows)


async def _planning(options: Options) -> None:
    report.heading(
        "Planning",
        f"`POST /api/plans` for {ROLES} roles of 1 to 3 members in 3 slices, among {AGENTS:,} synthetic entries with "
        f"prices, search by meaning included; {options.rounds} rounds. The budget is {TIGHT:.0%} of the first cost.",
    )
    home, rows = Home(options.folder / "data"), []
    await entries.seed(home, range(AGENTS), entries.NoisyModel(Model()), leases=0, priced=True)
    async with servers.upstream(options.folder) as agent:
        sova = servers.sova(options.folder, agent, model=DEFAULT_MODEL, config={"infrastructure": SERVICES})
        async with sova:
            await await_loading(sova)
            async with client_of(sova, home.admin_key.read_text().strip()) as client:
                await client.ask("GET", "/api/systems")  # Loads the management API.
                system = {"roles": _roles()}
                for name in ("None", "Tight"):
                    seconds = []
                    for _ in range(options.rounds):
                        began = perf_counter()
                        answer = await client.ask("POST", "/api/plans", {"systems": {"big": system}})
                        seconds.append(perf_counter() - began)
                    plan = json.loads(answer.body)["systems"][0]["plan"]
                    if short := plan.get("refusals") or [it for it in plan["roles"].values() if "problem" in it]:
                        raise Failure(f"the plan falls short: {short[0]}")
                    cost = sum(it["cost"]["amount"] for role in plan["roles"].values() for it in role["members"])
                    verdict = report.verdict(f"under {MOST_SECONDS}", median(seconds) < MOST_SECONDS)
                    proved = "yes" if plan.get("exact", True) else "no"
                    rows.append([name, report.number(cost), proved, report.spread(seconds), verdict])
                    system["intent"] = {"cost": round(TIGHT * cost, 2)}
    report.table(["Budget", "Cost of the plan", "Proved the best", "Seconds", "Target"], rows)
