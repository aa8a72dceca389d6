"""Signed things, as they arrive: card signatures, proofs and credentials. Nothing here is believed yet. No I/O."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from joserfc import jws
from joserfc.errors import JoseError
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode

from sova.model import json
from sova.model.errors import CallerFault
from sova.model.json import Object
from sova.security import did
from sova.security.trust.settings import COMPACT_JWS

ALGORITHMS = (
    "ES256",
    "ES384",
    "ES512",
    "ES256K",
    "EdDSA",
    "Ed25519",
    *(f"{a}S{b}" for a in "RP" for b in (256, 384, 512)),
)
BADGES = ("AgentBadge", "MCPServerBadge")
"""AGNTCY's types. Its issuer gives a badge no other."""
CLOCK_SKEW = 60.0
MAX_CREDENTIALS = 16
"""That are read from one list."""
MAX_STATUS_BYTES = 2 * 1024 * 1024
"""Of a status list, unpacked: room for 16 million credentials."""


class Doubt(Exception):
    """Why something is not believed, as the end of a sentence about it."""


class Signature(NamedTuple):
    key_id: str
    """The key that it names. `jku`, `jwk` and `x5c` are never read: whoever signs chooses them."""
    fits: Callable[[did.Key], bytes | None]
    """The bytes that it signs, if this key made it."""


class Credential(NamedTuple):
    content: Object
    signature: Signature

    @property
    def issuer(self) -> str:
        issuer = self.content.get("issuer")
        return str(issuer.get("id") if type(issuer) is dict else issuer)

    @property
    def subject(self) -> Object:
        if type(subject := self.content.get("credentialSubject")) is not dict:
            raise Doubt("has no single credentialSubject")
        return subject

    def is_a(self, *kinds: str) -> bool:
        return any(it in listed(self.content.get("type")) for it in kinds)


def listed(value: Any) -> list[Any]:
    return value if type(value) is list else [] if value is None else [value]


def parsed(data: bytes) -> Object:
    try:
        value = json.decode(data)
    except CallerFault:
        value = None
    if type(value) is not dict:
        raise Doubt("is not a JSON object")
    return value


def _decoded(text: Any) -> bytes:
    try:
        return urlsafe_b64decode(text.rstrip("=").encode())
    except (AttributeError, ValueError):
        raise Doubt("is not in base64url") from None


def detached(entry: Any, payloads: Sequence[bytes]) -> Signature:
    """A JWS that may be over any one of these payloads."""
    if type(entry) is not dict:
        raise Doubt("is not a JWS")
    protected, signature = entry.get("protected"), _decoded(entry.get("signature"))
    header = parsed(_decoded(protected))
    if header.get("alg") not in ALGORITHMS:
        raise Doubt(f"uses the algorithm {str(header.get('alg'))[:20]!r}, which is not one with a public key")
    if "crit" in header or "b64" in header:
        raise Doubt("needs a JWS extension that Sova does not have")
    algorithm = jws.JWSRegistry.algorithms[header["alg"]]

    def fits(key: did.Key) -> bytes | None:
        with suppress(JoseError, ValueError):
            algorithm.check_key(key)
            for payload in payloads:
                if algorithm.verify(b"%b.%b" % (str(protected).encode(), urlsafe_b64encode(payload)), signature, key):
                    return payload
        return None

    return Signature(str(header.get("kid") or ""), fits)


def proof_of(document: Object) -> Signature:
    """A Data Integrity proof, which covers all the rest of its document."""
    proof = document.get("proof")
    if type(proof) is not dict or proof.get("cryptosuite") != "eddsa-jcs-2022":
        raise Doubt("is not secured in the one Data Integrity suite that Sova has, eddsa-jcs-2022")

    def fits(key: did.Key) -> bytes | None:
        try:
            did.verify_proof(document, key)
        except did.BadDid:
            return None
        return json.encode(document)

    return Signature(str(proof.get("verificationMethod") or ""), fits)


def envelopes(data: bytes) -> list[Any]:
    """What is given or served as a credential may also be a list of them, as AGNTCY's vcs.json is."""
    if COMPACT_JWS.fullmatch(text := data.decode(errors="replace").strip()):
        return [text]
    document = parsed(data)
    return listed(document["vcs"])[:MAX_CREDENTIALS] if "vcs" in document else [document]


def credential_in(envelope: Any) -> Credential:
    if type(envelope) is dict and envelope.get("type") == "EnvelopedVerifiableCredential":
        envelope = str(envelope.get("id")).partition(",")[2]  # A data: URL.
    elif type(envelope) is dict and "envelopeType" in envelope:
        value = str(envelope.get("value"))
        envelope = parsed(value.encode()) if value.startswith("{") else value
    if type(envelope) is dict:
        credential = Credential(envelope, proof_of(envelope))
    elif type(envelope) is str and COMPACT_JWS.fullmatch(envelope):
        protected, payload, signature = envelope.split(".")
        content = parsed(signed := _decoded(payload))
        credential = Credential(content, detached({"protected": protected, "signature": signature}, [signed]))
    else:
        raise Doubt("is neither a compact JWS nor JSON with a proof")
    # A signer of cards may pass on fields that an agent chose, and must not be made to issue credentials that way.
    if not credential.is_a("VerifiableCredential", *BADGES) or credential.content.keys() & {
        "skills",
        "supportedInterfaces",
    }:
        raise Doubt("is no Verifiable Credential")
    return credential


def check_dates(content: Object, *, now: float) -> None:
    """Those of a credential in either version of the data model, of its JWT, and of its proof."""
    proof = it if type(it := content.get("proof")) is dict else {}
    for start in _moments(*map(content.get, ("validFrom", "issuanceDate", "nbf"))):
        if start > now + CLOCK_SKEW:
            raise Doubt("is not valid yet")
    for end in _moments(*map(content.get, ("validUntil", "expirationDate", "exp")), proof.get("expires")):
        if end <= now:
            raise Doubt("has expired")


def _moments(*values: Any) -> Iterator[float]:
    for value in (it for it in values if it is not None):
        if type(value) in (int, float):
            yield value
            continue
        try:
            moment = datetime.fromisoformat(value)
        except (TypeError, ValueError):
            raise Doubt("has a date that cannot be read") from None
        yield moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def is_set(encoded_list: Any, index: Any) -> bool:
    """A bit of a Bitstring Status List, or of a StatusList2021, which lacks the multibase prefix."""
    unpacker = zlib.decompressobj(wbits=31)
    try:
        bits = unpacker.decompress(_decoded(str(encoded_list).removeprefix("u")), MAX_STATUS_BYTES)
    except zlib.error:
        raise Doubt("cannot be unpacked") from None
    if not (unpacker.eof and str(index).isdecimal() and len(str(index)) < 10 and int(index) < 8 * len(bits)):
        raise Doubt(f"is too long (over {MAX_STATUS_BYTES >> 20} MiB), or has no bit for it")
    return bool(bits[int(index) // 8] & 0x80 >> int(index) % 8)
