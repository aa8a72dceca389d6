"""A call over SLIM through Sova, beside a direct one between the same `slima2a` client and agent."""

import asyncio
import json
import secrets
from pathlib import Path
from statistics import median

from bench import Failure, report, servers
from bench.connection import HOST
from bench.options import Options
from bench.process import Server, free_port

ROOT = Path(__file__).parents[2]
PEER = [ROOT / ".venv-slim/bin/python", "-m", "bench.slim_peer"]
AGENT = "bench/agents/echo"
ROUTES = {
    "Direct": AGENT,
    "Through Sova, then SLIM": "default/sova/over-slim",
    "Through Sova, then JSON-RPC": "default/sova/over-http",
}
CALLERS = (1, 16)
GRACE_SECONDS = 60


async def run(options: Options) -> None:
    if not PEER[0].exists():
        raise Failure("slima2a is not installed; run `make .venv-slim/ready`")
    report.heading(
        "A2A over SLIM",
        "Blocking calls of 400 bytes from a `slima2a` client to a `slima2a` agent, with MLS and a shared secret. "
        f"All cross the node in Sova's process. {options.rounds} x {options.seconds:g} s.",
    )
    address, port, secret = f"{HOST}:{free_port()}", free_port(), secrets.token_hex()
    network = [f"http://{address}", secret]
    agent = Server([*PEER, "agent", *network, AGENT, port], port=port, log=options.folder / "agent.log")
    config = {
        "slim": {"listen": address, "secret": secret, "caller": "bench"},
        "agents": {"over-slim": f"slim://{AGENT}", "over-http": f"http://{HOST}:{port}"},
    }
    rounds: dict[tuple[int, str], list[list[float]]] = {(count, it): [] for count in CALLERS for it in ROUTES}
    async with servers.sova(options.folder, agent, config=config), agent:
        for _ in range(options.rounds):
            for (count, route), taken in rounds.items():
                taken.append(await _calls([*network, ROUTES[route], count], options.seconds))
    report.table(
        ["Route", "Callers", "Median ms", "Calls a second"],
        (
            [
                route,
                str(count),
                report.spread([median(it) for it in taken]),
                report.spread([len(it) / options.seconds for it in taken]),
            ]
            for (count, route), taken in rounds.items()
        ),
    )


async def _calls(arguments: list[object], seconds: float) -> list[float]:
    command = map(str, [*PEER, "caller", *arguments, seconds])
    child = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=asyncio.subprocess.PIPE)
    try:
        output, _ = await asyncio.wait_for(child.communicate(), seconds + GRACE_SECONDS)
    except TimeoutError:
        raise Failure("the slima2a client did not finish") from None
    finally:
        if child.returncode is None:
            child.kill()
    if child.returncode:
        raise Failure("the slima2a client failed")
    return json.loads(next(line for line in output.splitlines() if line.startswith(b"[")))
