"""Decentralized identifiers: did:key, did:web and did:wba, their keys, and the proofs that those keys make."""

import asyncio
import hashlib
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import base58
import rfc8785
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from joserfc import jwk
from joserfc.errors import JoseError
from joserfc.util import urlsafe_b64decode
from yarl import URL

from sova.background import Background
from sova.model import json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.client import Client, Route

Key: TypeAlias = jwk.OKPKey | jwk.ECKey | jwk.RSAKey

FRESH = 300.0
"""Seconds for which a document is believed without asking again."""
STALE = 86400.0
"""Seconds for which the document of a DID that the operator named is believed while its host is down."""
RETRY = 10.0
FETCH_TIMEOUT = 5.0
MAX_DOCUMENT = 1 << 16
MAX_DOCUMENTS = 256
MAX_UNNAMED_FETCHES = 60
"""In a minute, for all the DIDs that the operator has not named."""
MAX_MULTIBASE = 256
"""Characters. Base 58 takes quadratic time."""

_HOSTED = re.compile(
    r"did:(?:web|wba):([a-z0-9.-]{1,253})(?:%3[Aa]([0-9]{1,5}))?((?::[\w-][\w.%-]{0,127}){0,16})", re.A
)
_CURVES = {b"\x80\x24": ec.SECP256R1(), b"\x81\x24": ec.SECP384R1(), b"\xe7\x01": ec.SECP256K1()}
_ED25519 = b"\xed\x01"


class BadDid(ValueError):
    """A DID, key or proof that cannot be believed. The message says why, and quotes nothing that it was given."""


class Unresolved(BadDid):
    """Its host did not answer, so nothing is known either way."""


def multibase(text: object) -> bytes:
    """Reads base58btc (z) and base64url (u)."""
    if isinstance(text, str) and len(text) <= MAX_MULTIBASE and text.startswith(("z", "u")):
        with suppress(ValueError):
            return base58.b58decode(text[1:]) if text[0] == "z" else urlsafe_b64decode(text[1:].encode())
    raise BadDid("expected multibase text that begins with z or u")


def as_multibase(data: bytes) -> str:
    return "z" + base58.b58encode(data).decode()


def key_of(method: Object) -> Key:
    """The public key of a verification method."""
    try:
        if "publicKeyJwk" in method:
            key = jwk.import_key(method["publicKeyJwk"])
            if isinstance(key, jwk.OctKey) or key.is_private:
                raise BadDid("it is no public key")
            return key
        coded = multibase(method["publicKeyMultibase"])
        if coded.startswith(_ED25519):
            return jwk.OKPKey.import_key(ed25519.Ed25519PublicKey.from_public_bytes(coded[2:]))
        return jwk.ECKey.import_key(ec.EllipticCurvePublicKey.from_encoded_point(_CURVES[coded[:2]], coded[2:]))
    except (JoseError, LookupError, TypeError, ValueError):
        raise BadDid("the key is neither a public JWK nor a Multikey for Ed25519, P-256, P-384 or secp256k1") from None


def with_proof(document: Object, key: ed25519.Ed25519PrivateKey, method: str, *, now: float) -> Object:
    """With an eddsa-jcs-2022 `proof` by that verification method."""
    options = {
        "type": "DataIntegrityProof",
        "cryptosuite": "eddsa-jcs-2022",
        "verificationMethod": method,
        "proofPurpose": "assertionMethod",
        "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now)),
    }
    context = {"@context": document["@context"]} if "@context" in document else {}
    signature = key.sign(_digest(context | options) + _digest(document))
    return document | {"proof": options | {"proofValue": as_multibase(signature)}}


def verify_proof(document: Object, key: Key, purpose: str = "assertionMethod") -> None:
    """Checks the document's eddsa-jcs-2022 `proof`. The caller judges its dates, and whose key it is."""
    proof, public = document.get("proof"), key.public_key
    if not isinstance(proof, dict):
        raise BadDid("the document has no single proof")
    if (proof.get("type"), proof.get("cryptosuite")) != ("DataIntegrityProof", "eddsa-jcs-2022"):
        raise BadDid("the proof is not a DataIntegrityProof of the suite eddsa-jcs-2022")
    if proof.get("proofPurpose") != purpose or not isinstance(public, ed25519.Ed25519PublicKey):
        raise BadDid(f"the proof must be for {purpose}, by an Ed25519 key")
    options = {name: it for name, it in proof.items() if name != "proofValue"}
    unsecured = {name: it for name, it in document.items() if name != "proof"}
    if options.get("@context", unsecured.get("@context")) != unsecured.get("@context"):
        raise BadDid("the proof was made for another @context")
    with_context = {"@context": unsecured["@context"]} | options if "@context" in unsecured else options
    value = proof.get("proofValue")
    # The second is how ANP's SDK writes it: base64url with no prefix, and no context among the options.
    for text, signed in ((value, with_context), (f"u{value}", options)):
        with suppress(ValueError, InvalidSignature):
            return public.verify(multibase(text), _digest(signed) + _digest(unsecured))
    raise BadDid("the proof's signature does not fit the document")


def _digest(value: Object) -> bytes:
    return hashlib.sha256(rfc8785.dumps(value)).digest()


@dataclass(frozen=True, slots=True)
class Document:
    id: str
    content: Object

    def methods(self, relationship: str) -> dict[str, Object]:
        """Those that it lists for a use, such as authentication or assertionMethod, by their full ids."""
        defined = {self._full(it.get("id")): it for it in self._list("verificationMethod") if isinstance(it, dict)}
        listed = (it if isinstance(it, dict) else defined.get(self._full(it)) for it in self._list(relationship))
        return {self._full(it.get("id")): it for it in listed if it}

    def key(self, method: str, relationship: str) -> Key:
        if (found := self.methods(relationship).get(self._full(method))) is None:
            raise BadDid(f"the DID's document does not list that key under {relationship}")
        return key_of(found)

    def services(self, kind: str) -> list[str]:
        """The addresses of those of that type."""
        found = (it for it in self._list("service") if isinstance(it, dict) and it.get("type") == kind)
        return [url for it in found if isinstance(url := it.get("serviceEndpoint"), str)]

    def _list(self, name: str) -> list[Any]:
        return it if isinstance(it := self.content.get(name), list) else []

    def _full(self, reference: object) -> str:
        return f"{self.id}{reference}" if str(reference).startswith("#") else str(reference)


def location(did: str) -> URL:
    """Of the document of a did:web or a did:wba."""
    match = _HOSTED.fullmatch(did)
    if not match or match[1].rstrip(".").rpartition(".")[2].isdigit() or int(match[2] or 0) > 65535:
        raise BadDid("expected a did:key, or a did:web or did:wba with a host name in lower case")
    if re.search("%(2[EeFf5]|5[Cc])", match[3]):  # One DID must not be read from the folder of another.
        raise BadDid("the DID's path holds an encoded dot, slash or percent sign")
    path = match[3].replace(":", "/") or "/.well-known"
    return URL(f"https://{match[1]}:{match[2] or 443}{path}/did.json", encoded=True)


def of_key(did: str) -> Document:
    """A did:key is its own document."""
    coded = did.removeprefix("did:key:")
    method = {"id": f"{did}#{coded}", "type": "Multikey", "controller": did, "publicKeyMultibase": coded}
    if not coded.startswith("z"):
        raise BadDid("a did:key is written in base58btc, which begins with z")
    key_of(method)
    return Document(did, {"id": did, "authentication": [method], "assertionMethod": [method]})


def checked(did: str, content: object) -> Document:
    """What a host serves for a DID. A did:wba that ends in a key's fingerprint must be signed by that key."""
    if not isinstance(content, dict) or content.get("id") != did:
        raise BadDid("the host serves no document with that DID as its id")
    if content.get("deactivated") is True:
        raise BadDid("the DID is deactivated")
    document, last = Document(did, content), did.rpartition(":")[2]
    if did.startswith("did:wba:") and last.startswith("k1_"):
        raise BadDid("a did:wba of the older k1 profile is not supported; make one of the e1 profile")
    if did.startswith("did:wba:") and last.startswith("e1_"):
        proof = content.get("proof")
        key = document.key(str(proof.get("verificationMethod")) if isinstance(proof, dict) else "", "assertionMethod")
        if key.thumbprint() != last[3:]:
            raise BadDid("the document is not signed by the key whose fingerprint ends the DID")
        verify_proof(content, key)
    return document


@dataclass(slots=True)
class _Answer:
    outcome: Document | BadDid
    good_at: float
    ask_at: float


class Resolver:
    def __init__(self, client: Client, clock: Callable[[], float] = time.time) -> None:
        self._client, self._clock = client, clock
        self._answers: dict[bool, dict[str, _Answer]] = {True: {}, False: {}}
        """Those that are named apart from the rest, which must not crowd them out."""
        self._asking: dict[str, asyncio.Task[_Answer]] = {}
        self._minute, self._fetches = 0, 0
        self._work = Background()

    async def resolve(self, did: str, *, named: bool = False) -> Document:
        """Raises BadDid. A DID that the operator has `named` is spared the limit on fetches."""
        if did.startswith("did:key:"):
            return of_key(did)
        answer = self._answers[named].get(did)
        if answer is None or self._clock() >= answer.ask_at:
            if did not in self._asking:
                url = location(did)
                if not named:
                    self._count_fetch()
                self._asking[did] = self._work.spawn(self._ask(did, url, named))
            answer = await asyncio.shield(self._asking[did])
        if isinstance(answer.outcome, BadDid):
            raise type(answer.outcome)(str(answer.outcome))
        return answer.outcome

    def _count_fetch(self) -> None:
        minute = int(self._clock() // 60)
        self._minute, self._fetches = minute, self._fetches + 1 if minute == self._minute else 1
        if self._fetches > MAX_UNNAMED_FETCHES:
            raise Unresolved("too many unknown DIDs have been looked up of late; try again in a minute")

    async def _ask(self, did: str, url: URL, named: bool) -> _Answer:
        answers, now = self._answers[named], self._clock()
        try:
            answer = _Answer(checked(did, await self._fetch(url)), now, now + FRESH)
        except BadDid as error:
            answer, earlier = _Answer(error, 0, now + RETRY), answers.get(did)
            if named and isinstance(error, Unresolved) and earlier and now < earlier.good_at + STALE:
                answer.outcome, answer.good_at = earlier.outcome, earlier.good_at
        finally:
            del self._asking[did]
        answers.pop(did, None)
        if len(answers) >= MAX_DOCUMENTS:
            del answers[next(iter(answers))]
        answers[did] = answer
        return answer

    async def _fetch(self, url: URL) -> object:
        """Follows no redirect. Why a host failed is not told, or a stranger could probe with it."""
        accept = {"Accept": "application/did+json, application/json"}
        with suppress(SovaError, TimeoutError):
            async with asyncio.timeout(FETCH_TIMEOUT):
                with await self._client.request("GET", url, Route(), accept, redirects=0) as response:
                    if response.status == 200:
                        return json.decode(await response.read(MAX_DOCUMENT))
                    if response.status in (404, 410):
                        return None
        advice = f"it may have {MAX_DOCUMENT >> 10} KiB, and a host that is not public needs `egress.allow`"
        raise Unresolved(f"the DID's document could not be fetched; {advice}")

    async def close(self) -> None:
        await self._work.close()
