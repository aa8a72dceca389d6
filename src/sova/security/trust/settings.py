"""The `trust` section of the config."""

import re
from collections.abc import Mapping
from typing import Any, Self

from yarl import URL

from sova.model import json
from sova.model.settings import BadSetting, Duration, Settings, check_name, suggest, within
from sova.net.address import HttpUrl, is_loopback
from sova.net.tls import ClientTls
from sova.security.rights import EVERYTHING, Right, blank_as_empty, refuse_blank
from sova.security.trust.provenance import Proof

MAX_DEPTH = 3
MAX_BADGE_TTL = 30 * 86400.0
"""Seconds. A retired signing key is published for a day longer."""
MAX_BADGE_BYTES = 2 * 1024 * 1024
"""A badge holds its description, in base 64."""
COMPACT_JWS = re.compile(r"[\w-]+\.[\w-]+\.[\w-]+", re.ASCII)


class PublicKeys(tuple[dict[str, Any], ...]):
    """JWKs or key sets, written out or in files. A file may also hold public keys or certificates in PEM."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        from sova.security.trust import keyfiles

        keys = []
        for number, it in enumerate(value if isinstance(value, list) else [value]):
            with within(number):
                keys += keyfiles.keys_in(it)
        return cls(keys)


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
    keys: PublicKeys = PublicKeys()
    """Its public keys: JWKs or key sets, written out or in files. A file may also hold public keys or a certificate in
    PEM."""
    jwks: HttpUrl | None = None
    """The URL of its key set, over HTTPS or on loopback. An unknown key id makes Sova fetch it again."""
    did: str = ""
    """Its did:key, did:web or did:wba, whose `assertionMethod` keys count."""
    agents: tuple[Right, ...] = EVERYTHING
    """The names of the agents for which its word counts. A name may end in `*`."""
    depth: int = 0
    """How many endorsed issuers may stand between it and a description, up to 3."""
    tls: ClientTls | None = None
    """For reaching `jwks` or `did`: `ca` in place of the system's authorities, and `cert` and `key` for mutual TLS."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return blank_as_empty(value, "agents")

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
    """The callers who may register agents. A name may end in `*`."""
    quota: int = 10
    """The most agents that each of them may register."""
    limit: int = 1000
    """The most agents that all of them together may register."""

    def __post_init__(self) -> None:
        if min(self.quota, self.limit) < 1:
            raise ValueError("`quota` and `limit` must be 1 or more; to let nobody register, leave out `callers`")


class AcceptRule(Settings, frozen=True, kw_only=True):
    """Accepts an outside agent that meets all of its conditions."""

    callers: tuple[Right, ...] = ()
    """The agent was registered by one of these callers."""
    sources: tuple[Right, ...] = ()
    """It was discovered by one of these sources."""
    domains: tuple[str, ...] = ()
    """It was discovered, over TLS or DNSSEC, at one of these or beneath, and is called there."""
    proofs: tuple[Proof, ...] = ()
    """It was discovered with all of these."""
    roots: tuple[str, ...] = ()
    """One of these roots vouches for it."""
    agents: tuple[Right, ...] = EVERYTHING
    """Its name is one of these. A name may end in `*`."""
    changes: bool = False
    """The rule accepts the agent's later versions too, and not only its first."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        refuse_blank(value, "callers", "sources", "domains", "proofs", "roots")
        return blank_as_empty(value, "agents")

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
    """Those whose signatures vouch for descriptions, by name."""
    endorsements: tuple[Badge, ...] = ()
    """Credentials, or their URLs, in which a root vouches for another issuer."""
    revoked: tuple[str, ...] = ()
    """What is no longer believed: keys by id or RFC 7638 thumbprint, credentials by id, and DIDs."""
    recheck: Duration = Duration(300)
    """Between checks of every signature and badge, and so how long a revocation can take to show."""
    registration: Registration = Registration()
    """Who may register an outside agent, and how many."""
    accept: dict[str, AcceptRule] = {}
    """Rules by which an outside agent needs no review, by name."""
    badge_ttl: Duration = Duration(MAX_BADGE_TTL)
    """How long a badge that Sova issues lasts. 30d at most."""
    rotate: Duration | None = None
    """The age at which Sova's own signing key is replaced, 1d or more. By default it never is."""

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
