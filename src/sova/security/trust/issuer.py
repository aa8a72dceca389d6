"""Sova's own word: signatures on the cards that it serves, badges for them, and whether a badge still stands."""

import gzip
import hashlib
import hmac
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from joserfc.util import urlsafe_b64encode

from sova.model import json
from sova.model.json import Object
from sova.security.signing import Signer
from sova.security.trust import cards

MAX_KEPT_BYTES = 4 * 1024 * 1024
BADGE_REUSE = 3600.0
"""Seconds for which the same badge is handed out."""
STATUS_TTL = 2 * 3600.0
"""Longer than another Sova goes on using a list that it cannot fetch again."""
_LIST_BYTES = 16 * 1024
"""The least that a Bitstring Status List may have."""
_LISTS = {
    revoked: "u" + urlsafe_b64encode(gzip.compress(bytes([revoked << 7]).ljust(_LIST_BYTES, b"\0"), mtime=0)).decode()
    for revoked in (False, True)
}


class Issuer:
    def __init__(self, signer: Signer, secret: bytes, clock: Callable[[], float]) -> None:
        self._signer, self._secret, self._clock = signer, secret, clock
        self._kept: dict[bytes, bytes] = {}
        self._size = 0

    def signed(self, card: Object, jwks_url: str) -> Object:
        """With a signature for each canonical form, where those differ."""
        signatures = self._remembered([card, jwks_url], lambda: self._signatures(card, jwks_url))
        return card | {"signatures": signatures} if signatures else card

    def _signatures(self, card: Object, jwks_url: str) -> list[Object]:
        forms = [cards.sdk_form(card), cards.spec_form(card, unknown=False)]
        # An agent chooses its unknown fields. At the top they could make the signed bytes read as one of Sova's tokens.
        if card.keys() <= cards.CARD.keys() | cards.OLD_FIELDS:
            forms.append(cards.spec_form(card, unknown=True))
        try:
            payloads = dict.fromkeys(map(cards.canonical, forms))
        except (ValueError, OverflowError):  # A number past any double's range. No verifier could check it either.
            return []
        tokens = (self._signer.sign(it, typ="JOSE", jku=jwks_url).split(".") for it in payloads)
        return [{"protected": protected, "signature": signature} for protected, _, signature in tokens]

    def serial(self, agent_id: str, edition: int) -> str:
        """Shared by all the badges of one edition of an entry. It cannot be guessed, so its status needs no key."""
        return hmac.new(self._secret, f"{agent_id}/{edition}".encode(), "sha256").hexdigest()[:32]

    def badge(self, card: Object, agent_url: str, status_url: str, *, ttl: float) -> str:
        status = {
            "type": "BitstringStatusListEntry",
            "statusPurpose": "revocation",
            "statusListIndex": "0",
            "statusListCredential": status_url,
        }
        content = {"credentialSubject": {"id": agent_url, "badge": card}, "credentialStatus": status}
        period = self._clock() // min(BADGE_REUSE, ttl / 2)
        badge: str = self._remembered(
            [content, float(ttl), period], lambda: self._credential("AgentBadge", f"{status_url}#badge", content, ttl)
        )
        return badge

    def status_list(self, url: str, *, revoked: bool) -> str:
        """Each edition has a list of its own, so that nothing need be stored for a badge."""
        subject = {"type": "BitstringStatusList", "statusPurpose": "revocation", "encodedList": _LISTS[revoked]}
        return self._credential("BitstringStatusListCredential", url, {"credentialSubject": subject}, STATUS_TTL)

    def _credential(self, kind: str, its_id: str, content: Object, ttl: float) -> str:
        now = self._clock()
        credential = {
            "@context": ["https://www.w3.org/ns/credentials/v2"],
            "id": its_id,
            "type": ["VerifiableCredential", kind],
            "issuer": self._signer.issuer,
            "validFrom": _date(now),
            "validUntil": _date(now + ttl),
        }
        return self._signer.sign(json.encode(credential | content), typ="vc+jwt", cty="vc")

    def _remembered(self, inputs: Any, make: Callable[[], Any]) -> Any:
        key = hashlib.sha256(json.encode([self._signer.key_id, self._signer.issuer, inputs])).digest()
        if (made := self._kept.get(key)) is None:
            while self._size > MAX_KEPT_BYTES:
                self._size -= len(key) + len(self._kept.pop(next(iter(self._kept))))
            made = self._kept[key] = json.encode(make())
            self._size += len(key) + len(made)
        return json.decode_trusted(made)


def _date(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
