"""What a fetched page tells of agents, and where it points. No I/O."""

import re
from collections.abc import Iterator
from contextlib import suppress
from html.parser import HTMLParser
from typing import NamedTuple

from msgspec.structs import replace
from yarl import URL

from sova import formats
from sova.discovery import mechanism
from sova.discovery.crawler import Page
from sova.discovery.mechanism import Lead, Sighting, Unclear
from sova.discovery.target import Target
from sova.formats import a2a, ai_catalog, mcp
from sova.formats.parsing import parse
from sova.formats.reader import Node
from sova.model import json
from sova.model.description import Description, Interface, Link
from sova.model.errors import Unreachable
from sova.net.address import HttpUrl
from sova.protocols.a2a.outbound.candidates import candidates, parse_url
from sova.protocols.a2a.wire.card import WELL_KNOWN, spoken_interfaces

DOCUMENT = "document"
"""The mechanism that reads any URL."""
REGISTRY = "application/ai-registry+json"
LINKSET = "application/linkset+json"
MAX_POINTERS = 100
"""From one web page, one answer's headers or one robots.txt."""
MAX_HTML = 256 * 1024
"""Links are in a page's head."""

_BARE_REGISTRY = "application/ai-registry"
"""ARD allows it too."""
_RELATIONS = {"ard", "ai-catalog", "api-catalog", "service-desc"}
_CATALOGS = (ai_catalog.MEDIA_TYPE, LINKSET)
_LISTS = ("entries", "linkset", "items", "services")
_READABLE = re.compile(r"|(application|text)/(.*\b)?(json|yaml|openapi)")
_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")
_ITSELF = ("localhost", "127.0.0.1", "0.0.0.0", "::", "::1")


class Reading(NamedTuple):
    results: list[Sighting | Lead]
    next: URL | None = None
    """The page that continues this one."""
    gap: Unreachable | None = None
    """Why the results may not be all that the page was meant to tell."""


def read(page: Page) -> Reading:
    linked = page.links
    is_html = "html" in page.headers.get("Content-Type", "").lower() and not _JSON.match(page.body)
    if is_html:
        linked += _Head(page.body[:MAX_HTML].decode(errors="replace")).links
    pointers = list(dict.fromkeys(href for href, relation in linked if relation in _RELATIONS))
    results: list[Sighting | Lead] = [it for href in pointers[:MAX_POINTERS] if (it := lead(page.url, Link(href)))]
    if is_html:
        return Reading(results, gap=None if results else Unclear("it is a web page that links to no catalogue"))
    try:
        value = parse(page.body)
        node = Node(value if type(value) is dict else {})
        found = [] if any(node.peek(it) == [] for it in _LISTS) and not node.has("name") else formats.read_value(value)
    except formats.Unusable as error:
        return Reading(results, gap=Unclear(str(error)))
    lists = node.has("entries", "linkset") or node.mentions("@type", "CollectionPage")
    if len(found) == 1 and not (lists or node.has("services")):
        found[0].original = page.body
    for description in found:
        results += _told(description, page, listed=lists)
    skipped = next((it for first in found[:1] for it in first.oddities if it.startswith("an entry was skipped")), "")
    onward = resolved(page.url, node.url("next")) or next_link(page)
    # A catalogue may also nest its next page, for readers that know of no pages.
    results = [it for it in results if not (isinstance(it, Lead) and it.target.text == str(onward))]
    return Reading(results, onward, Unclear(skipped) if skipped else None)


def next_link(page: Page) -> URL | None:
    return next((resolved(page.url, href) for href, relation in page.links if relation == "next"), None)


def resolved(base: URL, href: str) -> URL | None:
    with suppress(ValueError):
        return URL(HttpUrl.parse(base.join(URL(href)).with_fragment(None))) if href else None
    return None


def lead(base: URL, link: Link, about: Sighting | None = None) -> Lead | None:
    """None if it is not to something that Sova reads."""
    url, media_type = resolved(base, link.url), link.media_type.partition(";")[0].strip().lower()
    media_type = REGISTRY if media_type == _BARE_REGISTRY else media_type
    via = "ard" if media_type == REGISTRY else DOCUMENT
    if url is None or via not in mechanism.installed() or not _READABLE.fullmatch(media_type):
        return None
    return Lead(Target("url", str(url), via, media_type), about=about)


def _told(description: Description, page: Page, *, listed: bool) -> Iterator[Sighting | Lead]:
    """An entry that only points to an agent's own document stands in for it, should that not be had."""
    description.links = [replace(it, url=str(resolved(page.url, it.url) or it.url)) for it in description.links] or ()
    description.interfaces = list(dict.fromkeys(_placed(description, page.url))) or ()
    sighting = Sighting(description, str(page.url), page.proofs)
    if description.format == "api-catalog":
        description.original = json.encode({"linkset": [json.decode(description.original)]})
        about = sighting if description.interfaces else None  # With no endpoint, it is the catalogue's own entry.
    elif listed and not description.interfaces:
        about = (
            None
            if any(it.media_type.startswith((*_CATALOGS, _BARE_REGISTRY)) for it in description.links)
            else sighting
        )
    else:
        yield from _directory(description, page) or [sighting]
        return
    leads = [it for link in description.links if (it := lead(page.url, link, about))]
    yield from leads or filter(None, [about])


def _directory(description: Description, page: Page) -> list[Sighting | Lead]:
    """A Thing Description may be that of a directory of things."""
    via = "wot-directory"
    if description.format != "wot" or "ThingDirectory" not in description.tags or via not in mechanism.installed():
        return []
    return [Lead(Target("url", str(page.url), via, "application/td+json"))]


def _placed(description: Description, card_url: URL) -> Iterator[Interface]:
    """An agent in a container calls itself localhost. Its own card was fetched from where it really is."""
    is_own_card = card_url.path.endswith(WELL_KNOWN)
    for it in description.interfaces:
        url = parse_url(it, card_url) if is_own_card and it in spoken_interfaces(description) else None
        if url and url.host in _ITSELF and it.binding != a2a.GRPC:
            ways = candidates([it], card_url, card_url, replicated=False)
            yield (
                replace(it, url=str(ways[0].url)) if ways and str(ways[0].url).rstrip("/") != it.url.rstrip("/") else it
            )
        elif it.url.startswith("/"):
            yield replace(it, url=str(resolved(card_url, it.url) or it.url))
        else:
            yield it


class _Head(HTMLParser):
    def __init__(self, html: str) -> None:
        super().__init__()
        self.links: list[tuple[str, str]] = []
        with suppress(AssertionError):  # How the parser refuses a declaration that it does not know.
            self.feed(html)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "link":
            given = dict(attrs)
            self.links += [((given.get("href") or "").strip(), it) for it in (given.get("rel") or "").lower().split()]


ACCEPT = ", ".join(("application/json", *_CATALOGS, a2a.MEDIA_TYPE, mcp.CARD_MEDIA_TYPE, "*/*;q=0.5"))
