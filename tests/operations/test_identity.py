"""Who may do what."""

import asyncio
from types import SimpleNamespace

import pytest
from a2a import types
from a2a.types import a2a_pb2

from sova.config import Config
from sova.model.errors import Unauthenticated
from sova.net.address import Address
from sova.protocols.a2a.wire.operation import ROUTES
from tests.operations.calls import ALICE, KEY, message, state
from tests.operations.mocks import CARD

PEER = "the-key-of-a-peer"
CALLERS = {**ALICE, "hotel": {"key": PEER, "peer": True}}
MANAGEMENT = [
    ("POST", "/api/agents"),
    ("PUT", "/api/agents/a"),
    ("DELETE", "/api/agents/a"),
    ("GET", "/api/keys"),
    ("POST", "/api/keys"),
    ("DELETE", "/api/keys/alice"),
]


async def management(door, key):
    return {(await door.request(method, path, key, json={})).status_code for method, path in MANAGEMENT}


@pytest.mark.parametrize("key", [None, "a-wrong-key"])
async def test_every_route_but_health_needs_an_identity(serve, mock, key):
    async with serve(agents={"a": mock.url}, callers=ALICE) as door:
        described = (await door.get("/api/openapi.json", KEY)).json()["paths"]
        routes = [(method.upper(), path) for path, methods in described.items() for method in methods]
        routes = [it for it in routes if not it[1].startswith("/api/session")]  # Signing in is in the table of routes.
        routes += [(method, f"/agents/a{version}{path}") for _, method, path in ROUTES for version in ("", "/v1")]
        routes += [("GET", f"/agents/{name}{CARD}") for name in ("a", "absent")]
        routes += [("GET", it) for it in ("/", "/metrics", "/api/openapi.json", "/agents/a/.well-known/agent.json")]
        for method, path in [*routes, ("POST", "/agents/a"), ("HEAD", f"/agents/a{CARD}")]:
            answer = await door.request(method, path, key)
            assert (answer.status_code, answer.headers["www-authenticate"][:6]) == (401, "Bearer"), (method, path)
        for method in a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods:
            request = getattr(a2a_pb2, method.input_type.name)(tenant="a")
            assert await door.grpc(method.name, request, key) == "UNAUTHENTICATED", method.name
        assert {(await door.get(path, key)).status_code for path in ("/healthz", "/readyz")} == {200}
    assert mock.posts == []


async def test_a_caller_may_call_on_every_binding_but_not_manage(serve, mock):
    async with serve(agents={"a": mock.url}, callers=ALICE) as door:
        assert state(await door.send("a", KEY)) == "COMPLETED"
        assert "result" in (await door.rpc("a", "SendMessage", {"message": message()}, KEY)).json()
        assert await door.grpc_send("a", KEY) == "OK"
        assert await management(door, KEY) == {403}
        assert mock.url not in (await door.get("/api/agents", KEY)).text
        assert mock.url in (await door.get("/api/agents", door.admin)).text


@pytest.mark.parametrize("header", ["Bearer", f"Basic {KEY}", KEY, f"Bearer {KEY[:-1]}", f"Bearer {KEY}, Bearer x"])
async def test_a_malformed_credential_is_refused_even_where_none_is_needed(serve, header):
    async with serve(callers=ALICE, anonymous=True) as door:
        assert (await door.get("/api/agents", headers={"authorization": header})).status_code == 401


async def test_a_caller_named_admin_is_not_the_admin(serve, mock):
    async with serve(agents={"a": mock.url}, callers={"admin": {"key": KEY}}) as door:
        await door.send("a", door.admin)
        assert (await door.get("/api/tasks", KEY)).json()["total"] == 0
        assert await management(door, KEY) == {403}


async def test_the_users_of_one_front_end_stay_apart(serve, mock):
    async with serve(agents={"a": mock.url}, callers=ALICE) as door:
        task = (await door.send("a", KEY, {"sova-on-behalf-of": "ann"})).json()["task"]["id"]
        for path in (f"/agents/a/tasks/{task}", f"/api/tasks/{task}"):
            found = [(await door.get(path, KEY, {"sova-on-behalf-of": it})).status_code for it in ("ann", "bo", "")]
            assert found == [200, 404, 404]


@pytest.mark.parametrize(
    ("visibility", "stranger", "peer"), [("private", 401, 404), ("federated", 401, 200), ("public", 200, 200)]
)
async def test_visibility_opens_a_card_to_strangers_and_calls_to_peers(serve, mock, visibility, stranger, peer):
    async with serve(agents={"a": {"url": mock.url, "visibility": visibility}}, callers=CALLERS) as door:
        assert (await door.get(f"/agents/a{CARD}")).status_code == stranger
        assert (await door.send("a")).status_code == 401
        assert (await door.get("/agents/a/extendedAgentCard")).status_code == 401

        assert (await door.get(f"/agents/a{CARD}", PEER)).status_code == peer
        assert (await door.get("/api/agents/a", PEER)).status_code == peer
        assert (await door.send("a", PEER)).status_code == peer
        assert await door.grpc_send("a", PEER) == ("OK" if peer == 200 else "NOT_FOUND")
        assert len((await door.get("/api/agents", PEER)).json()["agents"]) == (peer == 200)
        assert (await door.get("/metrics", PEER)).status_code == 403
        assert await management(door, PEER) == {403}


async def test_anonymous_callers_are_one_owner_and_manage_nothing(serve, mock):
    async with serve(agents={"a": mock.url}, callers=ALICE, anonymous=True, public_url="https://sova.test") as door:
        shared = (await door.send("a", headers={"via": "1.1 proxy", "sova-on-behalf-of": "ann"})).json()["task"]
        private = (await door.send("a", KEY)).json()["task"]
        assert (await door.get(f"/agents/a/tasks/{shared['id']}")).status_code == 200
        assert (await door.get(f"/agents/a/tasks/{private['id']}")).status_code == 404
        assert await door.grpc_send("a") == "OK"
        assert (await door.get("/metrics")).status_code == 401
        assert await management(door, None) == {401}


async def test_on_a_first_try_local_clients_may_call_but_not_list_or_manage(serve, mock):
    async with serve(mock.url) as door:
        assert "securitySchemes" not in (await door.get(f"/agents/mock{CARD}")).json()
        assert state(await door.send("mock")) == "COMPLETED"
        assert await door.grpc_send("mock") == "OK"
        assert (await door.get("/api/agents")).status_code == 200
        assert {(await door.get(it)).status_code for it in ("/agents/mock/tasks", "/api/tasks", "/metrics")} == {401}
        assert await door.grpc("ListTasks", types.ListTasksRequest(tenant="mock")) == "UNAUTHENTICATED"
        assert await management(door, None) == {401}


async def test_a_first_try_is_for_direct_clients_only(serve, mock):
    async with serve(mock.url) as door:
        port = door.node.site.listen.port
        for name, value in [
            ("host", f"rebound.test:{port}"),
            ("host", f"127.0.0.1.rebound.test:{port}"),
            ("host", "localhost"),
            ("host", "[::1"),
            ("origin", "https://page.test"),
            ("origin", "http://localhost:1"),
            ("origin", "null"),
            ("sec-fetch-site", "cross-site"),
        ]:
            assert (await door.send("mock", headers={name: value})).status_code == 401, (name, value)
        for name in ("forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "cf-ray", "cdn-loop"):
            assert (await door.send("mock", headers={name: "127.0.0.1"})).status_code == 401, name
            assert await door.grpc_send("mock", headers={name: "127.0.0.1"}) == "UNAUTHENTICATED", name

        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"GET /api/agents HTTP/1.0\r\nHost: 127.0.0.1:%d\r\n\r\n" % port)
        assert b" 401 " in await reader.readline()
        writer.close()
        with pytest.raises(Unauthenticated):
            stranger = SimpleNamespace(headers={}, client="192.0.2.1", port=port, old_http=False, over_coap=False)
            stranger.vouched = lambda: None
            await door.node.site.gate.identify(stranger)
        assert mock.posts == []

        here = {"host": f"localhost:{port}", "origin": f"http://localhost:{port}"}
        assert state(await door.send("mock", headers=here)) == "COMPLETED"


async def needs_a_key(door):
    return (await door.send("a")).status_code == 401 and await door.grpc_send("a") == "UNAUTHENTICATED"


@pytest.mark.parametrize(
    ("settings", "agent"),
    [
        ({"public_url": "https://sova.test"}, {}),
        ({"public_grpc": "sova.test:443"}, {}),
        ({"callers": ALICE}, {}),
        ({}, {"auth": {"bearer": "token"}}),
        ({}, {"auth": {"headers": {"X-Key": "token"}}}),
    ],
)
async def test_what_ends_a_first_try(serve, mock, settings, agent):
    async with serve(agents={"a": mock.url}) as door:
        assert not await needs_a_key(door)
        await door.node.reload(Config.read({"listen": 0, "agents": {"a": {"url": mock.url, **agent}}, **settings}))
        assert await needs_a_key(door)
        assert "securitySchemes" in (await door.get(f"/agents/a{CARD}", door.admin)).json()


async def test_adding_an_agent_with_a_client_certificate_ends_a_first_try(serve, mock, authority):
    async with serve(agents={"a": mock.url}) as door:
        await door.request("PUT", "/api/agents/b", door.admin, json={"url": mock.url, "tls": authority.issue()})
        assert await needs_a_key(door)
    async with serve(agents={"a": mock.url}) as door:
        assert await needs_a_key(door)


@pytest.mark.parametrize("listener", ["listen", "grpc"])
async def test_a_listener_beyond_loopback_ends_a_first_try(serve, mock, listener):
    async with serve(agents={"a": mock.url}) as door:
        site = door.node.site
        setattr(site, listener, Address("0.0.0.0", getattr(site, listener).port))  # No such socket is opened.
        assert (await door.send("a")).status_code == 401


async def test_a_key_that_was_once_issued_ends_a_first_try_for_good(serve, mock):
    async with serve(agents={"a": mock.url}) as door:
        await door.request("POST", "/api/keys", door.admin, json={"caller": "bob"})
        assert (await door.request("DELETE", "/api/keys/bob", door.admin)).status_code == 200
        assert await needs_a_key(door)
    async with serve(agents={"a": mock.url}) as door:
        assert await needs_a_key(door)


async def test_a_caller_that_was_once_configured_ends_a_first_try_for_good(serve, mock):
    async with serve(callers=ALICE):
        pass
    async with serve(agents={"a": mock.url}) as door:
        assert await needs_a_key(door)


async def test_keys_outlast_a_restart_though_only_their_hashes_are_stored(serve, mock):
    async with serve(callers=ALICE) as door:
        kept, revoked = [
            (await door.request("POST", "/api/keys", door.admin, json={"caller": "b"})).json() for _ in "12"
        ]
        await door.request("DELETE", f"/api/keys/{revoked['id']}", door.admin)
        admin = door.admin
        assert kept["id"].encode() in door.stored()
        assert not [key for key in (kept["key"], revoked["key"], KEY, admin) if key.encode() in door.stored()]
    async with serve() as door:
        found = [(await door.get("/api/agents", key)).status_code for key in (admin, kept["key"], revoked["key"], KEY)]
        assert found == [200, 200, 401, 401]
