"""Operators know nothing of slices. They treat the IP flows between a device and a server, told apart by ports."""

import ipaddress
import re
from typing import Any, Literal, NamedTuple, Self

from sova.infrastructure.network.operator import OperatorSettings
from sova.model.json import Object
from sova.model.settings import BadSetting, Settings
from sova.net.egress import Block
from sova.net.lane import Marks


class Ports(NamedTuple):
    first: int
    last: int

    @classmethod
    def parse(cls, value: Any) -> Self:
        match = re.fullmatch(r"(\d{1,5})(?: ?- ?(\d{1,5}))?", str(value).strip())
        if not match or not 1 <= int(match[1]) <= int(match[2] or match[1]) <= 65535:
            raise ValueError("expected a port or a range, like 8700 or 20000-20999")
        return cls(int(match[1]), int(match[2] or match[1]))

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


class Ip(str):
    @classmethod
    def parse(cls, value: Any) -> Self:
        try:
            return cls(ipaddress.ip_address(str(value)))
        except ValueError:
            raise ValueError("expected an IP address") from None


class Device(Settings, frozen=True, kw_only=True):
    phone: str = ""
    """The device's number with its country code, in quotes, like "+123456789"."""
    address: Ip | None = None
    """The IP address that the mobile network gave the device. A NEF needs it."""
    public_address: Ip | None = None
    """The IPv4 address to which `address` is translated on the way out, if it is."""

    def __post_init__(self) -> None:
        if not (self.phone or self.address):
            raise ValueError("give its `phone` or its `address`")
        if self.phone and not re.fullmatch(r"\+[1-9][0-9]{4,14}", self.phone):
            raise BadSetting(("phone",), 'expected a number with its country code, in quotes, like "+123456789"')
        if self.public_address and (not self.address or ":" in self.address + self.public_address):
            raise BadSetting(("public_address",), "this goes with `address`, and both are IPv4")

    def as_camara(self) -> Object:
        named: Object = {"phoneNumber": self.phone} if self.phone else {}
        if self.address and ":" in self.address:
            named["ipv6Address"] = str(self.address)
        elif self.address:
            public = self.public_address or self.address
            named["ipv4Address"] = {"publicAddress": str(public), "privateAddress": str(self.address)}
        return named


class FlowSettings(OperatorSettings, frozen=True, kw_only=True):
    device: Device
    """The mobile end of the flows."""
    server: Block
    """The other end of the flows: an address or a range."""
    device_ports: Ports | None = None
    """The device's ports: one, or a range like 20000-20999."""
    server_ports: Ports | None = None
    """The server's ports: one, or a range like 20000-20999."""
    sova_is: Literal["device", "server"] | None = None
    """Which end Sova is. The slice's calls to agents then leave from that end's ports, which sets them apart from all
    others.
    """

    def __post_init__(self) -> None:
        if self.sova_is and not ((ports := self._own_ports) and 1024 <= ports.first < ports.last):
            raise BadSetting(("sova_is",), f"this needs a range above 1023 in `{self.sova_is}_ports`, like 20000-20999")

    @property
    def _own_ports(self) -> Ports | None:
        return self.device_ports if self.sova_is == "device" else self.server_ports if self.sova_is else None

    @property
    def marks(self) -> Marks | None:
        return Marks(ports=(ports.first, ports.last)) if (ports := self._own_ports) else None

    @property
    def server_address(self) -> str:
        network = self.server.network
        return str(network.network_address if network.num_addresses == 1 else network)
