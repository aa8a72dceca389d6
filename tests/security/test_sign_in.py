"""Signing in to the console at an issuer: the npm package oidc-provider, and a scripted one for what it never does."""

import asyncio
import time

import pytest
from aiohttp import web
from yarl import URL

from sova.config import Config
from sova.model.errors import ConfigError
from tests.identity.desk import bearer, trusting
from tests.peers.oidc import AUDIENCE, OidcProvider, ScriptedIssuer, new_key
from tests.security.browsing import Tab

CLIENT = {"client_id": "console", "client_secret": "secret", "resource": AUDIENCE, "scope": "call"}
BEGIN = "/api/session/oidc?issuer=corp"
CALLBACK = "/api/session/oidc/callback"


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with OidcProvider(tmp_path_factory.mktemp("provider")) as it:
        yield it


def location(tab):
    return str(tab.response.url.join(URL(tab.response.headers["Location"], encoded=True)))


async def way_back(tab, name="carol"):
    """Fills in the provider's two forms, and gives the address to which it then sends the browser."""
    assert await tab.ask("GET", BEGIN) == 303
    forms = [{"prompt": "login", "login": name, "password": "any"}, {"prompt": "consent"}]
    while CALLBACK not in URL(url := location(tab)).path:
        if "/interaction/" in url:
            assert await tab.ask("POST", url, forms.pop(0), form=True) == 303
        else:
            assert await tab.ask("GET", url) == 303, tab.answer
    return url


async def signed_in(desk, provider, **settings):
    callers = {"ops": {"issuer": "corp", "subject": "carol", "admin": True}}
    await desk.serve(callers=callers, identity=trusting(provider, **{"sign_in": CLIENT, **settings}))
    tab = Tab(desk)
    assert (await tab.who(), tab.answer["sign_in"]) == (401, {"oidc": ["corp"]})
    assert await tab.ask("GET", await way_back(tab), Sec_Fetch_Site="cross-site", Origin=None) == 303, tab.answer
    assert location(tab) == f"{desk.sova.url}/console#csrf={tab.csrf}"
    return tab


async def kept(desk):
    """The tokens of the one session."""
    sessions = desk.site.gate.sessions
    [name] = await desk.sova.node.store.catalog.fact_names("console-session:")
    return (await sessions._current(name)).bearer


@pytest.mark.parametrize("settings", [{}, {"audience": "console", "sign_in": CLIENT | {"token": "id"}}])
async def test_a_person_who_signs_in_is_the_caller_of_their_bearer_token(desk, provider, settings):
    tab = await signed_in(desk, provider, **settings)
    assert (await tab.who()).endswith("/carol")
    assert await desk.knock(bearer((await kept(desk)).token), path="/api/session") == 200
    assert desk.answer == tab.answer
    assert await tab.ask("GET", "/api/keys") == 200
    await desk.serve(identity=trusting(provider, **{"sign_in": CLIENT, **settings}))
    assert await tab.ask("GET", "/api/keys") == 403
    await desk.serve()
    assert await tab.who() == 401


async def test_the_way_back_is_good_once_and_only_in_the_browser_that_set_out(desk, provider):
    await desk.serve(identity=trusting(provider, sign_in=CLIENT))
    tab, other = Tab(desk), Tab(desk)
    url = await way_back(tab)
    assert await other.ask("GET", url) == 401
    await other.ask("GET", BEGIN)
    state = URL(location(other)).query["state"]
    assert await other.ask("GET", url) == 401
    assert await tab.ask("GET", str(URL(url).update_query(iss="https://elsewhere.test"))) == 401
    await desk.sova.stop()
    await desk.sova.start()  # Nothing of the attempt was in the node.
    url, copy = desk.sova.url + URL(url).raw_path_qs, tab.copy()
    assert await tab.ask("GET", url) == 303, tab.answer
    assert await copy.ask("GET", url) == 401
    stolen = URL(await way_back(Tab(desk))).update_query(state=state)
    assert (await other.ask("GET", str(stolen)), "invalid_grant" in other.answer) == (401, True)


async def test_the_token_is_renewed_once_at_a_time_until_the_issuer_refuses(desk, provider):
    tab = await signed_in(desk, provider)
    first = await kept(desk)
    desk.skip(550)
    assert len({*await asyncio.gather(*(tab.copy().who() for _ in range(5)))}) == 1
    desk.skip(0)
    assert (await kept(desk)).token != first.token
    # To use a refresh token twice makes this provider revoke the whole grant.
    form = {"grant_type": "refresh_token", "refresh_token": first.refresh, **CLIENT}
    async with desk.session.post(f"{provider.url}/token", data=form) as answer:
        assert (await answer.json())["error"] == "invalid_grant"
    desk.skip(590)
    assert await tab.who() == 401
    desk.skip(0)
    assert await tab.who() == 401


class ScriptedProvider(ScriptedIssuer):
    async def _handle(self, request):
        if self.down or request.path == "/keys":
            return await super()._handle(request)
        if request.path == "/token":
            return web.json_response(self.tokens)
        paths = {"jwks_uri": "keys", "token_endpoint": "token", "authorization_endpoint": "auth"}
        return web.json_response({"issuer": self.url} | {name: f"{self.url}/{it}" for name, it in paths.items()})

    async def answer(self, tab, tokens=None, query=None, **claims):
        await tab.ask("GET", BEGIN)
        asked = URL(location(tab)).query
        claims = {"aud": "console", "nonce": asked["nonce"]} | claims
        self.tokens = {"access_token": self.token(), "id_token": self.token(**claims)} | (tokens or {})
        return await tab.ask("GET", str(URL(CALLBACK).with_query(state=asked["state"], **query or {"code": "1"})))


@pytest.fixture
async def scripted(desk):
    it = await ScriptedProvider().start()
    await desk.serve(identity=trusting(it, sign_in=CLIENT))
    yield it
    await it.close()


async def test_an_answer_that_is_wrong_in_any_way_signs_nobody_in(desk, scripted):
    tab = Tab(desk)
    for problem, answer in [
        ("another sign-in", {"nonce": "other"}),
        ("another sign-in", {"nonce": None}),
        ("another client", {"aud": "other"}),
        ("another client", {"aud": ["console", "other"], "azp": "other"}),
        ("another client", {"aud": ["console", "other"]}),
        ("another issuer", {"iss": "https://elsewhere.test"}),
        ("has expired", {"exp": int(time.time()) - 1}),
        ("not signed", {"key": new_key()}),
        ("not signed", {"algorithm": "none"}),
        ("is missing", {"tokens": {"id_token": None}}),
        ("that is a JWT", {"tokens": {"access_token": "opaque"}}),
        ("another audience", {"tokens": {"access_token": scripted.token(aud="other")}}),
        ("access_denied", {"query": {"error": "access_denied"}}),
        ("no reason given", {"query": {"error": "<b>"}}),
    ]:
        assert (await scripted.answer(tab, **answer), problem in tab.answer) == (401, True), tab.answer
        assert await tab.who() == 401
    assert await tab.ask("GET", "/api/session/oidc?issuer=other") == 404
    assert await scripted.answer(tab) == 303


async def test_a_session_outlasts_an_issuer_that_is_away(desk, scripted):
    tab = Tab(desk)
    await scripted.answer(tab, {"refresh_token": "again"})
    carol, scripted.down = await tab.who(), True
    desk.skip(560)
    assert await tab.who() == carol
    desk.skip(700)
    assert await tab.who() == 503
    scripted.down, scripted.tokens = False, {"access_token": scripted.token(exp=int(time.time()) + 2000)}
    assert await tab.who() == carol
    scripted.tokens = {"access_token": scripted.token(sub="dave", exp=int(time.time()) + 4000)}
    desk.skip(2000)
    assert await tab.who() == 401


@pytest.mark.parametrize(
    "wrong", [{"bound": True}, {"jwks": f"{AUDIENCE}/keys"}, {"sign_in": CLIENT | {"token": "id"}}]
)
def test_settings_with_which_nobody_could_sign_in_are_refused(wrong):
    issuer = {"url": "https://id.test", "audience": AUDIENCE, "sign_in": CLIENT} | wrong
    with pytest.raises(ConfigError, match="sign_in"):
        Config.read({"identity": {"issuers": {"corp": issuer}}})
