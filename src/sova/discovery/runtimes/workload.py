"""A container, pod or service: what its labels say of its agent, and where that can be reached. No I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import replace
from yarl import URL

from sova.discovery.images import labels
from sova.formats import a2a, mcp
from sova.formats.reader import Unusable
from sova.model.description import Description, Interface
from sova.net.address import Address
from sova.protocols.a2a.outbound.candidates import parse_url

DISCOVER, PORT, SCHEME = "sova.discover", "sova.port", "sova.scheme"
MARKS = (DISCOVER, labels.AGNTCY_DISCOVER)

_ANYWHERE = URL("http://localhost")


def is_marked(given: labels.Labels) -> bool:
    """A container inherits its image's labels, so a `false` of its own overrules them."""
    marks = {given.get(it, "").lower() for it in MARKS}
    return "false" not in marks and ("true" in marks or bool(given.get(labels.DESCRIPTION)))


@dataclass(frozen=True, slots=True)
class Workload:
    where: str
    """Such as `docker:NAME`. It has no host, or a container named after a domain would speak for that domain."""
    labels: labels.Labels
    ports: Mapping[int, Address]
    """For each that it declares, where Sova reaches it. The likeliest is first."""
    host: str = ""
    """At which its other ports are reached, if they can be."""

    def addresses(self) -> list[Address]:
        """At which its agent may be. Raises Unusable."""
        if not (given := self.labels.get(PORT)):
            return list(dict.fromkeys(self.ports.values()))
        if not re.fullmatch("[0-9]{1,5}", given) or not 0 < int(given) < 65536:
            raise Unusable(f"its label {PORT} is not a port's number")
        if not (address := self._declared(int(given)) or self._undeclared(int(given))):
            raise Unusable(f"its label {PORT} names a port that cannot be reached")
        return [address]

    def url(self, address: Address, scheme: str = "http") -> URL:
        if (scheme := self.labels.get(SCHEME) or scheme) not in ("http", "https"):
            raise Unusable(f"its label {SCHEME} is neither http nor https")
        try:
            return URL(f"{scheme}://{address}")
        except ValueError:
            raise Unusable("the runtime gives it no usable address") from None

    @property
    def kind(self) -> str:
        return self.labels.get(labels.AGNTCY_TYPE, "").lower()

    def described(self) -> list[Description]:
        """None, if it has to be asked for its card. Raises Unusable."""
        if self.kind == "a2a" and not self.labels.get(labels.DESCRIPTION):
            return []
        found = labels.read(self.labels)
        if not found and (record := self.labels.get(labels.AGNTCY_RECORD, "").strip(": ")):
            name, _, version = record.partition(":")
            found = labels.named(name, version, self.labels)
            found[0].oddities = ["only the name of its OASF record is known; the record is in an AGNTCY directory"]
        return [self.placed(it, next(iter(self.addresses()), None)) for it in found]

    def placed(self, about: Description, address: Address | None) -> Description:
        """With its endpoints at the workload: at `address`, unless one names another of the workload's ports."""
        ways = about.interfaces
        if address and not ways:
            ways = [self._usual(about, address)]
        about.interfaces = list(dict.fromkeys(it for way in ways for it in self._moved(way, address))) or ()
        return about

    def _usual(self, about: Description, address: Address) -> Interface:
        """For a description that names no endpoint."""
        if self.kind == "mcp" or any(it.binding == mcp.HTTP for it in about.packages):
            return Interface(str(self.url(address) / "mcp"), "mcp", mcp.HTTP)
        if self.kind == "a2a" or (about.format == "a2a" and about.skills):
            return Interface(str(self.url(address)), "a2a", a2a.JSONRPC)
        return Interface(str(self.url(address)), "http")

    def _moved(self, way: Interface, address: Address | None) -> Iterator[Interface]:
        if (url := parse_url(way, _ANYWHERE)) is None:
            yield way  # Such as a broker's, which is not the workload's own.
            return
        is_grpc, is_inside = way.binding == a2a.GRPC, labels.is_inside(str(url))
        named = self._declared(url.explicit_port) if is_grpc or not self.labels.get(PORT) else None
        found = named or (None if is_grpc else address) or (self._undeclared(url.port) if is_inside else None)
        if found is None:
            yield from () if is_inside else [way]
            return
        origin = self.url(found, url.scheme if is_inside else "http")
        path = "" if is_grpc else url.raw_path_qs
        yield replace(way, url=f"{origin.scheme}://{found}{path}")

    def _declared(self, port: int | None) -> Address | None:
        """By its number on either side of a mapping."""
        return self.ports.get(port or 0) or next((it for it in self.ports.values() if it.port == port), None)

    def _undeclared(self, port: int | None) -> Address | None:
        return Address(self.host, port) if self.host and port else None
