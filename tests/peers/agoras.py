"""The Agora SDK's server and client, as processes."""

import asyncio
import json

from tests.peers.processes import ROOT, Server, require


def _python():
    return require(ROOT / ".venv-agora/bin/python", "`make test` installs it")


class AgoraAgent(Server):
    ready_path = "/control/journal"

    def __init__(self, folder):
        super().__init__(folder)
        self.command = [_python(), "-m", "tests.peers.agent_agora", str(self.port), self.folder / "memory.json"]


async def sdk_client(url, key):
    """What came of each step in tests/agora/client.py."""
    pipe = asyncio.subprocess.PIPE
    command = _python(), "-m", "tests.agora.client", url, key
    process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=pipe, stderr=pipe)
    output, problems = await process.communicate()
    assert process.returncode == 0, problems.decode()
    return json.loads(output)
