"""The ways that are configured just now."""

import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from sova.background import Background
from sova.model.call import Caller, Standing, Voucher
from sova.model.description import Authentication
from sova.model.errors import InvalidParams
from sova.net.tls import ServerTls
from sova.security.callers import WORKLOAD, CallerSettings
from sova.security.identity import names
from sova.security.identity.devices import Devices
from sova.security.identity.issuer import Issuer
from sova.security.identity.names import Names
from sova.security.identity.replays import Replays
from sova.security.identity.settings import IdentitySettings
from sova.security.identity.tokens import Tokens
from sova.security.plane import Plane
from sova.security.rights import matches

if TYPE_CHECKING:
    from sova.security.did import Resolver
    from sova.security.identity.signatures import Signatures
    from sova.security.identity.workloads import Workloads


class Identities:
    def __init__(self, plane: Plane) -> None:
        self.clock: Callable[[], float] = time.time
        self.tls: ServerTls | None = None
        """The listener's."""
        self.issuers: dict[str, Issuer] = {}
        """By URL."""
        self.tokens: Tokens | None = None
        self.workloads: Workloads | None = None
        self.signatures: Signatures | None = None
        self.devices = Devices({})
        self.plane, self._settings, self._names = plane, IdentitySettings(), Names({}, {})
        self._dids: list[str] = []
        self._resolver: Resolver | None = None
        self.background = Background()
        self._replays = Replays(plane.catalog, plane.proofs, self._now, self.background)

    def _now(self) -> float:
        return self.clock()

    @property
    def configured(self) -> bool:
        return bool(self.tokens or self.workloads or self.signatures)

    async def configure(self, settings: IdentitySettings, callers: Mapping[str, CallerSettings]) -> None:
        """Waits for nobody, and forgets every verdict."""
        self._settings, self._names, self._replays.skew = settings, Names(callers, settings.issuers), settings.skew
        earlier, self.issuers = self.issuers, {}
        for it in settings.issuers.values():
            same = it.url in earlier and earlier[it.url].settings == it
            self.issuers[str(it.url)] = earlier.pop(it.url) if same else Issuer(it, self.plane, self._now)
        for issuer in earlier.values():
            self.background.spawn(issuer.close())
        self._dids = [*settings.dids, *(it.did for it in callers.values() if it.did)]
        self.tokens = Tokens(self.issuers, self._names, self._replays, self._now) if self.issuers else None
        self.workloads = self._workloads(self.tls) if self.tls and self.tls.trust_domains else None
        self.signatures = self._signatures() if self._dids else None

    def _workloads(self, tls: ServerTls) -> "Workloads":
        from sova.security.identity.workloads import Workloads

        return Workloads(tls.renewals, self._names, self._now)

    def _signatures(self) -> "Signatures":
        from sova.security.did import Resolver
        from sova.security.identity.signatures import Signatures

        self._resolver = self._resolver or Resolver(self.plane.client, self._now)
        return Signatures(self._dids, self._resolver, self._names, self._replays, self._now)

    def signing_in(self) -> dict[str, Issuer]:
        """By name, those at which people can sign in to the console."""
        return {name: self.issuers[it.url] for name, it in self._settings.issuers.items() if it.sign_in}

    def issuer_named(self, name: str) -> Issuer | None:
        settings = self._settings.issuers.get(name)
        return self.issuers.get(settings.url) if settings else None

    def hints(self) -> list[Authentication]:
        """For cards."""
        discovered = (url.rstrip("/") for url, it in self.issuers.items() if not it.settings.jwks)
        found = [Authentication("oidc", url=f"{it}/.well-known/openid-configuration") for it in discovered]
        return found + [
            Authentication(name) for name, way in (("mtls", self.workloads), ("didwba", self.signatures)) if way
        ]

    def supposed(self, name: str, issuer: str, claims: Mapping[str, Any]) -> Caller | None:
        """`name` is a subject of the `issuer`, given by name or URL; or a workload, a DID or an entry's name."""
        if issuer:
            url = self._settings.issuers[issuer].url if issuer in self._settings.issuers else issuer
            if url not in self.issuers:
                raise InvalidParams(f"`identity.issuers` has no {issuer[:100]!r}, so its tokens would be refused")
            return self._names.named(names.of_token(str(url), {**claims, "sub": name}, "jwt"))
        if name.startswith("did:"):
            return self._names.named(names.of_did(name))
        if WORKLOAD.fullmatch(name):
            return self._names.named(names.of_workload(name))
        return self._names.example(name, claims)

    def as_now(self, who: Voucher) -> Caller | None:
        """None if nothing that is configured could vouch for it any more."""
        if who.issuer == names.DID:
            known = any(matches(it, who.subject) for it in self._dids)
        elif who.proof == "mtls":
            known = self.tls is not None and who.issuer.rpartition("/")[2] in self.tls.trust_domains
        else:
            known = who.issuer in self.issuers
        stranger = Caller(who.issuer, who.subject, Standing.STRANGER, claims=who.claims or {})
        return self._names.named(stranger) if known else None

    def still_names(self, who: Voucher) -> bool:
        """Where its claims were not kept, it is taken to meet those of the entry that it had."""
        if (now := self.as_now(who)) is None or now.name:
            return now is not None
        like = self._names.example(who.name, {}) if who.claims is None else None
        return (
            like is not None and bool(like.claims) and like.issuer == who.issuer and matches(like.subject, who.subject)
        )

    async def close(self) -> None:
        for issuer in self.issuers.values():
            await issuer.close()
        if self._resolver is not None:
            await self._resolver.close()
        await self.background.close()
