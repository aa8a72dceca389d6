"""An ACP server and an AConP server as real processes, and the scripts that use those protocols' clients."""

import json
import subprocess

import httpx

from tests.peers.processes import PATIENCE, ROOT, Server, require


def python():
    return require(ROOT / ".venv-acp/bin/python", "`make test` installs it")


class _RunPeer(Server):
    ready_path = "/control/journal"
    module: str

    def __init__(self, folder, *arguments):
        super().__init__(folder)
        self.command = [python(), "-m", self.module, str(self.port), *arguments]

    def journal(self):
        """`runs` has each input that it was sent, and `working` the texts that it is working on."""
        return httpx.get(self.url + self.ready_path, trust_env=False, verify=False, timeout=PATIENCE).json()

    def release(self):
        """Ends all `work`."""
        httpx.post(f"{self.url}/control/release", trust_env=False, verify=False, timeout=PATIENCE).raise_for_status()


class AcpServer(_RunPeer):
    module = "tests.peers.agent_acp"


class AconpServer(_RunPeer):
    module = "tests.peers.agent_aconp"


def run_client(module, *arguments):
    """What the script saw, by the name of each thing that it tried."""
    command = [python(), "-m", module, *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=2 * PATIENCE, check=False)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
