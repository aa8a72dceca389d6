"""One side of an OSCORE security context (RFC 8613)."""

from typing import Any, TypeAlias

from aiocoap import Message, oscore
from aiocoap.error import UnparsableMessage

from sova.net.coap.sequences import Sequences
from sova.net.coap.settings import OscoreSettings

Binding: TypeAlias = oscore.RequestIdentifiers
"""What ties a response to its request."""
_UNREADABLE = (oscore.ProtectionInvalid, UnparsableMessage, ValueError, IndexError, AttributeError, AssertionError)
"""aiocoap raises the last three for an option that is cut short, is a group's, or has too long a Partial IV."""


class Undecryptable(Exception): ...


class _Unjudged:
    """In place of a replay window. Sova judges a request once it is decrypted, because it answers an honest copy."""

    def is_initialized(self) -> bool:
        return True

    def is_valid(self, _: int) -> bool:
        return True

    def strike_out(self, _: int) -> None: ...


class Context(oscore.CanProtect, oscore.CanUnprotect, oscore.SecurityContextUtils):  # type: ignore[misc]
    alg_aead = oscore.algorithms[oscore.DEFAULT_ALGORITHM]
    hashfun = oscore.hashfunctions[oscore.DEFAULT_HASHFUNCTION]
    id_context = echo_recovery = None
    recipient_replay_window = _Unjudged()

    def __init__(self, settings: OscoreSettings, own_id: bytes, peer_id: bytes, sequences: Sequences) -> None:
        self.settings, self.sender_id, self.recipient_id = settings, bytes(own_id), bytes(peer_id)
        self.derive_keys(bytes(settings.salt), bytes(settings.secret))
        self._sequence = sequences.of(self.sender_key)

    def post_seqnoincrease(self) -> None:
        self.sender_sequence_number = oscore.MAX_SEQNO  # So that none can be used but through `seal`.

    async def seal(self, message: Message, binding: Binding | None = None) -> tuple[Message, Binding]:
        """Only the first response to a fresh request needs no sequence number. Raises StoreUnavailable."""
        if binding is None or not binding.can_reuse_nonce:
            self.sender_sequence_number = await self._sequence.take()
        outer, binding = self.protect(message, binding)
        return outer, binding

    def open(self, message: Message, binding: Binding | None = None) -> tuple[Message, Binding]:
        try:
            inner, binding = self.unprotect(message, binding)
        except _UNREADABLE:
            raise Undecryptable from None
        return inner, binding


def sender_of(message: Message) -> bytes | None:
    return _header(message).get(oscore.COSE_KID)


def number_of(message: Message) -> int | None:
    """Its Partial IV."""
    partial_iv = _header(message).get(oscore.COSE_PIV)
    return None if partial_iv is None else int.from_bytes(partial_iv)


def _header(message: Message) -> dict[int, Any]:
    try:
        return dict(oscore.verify_start(message))
    except _UNREADABLE:
        raise Undecryptable from None
