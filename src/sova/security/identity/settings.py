"""Whose word Sova takes for who a caller is."""

import re
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeAlias, get_args

from sova.model.settings import BadSetting, Duration, Settings, suggest
from sova.net.address import HttpUrl
from sova.net.tls import ClientTls, ServerTls
from sova.security.callers import CallerSettings, DidPattern

Algorithm: TypeAlias = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"
]
ALGORITHMS: tuple[Algorithm, ...] = get_args(Algorithm)
MAX_SKEW = 300


class IssuerUrl(HttpUrl):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if re.search("[?#]", url := super().parse(value)):
            raise ValueError("an issuer has no query or fragment; write it exactly as its tokens' `iss` has it")
        return url


class SignInSettings(Settings, frozen=True, kw_only=True):
    """The console as a client of the issuer. Its redirect URI is `/api/session/oidc/callback`."""

    client_id: str
    """The console's id as a client of the issuer."""
    client_secret: str = ""
    """Its secret, unless it is a public client."""
    method: Literal["client_secret_basic", "client_secret_post"] = "client_secret_basic"
    """How the secret is shown to the token endpoint."""
    scope: str = ""
    """Scopes to ask for besides `openid`, with spaces between them."""
    resource: str = ""
    """The `resource` to ask for (RFC 8707), where the issuer needs one to give a JWT."""
    audience: str = ""
    """The `audience` to ask for, where the issuer needs one to give a JWT."""
    token: Literal["access", "id"] = "access"
    """Which of the issuer's tokens stands for the person. It is checked as a bearer token is."""


class IssuerSettings(Settings, frozen=True, kw_only=True):
    url: IssuerUrl
    """The issuer, exactly as `iss` has it. Its keys are fetched from there, so use https."""
    audience: tuple[str, ...]
    """A token's `aud` must hold one of these."""
    jwks: HttpUrl | None = None
    """The URL of its keys. By default, what its OpenID Connect or RFC 8414 metadata names."""
    algorithms: tuple[Algorithm, ...] = ALGORITHMS
    """Those with which its tokens may be signed. `none` and HMAC are never taken."""
    bound: bool = False
    """Refuses tokens that are tied to no DPoP key and no certificate."""
    tls: ClientTls | None = None
    """For reaching it: `ca` in place of the system's authorities, and `cert` and `key` for mutual TLS."""
    sign_in: SignInSettings | None = None
    """Lets people sign in to the console here."""

    def __post_init__(self) -> None:
        if self.sign_in and (self.jwks or self.bound):
            problem = "it needs the issuer's metadata, and tokens that are not bound; leave out `jwks` and `bound`"
            raise BadSetting(("sign_in",), problem)
        if self.sign_in and self.sign_in.token == "id" and self.sign_in.client_id not in self.audience:
            raise BadSetting(("audience",), "an ID token is for the client; add the `client_id` of `sign_in` here")
        for name in ("audience", "algorithms"):
            if not (getattr(self, name) and all(getattr(self, name))):
                raise BadSetting((name,), "give at least one, and none that is empty")


class IdentitySettings(Settings, frozen=True, kw_only=True):
    issuers: dict[str, IssuerSettings] = {}
    """The OAuth and OpenID Connect servers whose tokens are believed, by name."""
    dids: tuple[DidPattern, ...] = ()
    """DIDs that may call as strangers. Each may end in `:*`, and those in `callers` need not be here."""
    skew: Duration = Duration(30)
    """By how much another's clock may differ. 5m at most."""

    def __post_init__(self) -> None:
        if self.skew > MAX_SKEW:
            raise BadSetting(("skew",), "it lengthens the life of every token; choose 5m or less")
        names: dict[str, str] = {}
        for name, it in self.issuers.items():
            if (first := names.setdefault(it.url, name)) != name:
                raise BadSetting(("issuers", name, "url"), f"{first!r} has the same URL; list both audiences there")

    def check_callers(self, callers: Mapping[str, CallerSettings], tls: ServerTls | None) -> None:
        """Raises BadSetting for an entry that nobody could ever match."""
        for name, it in callers.items():
            if it.issuer and it.issuer not in self.issuers:
                advice = suggest(it.issuer, list(self.issuers)) if self.issuers else "add it there"
                raise BadSetting(("callers", name, "issuer"), f"`identity.issuers` has no such name; {advice}")
            if it.workload and not (tls and it.workload.domain in tls.trust_domains):
                problem = "`tls.trust_domains` has no authority for its domain; `sova certs` makes one"
                raise BadSetting(("callers", name, "workload"), problem)
