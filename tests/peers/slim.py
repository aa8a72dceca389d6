"""The processes of `slim_programs`. SLIM's runtime belongs to a whole process, so no test loads it itself."""

import json

import httpx

from tests.peers.processes import PATIENCE, ROOT, Server, StockAgent, require

SECRET = "a-secret-that-the-whole-network-shares"
MEMBER = {"secret": SECRET}


class SlimError(Exception):
    """Its text is the code and the message."""


class _Program(Server):
    ready_path = "/ready"

    def __init__(self, folder, role, **options):
        Server.__init__(self, folder)
        python = require(ROOT / ".venv-slim/bin/python", "`make test` installs it")
        self.command = [python, "-m", "tests.peers.slim_programs", role, str(self.port), json.dumps(options)]


class SlimNode(_Program):
    def __init__(self, folder):
        super().__init__(folder, "node")
        self.node = f"http://{self.grpc_address}"


class SlimAgent(_Program, StockAgent):
    """It is ready once it has joined, and waits for its node."""

    def __init__(self, folder, node, name="test/agents/stock", who=MEMBER):
        super().__init__(folder, "agent", node=node, name=name, who=who)
        self.name = name

    def metadata(self):
        """Of the last message that it ran."""
        return httpx.get(f"{self.url}/control/metadata", trust_env=False, timeout=PATIENCE).json()


class SlimClients(_Program):
    def __init__(self, folder):
        super().__init__(folder, "clients")
        self._http = httpx.Client(trust_env=False, timeout=PATIENCE)

    def results(self, verb, node, who=MEMBER, **order):
        with self._http.stream("POST", f"{self.url}/{verb}", json={"node": node, "who": who, **order}) as response:
            yield from map(result_of, response.iter_lines())

    def first(self, verb, node, who=MEMBER, **order):
        return next(self.results(verb, node, who, **order))


def result_of(line):
    if "error" in (answer := json.loads(line)):
        raise SlimError(answer["error"])
    return answer["result"]
