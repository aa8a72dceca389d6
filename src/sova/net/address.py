"""Addresses as operators write them."""

import ipaddress
from dataclasses import dataclass
from typing import Any, Self

from yarl import URL


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, value: Any) -> Self:
        """Reads `host:port`. A port alone is on loopback."""
        host, _, port = str(value).rpartition(":")
        if not (port.isdecimal() and int(port) < 65536) or "/" in host:
            raise ValueError(f"{value!r} is not an address; write it like 127.0.0.1:8700")
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class HttpUrl(str):
    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = str(value).strip()
        try:
            url = URL(text)
        except ValueError:
            url = URL()
        if url.user or url.password:
            raise ValueError("a URL must not hold a user or password; give credentials separately")
        if url.scheme not in ("http", "https") or not url.raw_host or not text.isprintable() or " " in text:
            raise ValueError(f"{text!r} is not an HTTP URL; write it like http://127.0.0.1:9001")
        return cls(text)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
