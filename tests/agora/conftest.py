import pytest

from tests.calls.conftest import agent, alice, bob, new_agent, seen, served, session, sova  # noqa: F401
from tests.chat.conftest import a2a, serve  # noqa: F401
from tests.peers.agoras import AgoraAgent
from tests.peers.processes import StockAgent


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with StockAgent(tmp_path_factory.mktemp("stock"), bindings=["JSONRPC"]) as it:
        yield it


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    with AgoraAgent(tmp_path_factory.mktemp("agora")) as it:
        yield it
