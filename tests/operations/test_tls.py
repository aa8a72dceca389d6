"""TLS toward callers and toward agents."""

import asyncio
import re
import shlex
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import httpx
import pytest
from a2a import types
from a2a.types import a2a_pb2_grpc

from tests.operations.calls import started, state
from tests.operations.certificates import Authority
from tests.operations.mocks import CARD
from tests.peers.processes import free_port_pair


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path / "stranger")


def pair(own):
    return Path(own["key"]).read_bytes(), Path(own["cert"]).read_bytes()


async def test_both_listeners_speak_tls_only(serve, mock, authority):
    async with serve(mock.url, tls=authority.issue(), verify=authority.client()) as door:
        assert (await door.get(f"/agents/mock{CARD}")).json()["url"] == f"{door.url}/agents/mock"
        assert door.url.startswith("https:")
        assert state(await door.send("mock")) == "COMPLETED"
        assert await door.grpc_send("mock", credentials=grpc.ssl_channel_credentials(authority.pem)) == "OK"
        assert await door.grpc_send("mock") == "UNAVAILABLE"
        with pytest.raises(httpx.TransportError):
            await door.http.get(door.url.replace("https", "http") + "/healthz")


async def test_an_idle_client_does_not_hold_up_a_drain(serve, mock, authority):
    async with serve(mock.url, tls=authority.issue(), verify=authority.client()) as door:
        await door.send("mock")
        await asyncio.wait_for(door.node.drain(), 20)  # Otherwise TLS gives up after 30.


@pytest.mark.parametrize("issuer", ["authority", "stranger", None])
async def test_both_listeners_can_require_a_certificate(serve, mock, authority, issuer, request):
    own = issuer and request.getfixturevalue(issuer).issue("client")
    tls = {**authority.issue(), "client_ca": authority.file}
    async with serve(mock.url, tls=tls, verify=authority.client(own), public_url="https://sova.test") as door:
        credentials = grpc.ssl_channel_credentials(authority.pem, *(pair(own) if own else ()))
        over_grpc = await door.grpc_send("mock", door.admin, credentials=credentials)
        if issuer == "authority":
            assert (state(await door.send("mock", door.admin)), over_grpc) == ("COMPLETED", "OK")
            assert (await door.send("mock")).status_code == 401  # A certificate is no key.
        else:
            assert over_grpc == "UNAVAILABLE"
            with pytest.raises(httpx.TransportError):
                await door.send("mock", door.admin)


class Echo(a2a_pb2_grpc.A2AServiceServicer):
    async def SendMessage(self, request, context):
        self.metadata = dict(context.invocation_metadata())
        return types.SendMessageResponse(
            task={"id": "1", "context_id": "1", "status": {"state": "TASK_STATE_COMPLETED"}}
        )


@asynccontextmanager
async def grpc_agent(authority):
    server, agent = grpc.aio.server(), Echo()
    a2a_pb2_grpc.add_A2AServiceServicer_to_server(agent, server)
    credentials = grpc.ssl_server_credentials([pair(authority.issue())], authority.pem, require_client_auth=True)
    agent.url = f"https://127.0.0.1:{server.add_secure_port('127.0.0.1:0', credentials)}"
    await server.start()
    try:
        yield agent
    finally:
        await server.stop(None)


@pytest.mark.parametrize("binding", ["JSONRPC", "GRPC"])
@pytest.mark.parametrize("fault", [None, "no authority", "another authority", "no certificate"])
async def test_an_agent_behind_mutual_tls(serve, mocks, authority, stranger, binding, fault):
    own = authority.issue("sova")
    tls = {
        None: {"ca": authority.file, **own},
        "no authority": own,
        "another authority": {"ca": stranger.file, **own},
        "no certificate": {"ca": authority.file},
    }[fault]
    async with grpc_agent(authority) as over_grpc:
        agent = mocks(tls=None if binding == "GRPC" else authority.server(mutual=True))
        if binding == "GRPC":
            agent.advertise(over_grpc.url, "GRPC")
        async with serve(agents={"a": {"url": agent.url, "tls": tls, "auth": {"bearer": "token"}}}) as door:
            answer = await door.send("a", door.admin)
    if fault:
        assert "COMPLETED" not in answer.text
        assert (agent.posts, hasattr(over_grpc, "metadata")) == ([], False)
    else:
        assert state(answer) == "COMPLETED"
        assert (over_grpc.metadata if binding == "GRPC" else agent.posts[0].headers)["authorization"] == "Bearer token"


async def test_an_agents_certificate_must_hold_its_name(serve, mocks, authority):
    agent = mocks(tls=authority.server())
    async with serve(agents={"a": {"url": agent.at("agent.test"), "tls": {"ca": authority.file}}}) as door:
        assert "TLS handshake failed" in (await door.get("/api/agents/a")).json()["problem"]


async def test_a_credential_never_moves_from_tls_to_plain_text(serve, mocks, authority):
    secure, plain = mocks(tls=authority.server()), mocks()
    secure.redirects["POST"] = plain.url
    agent = {"url": secure.url, "tls": {"ca": authority.file}, "auth": {"bearer": "token"}}
    async with serve(agents={"a": agent}, egress={"allow": "127.0.0.1"}) as door:
        await door.send("a", door.admin)
    assert [seen.headers["Authorization"] for seen in plain.seen] == [None]


def greeting(process):
    lines = []
    while "keys create" not in (line := process.stdout.readline()):
        assert line, process.stderr.read()
        lines.append(line)
    return "".join(lines)


def test_the_greetings_command_works_though_the_certificate_names_another_host(cli, mock, authority):
    authority.issue("sova.test")
    (authority.folder / "sova.yaml").write_text("tls: {cert: sova.test.pem, key: sova.test.key}")
    with started("serve", mock.url, "-c", "authority/sova.yaml", "--listen", "0", "--data", "data") as sova:
        _, *arguments = shlex.split(re.search("Try: (.*)", greeting(sova))[1])
        assert cli(*arguments) == (0, "hello\n", "")
        Path("data/listener.pem").write_bytes(Path(authority.issue("sibling.test")["cert"]).read_bytes())
        assert "TLS handshake failed" in cli(*arguments).err


def test_commands_reach_a_remote_sova_with_a_private_authority(cli, mock, authority, monkeypatch):
    port, own = free_port_pair(), authority.issue("client")
    Path("sova.yaml").write_text(str({"tls": {**authority.issue(), "client_ca": authority.file}}))
    call = ("call", "mock", "hello", "--url", f"https://127.0.0.1:{port}")
    with started("serve", mock.url, "--listen", port, "--data", "data") as sova:
        assert "--cert" in greeting(sova)
        assert "--ca" in cli(*call).err
        monkeypatch.setenv("SOVA_CA", authority.file)
        assert "--cert" in cli(*call).err
        assert "https" in cli(*call, "--url", f"http://127.0.0.1:{port}").err
        assert cli(*call, "--cert", own["cert"], "--cert-key", own["key"]) == (0, "hello\n", "")
