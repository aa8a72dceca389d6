"""Which of the ways to call an agent suits which profile. No I/O."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sova.directory.definition import callable_interfaces
from sova.infrastructure.settings import Profile
from sova.model.description import Description
from sova.protocols.a2a.wire.card import BINDINGS, WEBSOCKET

SUITS: dict[str, tuple[Profile, ...]] = {
    "grpc": ("urllc", "embb"),
    "slim": ("urllc", "embb"),
    "mqtt": ("mmtc",),
    "coap": ("mmtc",),
    "websocket": (),
}
"""By a word in the binding's name. Each serves any profile, but is preferred only for these."""
SWITCHABLE = {"a2a": BINDINGS}
"""The bindings among which a protocol's endpoint follows a `Wish`, in the order that it would try them by itself."""
_OVER_HTTP = ("", "http", "https")
_OVER_WEBSOCKET = ("ws", "wss", "dial-in")


class Way(NamedTuple):
    protocol: str
    binding: str = ""

    def __str__(self) -> str:
        binding = self.transport if "://" in self.binding and self.transport != "http" else self.binding
        return f"{self.protocol}/{binding}" if binding else self.protocol

    @property
    def transport(self) -> str:
        """Ways that share one stand or fall together."""
        return next((it for it in SUITS if it in (self.binding or self.protocol).lower()), "http")

    def suits(self, profile: Profile | None) -> bool:
        return profile in SUITS.get(self.transport, ())


def ways_of(about: Description, protocol: str = "", scheme: str = "") -> list[Way]:
    """Those that Sova can really choose among. `protocol` and `scheme` are what the operator named, if anything."""
    offered = callable_interfaces(about)
    protocol = protocol or (offered[0].protocol if offered else "")
    if scheme in _OVER_WEBSOCKET:
        return [Way(protocol, WEBSOCKET)]
    if scheme not in _OVER_HTTP:
        return [Way(protocol, "" if scheme == protocol else scheme)]
    bindings = [it.binding for it in offered if it.protocol == protocol]
    choices = [it for it in SWITCHABLE.get(protocol, ()) if it in bindings]
    return [Way(protocol, it) for it in choices or bindings[:1] or [""]]


def choose(ways: Sequence[Way], profile: Profile | None, kept: Way | None, shunned: Collection[str]) -> Way:
    """The one in use stays until its transport is shunned."""
    return min(ways, key=lambda it: (it.transport in shunned, it != kept, not it.suits(profile)))
