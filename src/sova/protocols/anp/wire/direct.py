"""Direct messages in the profile `anp.direct.e2ee.v1`. All the cryptography is the `anp` package's."""

import json as loose_json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from anp.direct_e2ee import DirectE2eeError, DirectE2eeSession, PrekeyManager, models
from anp.e2e_encryption_hpke.key_pair import extract_x25519_public_key_from_did_document
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from joserfc.util import urlsafe_b64decode, urlsafe_b64encode
from msgspec import Struct

from sova.model import errors, json
from sova.model.content import Part
from sova.model.ids import new_id
from sova.model.json import Object
from sova.protocols.anp.wire import rpc
from sova.protocols.anp.wire.rpc import Meta, Refusal
from sova.security.did import Document
from sova.security.own_did import OwnDid

INIT, CIPHER = "application/anp-direct-init+json", "application/anp-direct-cipher+json"
_UNUSABLE = (DirectE2eeError, InvalidTag, ValueError, TypeError, LookupError, AttributeError, RecursionError)
"""What the package raises for what a peer has sent."""


class Plain(Struct, omit_defaults=True):
    """What is encrypted."""

    application_content_type: str
    conversation_id: str | None = None
    reply_to_message_id: str | None = None
    annotations: Object | None = None
    text: str | None = None
    payload: Object | None = None

    @classmethod
    def of(cls, content: str | Object) -> Self:
        """The package writes numbers as doubles, so an object that would lose a digit goes as JSON text."""
        if isinstance(content, str):
            return cls(rpc.TEXT, text=content)
        exact = json.encode(content)
        rounded = loose_json.loads(exact)
        return cls(rpc.JSON, payload=rounded) if json.encode(rounded) == exact else cls(rpc.TEXT, text=exact.decode())

    def part(self) -> Part:
        if (self.text is None) == (self.payload is None):
            raise errors.InvalidParams("an encrypted message holds either `text` or `payload`")
        return Part(data=self.payload) if self.text is None else Part(self.text)


def failed(name: str, problem: str) -> Refusal:
    return Refusal(f"anp.direct.e2ee.{name}", problem)


@contextmanager
def _refusing(name: str, problem: str) -> Iterator[None]:
    try:
        yield
    except _UNUSABLE:
        raise failed(name, problem) from None


def _read(opened: Any) -> Plain:
    """Once more through Sova's own reader, which refuses NaN, half a character and deep nesting."""
    return rpc.part(json.decode(loose_json.dumps(opened.to_dict()).encode()), Plain, "the encrypted message")


def _written(plain: Plain) -> Any:
    return models.ApplicationPlaintext(**{name: getattr(plain, name) for name in plain.__struct_fields__})


def _envelope(sender: str, recipient: str, message_id: str) -> Any:
    return models.DirectEnvelopeMetadata(sender, recipient, message_id, rpc.E2EE, rpc.ENCRYPTED)


def _params(envelope: Any, content_type: str, body: Any) -> Object:
    meta = {
        "anp_version": "1.0",
        "profile": rpc.E2EE,
        "security_profile": rpc.ENCRYPTED,
        "sender_did": envelope.sender_did,
        "target": {"kind": "agent", "did": envelope.recipient_did},
        "operation_id": envelope.message_id,
        "message_id": envelope.message_id,
        "content_type": content_type,
    }
    return {"meta": meta, "body": body.to_dict()}


def _agreement_key(document: Document, key_id: str) -> Any:
    with _refusing("missing_key_agreement", "the DID's document has no such X25519 key under `keyAgreement`"):
        return extract_x25519_public_key_from_did_document(document.content, key_id)[0]


def accepted(meta: Meta, did: str, *, now: float) -> Object:
    ids = {"message_id": meta.message_id, "operation_id": meta.operation_id or meta.message_id}
    return {"accepted": True, **ids, "target_did": did, "accepted_at": _time(now)}


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def new_bundle(own: OwnDid, *, now: float, until: float) -> tuple[str, X25519PrivateKey, Object]:
    """A new prekey's id, the key, and the signed bundle that offers it."""
    key_id, key = new_id(), X25519PrivateKey.generate()
    public = urlsafe_b64encode(key.public_key().public_bytes_raw()).decode()
    bundle = {
        "bundle_id": key_id,
        "owner_did": own.id,
        "suite": models.MTI_DIRECT_E2EE_SUITE,
        "static_key_agreement_id": own.agreement_id,
        "signed_prekey": {"key_id": key_id, "public_key_b64u": public, "expires_at": _time(until)},
    }
    return key_id, key, own.signed(bundle, now=now)


@dataclass(slots=True)
class Session:
    own: str
    peer: str
    state: Any
    latest: tuple[str, Callable[[Object], Plain]] | None = None
    """The id of the last message, and a way to open a retry of it that leaves the session as it is."""

    @property
    def id(self) -> str:
        return str(self.state.session_id)

    @classmethod
    def begun(
        cls, own: OwnDid, peer: Document, offered: Any, message_id: str, plain: Plain, *, now: float
    ) -> tuple[Self, Object]:
        """With the parameters of its first message."""
        with _refusing("bundle_invalid", "its prekey bundle is not one that its DID has signed, or has expired"):
            bundle = models.PrekeyBundle.from_dict(offered)
            PrekeyManager.verify_prekey_bundle(bundle, peer.content)
            if datetime.fromisoformat(bundle.signed_prekey.expires_at).timestamp() <= now:
                raise ValueError
            prekey = X25519PublicKey.from_public_bytes(urlsafe_b64decode(bundle.signed_prekey.public_key_b64u.encode()))
            keys = own.agreement_id, own.agreement_key, bundle, _agreement_key(peer, bundle.static_key_agreement_id)
            envelope = _envelope(own.id, peer.id, message_id)
            state, _, body = DirectE2eeSession.initiate_session(envelope, message_id, *keys, prekey, _written(plain))
        return cls(own.id, peer.id, state), _params(envelope, INIT, body)

    @classmethod
    def joined(
        cls, own: OwnDid, peer: Document, prekey: X25519PrivateKey, message_id: str, body: Object
    ) -> tuple[Self, Plain]:
        static = _agreement_key(peer, str(body.get("sender_static_key_agreement_id")))
        envelope = _envelope(peer.id, own.id, message_id)

        def accept(body: Object) -> tuple[Any, Plain]:
            with _refusing("bad_init_message", "the first message cannot be decrypted"):
                keys = own.agreement_id, own.agreement_key, prekey, static
                state, opened = DirectE2eeSession.accept_incoming_init(envelope, *keys, models.DirectInitBody(**body))
                return state, _read(opened)

        state, plain = accept(body)
        return cls(own.id, peer.id, state, (message_id, lambda again: accept(again)[1])), plain

    def open(self, message_id: str, body: Object) -> Plain:
        if self.latest and self.latest[0] == message_id:
            return self.latest[1](body)
        before, envelope = copy(self.state), _envelope(self.peer, self.own, message_id)
        plain = _decrypted(self.state, envelope, body)
        self.latest = message_id, lambda again: _decrypted(copy(before), envelope, again)
        return plain

    def seal(self, plain: Plain) -> Object:
        """The parameters of its next message."""
        envelope = _envelope(self.own, self.peer, new_id())
        _, body = DirectE2eeSession.encrypt_follow_up(self.state, envelope, envelope.message_id, _written(plain))
        return _params(envelope, CIPHER, body)


def _decrypted(state: Any, envelope: Any, body: Object) -> Plain:
    """The content's type is signed and not sent, so each is tried."""
    with _refusing("decrypt_failed", "the message cannot be decrypted"):
        cipher = models.DirectCipherBody(**body | {"ratchet_header": models.RatchetHeader(**body["ratchet_header"])})
        try:
            with suppress(InvalidTag):
                return _read(DirectE2eeSession.decrypt_follow_up(state, envelope, cipher, rpc.TEXT))
            return _read(DirectE2eeSession.decrypt_follow_up(state, envelope, cipher, rpc.JSON))
        except DirectE2eeError:
            raise failed("replay_detected", "the message's number has been used, or is too far ahead") from None
