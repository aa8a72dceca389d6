import pytest

from tests.calls.conftest import *  # noqa: F403
from tests.peers.mcp_servers import StockMcpServer

pytest.register_assert_rewrite("tests.mcp.hosts")

from tests.mcp.hosts import Gateway  # noqa: E402


@pytest.fixture
async def sova(tmp_path, new_agent, session, caplog):
    """Not started until the test calls `serve`. It also makes MCP callers."""
    gateway = Gateway(tmp_path, session)
    yield gateway
    await gateway.stop()
    assert not [it for it in caplog.get_records("call") if it.levelname == "ERROR" and it.name.startswith("sova")]


@pytest.fixture(scope="module")
def mcp_server(tmp_path_factory):
    with StockMcpServer(tmp_path_factory.mktemp("mcp")) as server:
        yield server


@pytest.fixture
def admin(sova, session):
    async def request(path, body=None):
        headers = {"Authorization": f"Bearer {sova.home.admin_key.read_text().strip()}"}
        async with session.request("POST" if body else "GET", sova.url + path, headers=headers, json=body) as response:
            return await (response.json() if path.startswith("/api") else response.text())

    return request
