import base64
import ipaddress
import os
import re
from contextlib import suppress
from typing import Any, Literal, Self, TypeAlias, get_args

from msgspec import field
from yarl import URL

from sova.model.settings import BadSetting, Duration, Settings
from sova.net.address import Address

Scheme: TypeAlias = Literal["aid", "dns-aid", "dn-anr", "ard"]

SERVER_VARIABLE = "SOVA_NAME_SERVER"
MAX_DOMAIN = 160
"""Leaves room for an agent's label, and those before it, in a name of 253 characters."""


def host_name(text: str) -> str:
    """In ASCII and lower case, with no final dot. Empty if it is an address, or not a name."""
    with suppress(ValueError):
        name = (URL.build(scheme="https", host=text.removesuffix(".")).raw_host or "").lower()
        if len(name) <= 253 and re.fullmatch(r"([a-z0-9_-]{1,63}\.)*(?![0-9]+\Z)[a-z0-9_-]{1,63}", name):
            return name
    return ""


class Domain(str):
    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not 0 < len(name := host_name(str(value).strip())) <= MAX_DOMAIN:
            raise ValueError(f"expected a domain of up to {MAX_DOMAIN} characters, like example.com")
        return cls(name)


def is_within(name: str, domain: str) -> bool:
    return f".{name}".endswith(f".{domain}")


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(text))
    return False


class NameServer(Address):
    __slots__ = ()

    @classmethod
    def parse(cls, value: Any) -> Self:
        text = str(value).strip()
        if _is_address(text) or host_name(text):
            return cls(text, 53)
        with suppress(ValueError):
            if ":" in text:
                return super().parse(text)
        raise ValueError("expected a name server, like 192.0.2.53 or 127.0.0.1:5353")


class Finding(Settings, frozen=True, kw_only=True):
    server: str = field(default_factory=lambda: os.environ.get(SERVER_VARIABLE, ""))
    """The IP address of a name server, perhaps with a port, or `none`. By default SOVA_NAME_SERVER, or else the
    system's resolver.
    """
    validating: bool | None = None
    """Whether to believe that the server has validated DNSSEC. By default, only if it is on loopback."""
    schemes: tuple[Scheme, ...] = get_args(Scheme)
    """Which kinds of record to ask for."""
    fallback: bool = True
    """Whether to ask the domain's web server where DNS has no record."""

    def __post_init__(self) -> None:
        with suppress(ValueError):
            if self.server in ("", "none") or _is_address(NameServer.parse(self.server).host):
                return
        raise BadSetting(("server",), f"expected an IP address, like 127.0.0.1:5353, here or in {SERVER_VARIABLE}")


class Key(Settings, frozen=True, kw_only=True):
    """For TSIG."""

    name: Domain
    """The TSIG key's name. Give each independent node a key of its own."""
    secret: str
    """The TSIG key's secret in base64, as `tsig-keygen` prints it."""
    algorithm: Literal["hmac-sha256", "hmac-sha384", "hmac-sha512"] = "hmac-sha256"
    """The TSIG key's algorithm."""

    def __post_init__(self) -> None:
        with suppress(ValueError):
            if base64.b64decode(self.secret, validate=True):
                return
        raise BadSetting(("secret",), "expected base64, as `tsig-keygen` or `keymgr -t` prints it")

    def __repr__(self) -> str:
        return f"Key({self.name})"


class Publishing(Settings, frozen=True, kw_only=True):
    zone: Domain | None = None
    """The DNS zone that holds the records."""
    domain: Domain | None = None
    """The name beneath which agents are named; by default, the zone. Prefer a subdomain, since a new name hides a
    wildcard that covered it.
    """
    server: NameServer | None = None
    """The zone's primary, perhaps with a port, which Sova updates over TCP. Without it, `sova dns zone` prints the
    records.
    """
    key: Key | None = None
    """The TSIG key that may update the zone."""
    agent: str = ""
    """The public agent that the domain's own AID record names. By default, the directory at `/mcp`."""
    ttl: Duration = Duration(300)
    """The time to live of every record."""
    legacy: bool = False
    """Whether to write DNS-AID's names of revision -01 as well."""
    digests: bool = False
    """Whether DNS-AID's records pin each card. Clients then refuse a changed card until the record has expired."""

    def __post_init__(self) -> None:
        if self.zone is None and (self.domain or self.server):
            raise ValueError("`zone` is missing; add it")
        if (self.server is None) != (self.key is None):
            raise ValueError("give both `server` and `key`, or neither")
        if self.domain and not is_within(self.domain, self.zone or ""):
            raise BadSetting(("domain",), "it must be the zone, or a name in it")
        if not 1 <= self.ttl <= 7 * 86400:
            raise BadSetting(("ttl",), "expected 1s to 7d")

    @property
    def origin(self) -> str:
        return self.domain or self.zone or ""
