"""One Chromium, Sova, stock agent and issuer for a module. Each test has a browser profile of its own."""

from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.console.markup import CARD
from tests.console.screenshot import CHROMIUM
from tests.console.visitor import KEYS, Visitor
from tests.peers.oidc import AUDIENCE, OidcProvider
from tests.peers.processes import PATIENCE, Sova, StockAgent, free_port_pair, require, running, wait_until

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = require(CHROMIUM, "install Debian's chromium")
    # The issuer's pages ask for a font from elsewhere.
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("console")
    agent, issuer = StockAgent(folder, bindings=["JSONRPC"]), OidcProvider(folder)
    functions = Path(__file__).with_name("functions.py")
    sign_in = {"client_id": "console", "client_secret": "secret", "resource": AUDIENCE, "scope": "call"}
    nowhere = f"http://127.0.0.1:{free_port_pair()}"
    card = CARD | {"supportedInterfaces": [{"url": agent.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]}
    config = {
        "agents": {
            "echo": agent.url,
            "marked": {"url": agent.url, "description": card},
            "away": {"url": nowhere, "protocol": "a2a", "offline": "queue", "mailbox": {"expiry": "200ms"}},
            "add": {"python": f"{functions}:add"},
            "front": {"python": f"{functions}:front", "may_call": ["town.*"]},
        },
        "identity": {"issuers": {"corp": {"url": issuer.url, "audience": AUDIENCE, "sign_in": sign_in}}},
        "systems": {
            "town": {"applications": ["front"], "slice": "emergency", "roles": {"crier": {"agents": ["echo"]}}}
        },
        "slices": {"emergency": {"profile": "urllc"}},
        "callers": {name: {"key": key, "admin": name == "ops"} for name, key in KEYS.items()},
        "trust": {"registration": {"callers": ["alice"]}},
        "peers": {"hotel": {"url": nowhere, "key": "a-key-for-the-hotel"}},
    }
    config["callers"]["bob"]["slice"] = "emergency"
    config["callers"]["staff"] = {"issuer": "corp", "subject": "carol"}
    with running(agent, issuer), Sova(folder, config) as sova:
        yield sova, agent


@pytest.fixture(scope="module")
def sova(servers):
    return servers[0]


@pytest.fixture(scope="module")
def api(sova):
    def request(caller, method, path, **options):
        headers = {"Authorization": f"Bearer {KEYS[caller]}"}
        return client.request(method, path, headers=headers, **options).raise_for_status().json()

    with httpx.Client(base_url=sova.url, trust_env=False, timeout=PATIENCE) as client:
        wait_until(lambda: request("ops", "GET", "/api/agents/echo")["availability"] == "up", "the agent")
        yield request


@pytest.fixture
def visit(browser, sova, api):
    """Opens a page as a caller. The test fails if the browser complains of anything that was not foreseen."""
    visitors = []

    def visit(caller, route="agents", **options):
        visitors.append(visitor := Visitor(browser.new_context(**options), sova.url))
        if caller:
            visitor.sign_in(caller)
        visitor.go(route)
        return visitor

    yield visit
    for visitor in visitors:
        visitor.context.close()
    assert [it for visitor in visitors for it in visitor.complaints()] == []
