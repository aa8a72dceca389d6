"""The `trust` section of the config."""

import re
from collections.abc import Mapping
from typing import Any, Self

from joserfc import jwk
from joserfc.errors import JoseError
from yarl import URL

from sova.model import json
from sova.model.paths import located
from sova.model.settings import BadSetting, Duration, Settings, check_name, suggest, within
from sova.net.address import HttpUrl, is_loopback
from sova.net.tls import ClientTls
from sova.security.rights import EVERYTHING, Right
from sova.security.trust.provenance import Proof

MAX_DEPTH = 3
MAX_BADGE_TTL = 30 * 86400.0
"""Seconds. A retired signing key is published for a day longer."""
MAX_BADGE_BYTES = 2 * 1024 * 1024
"""A badge holds its description, in base 64."""
COMPACT_JWS = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)


class PublicKey(dict[str, Any]):
    """A JWK, written out or in a file."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        from sova.security import did

        try:
            return cls(did.key_of({"publicKeyJwk": _jwk_in(value) if isinstance(value, str) else value}).as_dict())
        except (OSError, ValueError, JoseError):
            raise ValueError("expected a public key: a JWK, or the name of a file with a JWK or in PEM") from None


def _jwk_in(path: str) -> Any:
    from cryptography.hazmat.primitives.asymmetric import ec, rsa
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    if (data := located(path).read_bytes()).lstrip().startswith(b"{"):
        return json.decode_trusted(data)
    key = load_pem_public_key(data)
    kind = "EC" if isinstance(key, ec.EllipticCurvePublicKey) else "RSA" if isinstance(key, rsa.RSAPublicKey) else "OKP"
    return jwk.JWKRegistry.import_key(data, kind).as_dict()


class Badge(str):
    """A credential: a compact JWS, JSON with a proof in it, or the URL at which either is served."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = json.encode(value).decode() if isinstance(value, Mapping) else str(value).strip()
        if len(text) > MAX_BADGE_BYTES:
            raise ValueError(f"a credential may take {MAX_BADGE_BYTES >> 20} MiB")
        if text.startswith(("http://", "https://")):
            return cls(HttpUrl.parse(text))
        if not (text.startswith("{") or COMPACT_JWS.fullmatch(text)):
            raise ValueError("expected a credential, as a compact JWS or as JSON, or the URL that serves one")
        return cls(text)

    @property
    def is_url(self) -> bool:
        return self.startswith(("http://", "https://"))


class Root(Settings, frozen=True, kw_only=True):
    keys: tuple[PublicKey, ...] = ()
    jwks: HttpUrl | None = None
    did: str = ""
    agents: tuple[Right, ...] = EVERYTHING
    """The names under which its word counts."""
    depth: int = 0
    """How many issuers may stand between it and a description."""
    tls: ClientTls | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, (self.keys, self.jwks, self.did))) != 1:
            raise ValueError("give either `keys`, or `jwks`, or `did`")
        if self.jwks and (url := URL(self.jwks)).scheme != "https" and not is_loopback(url.host or ""):
            raise BadSetting(("jwks",), "anyone on the way could replace these keys; use https")
        if not 0 <= self.depth <= MAX_DEPTH:
            raise BadSetting(("depth",), f"expected 0 to {MAX_DEPTH}")
        if self.did:
            from sova.security import did

            with within("did"):
                (did.of_key if self.did.startswith("did:key:") else did.location)(self.did)
        _check_agents(self.agents)


class Registration(Settings, frozen=True, kw_only=True):
    callers: tuple[Right, ...] = ()
    """Those who may register agents, by name."""
    quota: int = 10
    """Names for each of them."""
    limit: int = 1000
    """Names for all of them together."""

    def __post_init__(self) -> None:
        if min(self.quota, self.limit) < 1:
            raise ValueError("`quota` and `limit` must be 1 or more; to let nobody register, leave out `callers`")


class AcceptRule(Settings, frozen=True, kw_only=True):
    """Accepts an outside agent that meets all of its conditions."""

    callers: tuple[Right, ...] = ()
    sources: tuple[Right, ...] = ()
    domains: tuple[str, ...] = ()
    """It was discovered, over TLS or DNSSEC, at one of these or beneath, and is called there."""
    proofs: tuple[Proof, ...] = ()
    """It was discovered with all of these."""
    roots: tuple[str, ...] = ()
    agents: tuple[Right, ...] = EVERYTHING
    changes: bool = False
    """It accepts later versions too."""

    def __post_init__(self) -> None:
        if not (self.callers or self.sources or self.domains or self.roots):
            raise ValueError("give `callers`, `sources`, `domains` or `roots`, since anyone can choose a name")
        if self.callers and (self.sources or self.domains or self.proofs):
            raise ValueError("an agent is either registered or discovered; give `callers` a rule of their own")
        if not all(re.fullmatch(r"[\w-]+(\.[\w-]+)*\.?", it) for it in self.domains):
            raise BadSetting(("domains",), "expected names like partner.example, which cover the hosts beneath them")
        _check_agents(self.agents)


def _check_agents(agents: tuple[Right, ...]) -> None:
    if any(it.skill != "*" for it in agents):
        raise BadSetting(("agents",), "name whole agents here, with no skill")


class TrustSettings(Settings, frozen=True, kw_only=True):
    roots: dict[str, Root] = {}
    endorsements: tuple[Badge, ...] = ()
    """In which a root vouches for another issuer."""
    revoked: tuple[str, ...] = ()
    """Keys by id or thumbprint, credentials by id, and DIDs."""
    recheck: Duration = Duration(300)
    registration: Registration = Registration()
    accept: dict[str, AcceptRule] = {}
    badge_ttl: Duration = Duration(MAX_BADGE_TTL)
    rotate: Duration | None = None
    """The age at which Sova's own signing key is replaced."""

    def __post_init__(self) -> None:
        for group in ("roots", "accept"):
            for name in getattr(self, group):
                with within(group, name):
                    check_name(name)
        for name, rule in self.accept.items():
            for root in set(rule.roots) - self.roots.keys():
                advice = suggest(root, list(self.roots)) if self.roots else "pin it there"
                raise BadSetting(("accept", name, "roots"), f"`trust.roots` has no such root; {advice}")
        if self.badge_ttl > MAX_BADGE_TTL:
            raise BadSetting(("badge_ttl",), "a badge lasts 30d at most")
        if self.rotate and self.rotate < 86400:
            raise BadSetting(("rotate",), "each key is published for a month, so expected 1d or more")
