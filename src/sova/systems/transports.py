"""Which of the ways to call an agent suits which profile. No I/O."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sova.directory.definition import callable_interfaces
from sova.formats.a2a import GRPC, JSONRPC, REST
from sova.infrastructure.settings import Profile
from sova.model.description import Description

SUITS: dict[str, tuple[Profile, ...]] = {
    "grpc": ("urllc", "embb"),
    "slim": ("urllc", "embb"),
    "mqtt": ("mmtc",),
    "coap": ("mmtc",),
}
"""By binding, in small letters. The others serve any profile, but are not preferred for it."""
SWITCHABLE = {"a2a": (JSONRPC, REST, GRPC)}
"""The bindings among which a protocol's endpoint follows a `Wish`, in the order that it would try them by itself."""
_OVER_HTTP = ("", "http", "https")


class Way(NamedTuple):
    protocol: str
    binding: str = ""

    def __str__(self) -> str:
        return f"{self.protocol}/{self.binding}" if self.binding else self.protocol

    @property
    def transport(self) -> str:
        """Ways that share one stand or fall together."""
        return next((it for it in SUITS if (self.binding or self.protocol).lower().startswith(it)), "http")

    def suits(self, profile: Profile | None) -> bool:
        return profile in SUITS.get(self.transport, ())


def ways_of(about: Description, protocol: str = "", scheme: str = "") -> list[Way]:
    """Those that Sova can really choose among. `protocol` and `scheme` are what the operator named, if anything."""
    offered = callable_interfaces(about)
    protocol = protocol or (offered[0].protocol if offered else "")
    if scheme not in _OVER_HTTP:
        return [Way(protocol, "" if scheme == protocol else scheme)]
    bindings = [it.binding for it in offered if it.protocol == protocol]
    choices = [it for it in SWITCHABLE.get(protocol, ()) if it in bindings]
    return [Way(protocol, it) for it in choices or bindings[:1] or [""]]


def choose(ways: Sequence[Way], profile: Profile | None, kept: Way | None, shunned: Collection[str]) -> Way:
    """The one in use stays until its transport is shunned."""
    return min(ways, key=lambda it: (it.transport in shunned, it != kept, not it.suits(profile)))
