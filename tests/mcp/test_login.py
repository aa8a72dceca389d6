"""Signing in to an agent that takes OAuth, and keeping the login alive."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from types import SimpleNamespace

import httpx2
import mcp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from mcp.client.streamable_http import streamable_http_client
from yarl import URL

from sova.model.errors import StoreUnavailable, Unreachable
from sova.net.client import Client
from sova.protocols.upstream import Reach, Upstream
from sova.security import tokens
from tests.operations.calls import ALICE, KEY, bearer, eventually, started
from tests.operations.conftest import serve  # noqa: F401
from tests.peers.oauth_server import CLIENT_ID, CLIENT_SECRET, OAuthServer
from tests.peers.processes import PATIENCE

LOGIN = "/api/agents/guarded/login"
HEADERS = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
GREETING = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
INITIALIZE = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": GREETING}).encode()


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    with OAuthServer(tmp_path_factory.mktemp("oauth")) as server:
        yield server


@pytest.fixture
def server(running_server):
    running_server.control(lifetime=3600, forget=["access", "refresh", "grants"])
    return running_server


@pytest.fixture
def node(serve, server):  # noqa: F811
    def node(url=server.mcp_url, **settings):
        return serve(agents={"guarded": url}, **settings)

    return node


def begin(door, **wishes):
    return door.request("POST", LOGIN, door.admin, json={"port": 1, **wishes})


def finish(door, query):
    return door.request("PUT", LOGIN, door.admin, json={"query": dict(query)})


async def consented(door, server, **wishes):
    return dict(URL(server.consent((await begin(door, **wishes)).raise_for_status().json()["url"])).query)


async def sign_in(door, server, **wishes):
    return (await finish(door, await consented(door, server, **wishes))).raise_for_status().json()


def upstream(door, client=None):
    settings = door.node.config.agents["guarded"]
    return Upstream(settings.url, settings, Reach(client, door.node.logins))


async def knock(door, url=None):
    """The status of a request on the agent's route."""
    client = Client(door.node.config.egress)
    try:
        agent = upstream(door, client)
        with await agent.request("POST", URL(url or agent.url), HEADERS, INITIALIZE) as response:
            await response.read(1 << 20)
            return response.status
    finally:
        await client.close()


@pytest.mark.parametrize("way", ["browser", "paste"])
async def test_the_command_signs_in_and_out(node, server, way):
    async with node() as door:
        data = ("--data", door.node.home.path)
        with started("login", "guarded", "--no-browser", "--port", 0, *data, stdin=subprocess.PIPE) as command:
            url = await asyncio.to_thread(next, (it.strip() for it in command.stderr if "/authorize" in it))
            back = server.consent(url)
            assert (await door.http.get(str(URL(back).update_query(state="another")))).status_code == 404
            if way == "browser":
                assert "close this page" in (await door.http.get(back)).text
            else:
                print(f"nonsense\n{back}", file=command.stdin, flush=True)
            assert await asyncio.to_thread(command.wait, PATIENCE) == 0
            assert command.stdout.read() == f"Signed in to guarded at {server.url}.\n"
        assert await knock(door) == 200
        with started("logout", "guarded", *data) as command:
            assert await asyncio.to_thread(command.communicate) == ("Signed out of guarded.\n", "")
        assert (await knock(door), server.control()["tokens"]) == (401, [])


async def test_a_login_is_sealed_ends_the_first_try_and_survives_a_restart(node, server):
    async with node() as door:
        assert (await door.get("/api/agents")).status_code == 200
        assert (await sign_in(door, server))["scope"] == "tools"
        assert (await door.get("/api/agents")).status_code == 401
        access, refresh = server.control()["tokens"]
        assert access.encode() not in door.stored()
        assert refresh.encode() not in door.stored()
        assert upstream(door).discreet(f"bad token {access}") == "bad token ***"
    async with node() as door:
        assert (await knock(door), (await door.get("/api/agents")).status_code) == (200, 401)


async def test_a_token_goes_to_no_other_address(node, server):
    async with node(egress={"allow": ["127.0.0.1"]}) as door:
        await sign_in(door, server)
        assert await knock(door, server.mcp_url.replace("127.0.0.1", "localhost")) == 401
    async with node(server.mcp_url + "?moved") as door:
        assert await knock(door) == 401
        assert (await door.request("DELETE", LOGIN, door.admin)).json()["revoked"]
        assert (await door.request("DELETE", LOGIN, door.admin)).status_code == 404


async def test_many_refusals_make_one_refresh_and_the_rotated_token_is_kept(node, server, monkeypatch):
    monkeypatch.setattr(tokens, "PAUSE", 3600)
    async with node() as door:
        await sign_in(door, server, client_id=CLIENT_ID, client_secret=CLIENT_SECRET)
        server.control(forget=["access"])
        assert await asyncio.gather(*(knock(door) for _ in range(8))) == [200] * 8
        assert server.control()["refresh"] == 1
        server.control(forget=["access"])
        with pytest.raises(Unreachable, match="refuses Sova's access token"):  # Not a refresh for every request.
            await knock(door)
    async with node() as door:
        assert (await knock(door), server.control()["refresh"]) == (200, 2)


@pytest.mark.parametrize("later", [3590, 4000])
async def test_a_token_is_renewed_with_no_refusal(node, server, monkeypatch, later):
    async with node() as door:
        await sign_in(door, server)
        server.control(lifetime=86400)
        now = tokens.time.time() + later
        monkeypatch.setattr(tokens, "time", SimpleNamespace(time=lambda: now, monotonic=tokens.time.monotonic))
        assert await knock(door) == 200
        await eventually(lambda: server.control()["refresh"] == 1)


async def test_a_token_that_cannot_be_stored_is_neither_used_nor_lost(node, server, monkeypatch):
    async def fail(*_):
        raise StoreUnavailable("the disk is full")

    monkeypatch.setattr(tokens, "PAUSE", 0)
    async with node() as door:
        await sign_in(door, server)
        server.control(forget=["access"])
        with monkeypatch.context() as patch, pytest.raises(Unreachable, match="the disk is full"):
            patch.setattr(door.node.store.database, "execute", fail)
            await knock(door)
        assert (await knock(door), server.control()["refresh"]) == (200, 1)


async def test_a_login_that_the_server_has_ended_says_what_to_do(node, server):
    async with node() as door:
        await sign_in(door, server)
        server.control(forget=["access", "refresh"])
        with pytest.raises(Unreachable, match="`sova login guarded`"):
            await knock(door)
        await sign_in(door, server)
        assert await knock(door) == 200


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"iss": "http://127.0.0.1:1"}, "does not come from"),
        ({"state": "another"}, "no sign-in that is under way"),
        ({"error": "access_denied", "error_description": "Not today."}, "(access_denied): Not today."),
        ({"code": "another"}, "invalid_grant"),
    ],
)
async def test_a_wrong_answer_gives_no_login(node, server, change, told):
    async with node() as door:
        assert told in (await finish(door, await consented(door, server) | change)).json()["error"]["message"]
        assert (door.node.logins.held, server.control()["code"]) == ({}, 0)


async def test_only_an_admin_signs_in_or_out(node):
    async with node(callers=ALICE) as door:
        for method in ("POST", "PUT", "DELETE"):
            assert (await door.request(method, LOGIN, KEY, json={})).status_code == 403


@asynccontextmanager
async def publishing(resource=None, authority=None):
    """An agent that has nothing but metadata. Its issuer has a path, and is known to OpenID Connect alone."""

    async def answer(request):
        base = str(request.url.origin())
        about = {"resource": f"{base}/mcp", "authorization_servers": [f"{base}/tenant"]}
        server = {
            "issuer": f"{base}/tenant",
            "authorization_endpoint": f"{base}/authorize?tenant=1",
            "token_endpoint": f"{base}/token",
            "code_challenge_methods_supported": ["S256"],
            "client_id_metadata_document_supported": True,
            "scopes_supported": ["offline_access"],
        }
        documents = {"/about": about, "/tenant/.well-known/openid-configuration": server}
        about.update({key: json.loads(json.dumps(it).replace("PORT", str(request.url.port))) for key, it in resource})
        server.update(authority or {})
        if request.path in documents:
            return web.json_response(documents[request.path])
        challenge = f'Bearer scope="read write", resource_metadata="{base}/about"'
        return web.Response(status=401, headers={"WWW-Authenticate": challenge})

    resource = (resource or {}).items()
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    async with TestServer(app) as agent:
        yield str(agent.make_url("/mcp"))


async def test_a_published_node_is_known_by_its_metadata_document(node):
    async with publishing() as url, node(url, public_url="https://sova.example.com/in") as door:
        query = URL((await begin(door, port=8765)).json()["url"]).query
        document = (await door.get("/oauth/client.json")).json()
    assert query["client_id"] == document["client_id"] == "https://sova.example.com/in/oauth/client.json"
    assert query["redirect_uri"] in document["redirect_uris"]
    assert (query["scope"], query["resource"], query["tenant"]) == ("read write offline_access", url, "1")


@pytest.mark.parametrize(
    ("resource", "authority", "told"),
    [
        ({}, {}, "give --client-id, or give Sova an https `public_url`"),
        ({"resource": "http://127.0.0.1:PORT/mc"}, {}, "for another address"),
        ({"resource": "http://localhost:PORT/mcp"}, {}, "for another address"),
        ({"authorization_servers": ["http://localhost:PORT/tenant"]}, {}, "`egress.allow`"),
        ({}, {"issuer": "https://other.example.com"}, "another issuer"),
        ({}, {"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({}, {"authorization_endpoint": "javascript:alert(1)"}, "not an HTTP URL"),
        ({}, {"token_endpoint": "http://plain.example.com/token"}, "does not use https"),
    ],
)
async def test_metadata_that_cannot_be_trusted_is_refused(node, resource, authority, told):
    async with publishing(resource, authority) as url, node(url) as door:
        assert told in (await begin(door)).json()["error"]["message"]
        assert (await door.get("/oauth/client.json")).status_code == 404


async def test_a_server_with_no_metadata_has_its_endpoints_at_the_default_paths(node):
    async def challenge(request):
        return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer error="invalid_token"'})

    app = web.Application()
    app.router.add_route("*", "/v1/mcp", challenge)
    async with TestServer(app) as agent, node(str(agent.make_url("/v1/mcp"))) as door:
        assert "set `auth` if the agent takes a fixed key" in (await begin(door)).json()["error"]["message"]
        url = URL((await begin(door, client_id="sova")).json()["url"])
        assert url.with_query(None) == agent.make_url("/authorize")


async def test_callers_reach_the_servers_tools_once_sova_is_signed_in(serve, server):  # noqa: F811
    async def run(*words):
        with started(*words, "--data", door.node.home.path) as command:
            return "".join(await asyncio.to_thread(command.communicate))

    async with serve() as door:
        assert "`sova login" in await run("add", server.mcp_url, "--name", "guarded", "--protocol", "mcp")
        assert (await sign_in(door, server, client_id=CLIENT_ID, client_secret=CLIENT_SECRET))["problem"] == ""
        server.control(forget=["access"])
        async with httpx2.AsyncClient(headers=bearer(door.admin), trust_env=False) as http:
            transport = streamable_http_client(f"{door.url}/agents/guarded/mcp", http_client=http)
            async with mcp.Client(transport) as client:
                assert (await client.call_tool("whoami")).content[0].text == CLIENT_ID


async def test_removing_the_last_agent_at_an_address_ends_its_login(serve, server):  # noqa: F811
    async with serve() as door:
        for name in ("guarded", "twin"):
            body = {"url": server.mcp_url, "protocol": "mcp"}
            (await door.request("PUT", f"/api/agents/{name}", door.admin, json=body)).raise_for_status()
        await sign_in(door, server)
        (await door.request("DELETE", "/api/agents/guarded", door.admin)).raise_for_status()
        assert door.node.logins.held and server.control()["tokens"]
        with started("remove", "twin", "--data", door.node.home.path) as command:
            assert await asyncio.to_thread(command.wait, PATIENCE) == 0
        assert (door.node.logins.held, server.control()["tokens"]) == ({}, [])
    async with serve() as door:
        assert not door.node.logins.held
