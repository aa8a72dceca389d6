"""Signing a person in at an issuer: OpenID Connect's authorization code flow, with PKCE, state and nonce.

What comes of it is the issuer's bearer token, so the person is the same caller here as with that token anywhere else.
"""

import hashlib
import hmac
import secrets
from collections.abc import Mapping
from typing import Self

import msgspec
from joserfc.util import urlsafe_b64encode
from yarl import URL

from sova.model.errors import Unreachable
from sova.model.json import Object
from sova.net.asgi import BadCredential
from sova.security.identity.issuer import Issuer
from sova.security.identity.jose import Jwt
from sova.security.identity.settings import SignInSettings
from sova.security.tokens import RENEW_AHEAD, OAuthError, TokenEndpoint

PATIENCE = 600
"""Seconds that a person has to sign in."""


class Bearer(msgspec.Struct, frozen=True, omit_defaults=True):
    token: str
    issuer: str = ""
    refresh: str = ""
    renew_at: float = 0
    expires_at: float = 0

    def is_due(self, now: float) -> bool:
        return bool(self.refresh) and now >= min(self.renew_at, self.expires_at)


class Attempt(msgspec.Struct, frozen=True):
    """The browser keeps it, sealed, so that any node can finish it and no stranger can fill the store."""

    issuer: str
    redirect_uri: str
    state: str
    nonce: str
    verifier: str
    expires_at: float

    @classmethod
    def begin(cls, issuer: Issuer, redirect_uri: str, *, now: float) -> Self:
        state, nonce, verifier = (secrets.token_urlsafe(32) for _ in range(3))
        return cls(str(issuer.settings.url), redirect_uri, state, nonce, verifier, now + PATIENCE)

    async def url(self, issuers: Mapping[str, Issuer]) -> str:
        issuer, settings = _offering(issuers, self.issuer)
        query = {
            "response_type": "code",
            "client_id": settings.client_id,
            "redirect_uri": self.redirect_uri,
            "scope": " ".join(dict.fromkeys(["openid", *settings.scope.split()])),
            "resource": settings.resource,
            "audience": settings.audience,
            "state": self.state,
            "nonce": self.nonce,
            "code_challenge": urlsafe_b64encode(hashlib.sha256(self.verifier.encode()).digest()).decode(),
            "code_challenge_method": "S256",
        }
        return str(URL(await issuer.endpoint("authorization")).update_query({k: v for k, v in query.items() if v}))

    async def finish(self, issuers: Mapping[str, Issuer], answer: Mapping[str, str], *, now: float) -> Bearer:
        """`answer` is the query that the browser came back with. Not even an error counts before `iss` (RFC 9207)."""
        if now >= self.expires_at or not hmac.compare_digest(answer.get("state", "").encode(), self.state.encode()):
            raise BadCredential("the sign-in took too long, or another was begun since; begin again")
        issuer, settings = _offering(issuers, self.issuer)
        promised = (await issuer.metadata()).get("authorization_response_iss_parameter_supported") is True
        if (promised or "iss" in answer) and answer.get("iss") != self.issuer:
            raise BadCredential("the answer does not come from the issuer that was asked")
        if "error" in answer or not answer.get("code"):
            raise BadCredential(str(OAuthError("the sign-in", answer)))
        form = {"code": answer["code"], "code_verifier": self.verifier, "redirect_uri": self.redirect_uri}
        tokens = await _grant(issuer, settings, "authorization_code", form)
        if problem := await self._problem(issuer, settings, Jwt.read(str(tokens.get("id_token"))), now):
            raise BadCredential(f"the issuer's ID token {problem}")
        return _bearer(self.issuer, settings, tokens, "", now)

    async def _problem(self, issuer: Issuer, settings: SignInSettings, it: Jwt | None, now: float) -> str:
        """OpenID Connect Core, 3.1.3.7."""
        if it is None:
            return "is missing"
        if it.header.get("alg") not in issuer.settings.algorithms or not await issuer.has_signed(it):
            return "is not signed by one of its keys"
        claims, client = it.claims, settings.client_id
        audience = claims["aud"] if type(claims.get("aud")) is list else [claims.get("aud")]
        is_shared = any(it not in (client, *issuer.settings.audience) for it in audience)
        party = claims.get("azp", None if is_shared else client)
        if claims.get("iss") != self.issuer or client not in audience or party != client:
            return "is of another issuer, or for another client"
        if claims.get("nonce") != self.nonce:
            return "is for another sign-in"
        return "has expired; check the clock" if (it.time("exp") or 0) <= now else ""


async def renewed(issuers: Mapping[str, Issuer], old: Bearer, *, now: float) -> Bearer:
    """Raises BadCredential if the issuer refuses, and Unreachable if it may yet agree."""
    issuer, settings = _offering(issuers, old.issuer)
    tokens = await _grant(issuer, settings, "refresh_token", {"refresh_token": old.refresh})
    return _bearer(old.issuer, settings, tokens, old.refresh, now)


def _offering(issuers: Mapping[str, Issuer], url: str) -> tuple[Issuer, SignInSettings]:
    if (issuer := issuers.get(url)) is None or issuer.settings.sign_in is None:
        raise BadCredential("that issuer no longer has `sign_in` in `identity.issuers`")
    return issuer, issuer.settings.sign_in


async def _grant(issuer: Issuer, settings: SignInSettings, grant_type: str, form: Mapping[str, str]) -> Object:
    endpoint = TokenEndpoint(
        await issuer.endpoint("token"), settings.client_id, settings.client_secret, settings.method
    )
    try:
        return await endpoint.answer(issuer.client, issuer.route, grant_type, resource=settings.resource, **form)
    except OAuthError as error:
        raise BadCredential(str(error)) from None


def _bearer(issuer: str, settings: SignInSettings, tokens: Object, refresh: str, now: float) -> Bearer:
    token = str(tokens.get(f"{settings.token}_token"))
    if (it := Jwt.read(token)) is None:
        advice = "set `resource`, `audience` or `scope` in its `sign_in` so that it does, or `token: id`"
        raise BadCredential(f"the issuer gave no {settings.token} token that is a JWT; {advice}")
    if (end := it.time("exp") or 0) <= now:
        raise Unreachable("the issuer gave a token that has expired; check the clock")
    renew_at = end - min(RENEW_AHEAD, (end - now) / 2)
    return Bearer(token, issuer, str(tokens.get("refresh_token") or refresh), renew_at, end)
