"""Which addresses Sova may dial when it was not the operator who named them."""

import ipaddress
from dataclasses import dataclass
from typing import Any, Self

from sova.model.settings import Settings

_GLOBAL_IPV6 = ipaddress.ip_network("2000::/3")
"""All that is assigned for public use. Site-local addresses and most ways to wrap IPv4 lie outside it."""
_NOT_PUBLIC = tuple(
    # 6to4 and its relays, Teredo, IETF assignments and Azure's host agent: private, though not always marked so.
    ipaddress.ip_network(block)
    for block in ("2002::/16", "192.88.99.0/24", "2001::/32", "192.0.0.0/24", "168.63.129.16/32")
)


@dataclass(frozen=True, slots=True)
class Block:
    network: ipaddress.IPv4Network | ipaddress.IPv6Network

    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls(ipaddress.ip_network(str(value), strict=False))
        except ValueError:
            raise ValueError("expected an IP address or a range, like 10.2.0.0/16") from None


class EgressSettings(Settings, frozen=True, kw_only=True):
    allow: tuple[Block, ...] = ()
    """Addresses or ranges, like `10.2.0.0/16`, that Sova may connect to although they are not public."""

    def permits(self, host: str) -> bool:
        """Whether an IP address is public or explicitly allowed."""
        try:
            address = ipaddress.ip_address(host.partition("%")[0])
        except ValueError:
            return False  # Such as 127.1, which the system would dial all the same.
        if isinstance(address, ipaddress.IPv6Address):
            address = address.ipv4_mapped or address
        if any(address in block.network for block in self.allow):
            return True
        if address.version == 6 and address not in _GLOBAL_IPV6:
            return False
        return address.is_global and not address.is_multicast and not any(address in it for it in _NOT_PUBLIC)
