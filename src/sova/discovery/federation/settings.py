"""The settings of a peer that this node follows, and of what it gives to those that follow it."""

import re
from collections.abc import Mapping
from typing import Any, Self

from sova.model.settings import NAME, BadSetting, Duration, Settings
from sova.net.address import HttpUrl
from sova.net.tls import ClientTls
from sova.security.policy import Visibility

MAX_HOPS = 8
LONGEST_LEASE = 30 * 86400
"""The Signer publishes a retired key for a day longer."""
MAX_SKEW = 86400
"""Seconds by which a clock may be ahead."""
ORIGIN = re.compile("[0-9a-f]{64}")


class Origin(str):
    @classmethod
    def parse(cls, value: Any) -> Self:
        if not ORIGIN.fullmatch(str(value)):
            raise ValueError("expected the 64 hex digits that `sova peers` shows at that peer")
        return cls(value)


def _check_hops(hops: int) -> None:
    if not 1 <= hops <= MAX_HOPS:
        raise BadSetting(("hops",), f"expected 1 to {MAX_HOPS}")


class PeerSettings(Settings, frozen=True, kw_only=True):
    url: HttpUrl
    """The address of the peer's Sova."""
    key: str = ""
    """The key that this node has in the peer's `callers`."""
    tls: ClientTls | None = None
    """`ca` in place of the system's authorities, and `cert` and `key` for mutual TLS."""
    origin: Origin | None = None
    """The peer's identity, as `sova peers` shows it there. By default, the one that it has when it is first reached."""
    visibility: Visibility = "federated"
    """The most that its entries get here: `private` passes none on, and `public` publishes those that are public at
    their origin.
    """
    hops: int = MAX_HOPS
    """How far away an entry's origin may be. With 1, only the peer's own are taken."""
    quota: int = 250_000
    """The most entries that are taken from it, at 8 KiB each on average. Those that have gone count for 31 days."""
    refer: bool | None = None
    """Whether ARD searches go on to it, which shows its name and URL to anyone. By default, if it has a public
    agent.
    """

    def __post_init__(self) -> None:
        _check_hops(self.hops)
        if "?" in self.url:
            raise BadSetting(("url",), "give the address of the peer's Sova, with no query")
        if not (self.key.strip() or (self.tls and self.tls.cert)):
            raise ValueError("`key` is missing; add the one that this node has in the peer's `callers`")
        if not (self.key.isascii() and self.key.strip().isprintable()):
            raise BadSetting(("key",), "use one line of ASCII")
        if self.quota < 1:
            raise BadSetting(("quota",), "expected 1 or more")


def check_peers(given: Mapping[str, PeerSettings]) -> None:
    """Raises BadSetting."""
    for name in given:
        if "@" in name or len(name) > 40 or not NAME.fullmatch(name):
            raise BadSetting(("peers", name), "this cannot be a peer's name; use up to 40 letters, digits and . _ -")


class ExportSettings(Settings, frozen=True, kw_only=True):
    hops: int = 1
    """How far this node's entries may travel. With more than 1, peers may pass them on."""
    lease: Duration = Duration(24 * 3600)
    """How long peers keep this node's entries with no word from it."""

    def __post_init__(self) -> None:
        _check_hops(self.hops)
        if not 1 <= self.lease <= LONGEST_LEASE:
            raise BadSetting(("lease",), "expected 1s to 30d")
