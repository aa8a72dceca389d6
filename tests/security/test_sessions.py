"""Sessions of the console: how one starts, where it counts, and what ends it."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from sova.cli import app
from sova.console import server
from sova.security import sessions
from tests.calls.harness import KEYS, message
from tests.identity.desk import bearer, trusting
from tests.security.browsing import Tab

NO_CSRF = {"X-Sova-CSRF": None}
ALICE = bearer(KEYS["alice"])


@pytest.fixture
async def tab(desk):
    await desk.serve(callers={name: {"key": key} for name, key in KEYS.items()})
    tab = Tab(desk)
    assert await tab.sign_in() == 200
    return tab


async def link(desk, credential):
    assert await desk.knock(credential, path="/api/session/links", body="") == 201
    page, _, token = desk.answer["url"].partition("#link=")
    assert page == f"{desk.sova.url}/console"
    return token


def stored(desk):
    with closing(sqlite3.connect(desk.sova.home.store)) as store:
        return dict(store.execute("SELECT name, value FROM facts WHERE name LIKE 'console-%' ORDER BY name"))


async def test_the_pages_need_no_key_and_are_fetched_again_only_when_they_change(tab):
    stranger = Tab(tab.desk)
    assert len(server.files()) > 1
    for path, file in server.files().items():
        assert await stranger.ask("GET", path) == 200
        headers = stranger.response.headers
        assert (stranger.answer, headers["Content-Type"]) == (file.body.decode(), file.media_type.decode())
        assert "default-src 'none'" in headers["Content-Security-Policy"]
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert await stranger.ask("GET", path, If_None_Match=f'"other", {headers["ETag"]}') == 304
    assert await stranger.ask("GET", "/console", If_None_Match='"other"') == 200
    assert (await stranger.ask("GET", "/console/"), stranger.response.headers["Location"]) == (308, "../console")
    assert await stranger.ask("POST", "/console") == 405
    for path in ("/console/../server.py", "/console/%2e%2e/server.py", "/console/nothing.js"):
        assert await stranger.ask("GET", path) == 404


async def test_a_session_is_the_caller_of_its_key_and_the_agent_sees_nothing_of_it(tab, agent):
    [cookie] = tab.response.cookies.values()
    assert (cookie["httponly"], cookie["samesite"], bool(cookie["secure"])) == (True, "Strict", False)
    assert tab.answer == {"caller": "key/alice", "admin": False, "csrf": tab.csrf, "sign_in": {"oidc": []}}
    sending = asyncio.ensure_future(tab.ask("POST", "/agents/agent/message:send", {"message": message()}))
    turn = await agent.receive()
    turn.complete("done")
    assert await sending == 200
    assert not {"cookie", "x-sova-csrf"} & {it.lower() for it in turn.headers}
    assert await tab.desk.knock(ALICE, path=f"/api/tasks/{tab.answer['task']['id']}") == 200
    for path in ("/files", "/api/tasks", "/agents/agent/.well-known/agent-card.json"):
        assert (await tab.ask("GET", path), tab.response.headers["Cache-Control"]) == (200, "no-store")
    assert await tab.ask("GET", "/api/keys") == 403
    assert not any(it in str(stored(tab.desk)) for it in (cookie.value, KEYS["alice"], b"key/alice".hex()))


async def test_the_cookie_counts_only_with_its_own_header_from_sovas_own_page(tab):
    other = Tab(tab.desk)
    await other.sign_in("bob")
    for method, path in (
        ("GET", "/api/tasks"),
        ("GET", "/files"),
        ("POST", "/agents/agent"),
        ("DELETE", "/api/session"),
    ):
        assert await tab.ask(method, path, **NO_CSRF) == 401
        assert await tab.ask(method, path, **{"X-Sova-CSRF": other.csrf}) == 401
        assert await tab.ask(method, path, Cookie=None) == 401
        assert await tab.ask(method, path, Sec_Fetch_Site="same-site") == 403
        for origin in ("null", "http://[", "http://127.0.0.1:1", tab.desk.sova.url.replace("http", "https")):
            assert await tab.ask(method, path, Origin=origin) == 403
    assert await tab.ask("GET", "/api/tasks", Origin=None) == 200
    assert await tab.ask("POST", "/api/grants", {}, Origin=None) == 403
    assert await tab.ask("GET", "/api/session", Origin="https://elsewhere.test") == 403
    assert await Tab(tab.desk, "https://elsewhere.test").sign_in() == 403
    assert await tab.who() == "key/alice"


async def test_a_server_on_another_port_that_is_sent_the_cookie_gains_nothing(tab):
    assert await tab.ask("GET", "/api/session", **NO_CSRF) == 401
    assert tab.csrf not in str(tab.answer)
    assert await tab.who() == "key/alice"


async def test_the_cookie_counts_on_no_websocket_and_no_other_route(tab):
    handshake = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec_WebSocket_Version": "13"}
    assert await tab.ask("GET", "/agents/agent", **handshake, Sec_WebSocket_Key="A" * 22 + "==") == 401
    for path in ("/metrics", "/v1/models", "/mcp"):
        assert await tab.ask("GET", path) == 401
    assert await tab.desk.over_grpc(tab.headers()) == "UNAUTHENTICATED"
    assert await tab.ask("POST", "/api/session/links") == 401  # Or a session could outlive its time.


async def test_an_ended_session_is_refused_and_does_not_become_anonymous(tab):
    await tab.desk.serve(callers={"bob": {"key": KEYS["bob"]}}, anonymous=True)
    assert await tab.ask("GET", "/api/agents") == 401
    assert await tab.ask("GET", "/api/agents", **NO_CSRF) == 200
    assert await Tab(tab.desk).who() == 401


async def test_signing_out_ends_every_copy_and_stream_for_good(tab, agent):
    sending = asyncio.ensure_future(tab.ask("POST", "/agents/agent/message:send", {"message": message()}))
    (await agent.receive()).ask("Which one?")
    await sending
    url, copy = f"{tab.desk.sova.url}/api/tasks/{tab.answer['task']['id']}/events", tab.copy()
    async with tab.desk.session.get(url, headers=tab.headers()) as stream:
        await stream.content.readany()
        assert (await tab.ask("DELETE", "/api/session"), tab.cookies) == (200, {})
        await tab.desk.sova.node.exchange._runs.heartbeat()
        assert b"the session has ended" in await stream.read()
    assert await copy.who() == 401
    await tab.desk.sova.stop()
    await tab.desk.sova.start()
    assert await copy.who() == 401


async def test_a_session_lives_in_the_store_until_its_time_is_up(tab):
    await tab.desk.sova.stop()
    await tab.desk.sova.start()
    tab.desk.skip(sessions.SESSION.life - 60)
    assert await tab.ask("GET", "/api/tasks") == 200
    tab.desk.skip(sessions.SESSION.life)
    assert await tab.who() == 401
    assert await Tab(tab.desk).sign_in("bob") == 200
    assert len(stored(tab.desk)) == 1


async def test_revoking_a_key_ends_its_sessions_and_links_and_no_others(tab):
    desk = tab.desk
    await desk.knock(desk.admin, path="/api/keys", body='{"caller": "alice"}')
    issued, second = desk.answer, Tab(desk)
    await second.sign_in(key=issued["key"])
    token = await link(desk, bearer(issued["key"]))
    await desk.site.gate.keyring.revoke(issued["id"])
    assert (await second.who(), await second.sign_in(link=token), await tab.who()) == (401, 401, "key/alice")


async def test_a_link_works_once_and_soon(tab):
    desk = tab.desk
    token, late = await link(desk, desk.admin), await link(desk, ALICE)
    tabs = [Tab(desk) for _ in range(4)]
    assert sorted(await asyncio.gather(*(it.sign_in(link=token) for it in tabs))) == [200, 401, 401, 401]
    assert [it.answer["admin"] for it in tabs if it.cookies] == [True]
    [(name, session)] = tab.cookies.items()
    assert await tab.copy().sign_in(link=session) == 401
    proof = {"X-Sova-CSRF": desk.site.gate.sessions.browser(desk.sova.url, "GET", {}).csrf(late)}
    assert await tab.ask("GET", "/api/session", Cookie=f"{name}={late}", **proof) == 401
    desk.skip(sessions.LINK.life)
    assert await tab.sign_in(link=late) == 401
    assert "sova console" in tab.problem


async def test_whoever_acts_for_another_gets_no_session(tab):
    desk = tab.desk
    await desk.knock(desk.admin, path="/api/grants", body="{}")
    grant = desk.answer["token"]
    assert await Tab(desk).sign_in(key=grant) == 401
    for credential in (bearer(grant), ALICE | {"Sova-On-Behalf-Of": "carol"}):
        assert await desk.knock(credential, path="/api/session/links", body="") == 403


async def test_an_issuers_token_gives_a_session_that_ends_with_it(desk, issuer):
    await desk.serve(identity=trusting(issuer))
    tab, token = Tab(desk), issuer.token()
    assert await tab.sign_in(key=token) == 200
    await desk.knock(bearer(token), path="/api/session")
    assert await tab.who() == desk.answer["caller"]
    desk.skip(700)
    assert await tab.who() == 401


async def test_behind_https_the_cookie_is_secure_and_only_the_public_origin_fits(desk):
    await desk.serve(callers={"alice": {"key": KEYS["alice"]}}, public_url="https://sova.test/gateway")
    tab, direct = Tab(desk, "https://sova.test"), Tab(desk)
    assert await tab.sign_in() == 200
    [cookie] = tab.response.cookies.values()
    assert (cookie.key.startswith("__Host-"), cookie["secure"], cookie["path"]) == (True, True, "/")
    assert await tab.ask("POST", "/api/tasks/replay") == 200
    assert await direct.sign_in() == 403
    assert "https://sova.test/gateway" in direct.problem


async def test_sessions_are_bounded_and_the_admin_key_always_has_room(tab, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_EACH", 2)
    monkeypatch.setattr(sessions, "MAX_IN_ALL", 2)
    desk, second, third = tab.desk, Tab(tab.desk), Tab(tab.desk)
    assert [await second.sign_in(), await third.sign_in()] == [200, 200]
    assert [await it.who() for it in (tab, second, third)] == [401, "key/alice", "key/alice"]
    assert await tab.sign_in("bob") == 429
    assert await tab.sign_in(key=desk.admin["Authorization"][7:]) == 200


async def test_a_session_that_is_copied_over_another_in_the_store_is_refused(tab):
    desk = tab.desk
    await Tab(desk).sign_in(key=desk.admin["Authorization"][7:])
    (hers, _), (_, admins) = stored(desk).items()
    await desk.sova.node.store.catalog.set_fact(hers, admins)
    assert await tab.who() == 401


async def test_bad_input_is_refused_and_audited_without_the_key(tab):
    for body in (None, [], {}, {"key": 1}, {"key": "a", "link": "b"}, {"key": "a" * 30_000}):
        assert await tab.ask("POST", "/api/session", body) == 400
    for body in ({"key": ""}, {"key": "mistyped-key"}, {"key": "a.b.c"}, {"link": "é"}, {"link": ""}):
        assert await tab.ask("POST", "/api/session", body) == 401
        assert tab.answer["sign_in"] == {"oidc": []}
    assert await tab.ask("GET", "/api/tasks", **{"X-Sova-CSRF": "é"}) == 401
    refusals = await tab.desk.refusals()
    assert len(refusals) == 6
    assert "mistyped" not in str(refusals)
    assert await tab.who() == "key/alice"


async def test_the_command_prints_a_link_and_opens_it_unless_told_not_to(tab, monkeypatch):
    opened = []
    monkeypatch.setattr("webbrowser.open", opened.append)
    command = ["console", "--url", tab.desk.sova.url, "--key", KEYS["bob"]]
    first = await asyncio.to_thread(CliRunner().invoke, app, command)
    second = await asyncio.to_thread(CliRunner().invoke, app, [*command, "--no-browser"])
    assert opened == [first.stdout.strip()]
    assert await tab.sign_in(link=second.stdout.strip().partition("#link=")[2]) == 200
    assert await tab.who() == "key/bob"
