"""The keys with which Sova signs tokens, cards and badges. They are sealed in the store, and published as a JWKS."""

import asyncio
from collections.abc import Callable

import msgspec
from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey

from sova.cluster import Cluster
from sova.model import json
from sova.model.errors import Unauthenticated
from sova.model.json import Object
from sova.security.vault import Vault
from sova.store.catalog import Catalog

ALGORITHM = "ES256"
"""Every JOSE library has it."""
RETIRED_KEPT = 31 * 86400.0
"""Seconds for which a key is still published after its last use. Nothing that Sova signs lasts longer."""
_FACT = "signing-keys"
_REGISTRY = jws.JWSRegistry(algorithms=[ALGORITHM])
_REGISTRY.max_payload_length = 1 << 16


class Kept(msgspec.Struct):
    private: Object
    created_at: float
    retired_at: float | None = None


class Signer:
    def __init__(self, catalog: Catalog, vault: Vault, clock: Callable[[], float], cluster: Cluster) -> None:
        self.issuer = f"urn:sova:{vault.key_for('issuer').hex()[:24]}"
        """What `iss` says. A node with a `public_url` says that instead."""
        self.own_urn = self.issuer
        self.kept: list[Kept] = []
        """Newest first."""
        self._catalog, self._vault, self._clock = catalog, vault, clock
        self._keys: dict[str, ECKey] = {}
        self._rotating = asyncio.Lock()
        self._cluster = cluster
        cluster.share(_FACT, self.load)

    async def load(self) -> None:
        """Of nodes that start together, one makes the first key and the others take that."""
        await self._revise(lambda kept: None if kept else [self._new_key()])

    async def catch_up(self) -> None:
        """Another node may have begun to sign with a new key a moment ago."""
        await self._cluster.catch_up(_FACT)

    async def rotate(self, *, revoke: bool = False, only: str = "") -> bool:
        """With `revoke`, nothing that earlier keys signed is believed any more.

        Given `only`, it does nothing and returns False unless that is still the id of the key that signs.
        """
        new = self._new_key()

        def rotated(kept: list[Kept]) -> list[Kept] | None:
            if only and kept[0].private["kid"] != only:
                return None
            earlier = [] if revoke else self._in_force(kept)
            return [new, *(Kept(it.private, it.created_at, it.retired_at or new.created_at) for it in earlier)]

        async with self._cluster.changing(_FACT):
            await self._revise(rotated)
        return self.holds(new.private["kid"])

    def _new_key(self) -> Kept:
        key = ECKey.generate_key("P-256", {"use": "sig", "alg": ALGORITHM}, auto_kid=True)
        return Kept(dict(key.as_dict(private=True)), self._clock())

    async def _revise(self, change: Callable[[list[Kept]], list[Kept] | None]) -> None:
        def revised(sealed: str | None) -> str | None:
            kept = change(self._open(sealed))
            return self._vault.seal(json.encode(kept)).hex() if kept else sealed

        async with self._rotating:
            kept = self._open(await self._catalog.revise_fact(_FACT, revised))
            self.kept, self._keys = kept, {it.private["kid"]: ECKey.import_key(it.private) for it in kept}

    def _open(self, sealed: str | None) -> list[Kept]:
        return msgspec.json.decode(self._vault.open(bytes.fromhex(sealed)), type=list[Kept]) if sealed else []

    def _in_force(self, kept: list[Kept]) -> list[Kept]:
        return [it for it in kept if it.retired_at is None or self._clock() < it.retired_at + RETIRED_KEPT]

    @property
    def key_id(self) -> str:
        """Of the key that signs now."""
        return str(self.kept[0].private["kid"])

    def holds(self, key_id: object) -> bool:
        return any(it.private["kid"] == key_id for it in self._in_force(self.kept))

    def jwks(self) -> Object:
        return {"keys": [self._keys[it.private["kid"]].as_dict(private=False) for it in self._in_force(self.kept)]}

    def sign(self, payload: bytes, **header: str) -> str:
        """A compact JWS."""
        protected = {"alg": ALGORITHM, "kid": self.key_id, **header}
        return jws.serialize_compact(protected, payload, self._keys[self.key_id], registry=_REGISTRY)

    def verify(self, token: str, kind: str) -> tuple[str, Object]:
        """The key's id and the claims, if Sova signed them with this `typ`. Raises Unauthenticated."""
        try:
            signed = jws.extract_compact(token.encode(), registry=_REGISTRY)
            header = signed.protected
            ours = type(header) is dict and header.get("typ") == kind and self.holds(header.get("kid"))
            if ours and jws.validate_compact(signed, self._keys[header["kid"]], registry=_REGISTRY):
                return header["kid"], json.decode_trusted(signed.payload)
        except (JoseError, ValueError, TypeError):
            pass
        raise Unauthenticated("that token does not bear the signature of one of Sova's keys")

    async def verify_anew(self, token: str, kind: str) -> tuple[str, Object]:
        """As `verify`, for a token that another node may have signed with a key that is new."""
        try:
            return self.verify(token, kind)
        except Unauthenticated:
            await self.catch_up()
        return self.verify(token, kind)
