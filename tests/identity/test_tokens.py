"""JWTs from an issuer, as bearers and with DPoP. PyJWT makes the proofs."""

import asyncio
import base64
import hashlib
import json
import time
from uuid import uuid4

import jwt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.config import Config
from sova.model.errors import ConfigError
from sova.security.identity import issuer as issuers
from sova.security.identity.jose import Jwt, public_key
from tests.calls.harness import KEYS, Caller, until
from tests.identity.desk import LIST_TASKS, bearer, trusting
from tests.peers.oidc import AUDIENCE, OidcProvider, jwk_of, new_key

INVALID = '401 Bearer realm="sova", error="invalid_token"'
CAROL = {"carol": {"issuer": "corp", "subject": "carol"}}
BOT = {"bot": {"issuer": "corp", "subject": "bot"}}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    with OidcProvider(tmp_path_factory.mktemp("oidc")) as provider:
        yield provider


def proof(key, method, url, token="", /, *, typ="dpop+jwt", **claims):
    digest = base64.urlsafe_b64encode(hashlib.sha256(token.encode()).digest()).rstrip(b"=").decode()
    claims = {"jti": uuid4().hex, "htm": method, "htu": url, "iat": int(time.time()), "ath": digest} | claims
    return {"DPoP": jwt.encode(claims, key, "ES256", {"typ": typ, "jwk": jwk_of(key)})}


async def test_a_real_providers_token_is_one_caller_on_every_protocol(desk, provider, session):
    await desk.serve(identity=trusting(provider), callers=BOT)
    token = bearer(await provider.token(session))
    told = await desk.call(token)
    assert (told["name"], told["kind"]) == ("bot", "agent")
    assert await desk.over_grpc(bearer(await provider.token(session))) == 1
    assert await desk.knock(token, path="/v1/models/agent") == 200
    assert await desk.knock(bearer(await provider.token(session, "https://other.test"))) == INVALID
    assert await desk.knock(path="/.well-known/oauth-protected-resource/mcp") == 200
    assert desk.answer["authorization_servers"] == [provider.url]
    await desk.knock(token, path="/agents/agent/.well-known/agent-card.json")
    assert desk.answer["securitySchemes"]["oidc"]["openIdConnectUrl"] == provider.url + provider.ready_path


async def test_a_bound_token_needs_a_new_proof_by_its_key_for_each_request(desk, provider, session):
    await desk.serve(identity=trusting(provider, bound=True), callers=BOT, public_url="https://sova.test/front")
    key, url = new_key(), "https://sova.test/front/api/agents/agent"
    token = await provider.token(session, headers=proof(key, "POST", f"{provider.url}/token"))
    scheme = {"Authorization": f"DPoP {token}"}
    used = scheme | proof(key, "GET", url, token)
    assert await desk.knock(used, path="/api/agents/agent?x=1") == 200
    for headers in [
        used,
        scheme,
        scheme | proof(new_key(), "GET", url, token),
        scheme | proof(key, "POST", url, token),
        scheme | proof(key, "GET", f"{desk.sova.url}/api/agents/agent", token),
        scheme | proof(key, "GET", url, "another token"),
        scheme | proof(key, "GET", url, token, typ="JWT"),
        scheme | proof(key, "GET", url, token, iat=int(time.time()) - 120),
        scheme | proof(key, "GET", url, token, iat=int(time.time()) + 120),
    ]:
        assert (await desk.knock(headers)).startswith('401 DPoP realm="sova", error="invalid_dpop_proof", algs="')
    assert (await desk.knock(bearer(token) | proof(key, "GET", url, token))).startswith("401 DPoP")
    assert await desk.knock(bearer(await provider.token(session))) == INVALID
    assert await desk.over_grpc(scheme | proof(key, "POST", f"http://{desk.site.grpc}{LIST_TASKS}", token)) == 0

    await desk.sova.restart()
    assert (await desk.knock(used)).startswith("401 DPoP")
    assert "restarted" in (await desk.refusals())[-1]
    assert await desk.knock(scheme | proof(key, "GET", url, token, iat=int(time.time()) + 2)) == 200


async def test_a_bad_token_is_refused_and_the_audit_log_says_why(desk, issuer):
    await desk.serve(identity=trusting(issuer, algorithms=["ES256"]), callers=CAROL)
    now = int(time.time())
    bad = [
        (issuer.token(exp=now - 40), "expired"),
        (issuer.token(exp=None), "no expiry"),
        (issuer.token(nbf=now + 60), "not valid yet"),
        (issuer.token(aud=["https://other.test"]), "another audience"),
        (issuer.token(aud=None), "another audience"),
        (issuer.token(algorithm="none"), "unsigned"),
        (issuer.token(algorithm="HS256", key=jwk_of(issuer.key)["x"]), "algorithm"),
        (issuer.token(key=new_key()), "not signed by a key"),
        (issuer.token(iss=issuer.url + "/"), "issuer is not in"),
        (issuer.token(typ="application/Logout+JWT"), "no access token"),
        (issuer.token(events={"http://schemas.openid.net/event/backchannel-logout": {}}), "no access token"),
        (issuer.token(sub=None), "`sub`"),
        (issuer.token(act="nobody"), "`sub`"),
        (issuer.token(cnf={"jwk": {"kty": "EC"}}), "cannot check"),
        (issuer.token(cnf={"x5t#S256": "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"}), "certificate"),  # Of nothing.
        ("one.two.three", "well-formed"),
        ("made-up-key", "unknown or revoked"),
        (jwt.encode({}, new_key(), "ES256", {"typ": "sova+jwt"}), "Sova's keys"),
    ]
    for token, reason in bad:
        assert await desk.knock(bearer(token)) == INVALID, reason
        assert reason in (logged := (await desk.refusals())[-1])
        assert token not in logged
    assert await desk.over_grpc(bearer(bad[0][0])) == "UNAUTHENTICATED"
    good = bearer(issuer.token(exp=now - 5, nbf=now + 5, aud=["https://other.test", AUDIENCE]))
    assert await desk.knock(good) == 200
    desk.skip(30)
    assert await desk.knock(good) == INVALID
    assert await desk.knock() == '401 Bearer realm="sova"'


@pytest.mark.parametrize("entry", [{"subject": "carol"}, {"claims": {"groups": "staff"}}])
async def test_a_webhook_hears_nothing_while_its_owner_has_no_entry(desk, issuer, webhook, entry, monkeypatch):
    monkeypatch.setattr("sova.exchange.push.FIRST_PAUSE", 0.005)
    callers = {"carol": {"issuer": "corp", **entry}}
    await desk.serve(identity=trusting(issuer), callers=callers)
    carol = Caller(desk.sova, desk.session, "alice", [], headers=bearer(issuer.token(groups=["staff"])))
    _, turn = await carol.working(desk.agent, webhook={"url": webhook.url})
    await until(lambda: webhook.accepted)
    await desk.serve(identity=trusting(issuer), callers=BOT)
    turn.complete("secret")
    await until(lambda: desk.site.telemetry.metrics.pushes("failed").value or webhook.accepted[1:])
    assert len(webhook.accepted) == 1
    await desk.serve(identity=trusting(issuer), callers=callers)
    await until(lambda: len(webhook.accepted) == 3)


async def test_keys_rotate_and_made_up_ones_cause_one_fetch_at_a_time(desk, issuer):
    await desk.serve(identity=trusting(issuer), callers=CAROL)
    old = bearer(issuer.token())
    await desk.call(old)
    issuer.rotate()
    assert await asyncio.gather(*(desk.over_grpc(bearer(issuer.token())) for _ in range(5))) == [1] * 5
    assert await desk.knock(old) == INVALID
    assert {await desk.knock(bearer(issuer.token(kid=str(it)))) for it in range(5)} == {INVALID}
    assert issuer.fetches == 2
    issuer.rotate()
    desk.skip(issuers.COOLDOWN)
    assert await desk.knock(bearer(issuer.token())) == 200


async def test_an_issuer_that_is_down_lets_nobody_in_and_its_known_keys_outlast_a_restart(desk, issuer):
    issuer.down = True
    await desk.serve(identity=trusting(issuer), callers=CAROL)
    assert await desk.knock(bearer(issuer.token())) == INVALID
    issuer.down = False
    desk.skip(issuers.COOLDOWN)
    assert await desk.knock(bearer(issuer.token())) == 200
    await until(lambda: desk.sova.node.store.catalog.facts("issuer-keys"))
    await issuer.stop()
    await desk.sova.restart()
    assert await desk.knock(bearer(issuer.token(key=new_key()))) == INVALID
    assert await desk.knock(bearer(issuer.token())) == 200


async def test_the_closest_entry_names_a_caller_and_a_stranger_gets_nothing(desk, issuer):
    callers = {
        "staff": {"issuer": "corp", "claims": {"realm.roles": "staff", "scope": "call"}, "kind": "human"},
        "carol": {"issuer": "corp", "subject": "carol", "allow": ["other"]},
        "ops": {"issuer": "corp", "claims": {"admin": True}, "admin": True},
    }
    await desk.serve(identity=trusting(issuer), callers=callers)
    staff = {"realm": {"roles": ["staff"]}, "scope": "read call"}
    told = await desk.call(bearer(issuer.token(sub="dan", **staff)))
    assert (told["name"], told["kind"]) == ("staff", "human")
    assert await desk.over_grpc(bearer(issuer.token(sub="erin", **staff))) == 0
    assert await desk.knock(bearer(issuer.token(sub="carol", **staff))) == 404
    stranger = bearer(issuer.token(sub="dan", **staff | {"scope": "recall"}))
    assert await desk.knock(stranger) == 404
    assert await desk.knock(stranger | {"Sova-On-Behalf-Of": "erin"}) == 403

    assert await desk.knock(bearer(issuer.token(sub="dan", admin=True)), path="/api/keys") == 200
    acting = bearer(issuer.token(sub="dan", admin=True, act={"sub": "helper", "act": {"sub": "earlier"}}))
    told = await desk.call(acting)
    assert (told["sub"].rpartition("/")[2], told["on_behalf_of"], told["kind"]) == ("helper", "dan", "agent")
    assert await desk.knock(acting, path="/api/keys") == 403
    assert await desk.knock(acting | {"Sova-On-Behalf-Of": "erin"}) == 403

    for question, expected in [
        ({"caller": "dan", "issuer": "corp", "claims": staff}, (True, "member")),
        ({"caller": "dan", "issuer": issuer.url}, (False, "stranger")),
        ({"caller": "carol"}, (False, "member")),
        ({"caller": "ops"}, (True, "admin")),
    ]:
        await desk.knock(desk.admin, path="/api/policy/explanation", body=json.dumps(question | {"agent": "agent"}))
        assert (desk.answer["allowed"], desk.answer["standing"]) == expected


async def test_a_grant_is_worth_what_its_granter_is_now(desk, issuer):
    staff = {"issuer": "corp", "claims": {"group": "staff"}}
    await desk.serve(identity=trusting(issuer), callers={"staff": staff})
    await desk.knock(bearer(issuer.token(group="staff")), path="/api/grants", body='{"allow": ["agent"]}')
    grant = bearer(desk.answer["token"])
    assert await desk.knock(grant) == 200
    await desk.serve(identity=trusting(issuer), callers={"renamed": staff | {"allow": ["other"]}})
    assert await desk.knock(grant) == 404
    await desk.serve(callers={"staff": {"key": KEYS["bob"]}})
    assert await desk.knock(grant) == INVALID


async def test_a_repeated_credential_is_the_same_object(desk, issuer, monkeypatch):
    await desk.serve(identity=trusting(issuer), callers=CAROL)
    token, gate, callers = bearer(issuer.token()), desk.site.gate, []
    await desk.knock(token, path="/api/grants", body='{"allow": ["agent"]}')
    credentials, identify = [token, token | {"Sova-On-Behalf-Of": "dan"}, bearer(desk.answer["token"])], gate.identify

    async def noting(shown):
        callers.append(await identify(shown))
        return callers[-1]

    monkeypatch.setattr(gate, "identify", noting)
    assert [await desk.knock(it) for it in credentials * 2] == [200] * 6
    assert [it is again for it, again in zip(callers[:3], callers[3:], strict=True)] == [True] * 3


async def test_an_issuer_ends_the_first_try(desk, issuer):
    await desk.serve()
    assert await desk.knock() == 200
    await desk.serve(identity=trusting(issuer))
    assert await desk.knock() == '401 Bearer realm="sova"'


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"identity": {"issuers": {"a": {"url": "https://a.test"}}}}, "`audience` is missing"),
        ({"identity": {"issuers": {"a": {"url": "key", "audience": "a"}}}}, "HTTP URL"),
        ({"identity": {"issuers": {"a": {"url": "https://a.test", "audience": "a", "algorithms": "none"}}}}, "choice"),
        ({"callers": {"a": {"issuer": "corp"}}}, "together with"),
        ({"callers": {"a": {"workload": "spiffe://a.test/prod*"}}}, "may end in /"),
        ({"callers": {"a": {"workload": "spiffe://a.test/a/../b"}}}, "SPIFFE"),
        ({"callers": {"a": {"issuer": "corp", "subject": "a"}}}, "no such name"),
        ({"callers": {"a": {"workload": "spiffe://a.test/a"}}}, "no authority"),
        ({"callers": {"a": {"did": "did:web:a.test*"}}}, "may end in :"),
    ],
)
def test_a_setting_that_would_let_in_too_much_is_refused(config, problem):
    with pytest.raises(ConfigError, match=problem):
        Config.read(config)


VALUES = st.sampled_from([None, 1, -1, 10**400, [], {}, "", "AA", "EC", "RSA", "OKP", "P-256", "Ed25519", "ES256", "é"])
FIELDS = st.dictionaries(st.sampled_from(["alg", "crv", "x", "y", "n", "e", "kty", "use", "key_ops", "exp"]), VALUES)
KEY = jwk_of(new_key())


@settings(derandomize=True, max_examples=200, deadline=None)
@given(FIELDS, FIELDS)
def test_no_header_or_key_makes_a_token_signed(header, key):
    part = base64.urlsafe_b64encode(json.dumps({"alg": "ES256"} | header).encode()).rstrip(b"=").decode()
    token, key = Jwt.read(f"{part}.{part}.{'A' * 86}"), public_key(KEY | key)
    assert token.time("exp") in (None, 1)
    assert key is None or not token.is_signed_by(key)


async def test_a_grant_does_not_outlast_the_token_that_asked_for_it(desk, issuer):
    await desk.serve(identity=trusting(issuer))
    expiry = int(time.time()) + 60
    await desk.knock(bearer(issuer.token(exp=expiry)), path="/api/grants", body="{}")
    assert jwt.decode(desk.answer["token"], options={"verify_signature": False})["exp"] == expiry


@pytest.mark.parametrize("header", [b'["alg"]', b'"alg"', b"1", b'{"alg": [], "typ": "sova+jwt", "kid": {}}'])
async def test_a_token_with_any_json_for_a_header_is_refused_as_a_credential(desk, header):
    await desk.serve(callers={"bob": {"key": "bobs-own-key"}})
    assert "401" in str(await desk.knock(bearer(f"{jwt.utils.base64url_encode(header).decode()}.e30.eA")))
