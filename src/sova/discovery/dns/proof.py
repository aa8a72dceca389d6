"""AID's endpoint proof: an RFC 9421 signature on the answer to a challenge. No I/O."""

import base64
import hashlib
import re
from collections.abc import Mapping
from email.utils import formatdate, parsedate_to_datetime
from typing import Any, NamedTuple

import http_sf
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from yarl import URL

from sova.discovery.dns.records import unpadded
from sova.model.errors import InvalidRequest, Unreachable

LABEL, TAG = "aid-pka", "aid-pka-v2"
LIFETIME, MAX_LIFETIME, MAX_SKEW = 60, 300, 30
MAX_HEADER = 2048

_LEGACY = {"aid-challenge": "AID-Challenge", "@method": "@method", "@target-uri": "@target-uri"}
_LEGACY |= {"host": "host", "date": "date"}


class Challenge(NamedTuple):
    endpoint: URL
    nonce: str
    domain: str
    """That the endpoint is asked to vouch for, if any."""

    def covered(self, status: int, *, bound: bool) -> dict[str, str]:
        authority = self.endpoint.host_port_subcomponent or ""
        target = f"{self.endpoint.scheme}://{authority}{self.endpoint.raw_path_qs}"
        asked = {"@method": "GET", "@target-uri": target, "@authority": authority}
        asked |= {"aid-domain": self.domain} if bound else {}
        return {f'"{name}";req': value for name, value in asked.items()} | {'"@status"': str(status)}


def key_id(key: bytes) -> str:
    """Its RFC 7638 thumbprint."""
    return unpadded(hashlib.sha256(f'{{"crv":"Ed25519","kty":"OKP","x":"{unpadded(key)}"}}'.encode()).digest())


def _base(covered: Mapping[str, str], params: str) -> bytes:
    return "\n".join(f"{name}: {it}" for name, it in {**covered, '"@signature-params"': params}.items()).encode()


def _input(covered: Mapping[str, str], **params: Any) -> str:
    return f"({' '.join(covered)})" + http_sf.ser([([], params)]).removeprefix("()")


def _member(header: str) -> Any:
    def refuse(*_: object) -> None:
        raise ValueError

    parsed: Any = http_sf.parse(header[:MAX_HEADER].encode(), tltype="dictionary", on_duplicate_key=refuse)
    return parsed[LABEL]


def ask(challenge: Challenge, key: bytes) -> dict[str, str]:
    covered = challenge.covered(0, bound=bool(challenge.domain))
    wanted = _input(
        covered, created=True, expires=True, keyid=key_id(key), alg="ed25519", nonce=challenge.nonce, tag=TAG
    )
    headers = {"Accept-Signature": f"{LABEL}={wanted}", "Cache-Control": "no-store"}
    return headers | ({"AID-Domain": challenge.domain} if challenge.domain else {})


def nonce_of(accept_signature: str) -> str:
    try:
        if type(nonce := _member(accept_signature)[1]["nonce"]) is str:
            return nonce
    except (ValueError, KeyError):
        pass
    raise InvalidRequest(f"Accept-Signature must have a member {LABEL} with a `nonce`")


def answer(challenge: Challenge, status: int, key: Ed25519PrivateKey, *, now: float) -> dict[str, str]:
    covered, keyid = (
        challenge.covered(status, bound=bool(challenge.domain)),
        key_id(key.public_key().public_bytes_raw()),
    )
    times = {"created": int(now), "expires": int(now) + LIFETIME}
    params = _input(covered, **times, keyid=keyid, alg="ed25519", nonce=challenge.nonce, tag=TAG)
    signature = base64.b64encode(key.sign(_base(covered, params))).decode()
    return {"signature-input": f"{LABEL}={params}", "signature": f"{LABEL}=:{signature}:", "cache-control": "no-store"}


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise Unreachable(f"its endpoint's proof of the record's key {problem}")


def verify(challenge: Challenge, status: int, headers: Mapping[str, str], key: bytes, *, now: float) -> bool:
    """Whether the endpoint also vouched for the domain. `headers` are in lower case. Raises Unreachable."""
    _require("signature" in headers and not 300 <= status < 400, f"is missing: it answered with HTTP status {status}")
    _require("no-store" in re.split(r"[\s,]+", headers.get("cache-control", "").lower()), "may have been cached")
    try:
        (items, params), (signature, _) = _member(headers["signature-input"]), _member(headers["signature"])
        bound = len(items) == 5 and bool(challenge.domain)
        covered = challenge.covered(status, bound=bound)
        _require([http_sf.ser(it) for it in items] == list(covered), "covers the wrong fields")
        said = params["keyid"], params["alg"].lower(), params["nonce"], params["tag"]
        _require(said == (key_id(key), "ed25519", challenge.nonce, TAG), "is for another key or challenge")
        created, expires = params["created"], params["expires"]
        _require(0 < expires - created <= MAX_LIFETIME, f"lasts longer than {MAX_LIFETIME} seconds")
        _require(created - MAX_SKEW <= now <= expires + MAX_SKEW, "is out of date; check both clocks")
        Ed25519PublicKey.from_public_bytes(key).verify(signature, _base(covered, _input(covered, **params)))
    except (ValueError, KeyError, TypeError, AttributeError, InvalidSignature):
        _require(False, "is malformed, or was not signed with it")
    return bound


def ask_legacy(challenge: Challenge, *, now: float) -> dict[str, str]:
    return {"AID-Challenge": challenge.nonce, "Date": formatdate(now, usegmt=True)}


def verify_legacy(challenge: Challenge, headers: Mapping[str, str], key: bytes, kid: str, *, now: float) -> None:
    """As `verify`, for `aid1`, whose headers are not always well-formed structured fields. `now` is when it asked."""
    try:
        given = dict(re.findall(r";\s*(created|keyid|alg)=([^;\s]+)", headers["signature-input"]))
        names = re.findall(r'"([^"]+)"', headers["signature-input"].partition(")")[0])
        date = headers.get("date") or formatdate(now, usegmt=True)
        _require(sorted(map(str.lower, names)) == sorted(_LEGACY), "covers the wrong fields")
        _require((given["keyid"].strip('"'), given["alg"].lower()) == (kid, '"ed25519"'), "is for another key")
        ages = now - int(given["created"]), now - parsedate_to_datetime(date).timestamp()
        _require(max(map(abs, ages)) <= MAX_LIFETIME, "is out of date; check both clocks")
        url = challenge.endpoint
        values = dict(zip(_LEGACY, (challenge.nonce, "GET", str(url), url.host_port_subcomponent, date), strict=True))
        covered = {f'"{_LEGACY[it.lower()]}"': str(values[it.lower()]) for it in names}
        listed = " ".join(f'"{it}"' for it in names)
        params = f'({listed});created={given["created"]};keyid={given["keyid"]};alg="ed25519"'
        signature = base64.b64decode(headers["signature"].split(":")[1])
        Ed25519PublicKey.from_public_bytes(key).verify(signature, _base(covered, params))
    except (ValueError, LookupError, OverflowError, InvalidSignature):
        _require(False, "is malformed, or was not signed with it")
