"""The matrix: each way that a client can reach an agent."""

from typing import NamedTuple

from tests.peers.hosting import BINDINGS

VERSIONS = ("1.0", "0.3")


class Peer(NamedTuple):
    version: str
    binding: str
    streaming: bool = True

    def __str__(self):
        words = [f"v{self.version}", self.binding] + ([] if self.streaming else ["unary"])
        return "-".join(words).lower().replace(".", "").replace("http+json", "rest")


class Route(NamedTuple):
    client: Peer
    agent: Peer
    direct: bool = False

    def __str__(self):
        return f"{self.client}_{'direct' if self.direct else 'sova'}_{self.agent}"


CLIENTS = [Peer(version, binding) for version in VERSIONS for binding in BINDINGS]
AGENTS = CLIENTS + [Peer(version, "JSONRPC", streaming=False) for version in VERSIONS]

# The direct routes are the control: a scenario that passes there and fails through Sova blames Sova.
ROUTES = [Route(peer, peer, direct=True) for peer in CLIENTS]
ROUTES += [Route(client, agent) for agent in AGENTS for client in CLIENTS]
