"""One Sova, one agent of each kind and one 0.3 client process serve a whole module."""

import pytest

from tests.interop import client_0_3, client_1_0
from tests.interop.routes import AGENTS, ROUTES
from tests.peers.processes import Sova, StockAgent, running
from tests.peers.webhook import Webhook

KEY = "the-interop-caller-key"


@pytest.fixture(scope="module")
def stock_agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    agents = {
        peer: StockAgent(folder, peer.version, bindings=[peer.binding], streaming=peer.streaming) for peer in AGENTS
    }
    with running(*agents.values()):
        yield agents


@pytest.fixture(scope="module")
def gateway(tmp_path_factory, stock_agents):
    config = {
        "agents": {str(peer): agent.url for peer, agent in stock_agents.items()},
        "callers": {"interop": {"key": KEY}},
        "egress": {"allow": ["127.0.0.1/32"]},
    }
    with Sova(tmp_path_factory.mktemp("gateway"), config) as sova:
        yield sova


@pytest.fixture(scope="module")
def driver():
    with client_0_3.Driver() as driver:
        yield driver


@pytest.fixture(scope="module")
def webhook():
    with Webhook() as webhook:
        yield webhook


@pytest.fixture(params=ROUTES, ids=str)
def route(request):
    return request.param


@pytest.fixture
def agent(route, stock_agents):
    return stock_agents[route.agent]


@pytest.fixture
def connection(request, route, agent):
    if route.direct:
        url, headers = agent.url, {}
    else:
        url = request.getfixturevalue("gateway").agent_url(route.agent)
        headers = {"authorization": f"Bearer {KEY}"}
        if route.client.version == "0.3" and route.client.binding == "GRPC":
            headers["sova-agent"] = str(route.agent)  # 0.3 has no `tenant`.
    connector = client_1_0 if route.client.version == "1.0" else request.getfixturevalue("driver")
    return connector.connect(url, route.client.binding, headers)


@pytest.fixture
async def client(connection):
    async with connection as client:
        yield client
