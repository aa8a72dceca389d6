"""Decides whether a datagram is from a caller, and is new. No I/O.

A replay window is kept in memory only. Until it is known, as after a restart, a request is answered with an Echo
challenge, which only the holder of the secret can repeat under a new number (RFC 8613, B.1.2). An unprotected request
is challenged too, to prove its source address (RFC 9175, 2.4).

A request that is challenged may have run before Sova stopped. So the Echo value carries the request's key over to its
repetition, and the exchange takes the two for one message. A client may send that value with other requests too, so it
also holds a digest of what was asked.
"""

import hashlib
import hmac
import ipaddress
import math
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from aiocoap import Message
from aiocoap.oscore import ReplayWindow

from sova.model.errors import Unauthenticated
from sova.net.coap.oscore import Binding, Context, Undecryptable, sender_of
from sova.net.coap.sequences import Sequences
from sova.net.coap.settings import CoapSettings, OscoreSettings
from sova.net.coap.shelf import Recent
from sova.net.coap.windows import WINDOW
from sova.net.coap.wire import Peer

VERIFIED_FOR = 300.0
MAX_VERIFIED = 10_000
_KEY, _GIST, _TAG = 8, 4, 8


class Refused(Unauthenticated):
    """Its text is for the sender, who may be forged, so it is short. Its cause is for the audit log."""

    def __init__(self, text: str, cause: str) -> None:
        super().__init__(text)
        self.cause = cause


class Admitted(NamedTuple):
    message: Message
    """Decrypted."""
    key: bytes
    holder: object
    """The same for all of a caller's requests."""
    context: Context | None = None
    binding: Binding | None = None
    challenge: bytes | None = None
    """If set, the request is not served, and must be repeated with this Echo value."""


def _empty_window() -> ReplayWindow:
    window = ReplayWindow(WINDOW, lambda: None)
    window.initialize_empty()
    return window


@dataclass(slots=True, eq=False)
class _Party:
    context: Context
    window: ReplayWindow = field(default_factory=_empty_window)
    floor: float = math.inf
    """The number of its first answer to a challenge. Any lower one may have been used before the window was made."""
    nonce: bytes = field(default_factory=lambda: secrets.token_bytes(16))
    """Signs its challenges, so that none is good for another window."""


class Door:
    def __init__(self, sequences: Sequences) -> None:
        self._sequences, self._nonce = sequences, secrets.token_bytes(16)
        self._settings: CoapSettings
        self._known: dict[bytes, OscoreSettings] = {}
        self._parties: dict[bytes, _Party] = {}
        self._verified: Recent[object, bool] = Recent(MAX_VERIFIED, VERIFIED_FOR)
        self._redeemed: Recent[bytes, bool] = Recent(MAX_VERIFIED, 2 * VERIFIED_FOR)

    def configure(self, settings: CoapSettings, contexts: Mapping[bytes, OscoreSettings]) -> None:
        self._settings, self._known = settings, dict(contexts)
        self._parties = {name: it for name, it in self._parties.items() if contexts.get(name) == it.context.settings}

    def admit(self, message: Message, datagram: bytes, peer: Peer, *, now: float) -> Admitted:
        """Raises Refused, or Undecryptable."""
        if message.opt.oscore is not None:
            return self._protected(message, now)
        if not self._settings.unprotected:
            raise Refused("OSCORE required", "a CoAP request was not protected with OSCORE")
        source = peer.address[:2]
        key, holder = _digest(repr(source).encode() + datagram), self._settings.unprotected
        if self._is_near(source[0]) or self._verified.get(source, now):
            return Admitted(message, key, holder)
        nonces = [self._nonce + repr((source, now // VERIFIED_FOR - ago)).encode() for ago in (0, 1)]
        if any(_answers(message, it) for it in nonces):
            self._verified.put(source, True, now)
            return Admitted(message, self._carried(message, now) or key, holder)
        return Admitted(message, key, holder, challenge=self._challenge(message, key, nonces[0]))

    def _protected(self, outer: Message, now: float) -> Admitted:
        party = self._party(sender_of(outer))
        context, window = party.context, party.window
        message, binding = context.open(outer)
        number, key = int.from_bytes(binding.partial_iv), _digest(context.recipient_key + binding.partial_iv)
        answers = _answers(message, party.nonce)
        is_fresh = number > party.floor and window.is_valid(number)
        binding.can_reuse_nonce = is_fresh
        if not (is_fresh or answers):
            return Admitted(message, key, party, context, binding, self._challenge(message, key, party.nonce))
        if not window.is_valid(number):
            raise Refused("Replay detected", "an OSCORE sequence number was used twice")
        window.strike_out(number)
        if party.floor == math.inf:
            party.floor = number
        return Admitted(message, (answers and self._carried(message, now)) or key, party, context, binding)

    def doubted(self, it: Admitted) -> Admitted:
        """For a protected request that another node has seen. An honest copy comes back under the same key."""
        assert isinstance(it.holder, _Party)
        return it._replace(challenge=_signed(it.key + _gist(it.message), it.holder.nonce))

    def _party(self, sender: bytes | None) -> _Party:
        if sender is None:
            raise Undecryptable
        if sender not in self._parties:
            if (settings := self._known.get(sender)) is None:
                raise Refused("Security context not found", "no caller has that OSCORE Sender ID")
            self._parties[sender] = _Party(Context(settings, settings.server_id, sender, self._sequences))
        return self._parties[sender]

    def _challenge(self, message: Message, key: bytes, nonce: bytes) -> bytes:
        return _signed((self._carried(message) or key) + _gist(message), nonce)

    def _carried(self, message: Message, now: float | None = None) -> bytes | None:
        """The key of the request that this one repeats. With `now` it is spent: a client may go on sending an Echo."""
        echo = message.opt.echo
        if echo is None or echo[_KEY:-_TAG] != _gist(message):
            return None
        if now is not None:
            if self._redeemed.get(echo, now):
                return None
            self._redeemed.put(echo, True, now)
        return bytes(echo[:_KEY])

    def _is_near(self, host: str) -> bool:
        address = ipaddress.ip_address(host.removeprefix("::ffff:") if "." in host else host)
        return any(address in it.network for it in self._settings.verified)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_KEY]


def _gist(message: Message) -> bytes:
    asked = repr((int(message.code), message.opt.uri_path, message.opt.uri_query))
    return _digest(asked.encode() + message.payload)[:_GIST]


def _signed(content: bytes, nonce: bytes) -> bytes:
    return content + hmac.digest(nonce, content, "sha256")[:_TAG]


def _answers(message: Message, nonce: bytes) -> bool:
    echo = message.opt.echo
    return echo is not None and hmac.compare_digest(echo, _signed(echo[:-_TAG], nonce))
