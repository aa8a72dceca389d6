"""A node with a `public_url` under TLS at localhost, so that DIDs resolve both ways."""

import asyncio
import json
from types import SimpleNamespace

import aiohttp.connector
import pytest
import uvicorn
from anp.authentication import DIDWbaAuthHeader, create_did_wba_document

from tests.agora.conftest import stock  # noqa: F401
from tests.calls.conftest import agent, alice, bob, new_agent, seen, served, session, sova  # noqa: F401
from tests.calls.harness import KEYS, Caller, until
from tests.chat.conftest import a2a, serve  # noqa: F401
from tests.identity.test_dids import Host
from tests.operations.certificates import Authority
from tests.peers.agent_anp import create_app
from tests.peers.processes import free_port_pair


class Party:
    """A did:wba that the `anp` package has made."""

    def __init__(self, host, name, folder, **options):
        self.document, self.keys = create_did_wba_document("localhost", host.port, [name], **options)
        self.did = self.document["id"]
        host.publish(self)
        (folder / f"{name}.json").write_text(json.dumps(self.document))
        (folder / f"{name}.pem").write_bytes(self.keys["key-1"][0])
        self.auth = DIDWbaAuthHeader(str(folder / f"{name}.json"), str(folder / f"{name}.pem"))


@pytest.fixture
async def world(sova, session, seen, tmp_path, monkeypatch):  # noqa: F811
    authority, host, port = Authority(tmp_path / "authority"), Host(), free_port_pair()
    tls, certificate = authority.server(), authority.issue("localhost")
    tls.load_cert_chain(*certificate.values())
    monkeypatch.setattr(aiohttp.connector, "_SSL_CONTEXT_VERIFIED", authority.client())  # The system's authorities.
    sova.resolver.names["localhost"] = "127.0.0.1"
    await host.listen(tls)
    carol, url = Party(host, "carol", tmp_path), f"https://localhost:{port}"

    async def serving(settings, **agents):
        callers = {name: {"key": key} for name, key in KEYS.items()} | {"carol": {"did": carol.did}}
        config = {"listen": f"127.0.0.1:{port}", "tls": certificate, "public_url": url, "callers": callers}
        await sova.serve(config=config | {"agents": {"agent": settings, **agents}})

    it = SimpleNamespace(url=url, host=host, carol=carol, serve=serving, authority=authority)
    it.alice, it.bob = (Caller(it, session, name, seen) for name in KEYS)
    yield it
    await host.close()


@pytest.fixture
async def anp_server():
    """Starts the stock ANP agent in this process."""
    running = []

    async def start(**options):
        server = uvicorn.Server(uvicorn.Config(create_app(**options), port=0, log_config=None, lifespan="off"))
        running.append((server, asyncio.create_task(server.serve())))
        await until(lambda: server.started)
        return SimpleNamespace(url=f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/stock")

    yield start
    for server, serving in running:
        server.should_exit = True
        await serving


async def rpc(caller, method, params):
    """The result, or the error."""
    async with caller.http("POST", "/anp", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}) as it:
        answer = await it.json()
    return answer.get("error") or answer["result"]
