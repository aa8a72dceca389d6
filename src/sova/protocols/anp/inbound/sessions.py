"""Callers' encrypted sessions, which end at Sova.

They are kept in memory only, and each prekey opens one session. So a first message that is replayed can never
set a session's keys back, which would have two answers encrypted under one key and nonce.
"""

import time
from collections import OrderedDict
from typing import Generic, TypeVar

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from sova.model.call import Caller, Standing, principal_of
from sova.model.ids import is_id
from sova.model.json import Object
from sova.protocols.anp.wire import direct
from sova.protocols.anp.wire.direct import Plain, Session, failed
from sova.protocols.anp.wire.rpc import Meta, Refusal
from sova.security.did import BadDid, Document, Resolver
from sova.security.own_did import OwnDid

T = TypeVar("T")

PREKEY_LIFETIME, SESSION_LIFETIME = 600.0, 86400.0
"""Seconds. A session's count from its last message."""
MAX_CALLERS, MAX_EACH = 512, 128


class _Kept(Generic[T]):
    """A caller that has too many loses its own oldest, and nobody else's."""

    def __init__(self, lifetime: float) -> None:
        self._lifetime = lifetime
        self._callers: OrderedDict[str, dict[tuple[str, ...], tuple[float, T]]] = OrderedDict()

    def put(self, caller: Caller, key: tuple[str, ...], value: T, *, now: float) -> None:
        its = self._callers.setdefault(principal := principal_of(caller.owner), {})
        self._callers.move_to_end(principal)
        self.drop(caller, key)
        its[caller.owner, *key] = now + self._lifetime, value
        if len(its) > MAX_EACH:
            del its[next(iter(its))]
        if len(self._callers) > MAX_CALLERS:
            self._callers.popitem(last=False)

    def get(self, caller: Caller, key: tuple[str, ...], *, now: float) -> T | None:
        found = self._callers.get(principal_of(caller.owner), {}).get((caller.owner, *key))
        return found[1] if found and now < found[0] else None

    def drop(self, caller: Caller, key: tuple[str, ...]) -> None:
        self._callers.get(principal_of(caller.owner), {}).pop((caller.owner, *key), None)


class Sessions:
    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._prekeys = _Kept[X25519PrivateKey](PREKEY_LIFETIME)
        self._sessions = _Kept[Session](SESSION_LIFETIME)

    def bundle(self, caller: Caller, own: OwnDid) -> Object:
        now = time.time()
        key_id, key, bundle = direct.new_bundle(own, now=now, until=now + PREKEY_LIFETIME)
        self._prekeys.put(caller, (own.id, key_id), key, now=now)
        return {"target_did": own.id, "prekey_bundle": bundle}

    async def open(self, caller: Caller, own: OwnDid, meta: Meta, body: Object) -> tuple[Session, Plain]:
        """The message's task is its caller's. Only the holder of `sender_did` can have encrypted it."""
        session_id, opens = body.get("session_id"), meta.content_type == direct.INIT
        if not (opens or meta.content_type == direct.CIPHER):
            raise Refusal("anp.unsupported_content_type", f"`content_type` is {direct.INIT} or {direct.CIPHER}")
        if type(session_id) is not str or not all(it and is_id(it) for it in (session_id, meta.message_id)):
            raise Refusal("anp.invalid_params_shape", "it needs a `meta.message_id` and a `body.session_id`")
        if caller.proof == "did" and meta.sender_did != caller.subject:
            raise failed("invalid_security_binding", "`sender_did` is not the DID that signed the request")
        peer = await self._peer(caller, meta.sender_did) if opens else None
        key, now = (own.id, meta.sender_did, session_id), time.time()
        if session := self._sessions.get(caller, key, now=now):
            if opens and not (session.latest and session.latest[0] == meta.message_id):
                raise failed("session_conflict", "that session has begun already")
            plain = session.open(meta.message_id, body)
        elif peer is None:
            raise failed("session_not_found", "there is no such session, as after a restart; begin another")
        else:
            offer = own.id, str(body.get("recipient_signed_prekey_id"))
            if (prekey := self._prekeys.get(caller, offer, now=now)) is None:
                raise failed("bundle_expired", "a prekey bundle opens one session, within ten minutes; get another")
            session, plain = Session.joined(own, peer, prekey, meta.message_id, body)
            self._prekeys.drop(caller, offer)
        self._sessions.put(caller, key, session, now=now)
        return session, plain

    async def _peer(self, caller: Caller, did: str) -> Document:
        try:
            return await self._resolver.resolve(
                did, named=caller.proof == "did" and caller.standing is not Standing.STRANGER
            )
        except BadDid as error:
            raise failed("missing_key_agreement", f"`sender_did` cannot be used: {error}") from None
