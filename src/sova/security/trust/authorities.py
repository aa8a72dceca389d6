"""Who may vouch for a description: the pinned roots, and the issuers that those have endorsed."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from typing import Any, NamedTuple

from sova.model.errors import ConfigError
from sova.net.client import Route
from sova.security import did
from sova.security.rights import Right
from sova.security.trust import evidence
from sova.security.trust.documents import RETRY, Documents, route_to
from sova.security.trust.evidence import Credential, Doubt, Signature
from sova.security.trust.settings import Root, TrustSettings

ENDORSEMENT = "IssuerEndorsement"
MAX_KEYS = 64
"""That are read from one key set. A Sova that rotates daily publishes 32."""
MAX_AUTHORITIES = 32
"""Beyond the roots."""
MAX_STATUSES = 4
_LIST_ENTRIES = ("BitstringStatusListEntry", "StatusList2021Entry")


class Authority(NamedTuple):
    root: str
    source: Root
    scopes: tuple[tuple[Right, ...], ...]
    """From each link of its chain. Every one must cover an agent's name."""
    depth: int
    endorsed: bool = False

    @property
    def keys_url(self) -> str:
        own = self.source.did
        return self.source.jwks or (str(did.location(own)) if own and not own.startswith("did:key:") else "")

    @property
    def route(self) -> Route:
        url = self.keys_url
        return route_to(url, tls=self.source.tls) if url and not self.endorsed else Route()


class Signed(NamedTuple):
    authority: Authority
    thumbprint: str
    payload: bytes


class Authorities:
    """For one appraisal. If `lenient`, older copies stand in for documents that cannot be fetched."""

    def __init__(
        self, settings: TrustSettings, documents: Documents, clock: Callable[[], float], *, lenient: bool, hurried: bool
    ) -> None:
        self._settings, self._documents, self._clock = settings, documents, clock
        self._lenient, self._hurried = lenient, hurried
        self._known = [Authority(name, it, (it.agents,), it.depth) for name, it in settings.roots.items()]

    async def fetch(self, url: str, route: Route, *, anew: bool = False) -> bytes:
        fresh = min(self._settings.recheck / 2, RETRY if anew else inf)
        return await self._documents.get(url, route, fresh=fresh, lenient=self._lenient, hurried=self._hurried)

    async def endorse(self, endorsements: Sequence[Credential]) -> list[str]:
        """Takes on the issuers that they lead to, in whichever order they came. Returns what is wrong with the rest."""
        waiting, problems = dict(enumerate(endorsements)), {}
        newest, most = list(self._known), len(self._known) + MAX_AUTHORITIES
        while waiting and newest:
            earlier, newest = newest, []
            for number, endorsement in list(waiting.items()):
                try:
                    signers = await self.believe(endorsement, earlier)
                    newest += _endorsed(endorsement, [it.authority for it in signers])
                    del waiting[number]
                except Doubt as doubt:
                    if number not in problems or not isinstance(doubt, _UnknownKey):
                        problems[number] = f"an endorsement {doubt}"
            newest = newest[: most - len(self._known)]
            self._known += newest
        return [problems[number] for number in waiting]

    async def believe(self, credential: Credential, among: Sequence[Authority] | None = None) -> list[Signed]:
        """Raises Doubt unless an authority has signed it, and it is in force."""
        signers = await self._issuers(credential, among)
        if len(statuses := evidence.listed(credential.content.get("credentialStatus"))) > MAX_STATUSES:
            raise Doubt(f"has more than {MAX_STATUSES} statuses")
        for status in statuses:
            await self._check_status(status, signers[0].authority)
        return signers

    async def _issuers(self, credential: Credential, among: Sequence[Authority] | None) -> list[Signed]:
        signers = await self.signers(credential.signature, among, credential.issuer)
        if not (signers := [it for it in signers if it.authority.source.did in ("", credential.issuer)]):
            raise Doubt("names another issuer than the DID that signed it")
        subject = str(credential.subject.get("id"))
        self.check_not_revoked(credential.content.get("id"), credential.content.get("jti"), credential.issuer, subject)
        evidence.check_dates(credential.content, now=self._clock())
        return signers

    def check_not_revoked(self, *names: object) -> None:
        if any(it in self._settings.revoked for it in names):
            raise Doubt("is revoked by `trust.revoked`")

    async def _check_status(self, status: Any, issuer: Authority) -> None:
        status = status if type(status) is dict else {}
        if status.get("purpose") == "CREDENTIAL_STATUS_PURPOSE_REVOCATION":  # AGNTCY issues it anew, marked so.
            raise Doubt("has been revoked by its issuer")
        if status.get("type") not in _LIST_ENTRIES or status.get("statusSize", 1) != 1:
            raise Doubt("has a kind of status that Sova cannot check")
        if (purpose := status.get("statusPurpose")) == "refresh":
            return
        url = str(status.get("statusListCredential"))
        try:
            served = evidence.envelopes(await self.fetch(url, issuer.route))
            statuses = evidence.credential_in(served[0] if served else None)
            await self._issuers(statuses, [issuer])
            if statuses.content.get("id") != url or purpose not in evidence.listed(
                statuses.subject.get("statusPurpose")
            ):
                raise Doubt("is not the one that was asked for")
            is_set = evidence.is_set(statuses.subject.get("encodedList"), status.get("statusListIndex"))
        except Doubt as doubt:
            raise Doubt(f"has a status list that {doubt}") from None
        if is_set:
            raise Doubt(f"has been {'suspended' if purpose == 'suspension' else 'revoked'} by its issuer")

    async def signers(
        self, signature: Signature, among: Sequence[Authority] | None = None, issuer: str = ""
    ) -> list[Signed]:
        """The authorities whose key made it. Raises Doubt if there are none."""
        found: list[Signed] = []
        doubt: Doubt = _UnknownKey(f"is by the key {signature.key_id[:200]!r}, which is not one of a pinned root's")
        for authority in self._known if among is None else among:
            try:
                keys = await self._keys(authority, signature.key_id, issuer)
            except Doubt as failure:
                doubt = Doubt(f"cannot be checked against the root {authority.root!r}, whose key set {failure}")
                continue
            for key_id, key in keys:
                # A proof's canonical form takes seconds for a large document, and whoever registers chooses that.
                if (payload := await asyncio.to_thread(signature.fits, key)) is not None:
                    self.check_not_revoked(key_id or signature.key_id, key.thumbprint(), authority.source.did or None)
                    found.append(Signed(authority, key.thumbprint(), payload))
                elif key_id:
                    doubt = Doubt(f"does not fit the key {key_id[:200]!r}: it is forged, or what it signs was changed")
        if not found:
            raise doubt
        return found

    async def _keys(self, authority: Authority, wanted: str, issuer: str) -> list[tuple[str | None, did.Key]]:
        """Those that may be the wanted one, with their ids."""
        source = authority.source
        if source.did:
            return await self._did_keys(authority, wanted, issuer)
        if not source.jwks:
            return _matching(source.keys, wanted)
        for anew in (False, True):  # The issuer may have a new key.
            served = evidence.parsed(await self.fetch(source.jwks, authority.route, anew=anew))
            if keys := _matching(evidence.listed(served.get("keys"))[:MAX_KEYS], wanted):
                break
        return keys

    async def _did_keys(self, authority: Authority, wanted: str, issuer: str) -> list[tuple[str | None, did.Key]]:
        own = authority.source.did
        if (wanted.partition("#")[0] or issuer) != own:
            return []
        try:
            if url := authority.keys_url:
                served = evidence.parsed(await self.fetch(url, authority.route))
                document = await asyncio.to_thread(did.checked, own, served)
            else:
                document = did.of_key(own)
            return [(own + wanted.removeprefix(own), document.key(wanted, "assertionMethod"))]
        except did.BadDid as error:
            raise Doubt(f"cannot be used: {error}") from None


class _UnknownKey(Doubt): ...


def _matching(keys: Sequence[Any], wanted: str) -> list[tuple[str | None, did.Key]]:
    found: list[tuple[str | None, did.Key]] = []
    for it in keys:
        if isinstance(it, dict) and it.get("use", "sig") == "sig" and (not wanted or it.get("kid", wanted) == wanted):
            with suppress(did.BadDid):
                found.append((it.get("kid"), did.key_of({"publicKeyJwk": dict(it)})))
    return found


def _endorsed(endorsement: Credential, signers: Sequence[Authority]) -> list[Authority]:
    if not (able := [it for it in signers if it.depth]):
        raise Doubt(f"goes beyond the `depth` of the root {signers[0].root!r}")
    subject = endorsement.subject
    try:
        if "publicKeyJwk" in subject:  # As a mapping only: a setting would take text for the name of a file.
            given: dict[str, Any] = {"keys": dict(subject["publicKeyJwk"])}
        else:
            given = {"jwks": subject["jwks"]} if "jwks" in subject else {"did": subject.get("id")}
        source = Root.read(given if subject.get("agents") is None else given | {"agents": subject["agents"]})
    except (ConfigError, TypeError, ValueError):
        raise Doubt("names no usable `publicKeyJwk`, `jwks` or DID, or its `agents` are not names") from None
    return [Authority(it.root, source, (*it.scopes, source.agents), it.depth - 1, endorsed=True) for it in able]
