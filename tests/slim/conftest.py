import pytest

from tests.peers.processes import StockAgent, running
from tests.peers.slim import SlimClients


@pytest.fixture(scope="session")
def peers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    with running(StockAgent(folder, bindings=["JSONRPC"]), SlimClients(folder)) as both:
        yield both


@pytest.fixture(scope="session")
def stock(peers):
    return peers[0]


@pytest.fixture(scope="session")
def clients(peers):
    return peers[1]
