"""The public keys that an operator pins, in the forms in which they are handed round."""

import re
from collections.abc import Mapping
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from joserfc import jwk
from joserfc.errors import JoseError

from sova.model import json
from sova.model.errors import CallerFault
from sova.model.json import Object
from sova.model.paths import located
from sova.security import did

_BLOCK = re.compile(rb"-----BEGIN ([A-Z0-9 ]+)-----[^-]*-----END \1-----")
_EXPECTED = "expected public keys: a JWK, a key set, or the name of a file with either, or with PEM in UTF-8"


def keys_in(given: Any) -> list[Object]:
    """As JWKs. Raises ValueError."""
    if isinstance(given, str):
        try:
            data = located(given).read_bytes()
        except OSError as error:
            raise ValueError(f"cannot read that file: {error.strerror}") from None
    try:
        if isinstance(given, str):
            given = {"keys": _in_pem(data)} if b"-----BEGIN" in data else json.decode(data)
        written = given.get("keys", [given]) if isinstance(given, Mapping) else []
        keys = [dict(did.key_of({"publicKeyJwk": it}).as_dict()) for it in written]
    except CallerFault as error:
        raise ValueError(f"{_EXPECTED} ({str(error).rpartition('JSON: ')[2]})") from None
    except (JoseError, TypeError, UnsupportedAlgorithm, ValueError):
        keys = []
    if not keys:
        raise ValueError(_EXPECTED)
    return keys


def _in_pem(data: bytes) -> list[Object]:
    """Of a chain of certificates only the first counts, or all that its authority has signed with would."""
    blocks = list(_BLOCK.finditer(data))
    if len(blocks) != data.count(b"-----BEGIN"):
        raise ValueError("one is cut short")
    certificates = [x509.load_pem_x509_certificate(it[0]) for it in blocks if it[1] == b"CERTIFICATE"]
    keys = [load_pem_public_key(it[0]) for it in blocks if it[1] != b"CERTIFICATE"]
    return list(map(_as_jwk, [*(it.public_key() for it in certificates[:1]), *keys]))


def _as_jwk(key: Any) -> Object:
    kind = "EC" if isinstance(key, ec.EllipticCurvePublicKey) else "RSA" if isinstance(key, rsa.RSAPublicKey) else "OKP"
    return dict(jwk.JWKRegistry.key_types[kind].import_key(key).as_dict())
