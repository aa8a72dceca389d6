"""Which addresses Sova may dial when it was not the operator who named them."""

import ipaddress
from dataclasses import dataclass
from typing import Any, Self

from sova.model.settings import Settings

_WRAPS_IPV4 = tuple(
    ipaddress.ip_network(block) for block in ("::/96", "64:ff9b::/96", "64:ff9b:1::/48", "2002::/16", "2001::/32")
)
_PLATFORM = tuple(
    # Old site-local IPv6, IETF assignments and Azure's host agent: private, though not marked so.
    ipaddress.ip_network(block)
    for block in ("fec0::/10", "192.0.0.0/24", "168.63.129.16/32")
)


@dataclass(frozen=True, slots=True)
class Block:
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls(ipaddress.ip_network(str(value), strict=False))
        except ValueError:
            raise ValueError(f"{value!r} is not an address or a range; write it like 10.2.0.0/16") from None


class EgressSettings(Settings, frozen=True, kw_only=True):
    allow: tuple[Block, ...] = ()

    def permits(self, host: str) -> bool:
        """Whether an IP address is public or explicitly allowed."""
        address = ipaddress.ip_address(host.partition("%")[0])
        if isinstance(address, ipaddress.IPv6Address):
            address = address.ipv4_mapped or address
        if any(address in block.network for block in self.allow):
            return True
        disguised = any(address in network for network in _WRAPS_IPV4 + _PLATFORM)
        return address.is_global and not address.is_multicast and not disguised
