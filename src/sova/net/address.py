"""Addresses as operators write them."""

import ipaddress
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Self

from yarl import URL

_HTTP = ("http", "https")
_ADDRESS = re.compile(r"(?:(?:\[([0-9a-f:.]+(?:%\w+)?)\]|((?:[\w-]{1,63}\.?)*+)):)?([0-9]{1,5})", re.I | re.A)


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, value: Any) -> Self:
        """Reads `host:port`. A port alone is on loopback."""
        match = _ADDRESS.fullmatch(str(value).strip())
        if not match or int(match[3]) > 65535:
            raise ValueError("expected a host and a port, like 127.0.0.1:8700 or [::1]:8700")
        return cls(match[1] or match[2] or "127.0.0.1", int(match[3]))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class HttpUrl(str):
    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        return cls(_checked(value, _HTTP, "an HTTP URL, like http://127.0.0.1:9001"))


class AgentUrl(HttpUrl):
    """It may also have a scheme that a protocol has claimed."""

    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        others = sorted(claimed_schemes())
        expected = f"an HTTP URL, like http://127.0.0.1:9001, or one in {', '.join(others) or 'another protocol'}"
        return cls(_checked(value, (*_HTTP, *others), expected))


@cache
def claimed_schemes() -> Mapping[str, EntryPoint]:
    """Each with the plug-in of the protocol that it implies."""
    return {entry.name: entry for entry in entry_points(group="sova.schemes")}


def _checked(value: Any, schemes: Collection[str], expected: str) -> str:
    """No error quotes the text, which may hold a password or a token."""
    text = str(value).strip()
    try:
        url = URL(text)
        usable = url.scheme in schemes and url.host and url.port != 0
    except (ValueError, IndexError):  # yarl raises the second for a host in brackets before an `@`.
        url, usable = URL(), False
    if url.user or url.password:
        raise ValueError("a URL must not hold a user or password; give credentials separately")
    if not usable or not text.isprintable() or " " in text:
        raise ValueError(f"expected {expected}")
    return text


def without_query(url: str) -> str:
    """For logs: some agents take a token there."""
    return url.partition("?")[0]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
