"""Whether a request costs more on a node with very many agents and tasks than on an almost empty one."""

import json
from contextlib import AsyncExitStack, closing
from dataclasses import replace
from statistics import median

from bench import Failure, report, servers
from bench.callers import KEY
from bench.calls import Call, Json, Script
from bench.connection import Connection
from bench.load import Load, compare
from bench.options import Options
from bench.process import Server
from bench.protocols import A2A, CALLERS, EVERY_AGENT, gateway
from bench.sections import console_data as data
from bench.sections.directory import await_loading
from sova.home import Home

FEW = 10
MOST_TIMES, MOST_MS = 1.5, 300
SHARE_OF_SECONDS = 1 / 6
NEED = "book a hotel room"
_HEADERS = (
    f"Authorization: Bearer {KEY}\r\nContent-Type: application/json\r\nA2A-Version: 1.0\r\n"
    "Accept: application/json, text/event-stream, */*\r\n"
)


def _rpc(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


REQUESTS: dict[str, tuple[str, Json | None]] = {
    "A2A: an agent's card": ("/agents/a2a/.well-known/agent-card.json", None),
    "A2A: ListTasks": (f"/agents/{data.BUSY_AGENT}", _rpc("ListTasks", {"pageSize": 10})),
    "MCP: tools/list": ("/mcp", _rpc("tools/list", {})),
    "MCP: find_agents": ("/mcp", _rpc("tools/call", {"name": "find_agents", "arguments": {"query": NEED}})),
    "OpenAI-style: models": ("/v1/models", None),
    "ACP: agents": ("/acp/agents?limit=10", None),
    "AConP: search for agents": ("/aconp/agents/search", {"limit": 10}),
    "AConP: search for runs": ("/aconp/runs/search", {"limit": 10}),
    "ARD: search": ("/ard/search", {"query": {"text": NEED}, "pageSize": 10}),
    "MCP registry: servers": ("/registry/v0.1/servers?limit=10", None),
    "Agent Directory: lookup": ("/ad/l?count=10", None),
    "WoT directory: things": ("/wot/things?limit=10", None),
    "AIDIP: search": ("/aidip/agents/search", {"query": NEED, "top": 10}),
    "AI Catalog": ("/.well-known/ai-catalog.json", None),
    "API catalog": ("/.well-known/api-catalog", None),
    "ANP's descriptions": ("/.well-known/agent-descriptions", None),
    "ADP": ("/.well-known/agent-discovery.json", None),
    "Metrics": ("/metrics", None),
}


async def run(options: Options) -> None:
    agents, tasks = data.size(options)
    seconds = options.seconds * SHARE_OF_SECONDS
    report.heading(
        "A full node",
        f"One Sova has {FEW} agents and no tasks, and another {agents:,} agents and {tasks:,} tasks, with search by "
        "keyword. Both also have the agents that are called. The caller owns nearly all the tasks. Calls of 400 bytes "
        f"go on 32 connections, {options.rounds} x {seconds:.2g} s in turns. Other requests go one at a time, for the "
        "first page of 10 where they can say so.",
    )
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(servers.upstream(options.folder))
        nodes = []
        for name, size in ("few", (FEW, 0)), ("many", (agents, tasks)):
            (folder := options.folder / name).mkdir()
            await data.seed(Home(folder / "data"), "", agents=size[0], tasks=size[1])
            nodes.append(await stack.enter_async_context(gateway(folder, upstream, callers={"busy": {"key": KEY}})))
            await await_loading(nodes[-1])
        requests = [await _request_row(name, nodes, options.rounds) for name in REQUESTS]
        calls = [await _call_row(name, nodes, seconds, options.rounds) for name in CALLERS]
    report.table(["Caller", "CPU a call, empty, µs", "Full, µs", "Ratio", "Target"], calls)
    report.table(["Request", "Empty, ms", "kB", "Full, ms", "kB", "The first time, ms", "Target"], requests)


async def _call_row(caller: str, nodes: list[Server], seconds: float, rounds: int) -> list[str]:
    call, agent = Call(script=Script(echo=True)), EVERY_AGENT[A2A][0]
    loads = {it: Load(replace(it.address, agent=agent), it.pid, call, binding=CALLERS[caller]) for it in nodes}
    samples = await compare(loads, seconds=seconds, rounds=rounds)
    few, many = ([it.cpu_us for it in taken] for taken in samples.values())
    ratio = median(full / empty for empty, full in zip(few, many, strict=True))
    verdict = report.verdict(f"at most {MOST_TIMES}", ratio <= MOST_TIMES)
    return [caller, report.spread(few), report.spread(many), report.number(ratio), verdict]


async def _request_row(name: str, nodes: list[Server], rounds: int) -> list[str]:
    path, body = REQUESTS[name]
    cells = [name]
    for node in nodes:
        with closing(await Connection.open(node.address.port)) as connection:
            method, content = ("POST", json.dumps(body).encode()) if body else ("GET", b"")
            answers = [await connection.request(method, path, _HEADERS, content) for _ in range(1 + rounds)]
        if refused := [it for it in answers if it.status != 200 or b'"error"' in it.body[:100]]:
            raise Failure(f"{name} gave {refused[0].status}: {refused[0].body[:300]!r}")
        first, *later = (1000 * it.seconds for it in answers)
        cells += report.number(median(later)), report.number(len(answers[0].body) / 1000)
    return [*cells, report.number(first), report.verdict(f"{MOST_MS} ms", max(first, median(later)) <= MOST_MS)]
