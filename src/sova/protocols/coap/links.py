"""`/.well-known/core`, in the CoRE Link Format (RFC 6690). No I/O."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aiocoap.util import linkformat
from aiocoap.util.vendored.link_header import ParseException

from sova.model.errors import InvalidAgentResponse

CORE = "/.well-known/core"
MAX_LINKS_BYTES = 64 * 1024
"""Of a list that is read. The parser's time grows with the square of this."""
_LISTS = ("rt", "if", "ct")
"""The attributes whose values are words, any of which a filter may match."""


class Link(NamedTuple):
    href: str
    attributes: Mapping[str, str]

    def words(self, name: str) -> list[str]:
        return self.attributes.get(name, "").split()

    def matches(self, filters: Mapping[str, str]) -> bool:
        """A value that ends in a star is a prefix."""
        return all(any(_fits(it, wanted) for it in self._values(name)) for name, wanted in filters.items())

    def _values(self, name: str) -> list[str]:
        if name in _LISTS:
            return self.words(name)
        return [self.href] if name == "href" else [self.attributes[name]] if name in self.attributes else []


def _fits(value: str, wanted: str) -> bool:
    return value.startswith(wanted[:-1]) if wanted.endswith("*") else value == wanted


def write_links(links: Iterable[Link]) -> bytes:
    return ",".join(
        f"<{it.href}>" + "".join(f';{name}="{_quoted(value)}"' for name, value in it.attributes.items() if value)
        for it in links
    ).encode()


def _quoted(text: str) -> str:
    """Small parsers know no escapes, so what would need one is replaced."""
    return "".join(it if it.isprintable() else " " for it in text).replace('"', "'").replace("\\", "/")


def read_links(body: bytes) -> list[Link]:
    if len(body) > MAX_LINKS_BYTES:
        raise InvalidAgentResponse(f"its {CORE} is longer than {MAX_LINKS_BYTES >> 10} KiB")
    try:
        parsed = linkformat.parse(body.decode())
    except (ParseException, UnicodeDecodeError):
        raise InvalidAgentResponse(f"its {CORE} is not in the link format") from None
    return [Link(it.href, {name: value or "" for name, value in it.attr_pairs}) for it in parsed.links]
