"""What peers say to each other, and the signatures on it. No I/O.

An origin's identity is an Ed25519 key that follows from the node's secret, and so never changes. That key signs the
charter and each page. The node's signing keys, which the charter lists, sign the statements, and may be rotated.
"""

import hashlib
from typing import Annotated, Any, Self, TypeVar

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey
from msgspec import Meta, Raw, Struct

from sova.discovery.federation.settings import MAX_HOPS
from sova.model import json
from sova.model.description import Description, Facts
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.security.signing import ALGORITHM, Signer
from sova.security.vault import Vault

T = TypeVar("T")

PATH = "/federation/sync"
PROOF = "Sova-Signature"
PAGE = 200
"""Entries. Storing them holds up a call's commit for some 20 ms."""
PAGE_BYTES = 1024 * 1024
"""A page ends with the entry that takes it past this."""
MAX_ENTRY_BYTES = 512 * 1024
MAX_ORIGINS = 256
"""Heard of through one peer."""
MAX_KEYS, MAX_CHARTER_BYTES = 16, 8 * 1024
"""Every entry is signed again after a rotation, so a charter needs only the latest keys."""
MAX_WAIT = 20.0
"""Seconds for which a request with no news is held, below the minute at which proxies give up."""

_KIND = "sova-entry"
_REGISTRY = jws.JWSRegistry(algorithms=[ALGORITHM])
_Short = Annotated[str, Meta(max_length=256, pattern=r"^[!-~]*\Z")]
_Origins = Meta(max_length=MAX_ORIGINS)


class Refused(SovaError):
    """Something that a peer sent is not believed."""


class Signed(Struct, frozen=True):
    body: Raw
    signature: Annotated[str, Meta(max_length=1024)]


class Terms(Struct, frozen=True):
    """The body of a charter."""

    origin: _Short
    issued: int
    """Of two charters, the later holds."""
    lease: float
    expires_at: float
    keys: list[Object]


class Entry(Struct, frozen=True, omit_defaults=True):
    name: _Short
    description: Description
    facts: Facts
    hops: Annotated[int, Meta(ge=1, le=MAX_HOPS)]
    public: bool = False
    down: bool = False
    ttl: Annotated[float, Meta(gt=0)] | None = None


class Statement(Struct, frozen=True, omit_defaults=True):
    origin: _Short
    id: _Short
    """Stands for the entry's name, which a peer that was never shown the entry must not learn from its end."""
    key_id: _Short
    version: int
    entry: Entry | None = None
    """With none, it is a tombstone."""


class Item(Struct, frozen=True, omit_defaults=True):
    """With no `name`, the peer no longer offers the entry."""

    origin: _Short
    id: _Short
    name: _Short = ""
    """At the peer."""
    statement: Signed | None = None


class Ask(Struct, frozen=True, omit_defaults=True):
    nonce: _Short
    cursor: _Short = ""
    skip: Annotated[list[_Short], _Origins] = []
    """Origins whose entries are not to be passed on: the follower, and those that it follows itself."""
    charters: Annotated[dict[_Short, int], _Origins] = {}
    """When those that the follower has were issued, by origin."""
    wait: Annotated[float, Meta(ge=0)] = 0


class Page(Struct, frozen=True, omit_defaults=True):
    origin: _Short
    cursor: _Short
    items: Annotated[list[Item], Meta(max_length=PAGE)] = []
    charters: Annotated[list[Signed], _Origins] = []
    begins: bool = False
    """A full listing begins with this page."""
    ends: bool = False
    """It ends with this one, and what it did not hold is no longer offered."""
    more: bool = False


_DECODERS: dict[type, Any] = {it: json.decoder(it) for it in (Signed, Terms, Statement, Ask, Page)}


def read(kind: type[T], data: bytes | Raw) -> T:
    try:
        found: T = _DECODERS[kind].decode(data)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise Refused(f"it cannot be read: {str(error)[:200]}") from None
    return found


def _digest(*parts: bytes) -> bytes:
    return b"".join(hashlib.sha256(it).digest() for it in parts)


class Identity:
    def __init__(self, vault: Vault) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(vault.key_for("federation"))
        self.origin = self._key.public_key().public_bytes_raw().hex()

    def charter(self, terms: Terms) -> "Charter":
        body = json.encode(terms)
        return Charter(Signed(Raw(body), self._key.sign(_digest(b"charter", body)).hex()), terms)

    def prove(self, ask: bytes, credential: str, page: bytes) -> str:
        """It covers the follower's credential, so a peer cannot pose as this node by passing the request on."""
        return self._key.sign(_digest(b"page", ask, credential.encode(), page)).hex()


def _check(origin: str, signature: str, what: str, *parts: bytes) -> None:
    try:
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(origin))
        key.verify(bytes.fromhex(signature), _digest(what.encode(), *parts))
    except (InvalidSignature, ValueError):
        raise Refused(f"a {what} does not bear the signature of its origin") from None


def read_page(page: bytes, proof: str, ask: bytes, credential: str) -> Page:
    json.decode(page)  # For its limits on depth and breadth.
    found = read(Page, page)
    _check(found.origin, proof, "page", ask, credential.encode(), page)
    return found


def sign(statement: Statement, signer: Signer) -> Signed:
    body = json.encode(statement)
    return Signed(Raw(body), signer.sign(_digest(body), typ=_KIND))


class Charter:
    def __init__(self, signed: Signed, terms: Terms) -> None:
        self.signed, self.terms = signed, terms
        self._keys = {str(it.get("kid")): it for it in terms.keys}
        self._imported: dict[str, ECKey] = {}

    @classmethod
    def verified(cls, signed: Signed) -> Self:
        if len(signed.body) > MAX_CHARTER_BYTES:
            raise Refused("a charter is too large")
        terms = read(Terms, body := bytes(signed.body))
        _check(terms.origin, signed.signature, "charter", body)
        return cls(Signed(Raw(body), signed.signature), terms)  # A copy, or it would hold on to its whole page.

    def holds(self, key_id: str) -> bool:
        return key_id in self._keys

    def verify(self, signed: Signed, *, firsthand: bool = False) -> Statement:
        """Raises Refused unless this origin signed it. One that is `firsthand` is in a page that the origin signed."""
        statement = read(Statement, signed.body)
        if firsthand and statement.origin == self.terms.origin and self.holds(statement.key_id):
            return statement
        try:
            if (key_id := statement.key_id) not in self._imported:
                self._imported[key_id] = ECKey.import_key(self._keys[key_id])
            token = jws.deserialize_compact(signed.signature, self._imported[key_id], registry=_REGISTRY)
            said = token.protected.get("typ"), token.payload, statement.origin
            if said == (_KIND, _digest(bytes(signed.body)), self.terms.origin):
                return statement
        except (JoseError, KeyError, ValueError, TypeError):
            pass
        raise Refused("an entry does not bear the signature of its origin")
