"""ANP's encrypted sessions, with the `anp` package's own client at the other end."""

from types import SimpleNamespace

import aiohttp.connector
import pytest

from sova.protocols.anp import identity
from tests.anp.conftest import Party
from tests.anp.test_encryption import MessageService, Messenger
from tests.calls.harness import KEYS, Caller, output
from tests.identity.test_dids import Host
from tests.operations.certificates import Authority
from tests.peers.processes import free_port_pair
from tests.peers.scripted import echo


@pytest.fixture
async def world(nodes, tmp_path, monkeypatch):
    """The `public_url` leads to the first of two nodes, so whatever the second begins comes back to the wrong one."""
    authority, host, ports = Authority(tmp_path / "authority"), Host(), [free_port_pair(), free_port_pair()]
    tls, certificate = authority.server(), authority.issue("localhost")
    tls.load_cert_chain(*certificate.values())
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", authority.client())
    await host.listen(tls)
    urls = [f"https://localhost:{it}" for it in ports]

    async def serve(settings):
        for port in ports:
            (peer := nodes.new()).resolver.names["localhost"] = "127.0.0.1"
            config = {"listen": f"127.0.0.1:{port}", "tls": certificate, "public_url": urls[0]}
            await peer.serve(config=config | {"agents": {"agent": settings}})
        await nodes.settled()

    yield SimpleNamespace(urls=urls, host=host, serve=serve, authority=authority)
    await host.close()


async def test_a_callers_session_goes_on_whichever_node_takes_each_message(world, nodes, agent, tmp_path):
    agent.on["send"] = echo
    await world.serve(agent.url)
    carol, urls = Messenger(world, Party(world.host, "carol", tmp_path), tmp_path), world.urls * 3
    carol.party.auth = SimpleNamespace(get_auth_header=lambda *_, **__: {"Authorization": f"Bearer {KEYS['alice']}"})
    to = identity.of_agent(nodes.all[0].node.site, "agent").id
    for text in ("first", "second", "third"):
        carol.url = f"{urls.pop()}/agents/agent/anp"
        assert carol.read(await carol.say(to, text))["text"] == text
    carol.http.close()


async def test_an_agents_encrypted_answer_finds_the_node_that_waits(world, tmp_path, session, seen):
    service = await MessageService().start()
    services = [{"id": "#messages", "type": "ANPMessageService", "serviceEndpoint": f"{service.url}/messages"}]
    service.messenger = Messenger(world, Party(world.host, "shouter", tmp_path, services=services), tmp_path)
    await world.serve({"url": service.url, "protocol": "anp", "options": {"encrypt": True}})
    assert output(await Caller(SimpleNamespace(url=world.urls[1]), session, "alice", seen).send("hello")) == "HELLO"
    assert await service.answering == [-32602, None]
    service.messenger.http.close()
    await service.close()
