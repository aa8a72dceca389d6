"""A model server and an AG-UI agent as real processes, and the official AG-UI client."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx

from tests.peers.processes import PATIENCE, ROOT, Server, require


class _ChatPeer(Server):
    """Does what `behaviour` describes, as far as its protocol allows. It remembers nothing between requests."""

    ready_path = "/control/journal"
    module: str

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [sys.executable, "-m", self.module, "--port", str(self.port)]

    def runs(self):
        """How often it has run each text."""
        return self._journal()["runs"]

    def working(self):
        """The texts that it is working on. One goes when it is done, or its connection closes."""
        return self._journal()["working"]

    def _journal(self):
        return httpx.get(self.url + self.ready_path, trust_env=False, verify=False, timeout=PATIENCE).json()


class ModelServer(_ChatPeer):
    module = "tests.peers.agent_openai"

    @property
    def settings(self):
        return {"url": self.url}


class AgUiAgent(_ChatPeer):
    module = "tests.peers.agent_agui"

    @property
    def settings(self):
        return {"url": self.url, "protocol": "agui"}


class AgUiClient:
    """`@ag-ui/client`, which keeps each thread's messages and state and checks the order of events."""

    def __enter__(self):
        folder = ROOT / "tests/peers/node"
        node = require(Path(shutil.which("node") or "/usr/bin/node"), "install Node.js")
        require(folder / "node_modules/@ag-ui/client", "`make test` installs it")
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([node, folder / "agui.js"], stdin=pipe, stdout=pipe, encoding="utf-8")
        return self

    def __exit__(self, *exception):
        with self._process:
            self._process.kill()

    async def run(self, url, key, thread, content=None, **options):
        """The run's `events`, the thread's `messages` and `state`, and any `error`. See agui.js for the options."""
        order = {"url": url, "key": key, "thread": thread, "content": content, **options}
        print(json.dumps(order), file=self._process.stdin, flush=True)
        return json.loads(await asyncio.to_thread(self._process.stdout.readline))
