"""Where and how to call an agent, best first, given its card and the URL that the operator named. No I/O."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from yarl import URL

from sova.formats.a2a import GRPC, JSONRPC
from sova.model.description import Interface
from sova.model.errors import VersionNotSupported
from sova.protocols.a2a.wire import V01, V03, V03_PROTO, V10, Dialect, dialect_of
from sova.protocols.a2a.wire.card import BINDINGS, WEBSOCKET, WELL_KNOWN
from sova.protocols.a2a.wire.v01 import V01_TUTORIAL

PLACEHOLDERS = ("localhost", "127.0.0.1", "0.0.0.0", "::", "::1")
"""What an agent in a container calls itself. Seen from Sova, that is wherever its card was fetched."""


class Candidate(NamedTuple):
    url: URL
    binding: str
    dialect: Dialect
    tenant: str = ""
    last_resort: bool = False
    """To be tried only if the URL that the operator named is up, and has nothing at the card's path."""


def card_urls(given: URL) -> list[URL]:
    if given.path.endswith(".json"):
        return [given]
    base = given.raw_path.rstrip("/")
    paths = [base + path for path in WELL_KNOWN] + ([base, *WELL_KNOWN] if base else [])
    return [given.with_path(path, encoded=True, keep_query=True) for path in paths]


def handshake_url(url: str) -> str:
    """A WebSocket is placed and trusted as the HTTP request that opens it."""
    return re.sub("(?i)^ws(?=s?://)", "http", url)


def parse_url(interface: Interface, given: URL) -> URL | None:
    text = handshake_url(interface.url) if interface.binding == WEBSOCKET else interface.url
    if interface.binding == GRPC:
        scheme, _, rest = text.rpartition("://")
        text = f"{'https' if scheme in ('https', 'grpcs') else 'http' if scheme else given.scheme}://{rest}"
    try:
        url = given.join(URL(text))
        return url.with_user(None) if url.scheme in ("http", "https") and url.host and url.port else None
    except ValueError:
        return None


def candidates(interfaces: Sequence[Interface], given: URL, card_url: URL, *, replicated: bool) -> list[Candidate]:
    """A card with no interface is taken to describe the URL that the operator named."""
    base = given.origin() if given.path.endswith(".json") else given
    interfaces = interfaces or [Interface(str(base), "a2a", JSONRPC)]
    named = [(it, url) for it in interfaces if (url := parse_url(it, given))]
    knows_its_port = any(url.port == given.port for it, url in named if it.binding != GRPC)
    found = []
    for interface, named_url in named:
        for rank, url in _places(named_url, interface.binding, base, knows_its_port, replicated):
            if given.query and url.origin() == given.origin():
                url = url.update_query(given.query)  # It may be a token, so it goes to no other origin.
            for guess, dialect in enumerate(_dialects(interface, card_url)):
                order = rank, guess, dialect is not V10, BINDINGS.index(interface.binding)
                candidate = Candidate(url, interface.binding, dialect, interface.tenant, rank == _LAST_RESORT)
                found.append((order, candidate))
    found.sort(key=lambda it: it[0])
    return list(dict.fromkeys(candidate for _, candidate in found))


_FIRST, _FALLBACK, _LAST_RESORT = range(3)


def _places(url: URL, binding: str, base: URL, knows_its_port: bool, replicated: bool) -> Iterator[tuple[int, URL]]:
    at_base = base.origin().with_path(url.raw_path, encoded=True).with_query(url.query)
    on_host = url.with_host(base.raw_host or "")
    if binding == GRPC:
        yield _FIRST, on_host if url.host in PLACEHOLDERS or replicated else url
    elif url.host in PLACEHOLDERS and not knows_its_port:
        yield _FIRST, at_base  # Its port is mapped, or it has another for calls.
        yield _LAST_RESORT, on_host
    elif url.host in PLACEHOLDERS or url.host == base.host:
        behind_tls = base.scheme == "https" and url.scheme == "http" and url.port in (80, base.port)
        yield _FIRST, at_base if behind_tls or url.port == base.port else on_host
    else:
        # A replica's card names the load balancer, and one task must stay on one replica.
        if not replicated:
            yield _FIRST, url
        yield _FIRST if replicated else _FALLBACK, at_base
        yield _FALLBACK, base


def _dialects(interface: Interface, card_url: URL) -> Sequence[Dialect]:
    """Where the card gives no version that Sova knows, each is tried, the likeliest first."""
    try:
        dialects = [dialect_of(interface.version)]
    except VersionNotSupported:
        dialects = [V01, V03, V10] if card_url.path.endswith("/agent.json") else [V03, V10, V01]
    if interface.binding == JSONRPC:
        # Many 0.3 cards give the agent's own version, 1.0.0 or 0.1.0, as the protocol's.
        return [V01_TUTORIAL if it is V01 else it for it in dict.fromkeys((*dialects, V03))]
    if interface.binding == WEBSOCKET:
        return [it for it in dialects if it is not V01]
    return [V10 if it is V10 else V03_PROTO for it in dialects if it is not V01]
