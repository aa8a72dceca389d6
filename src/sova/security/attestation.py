"""The token that tells an agent who is calling, and with which it may call onward.

What an agent may read stands in ordinary claims. What Sova needs in order to know the caller again, should the token
come back, is sealed in one more, so that the claims of the caller's own credential stay private.
"""

import base64
import zlib
from collections.abc import Callable

from sova.model import json
from sova.model.call import Grant, Voucher
from sova.model.json import Object
from sova.model.settings import BadSetting, Duration, Settings
from sova.security.signing import Signer
from sova.security.vault import Vault

KIND = "sova+jwt"
SEALED = "sova"
MAX_CACHED = 10_000
LONGEST_LIFE = 86400


class GrantSettings(Settings, frozen=True, kw_only=True):
    ttl: Duration = Duration(600)
    """How long the tokens that agents are sent last, and the longest of any grant. A day at most."""
    max_hops: int = 5
    """The agents and holders that a call may pass through, from 1 to 32. It stops loops."""

    def __post_init__(self) -> None:
        if self.ttl > LONGEST_LIFE:
            raise BadSetting(("ttl",), "these tokens are bearer credentials; choose a day or less")
        if not 1 <= self.max_hops <= 32:
            raise BadSetting(("max_hops",), "expected 1 to 32")


class Attester:
    honoured_at: str | None = None
    """The URL of the Sova that takes its tokens back, if that is not this node."""

    def __init__(self, signer: Signer, vault: Vault, clock: Callable[[], float]) -> None:
        self.settings = GrantSettings()
        self.signer, self.clock, self._vault = signer, clock, vault
        self._cached: dict[tuple[object, ...], tuple[str, float]] = {}

    def issue(self, who: Voucher, audience: str, *, expires_at: float, sealed: Voucher | None) -> str:
        """Without something `sealed`, the token only informs, and Sova will not take it back."""
        claims = {
            "iss": self.signer.issuer,
            "aud": audience,
            "sub": who.principal,
            "iat": int(self.clock()),
            "exp": int(expires_at),
            **{name: it for name, it in _about(who, sealed).items() if it},
        }
        if sealed is not None:
            claims[SEALED] = base64.urlsafe_b64encode(self._vault.seal(zlib.compress(json.encode(sealed)))).decode()
        return self.signer.sign(json.encode(claims), typ=KIND)

    def unseal(self, claim: str) -> Voucher:
        return _decode_voucher(zlib.decompress(self._vault.open(base64.urlsafe_b64decode(claim))))

    def informing(self, who: Voucher, agent: str) -> str:
        """Signing costs a third of a call, so one token serves a caller at an agent for half of its life."""
        key, now = (agent, self.signer.key_id, self.signer.issuer, self.settings.ttl, *who.identity), self.clock()
        token, until = self._cached.get(key) or ("", 0.0)
        if now >= until:
            if len(self._cached) >= MAX_CACHED:
                self._cached.clear()
            token = self.issue(who, agent, expires_at=now + self.settings.ttl, sealed=None)
            self._cached[key] = token, now + self.settings.ttl / 2
        return token


_NO_GRANT = Grant()
_decode_voucher = json.decoder(Voucher).decode


def _about(who: Voucher, sealed: Voucher | None) -> Object:
    grant = who.grant or _NO_GRANT
    actor: Object = {}
    for name in grant.chain:  # RFC 8693: the outermost is the latest.
        actor = {"sub": name, "act": actor} if actor else {"sub": name}
    task = sealed.grant.task if sealed and sealed.grant else ""
    return {
        "name": who.name,
        "kind": who.kind,
        "on_behalf_of": who.on_behalf_of,
        "act": actor,
        "purpose": grant.purpose,
        "task": task,
    }
