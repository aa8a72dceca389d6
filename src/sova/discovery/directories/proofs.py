"""Registration with a proof of control, in a form of Sova's own: a JWS over a nonce, by a key that then owns the name.

The entry's owner is the caller together with the key. To every other route it is therefore someone else's entry.
"""

import secrets
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal
from urllib.parse import quote

from joserfc import jws
from joserfc.errors import JoseError
from joserfc.jwk import ECKey
from msgspec import Struct

from sova.directory.outside import MAX_DESCRIPTION_BYTES
from sova.discovery.directories import registering
from sova.discovery.directories.serving import Api, Ask, Reply
from sova.discovery.window import PAGE
from sova.model import json
from sova.model.call import principal_of
from sova.model.errors import Forbidden, InvalidParams, Unasked
from sova.protocols.chat.content import shaped
from sova.security.signing import ALGORITHM

NONCE_LIFETIME = 300
MAX_NONCES = 64
"""For each registrant. One more displaces its oldest."""

_ISSUER, _REDEEM = "jwk:", "registrations.redeem"
_REGISTRY = jws.JWSRegistry(algorithms=[ALGORITHM])
_REGISTRY.max_payload_length = MAX_DESCRIPTION_BYTES


class _Claims(Struct, forbid_unknown_fields=True):
    nonce: str
    name: str
    action: Literal["register", "remove"] = "register"
    settings: dict[str, Any] = {}


def _verified(token: bytes) -> tuple[_Claims, str]:
    """With the thumbprint of the key in its header, which must have signed it."""
    try:
        key = ECKey.import_key(jws.extract_compact(token, registry=_REGISTRY).headers()["jwk"])
        signed = jws.deserialize_compact(token, key, registry=_REGISTRY)
    except (JoseError, ValueError, KeyError, TypeError, AttributeError):
        raise InvalidParams(
            f"the body must be a compact JWS, signed with {ALGORITHM} by the `jwk` in its header"
        ) from None
    return shaped(json.decode(signed.payload), _Claims, "the payload"), key.thumbprint()


class Proofs(Api):
    Publishing = registering.Registering

    def __init__(self) -> None:
        super().__init__()
        self._nonces: dict[str, dict[str, float]] = {}
        self.routes = (
            registering.write("POST", "/registrations/nonce", self._nonce),
            registering.write("POST", "/registrations", self._act, alone=True),
        )

    async def _nonce(self, ask: Ask) -> Reply:
        """It names the node that keeps it, which any other asks to redeem it."""
        cluster, issued = ask.window.site.cluster, self._nonces.setdefault(principal_of(ask.caller.owner), {})
        cluster.answer(_REDEEM, self._redeem)
        nonce = f"{cluster.id}_{secrets.token_urlsafe(24)}"
        if len(issued) == MAX_NONCES:
            del issued[next(iter(issued))]
        issued[nonce] = time.monotonic() + NONCE_LIFETIME
        return Reply({"nonce": nonce, "expires_in": NONCE_LIFETIME})

    async def _redeem(self, asked: bytes) -> bytes:
        principal, nonce = json.decode(asked)
        return json.encode(self._nonces.get(principal, {}).pop(nonce, 0) > time.monotonic())

    async def _is_fresh(self, ask: Ask, principal: str, nonce: str) -> bool:
        cluster, node = ask.window.site.cluster, nonce.partition("_")[0]
        cluster.answer(_REDEEM, self._redeem)
        with suppress(Unasked):
            return (
                node in cluster.nodes and await cluster.ask(node, _REDEEM, json.encode([principal, nonce])) == b"true"
            )
        return False

    async def _act(self, ask: Ask) -> Reply:
        (claims, thumbprint), principal = _verified(ask.body.strip()), principal_of(ask.caller.owner)
        if not await self._is_fresh(ask, principal, claims.nonce):
            raise Forbidden("the nonce is unknown, used or too old; POST /registrations/nonce for another")
        if not registering.is_name(claims.name):
            raise InvalidParams("name: use up to 100 letters, digits and . _ -")
        ask.caller = replace(ask.caller, issuer=_ISSUER + thumbprint, subject=principal, on_behalf_of="")
        if claims.action == "remove":
            return await registering.remove(ask, claims.name)
        await _require_room(ask, claims, principal)
        record, is_new = await registering.register(ask, claims.name, claims.settings)
        return Reply(registering.outcome(record) | {"key": thumbprint}, 201 if is_new else 200)


async def _require_room(ask: Ask, claims: _Claims, principal: str) -> None:
    """Each key is another owner, so the caller's names are counted here, which can see no lapsed ones."""
    if claims.settings.get("ttl") is not None:
        raise InvalidParams("settings.ttl: an entry that is bound to a key lasts until it is removed")
    registry, ending, bound, after = ask.window.directory.registry, f"/{quote(principal, safe='@:')}", list[str](), ""
    while names := await registry.entries.with_grounds(after, PAGE):
        bound += [it.name for it in (await registry.records(names)).values() if it.owner.endswith(ending)]
        after = names[-1]
    if claims.name not in bound and len(bound) >= ask.window.site.trust.settings.registration.quota:
        raise Forbidden(f"you have bound {len(bound)} names to keys, which is your quota; remove one first")
