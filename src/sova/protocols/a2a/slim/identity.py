"""What Sova shows on SLIM, what it asks of others, and the callers that they then are.

The library checks tokens itself, against the keys that Sova has from the issuer. Left to find keys on its own, it
would fetch them from any address that a token names.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import slim_bindings as slim
from joserfc import jwk

from sova.model import json
from sova.model.call import Caller
from sova.model.errors import Unauthenticated, Unreachable
from sova.model.ids import is_id
from sova.protocols.slim import JwtSettings, SlimSettings
from sova.security.gate import Gate
from sova.security.identity.identities import Identities
from sova.security.identity.issuer import Issuer
from sova.security.identity.shown import remember

TOKEN_LIFE = timedelta(hours=1)
_ALGORITHMS = {"P-256": "ES256", "P-384": "ES384", "Ed25519": "EdDSA", None: "RS256"}
"""By curve, for a key that names none."""


class Papers(NamedTuple):
    own: Any
    others: Any


class Identity:
    def __init__(self, settings: SlimSettings, identities: Identities) -> None:
        self._settings, self._identities = settings, identities
        self._papers: Papers | None = None
        self._keys: object = None
        self._written: object = None
        self._callers: dict[str, tuple[object, Caller]] = {}
        if secret := settings.secret:
            name = settings.name_of(settings.id)
            own, others = slim.IdentityProviderConfig.SHARED_SECRET, slim.IdentityVerifierConfig.SHARED_SECRET
            self._papers = Papers(own(name, secret), others(name, secret))

    @property
    def _issuer(self) -> Issuer | None:
        return self._identities.issuer_named(self._settings.jwt.issuer) if self._settings.jwt else None

    def papers(self) -> Papers | None:
        """The same object until the issuer's keys change. None while it has none that SLIM can use."""
        issuer, settings = self._issuer, self._settings.jwt
        if settings and issuer and issuer.keys is not self._keys:
            self._keys, written = issuer.keys, (str(issuer.settings.url), _usable(issuer.keys, issuer))
            if written != self._written:
                self._written, self._papers = written, _signed(settings, *written) if written[1] else None
        return self._papers

    async def awaited(self) -> Papers:
        if self.papers() is None and (issuer := self._issuer):
            await issuer.first_keys()
        if (papers := self.papers()) is None:
            raise Unreachable("Sova has no keys of the issuer in `slim.jwt` that SLIM can use")
        return papers

    def caller(self, gate: Gate, subject: str | None, member: str) -> Caller | None:
        """Under a shared secret anyone may claim any subject, so each is the `member` that the operator has named."""
        if self._settings.secret:
            return (gate.keyring.named(member) or gate.keyring.awaited(member)) if member else None
        issuer, verdicts = self._issuer, self._identities.tokens
        if not (issuer and subject and is_id(subject)):
            raise Unauthenticated("the session's token has no usable subject")
        known = self._callers.get(subject)
        if known is None or known[0] is not verdicts:  # A reload makes those anew.
            known = remember(self._callers, subject, (verdicts, gate.supposed(subject, issuer.settings.url, {})))
        return known[1]


def _usable(keys: Sequence[jwk.Key], issuer: Issuer) -> list[dict[str, Any]]:
    written = (it.as_dict(private=False) for it in keys)
    named = [{"alg": _ALGORITHMS.get(it.get("crv"), ""), **it} for it in written]  # type: ignore[arg-type]
    return [it for it in named if it["alg"] in issuer.settings.algorithms and it["alg"] not in ("ES512", "Ed25519")]


def _signed(settings: JwtSettings, issuer: str, keys: list[dict[str, Any]]) -> Papers:
    algorithm = slim.JwtAlgorithm[settings.algorithm.replace("EdDSA", "ED_DSA")]

    def key(kind: Any, form: slim.JwtKeyFormat, text: bytes) -> Any:
        data: Any = slim.JwtKeyData.DATA(text.decode())
        return kind(slim.JwtKeyConfig(algorithm=algorithm, format=form, key=data))

    terms: dict[str, Any] = {"audience": [settings.audience], "issuer": issuer, "duration": TOKEN_LIFE}
    signing = key(slim.JwtKeyType.ENCODING, slim.JwtKeyFormat.PEM, settings.key.content)
    checking = key(slim.JwtKeyType.DECODING, slim.JwtKeyFormat.JWKS, json.encode({"keys": keys}))
    return Papers(
        slim.IdentityProviderConfig.JWT(slim.ClientJwtAuth(key=signing, subject=settings.subject, **terms)),
        slim.IdentityVerifierConfig.JWT(slim.JwtAuth(key=checking, subject=None, **terms)),
    )
