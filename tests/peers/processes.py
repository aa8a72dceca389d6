"""Stock agents and Sova as real processes on loopback.

    with StockAgent(folder) as agent, Sova(folder, {"agents": {"echo": agent.url}}) as sova:
        ...

Making one chooses its ports, so its address is known before it starts and survives a restart.
"""

import contextlib
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest

from tests.peers.hosting import BINDINGS

ROOT = Path(__file__).parents[2]
PATIENCE = 30  # Seconds. Only a failing test waits this long, so it suits the slowest CI machine.

# Below the ports that the kernel gives to outgoing connections, so none is taken during a restart.
# Each of pytest's workers has its own, or two could choose one that neither has bound yet.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_PORTS = range(20000, 32000, 2)[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]
_untried_ports = itertools.cycle(random.sample(_PORTS, len(_PORTS)))
_http = httpx.Client(trust_env=False, timeout=PATIENCE, headers={"Connection": "close"})


def free_port_pair():
    """A free port whose successor is free too."""
    while True:
        port = next(_untried_ports)
        with contextlib.suppress(OSError), socket.socket() as first, socket.socket() as second:
            first.bind(("127.0.0.1", port))
            second.bind(("127.0.0.1", port + 1))
            return port


def wait_until(condition, what, timeout=PATIENCE):
    """Poll `condition` and return its first true result."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Waited {timeout} s for {what}.")
        time.sleep(0.01)
    return result


def require(program, remedy):
    """Return the path of a program. Its absence skips the test, except in CI, where it fails it."""
    if not program.exists():
        give_up = pytest.fail if "CI" in os.environ else pytest.skip
        give_up(f"{program} is missing: {remedy}.")
    return program


def python_for(version):
    """The interpreter whose a2a-sdk speaks this version of the protocol, "1.0" or "0.3"."""
    if version == "1.0":
        return Path(sys.executable)
    return require(ROOT / f".venv-a2a-{version}/bin/python", "`make test` installs it")


class Server:
    """A process that serves HTTP on `port` and gRPC on the next. Its output goes to `log`."""

    ready_path: str

    def __init__(self, folder, env=None):
        self.port = free_port_pair()
        self.url = f"http://127.0.0.1:{self.port}"
        self.grpc_address = f"127.0.0.1:{self.port + 1}"
        self.folder = Path(folder) / f"{type(self).__name__}-{self.port}"
        self.folder.mkdir(parents=True)
        self.log = self.folder / "output.log"
        self.env = env or {}
        self.command = []
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.kill()

    def start(self):
        """Start the process, or start it again once it has ended, and wait until it is ready."""
        self.launch()
        self.wait_ready()

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self.command,
                cwd=ROOT,
                env=os.environ | self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def wait_ready(self):
        try:
            wait_until(self._ready, f"{self.url}{self.ready_path}")
        except BaseException as error:
            self.kill()
            error.add_note(self.log.read_text())
            raise

    def stop(self, timeout=PATIENCE):
        """Send SIGTERM and return the exit status."""
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self):
        """Send SIGKILL, unless the process has ended already."""
        self.process.kill()
        self.process.wait()

    def _ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{self.command} exited with status {self.process.returncode}.")
        try:
            return _http.get(self.url + self.ready_path).status_code == 200
        except httpx.TransportError:
            return False


@contextlib.contextmanager
def running(*servers):
    """Like entering each server, but they start side by side."""
    with contextlib.ExitStack() as stack:
        for server in servers:
            server.launch()
            stack.callback(server.kill)
        for server in servers:
            server.wait_ready()
        yield servers


class StockAgent(Server):
    """An agent on the official SDK, which does what `behaviour` describes. A restart wipes its memory."""

    ready_path = "/.well-known/agent-card.json"

    def __init__(self, folder, version="1.0", *, bindings=BINDINGS, streaming=True, name="Stock Agent"):
        super().__init__(folder)
        self.command = [
            *(python_for(version), "-m", f"tests.peers.agent_{version.replace('.', '_')}"),
            *("--port", str(self.port), "--name", name, "--bindings", *bindings),
            "--streaming" if streaming else "--no-streaming",
        ]

    def runs(self):
        """How often the agent has run each message id."""
        return self._journal()["runs"]

    def working(self):
        """The ids of the messages that the agent is working on."""
        return self._journal()["working"]

    def wait_working(self, message_id):
        wait_until(lambda: message_id in self.working(), f"the agent to work on {message_id}")

    def release(self, message_id):
        """Make a `work` or `chunks` message finish now, or as soon as it arrives."""
        self.wait_working(message_id)
        _http.post(f"{self.url}/control/release/{message_id}").raise_for_status()

    def _journal(self):
        return _http.get(f"{self.url}/control/journal").raise_for_status().json()


class Sova(Server):
    """`sova serve`, with `config` as its configuration file and `urls` on its command line."""

    ready_path = "/readyz"

    def __init__(self, folder, config=None, *, urls=(), env=None):
        super().__init__(folder, env)
        self.data = self.folder / "data"
        self.config_file = self.folder / "sova.yaml"
        self.configure(config or {})
        self.command = [
            *(require(Path(sys.executable).with_name("sova"), "install the project"), "serve", *urls),
            *("--config", self.config_file, "--listen", f"127.0.0.1:{self.port}", "--data", self.data),
        ]

    @property
    def admin_key(self):
        return (self.data / "admin.key").read_text().strip()

    def agent_url(self, name):
        return f"{self.url}/agents/{name}"

    def configure(self, config):
        """Replace the configuration file in one step, so a reload never reads half of it."""
        draft = self.config_file.with_suffix(".draft")
        draft.write_text(json.dumps(config, indent=2))  # JSON is YAML.
        draft.replace(self.config_file)
