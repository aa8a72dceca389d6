import logging

import aiohttp
import pytest

from tests.peers.mcp_servers import Everything, StockMcpServer
from tests.peers.processes import StockAgent, running

pytest.register_assert_rewrite("tests.mcp.hosts")

from tests.calls.harness import Caller  # noqa: E402
from tests.mcp.hosts import Gateway  # noqa: E402


@pytest.fixture(scope="module")
def stock_agent(tmp_path_factory):
    with StockAgent(tmp_path_factory.mktemp("a2a"), bindings=["JSONRPC"]) as agent:
        yield agent


@pytest.fixture(scope="module")
def mcp_servers(tmp_path_factory):
    """Of both eras, of the stateless one only, and server-everything."""
    folder = tmp_path_factory.mktemp("mcp")
    with running(StockMcpServer(folder), StockMcpServer(folder, handshakes=False), Everything(folder)) as servers:
        yield servers


@pytest.fixture
async def gateway(tmp_path, caplog):
    """Not started until the test calls `serving`. Nothing may fail inside it."""
    async with aiohttp.ClientSession() as http:
        gateway = Gateway(tmp_path, http)
        yield gateway
        await gateway.stop()
    assert not [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR and it.name.startswith("sova")]


@pytest.fixture
def a2a(gateway):
    """Makes an A2A caller of an agent."""
    return lambda agent, name="alice": Caller(gateway, gateway.http, name, [], agent=agent)
