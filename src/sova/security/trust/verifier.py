"""Checks all that is presented for a description. Any one good signature, proof or badge vouches for it."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from msgspec.structs import asdict, replace
from yarl import URL

from sova.model import json
from sova.model.description import Description
from sova.model.errors import CallerFault
from sova.model.json import Object
from sova.net.client import Client, Route
from sova.security.trust import cards, evidence
from sova.security.trust.appraisal import Appraisal, Presented, Read, Vouch
from sova.security.trust.authorities import ENDORSEMENT, Authorities, Signed
from sova.security.trust.documents import Documents, route_to
from sova.security.trust.evidence import BADGES, Credential, Doubt
from sova.security.trust.settings import Badge, TrustSettings

MAX_SIGNATURES = 8
_NOT_SAID = ("interfaces", "oddities", "unread", "original")


class Verifier:
    def __init__(self, client: Client, clock: Callable[[], float]) -> None:
        self.documents = Documents(client, clock)
        self._clock = clock

    async def appraise(self, presented: Presented, settings: TrustSettings, read: Read, *, lenient: bool) -> Appraisal:
        authorities = Authorities(settings, self.documents, self._clock, lenient=lenient, hurried=presented.hurried)
        inquiry = _Inquiry(Appraisal(presented.document, settings), authorities, read, self._clock())
        await inquiry.run(presented)
        return inquiry.found


class _Inquiry:
    def __init__(self, found: Appraisal, authorities: Authorities, read: Read, now: float) -> None:
        self.found, self._authorities, self._read, self._now = found, authorities, read, now
        self._document: Object = {}
        with suppress(Doubt):  # It may be YAML, which only a badge can vouch for.
            self._document = evidence.parsed(found.document)

    async def run(self, presented: Presented) -> None:
        found = self.found
        known = [(it, route_to(it) if it.is_url else Route()) for it in found.settings.endorsements]
        sources = [await self._credentials(*it) for it in presented.badges]
        credentials = [it for source in (*sources, *[await self._credentials(*it) for it in known]) for it in source]
        unendorsed = await self._authorities.endorse([it for it in credentials if it.is_a(ENDORSEMENT)])
        if self._document.get("signatures"):
            with self._about("the card"):
                await self._card()
        if "proof" in self._document:
            with self._about("the description's proof"):
                await self._proof()
        for source in sources:
            await self._badges([it for it in source if not it.is_a(ENDORSEMENT)])
        if found.vouches and presented.url and not _names(await self._described(found.document), presented.url):
            found.vouches.clear()
            found.problems.append("the description is signed, but does not name the URL at which it was registered")
        found.problems = list(dict.fromkeys((*found.problems, *(() if found.vouches else unendorsed))))

    @contextmanager
    def _about(self, what: str) -> Iterator[None]:
        try:
            yield
        except Doubt as doubt:
            self.found.problems.append(f"{what} {doubt}")

    def _vouch(self, signers: Sequence[Signed], how: str) -> None:
        for authority, thumbprint, _ in signers:
            through = " of an issuer that it has endorsed" if authority.endorsed else ""
            self.found.vouches.append(Vouch(authority.root, how + through, thumbprint, authority.scopes))

    async def _credentials(self, badge: Badge, route: Route) -> list[Credential]:
        credentials = []
        with self._about("a credential"):
            data = await self._authorities.fetch(badge, route, anew=True) if badge.is_url else badge.encode()
            if not (envelopes := evidence.envelopes(data)):
                raise Doubt("is missing from the list that should hold it")
            for envelope in envelopes:
                with self._about("a credential"):
                    credentials.append(evidence.credential_in(envelope))
        return credentials

    async def _card(self) -> None:
        """A signer may sign several forms with one key, and it is enough that one of those is complete."""
        forms = await asyncio.to_thread(_canonical_forms, self._document)
        partial: dict[str, str] = {}
        for entry in evidence.listed(self._document["signatures"])[:MAX_SIGNATURES]:
            with self._about("the card's signature"):
                signature = evidence.detached(entry, list(forms))
                self.found.key_ids.append(signature.key_id[:200])
                signers = await self._authorities.signers(signature)
                if left_out := await self._left_out(forms[signers[0].payload]):
                    partial[signers[0].thumbprint] = left_out
                else:
                    self._vouch(signers, "the card's signature")
        for thumbprint in partial.keys() - {it.thumbprint for it in self.found.vouches}:
            self.found.problems.append(f"the card's signature fits, but does not cover its {partial[thumbprint]}")

    async def _left_out(self, form: Object) -> str:
        """What Sova would take from the card that it would not take from the part that is signed."""
        if form == cards.unsigned(self._document):
            return ""
        whole, signed = await self._described(self.found.document), await self._described(json.encode(form))
        if whole is None or signed is None:
            return "content"
        said, vouched = _said(whole), _said(signed)
        names = ["unknown fields" if it == "unknown" else it for it in said if said[it] != vouched[it]]
        return " and ".join(names if _ways(whole) <= _ways(signed) else ["endpoints", *names])

    async def _described(self, document: bytes) -> Description | None:
        with suppress(CallerFault):
            return (await asyncio.to_thread(self._read, document))[0]
        return None

    async def _proof(self) -> None:
        signature = evidence.proof_of(self._document)
        self.found.key_ids.append(signature.key_id[:200])
        signers = await self._authorities.signers(signature)
        self._authorities.check_not_revoked(self._document.get("did"))
        evidence.check_dates({"proof": self._document["proof"]}, now=self._now)
        self._vouch(signers, "the description's proof")

    async def _badges(self, badges: Sequence[Credential]) -> None:
        """A list may keep the badges of earlier versions, which are no fault if it has one for this version."""
        for badge in [it for it in badges if self._is_about_it(it)] or badges[:1]:
            with self._about("a badge"):
                if not badge.is_a(*BADGES):
                    raise Doubt(f"is not of the type {' or '.join(BADGES)}")
                if not self._is_about_it(badge):
                    raise Doubt("is about another description, or another version of this one")
                self._vouch(await self._authorities.believe(badge), "a badge")

    def _is_about_it(self, badge: Credential) -> bool:
        """AGNTCY's specification has the description as an object, and its issuer writes it as text."""
        with suppress(Doubt):
            about = badge.subject.get("badge")
            if type(about) is str and about.encode() == self.found.document:
                return True
            about = evidence.parsed(about.encode()) if type(about) is str else about
            if type(about) is dict and self._document:
                return json.encode_sorted(cards.unsigned(about)) == json.encode_sorted(cards.unsigned(self._document))
        return False


def _canonical_forms(card: Object) -> dict[bytes, Object]:
    try:
        return {cards.canonical(it): it for it in reversed(cards.forms(card))}
    except (ValueError, OverflowError):
        raise Doubt("has no canonical form, so its signatures cannot be checked") from None


def _said(it: Description) -> dict[str, Any]:
    extensions = [replace(extension, params=extension.params or None) for extension in it.extensions]
    said = asdict(replace(it, extensions=extensions))
    return {name: json.encode_sorted(value or None) for name, value in said.items() if name not in _NOT_SAID}


def _ways(description: Description) -> set[tuple[str, str, str, str]]:
    return {(it.url, it.protocol, it.binding, it.tenant) for it in description.interfaces}


def _names(description: Description | None, url: str) -> bool:
    """Whether one of its interfaces is at or beneath that URL."""
    own = URL(url).path.rstrip("/")
    for interface in description.interfaces if description else ():
        with suppress(ValueError):
            named = URL(interface.url)
            if route_to(url).trusts(named) and f"{named.path}/".startswith(f"{own}/"):
                return True
    return False
