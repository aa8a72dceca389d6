"""Access tokens that are JWTs: as bearers, or bound to a DPoP key (RFC 9449) or a certificate (RFC 8705)."""

import hashlib
from collections.abc import Callable, Mapping
from typing import NamedTuple

from joserfc.util import urlsafe_b64encode
from yarl import URL

from sova.model.call import Caller
from sova.model.ids import MAX_ID_LENGTH
from sova.net.asgi import BadCredential
from sova.security.attestation import KIND
from sova.security.identity import names
from sova.security.identity.issuer import Issuer
from sova.security.identity.jose import MAX_LENGTH, Jwt, public_key
from sova.security.identity.names import Names
from sova.security.identity.replays import Replayed, Replays, Stale
from sova.security.identity.settings import ALGORITHMS
from sova.security.identity.shown import Shown, remember

_KEY, _CERTIFICATE = "jkt", "x5t#S256"
_OTHER_KINDS = ("logout+jwt", "secevent+jwt", "dpop+jwt", "token-introspection+jwt", "oauth-id-jag+jwt")
"""An issuer signs these with the same keys (RFC 8725, 3.12). Few give `at+jwt`, so that cannot be demanded."""


class _Verdict(NamedTuple):
    caller: Caller
    expires_at: float
    issuer: Issuer
    keys: object
    """The issuer's, at the time."""
    dpop_key: str | None
    certificate: str | None


class Tokens:
    def __init__(
        self, issuers: Mapping[str, Issuer], known: Names, replays: Replays, clock: Callable[[], float]
    ) -> None:
        """`issuers` is by URL."""
        self._issuers, self._names, self._replays, self._clock = issuers, known, replays, clock
        self._verdicts: dict[str, _Verdict] = {}

    async def caller(self, token: str, shown: Shown, *, dpop: bool) -> Caller | None:
        """None for a bearer token that claims to be Sova's own. `dpop` says that it came under that scheme."""
        verdict = self._verdicts.get(token)
        if verdict is None or verdict.keys is not verdict.issuer.keys:
            if (verdict := await self._verify(token, dpop)) is None:
                return None
            remember(self._verdicts, token, verdict)
        if self._clock() >= verdict.expires_at:
            raise _refused("that token has expired", dpop)
        if shown.caller is None and (dpop or verdict.dpop_key or verdict.certificate):
            await self._check_binding(token, verdict, shown, dpop)
        return verdict.caller

    async def _verify(self, token: str, dpop: bool) -> _Verdict | None:
        if (it := Jwt.read(token)) is None:
            raise _refused(f"that is no known key, and no well-formed JWT of up to {MAX_LENGTH:,} characters", dpop)
        if (issuer := self._issuers.get(str(it.claims.get("iss")))) is None:
            if it.header.get("typ") == KIND and not dpop:
                return None
            raise _refused("that token's issuer is not in `identity.issuers`", dpop)
        if it.header.get("alg") not in issuer.settings.algorithms:
            raise _refused("that token is unsigned, or its algorithm is not allowed", dpop)
        if not await issuer.has_signed(it):
            why = "is not signed by a key of its issuer" if issuer.keys else "needs its issuer's keys; Sova has none"
            raise _refused(f"that token {why}", dpop)
        if problem := self._problem(it, issuer):
            raise _refused(f"that token {problem}", dpop)
        bound = it.claims.get("cnf", {})
        stranger = names.of_token(str(issuer.settings.url), it.claims, "dpop" if _KEY in bound else "jwt")
        expires_at = (it.time("exp") or 0) + self._replays.skew
        caller = self._names.named(stranger)
        return _Verdict(caller, expires_at, issuer, issuer.keys, bound.get(_KEY), bound.get(_CERTIFICATE))

    def _problem(self, it: Jwt, issuer: Issuer) -> str:
        claims, audience = it.claims, it.claims.get("aud")
        if str(it.header.get("typ")).lower().removeprefix("application/") in _OTHER_KINDS or "events" in claims:
            return "is no access token"
        if not any(name in issuer.settings.audience for name in (audience if type(audience) is list else [audience])):
            return "is for another audience"
        if it.time("exp") is None:
            return "has no expiry"
        begins_at = it.time("nbf") if "nbf" in claims else 0
        if begins_at is None or begins_at > self._clock() + self._replays.skew:
            return "is not valid yet"
        if not _has_subject(claims) or not _has_subject(claims.get("act", claims)):
            return f"needs a `sub` of up to {MAX_ID_LENGTH} characters, in `act` too if it has that"
        bound = claims.get("cnf", {})
        if type(bound) is not dict or bound.keys() - {_KEY, _CERTIFICATE} or not all(bound.values()):
            return "is bound to its holder in a way that Sova cannot check"
        return "must be bound to a DPoP key or a certificate" if issuer.settings.bound and not bound else ""

    async def _check_binding(self, token: str, verdict: _Verdict, shown: Shown, dpop: bool) -> None:
        if verdict.certificate and not ((own := shown.certificate()) and verdict.certificate == _digest(own)):
            raise _refused("that token is bound to a certificate that this connection does not show", dpop)
        if verdict.dpop_key and not dpop:
            raise _refused("that token is bound to a key; send it as `Authorization: DPoP`, with a proof", True)
        if dpop and not verdict.dpop_key:
            raise _refused("that token is bound to no key; send it as `Authorization: Bearer`", False)
        if dpop:
            proof = _proof(token, verdict, shown)
            try:
                await self._replays.spend(verdict.caller, proof.claims["jti"], proof.time("iat") or 0)
            except (Stale, Replayed) as error:
                raise _bad_proof(str(error)) from None


def _proof(token: str, verdict: _Verdict, shown: Shown) -> Jwt:
    proof = Jwt.read(shown.headers.get("dpop", ""))
    if proof is None or proof.header.get("typ") != "dpop+jwt" or type(proof.claims.get("jti")) is not str:
        raise _bad_proof("must be one JWT of the type dpop+jwt, with a `jti`, in the DPoP header")
    key = public_key(proof.header.get("jwk"))
    if key is None or key.thumbprint() != verdict.dpop_key or not proof.is_signed_by(key):
        raise _bad_proof("is not signed by the key to which the token is bound")
    if proof.claims.get("ath") != _digest(token.encode()):
        raise _bad_proof("is for another token")
    if proof.claims.get("htm") != shown.method or _normal(proof.claims.get("htu")) != _normal(shown.url()):
        raise _bad_proof("is for another method or URL; behind a proxy or a name, Sova needs its `public_url`")
    return proof


def _normal(url: object) -> object:
    try:
        return str(URL(str(url)).with_query(None).with_fragment(None))
    except ValueError:
        return url


def _has_subject(claims: object) -> bool:
    subject = claims.get("sub") if type(claims) is dict else None
    return type(subject) is str and 0 < len(subject) <= MAX_ID_LENGTH


def _digest(data: bytes) -> str:
    return urlsafe_b64encode(hashlib.sha256(data).digest()).decode()


def _refused(problem: str, dpop: bool, code: str = "invalid_token") -> BadCredential:
    if not dpop:
        return BadCredential(problem)
    return BadCredential(problem, f'DPoP realm="sova", error="{code}", algs="{" ".join(ALGORITHMS)}"')


def _bad_proof(problem: str) -> BadCredential:
    return _refused(f"the DPoP proof {problem}", True, "invalid_dpop_proof")
