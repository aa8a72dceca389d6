"""Reading and checking a signed JWT from outside."""

from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple, Self

from joserfc import jwk, jws
from joserfc.errors import JoseError
from joserfc.util import urlsafe_b64decode

from sova.model import json
from sova.model.errors import CallerFault
from sova.model.json import Object
from sova.security.identity.settings import ALGORITHMS

MAX_LENGTH = 1 << 14
MIN_RSA_BITS = 2048


class Jwt(NamedTuple):
    """Not yet believed."""

    header: Object
    claims: Object
    signed: bytes
    signature: bytes

    @classmethod
    def read(cls, text: str) -> Self | None:
        """None unless it is one, with no extension that Sova would have to understand."""
        with suppress(CallerFault, ValueError):
            if len(text) <= MAX_LENGTH:
                header, claims, signature = map(urlsafe_b64decode, text.encode().split(b"."))
                it = cls(json.decode(header), json.decode(claims), text.rpartition(".")[0].encode(), signature)
                if type(it.header) is type(it.claims) is dict and "crit" not in it.header:
                    return it
        return None

    def is_signed_by(self, key: jwk.Key) -> bool:
        if (name := self.header.get("alg")) not in ALGORITHMS:
            return False
        try:
            algorithm = jws.JWSRegistry.algorithms[name]
            algorithm.check_key(key)
            return algorithm.verify(self.signed, self.signature, key)
        except (JoseError, ValueError):
            return False

    def time(self, name: str) -> float | None:
        value = self.claims.get(name)
        return float(value) if isinstance(value, int | float | Decimal) and 0 <= value < 2**53 else None


def public_key(written: Any) -> jwk.Key | None:
    """None for a JWK that is malformed, weak or not public."""
    if type(written) is not dict or written.get("kty") not in ("RSA", "EC", "OKP") or "d" in written:
        return None
    try:
        if written["kty"] == "RSA" and len(urlsafe_b64decode(written["n"].encode())) * 8 < MIN_RSA_BITS:
            return None
        return jwk.import_key(written)
    except (JoseError, AttributeError, LookupError, TypeError, ValueError):
        return None
