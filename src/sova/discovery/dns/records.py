"""Reading and writing TXT and SVCB. Records are made from values, never from text, so no text can become syntax."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import dns.name
from dns.rdata import Rdata
from dns.rdataclass import IN
from dns.rdatatype import RdataType
from dns.rdtypes import svcbbase
from dns.rdtypes.ANY.TXT import TXT
from dns.rdtypes.IN.SVCB import SVCB
from dns.rdtypes.svcbbase import ParamKey
from yarl import URL

from sova.discovery.dns.settings import host_name

MAX_STRING = 255
"""Bytes in one string of a TXT record."""
PRIVATE_KEYS = 65280
"""The first SVCB key that is for private use."""


class Record(NamedTuple):
    name: str
    """Whole, with no final dot."""
    ttl: int
    data: Rdata

    def __str__(self) -> str:
        return f"{self.name}. {self.ttl} IN {self.data.rdtype.name} {self.data.to_text()}"


class Service(NamedTuple):
    """An SVCB record that is not an alias."""

    priority: int
    host: str
    port: int | None
    alpn: list[str]
    private: Mapping[int, str]

    @property
    def origin(self) -> URL:
        return URL.build(scheme="https", host=self.host, port=None if self.port == 443 else self.port)


def unpadded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def one_line(text: str, size: int) -> str:
    """Printable, and cut between characters to so many bytes."""
    words = "".join(it if it.isprintable() else " " for it in text[: 4 * size]).split()
    return " ".join(words).encode()[:size].decode(errors="ignore").strip()


def txt(*strings: str) -> Rdata:
    """One that is too long goes on in the next."""
    encoded = [it.encode() for it in strings]
    parts = [it[at : at + MAX_STRING] for it in encoded for at in range(0, len(it), MAX_STRING)]
    return TXT(IN, RdataType.TXT, parts)


def listed(prefix: str, items: Iterable[str]) -> list[str]:
    """A comma list as strings that break only before a comma, for clients that read the first alone."""
    strings = [prefix]
    for index, item in enumerate(items):
        item = f",{item}" if index else item
        if len((strings[-1] + item).encode()) > MAX_STRING:
            strings.append("")
        strings[-1] += item
    return strings


def svcb(url: URL, alpn: str, private: Mapping[int, str]) -> Rdata:
    make: Any = svcbbase  # dnspython gives these no types.
    params: dict[int, object] = {ParamKey.PORT: make.PortParam(url.port)}
    params |= {ParamKey.ALPN: make.ALPNParam([alpn.encode()])} if alpn else {}
    params |= {key: make.GenericParam(value.encode()) for key, value in private.items()}
    return SVCB(IN, RdataType.SVCB, 1, dns.name.from_text(url.raw_host or ""), params)  # type: ignore[no-untyped-call]


def strings(data: Any) -> list[str]:
    return [it.decode(errors="replace") for it in data.strings]


def joined(data: Any) -> str:
    return b"".join(data.strings).decode(errors="replace")


def pairs(text: str) -> list[tuple[str, str]]:
    """Of `key=value;key=value`."""
    split = (it.partition("=") for it in text.split(";") if it.strip())
    return [(key.strip().lower(), value.strip()) for key, _, value in split]


def service(data: Any, owner: str, understood: range) -> Service | None:
    """None if it names no host, or insists on a key that Sova does not know (RFC 9460, section 8)."""
    params = data.params
    mandatory = params[ParamKey.MANDATORY].keys if ParamKey.MANDATORY in params else ()
    # The root stands for the owner, whose labels with an underscore are no part of a host's name.
    host = host_name(re.sub(r"^(_[^.]*\.)+", "", owner) if data.target == dns.name.root else data.target.to_text())
    if not host or any(it == ParamKey.ECH or (it > ParamKey.IPV6HINT and it not in understood) for it in mandatory):
        return None
    return Service(
        data.priority,
        host,
        params[ParamKey.PORT].port if ParamKey.PORT in params else None,
        [it.decode(errors="replace") for it in getattr(params.get(ParamKey.ALPN), "ids", ())],
        {int(key): it.value.decode(errors="replace") for key, it in params.items() if key >= PRIVATE_KEYS and it},
    )
