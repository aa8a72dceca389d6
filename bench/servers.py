"""The servers that are measured, and how each is set up."""

import grp
import json
import os
import pwd
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from string import Template

from bench import Failure
from bench.callers import AGENT, KEY
from bench.connection import HOST
from bench.process import Server, free_port


def upstream(folder: Path) -> Server:
    port = free_port()
    return Server([sys.executable, "-m", "bench.upstream", port], port=port, log=folder / "upstream.log")


def sova(
    folder: Path, agent: Server, *, model: str = "none", config: Mapping[str, object] = {}, **agent_settings: object
) -> Server:
    """Sova with its defaults: a key checked, durable writes, metrics and a log line for every call.

    The search model is not loaded unless it is named.
    """
    program = find_program("sova", Path(sys.executable).parent, install="pip install -e .")
    port, file = free_port(), folder / "sova.yaml"
    settings = {
        "agents": {AGENT: {"url": _url(agent), **agent_settings}},
        "callers": {"bench": {"key": KEY}},
        "search": {"model": model},
        **config,
    }
    file.write_text(json.dumps(settings, indent=2))  # JSON is YAML.
    command = [program, "serve", "--config", file, "--listen", f"{HOST}:{port}", "--data", folder / "data"]
    return Server(command, port=port, log=folder / "sova.log")


def nginx(folder: Path, agent: Server) -> Server:
    program = find_program("nginx", Path("/usr/sbin"), install="sudo apt-get install nginx")
    port, config = free_port(), folder / "nginx.conf"
    template = Template(Path(__file__).with_name("nginx.conf").read_text())
    account = f"{pwd.getpwuid(os.getuid()).pw_name} {grp.getgrgid(os.getgid()).gr_name}"
    config.write_text(template.substitute(account=account, host=HOST, port=port, agent=agent.address.port))
    return Server([program, "-p", folder, "-c", config, "-e", "stderr"], port=port, log=folder / "nginx.log")


def forwarder(folder: Path, agent: Server, kind: str = "forwarder") -> Server:
    port = free_port()
    command = [sys.executable, "-m", "bench.forwarder", kind, port, _url(agent)]
    return Server(command, port=port, log=folder / f"{kind}.log")


GATEWAYS: dict[str, Callable[[Path, Server], Server]] = {
    "sova": sova,
    "nginx": nginx,
    "stock": lambda folder, agent: forwarder(folder, agent, "stock"),
    "forwarder": forwarder,
    "passthrough": lambda folder, agent: forwarder(folder, agent, "passthrough"),
}
TARGETS = ["direct", *GATEWAYS]


@asynccontextmanager
async def running(folder: Path, targets: list[str]) -> AsyncIterator[dict[str, Server]]:
    """The targets, all in front of one upstream. `direct` is that upstream itself."""
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(upstream(folder))
        yield {
            name: await stack.enter_async_context(GATEWAYS[name](folder, agent)) if name in GATEWAYS else agent
            for name in targets
        }


def _url(server: Server) -> str:
    return f"http://{HOST}:{server.address.port}"


def find_program(name: str, usual_folder: Path, *, install: str) -> str:
    if found := shutil.which(name, path=usual_folder) or shutil.which(name):
        return found
    raise Failure(f"{name} is not installed. Install it with: {install}")
