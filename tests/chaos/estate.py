"""The processes of a trial: a balancer, three nodes, two database servers, two agents and a connector."""

import asyncio
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from bench.connection import Disconnected, fetch
from sova.cluster import Timing
from tests.chaos import agent
from tests.chaos.callers import CALLERS, TOPIC, key_of
from tests.chaos.database import Pair
from tests.chaos.link import Link
from tests.peers.processes import Server, Sova, require

NODES = 3
START_PATIENCE = 120
POLL = 0.1
ENVIRONMENT = {
    "SOVA_SECRET": "the-secret-that-the-nodes-of-a-trial-share",
    "SOVA_SEARCH_MODEL": "none",
    "PYTHONDONTWRITEBYTECODE": "",  # Or each restart compiles Sova again.
}


class Agent(Server):
    ready_path = "/.well-known/agent-card.json"

    def __init__(self, folder, *options):
        super().__init__(folder)
        self.journal = self.folder / "journal"
        self.command = [sys.executable, "-m", "tests.chaos.agent", str(self.port), self.journal, *options]

    def runs(self):
        return [it.script.token for it in agent.read(self.journal) if it.script]


class Node(Sova):
    def __init__(self, folder, config, link, database, *, lease, fenced):
        hosts = ",".join(f"127.0.0.1:{port}" for port in link.ports)
        super().__init__(folder, {"store": f"postgresql://sova@{hosts}/{database}", **config}, env=ENVIRONMENT)
        self.link = link
        if lease != Timing().lease or not fenced:
            launcher = [sys.executable, "-m", "tests.chaos.launcher", str(lease), "fenced" if fenced else "unfenced"]
            self.command[:1] = launcher

    def launch(self):
        self.launched_at = time.time()
        super().launch()


class Balancer(Server):
    ready_path = "/readyz"

    def __init__(self, folder, nodes):
        super().__init__(folder)
        servers = " ".join(f"server 127.0.0.1:{it.port} max_fails=0;" for it in nodes)
        text = Path(__file__).with_name("nginx.conf").read_text()
        (config := self.folder / "nginx.conf").write_text(
            text.replace("@servers", servers).replace("@port", str(self.port))
        )
        program = require(Path("/usr/sbin/nginx"), "install nginx")
        self.command = [program, "-p", self.folder, "-c", config, "-e", "stderr"]


class Connector(Server):
    def __init__(self, folder, local, balancer):
        super().__init__(folder, ENVIRONMENT)
        self.command = [sys.executable, "-m", "sova", "connect", local.url, "--name", "dialled"]
        self.command += ["--url", balancer.url, "--key", key_of("device"), "--folder", self.folder / "data"]


class Exited(Exception): ...


async def ready(server):
    """Unlike `wait_ready`, it leaves the event loop to the links and the CPU to the server."""
    async with asyncio.timeout(START_PATIENCE):
        while server.process.poll() is None:
            with suppress(Disconnected):
                if (await fetch(server.port, "GET", server.ready_path)).status == 200:
                    return
            await asyncio.sleep(POLL)
    raise Exited(f"with status {server.process.returncode}; see {server.log}")


@dataclass
class Estate:
    database: Pair
    agents: dict[str, Agent]
    nodes: list[Node]
    url: str


def _config(agents):
    rights = {"publish": [TOPIC], "subscribe": [TOPIC]}
    return {
        "agents": {
            "plain": {"url": agents["plain"].url},
            "careful": {"url": agents["careful"].url, "deduplicates": True},
            "mailed": {"url": agents["plain"].url, "offline": "queue"},
            "dialled": {"dial_in": "device", "offline": "queue"},
        },
        "callers": {it: {"key": key_of(it), **rights} for it in CALLERS}
        | {"device": {"key": key_of("device"), "allow": []}},
        "topics": {"subscribers": {"events": {"agent": "plain", "topics": [TOPIC]}}},
        "drain_notice": "200ms",
        "drain": "2s",  # Shorter than some streams, so that a restart has to hand tasks over.
    }


@asynccontextmanager
async def estate(folder, *, lease, fenced):
    async with AsyncExitStack() as stack:

        def launch(*servers):
            for server in servers:
                server.launch()
                stack.callback(server.kill)

        agents = {"plain": Agent(folder), "careful": Agent(folder, "--careful")}
        launch(*agents.values())
        database = stack.enter_context(Pair())
        links = [await stack.enter_async_context(Link(database.ports)) for _ in range(NODES)]
        nodes = [Node(folder, _config(agents), it, database.name, lease=lease, fenced=fenced) for it in links]
        balancer = Balancer(folder, nodes)
        launch(*nodes, balancer, Connector(folder, agents["plain"], balancer))
        for server in *agents.values(), *nodes, balancer:
            await ready(server)
        yield Estate(database, agents, nodes, balancer.url)
