"""The documents that list a node's public agents, a page at a time."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from yarl import URL

from sova.directory.listings import Listing
from sova.discovery.documents.cards import SERVER_CARD, host_of
from sova.discovery.documents.links import WellKnown
from sova.discovery.documents.reading import LINKSET, REGISTRY
from sova.discovery.window import PAGE, Window, serve_document
from sova.formats import a2a, adp, ai_catalog, mcp
from sova.formats.reader import clipped
from sova.formats.writing import present
from sova.model.description import Link
from sova.model.errors import InvalidParams
from sova.model.json import Object
from sova.model.settings import NAME
from sova.net.asgi import HttpRequest
from sova.protocols.a2a.wire.card import WELL_KNOWN
from sova.telemetry import Access

MAX_TEXT = 1000
"""Characters of a summary in a listing. The agent's own document has the rest."""

_DOMAIN = re.compile(r"([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z]{2,63}")
_PROFILE = "https://www.rfc-editor.org/info/rfc9727"
_ANP_CONTEXT = {
    "@vocab": "https://schema.org/",
    "did": "https://w3id.org/did#",
    "ad": "https://agent-network-protocol.com/ad#",
}


def _title(listing: Listing) -> str:
    return clipped(listing.description.name or listing.record.name, 200)


def _cards(window: Window, listing: Listing, headers: Mapping[str, str]) -> list[Link]:
    name = listing.record.name
    if not listing.callable or listing.record.description is None:
        return [Link(window.description_url(name, "a2a", headers), a2a.MEDIA_TYPE)]
    url = window.site.agent_url(name, headers)
    return [Link(url + WELL_KNOWN[0], a2a.MEDIA_TYPE), Link(f"{url}/mcp{SERVER_CARD}", mcp.CARD_MEDIA_TYPE)]


def publisher(url: URL) -> str:
    """An identifier needs a domain. ARD has this one stand in for a host that has none."""
    return host if _DOMAIN.fullmatch(host := url.raw_host or "") else "agent.localhost"


def entries_for(window: Window, listing: Listing, headers: Mapping[str, str]) -> Iterator[Object]:
    about, name = listing.description, listing.record.name.replace("@", "_")
    host = publisher(URL(window.site.base_url(headers)))
    examples = dict.fromkeys([*about.examples, *(it for skill in about.skills for it in skill.examples)])
    told = {
        "description": clipped(about.description, MAX_TEXT),
        "version": clipped(about.version),
        "tags": [clipped(it) for it in about.tags[:20]],
        "capabilities": [clipped(it.id or it.name) for it in about.skills[:20]],
        "representativeQueries": len(examples) > 1 and [clipped(it, 200) for it in list(examples)[:5]],
    }
    for kind, card in zip(("agent", "server"), _cards(window, listing, headers), strict=False):
        named = {"identifier": f"urn:air:{host}:{kind}:{name}", "displayName": _title(listing)}
        yield named | {"type": card.media_type, "url": card.url} | present(told)


class Sheet(NamedTuple):
    """One page of the public agents."""

    listings: list[Listing]
    url: URL
    next: str
    """A URL. Empty on the last page."""


class Catalog(WellKnown):
    """A `Link` header names the next page. So does the document, as nearly as its format allows."""

    def write(self, sheet: Sheet, window: Window, headers: Mapping[str, str]) -> Object:
        raise NotImplementedError

    def media_type(self, path: str) -> str:
        return "application/json"

    def links(self, request: HttpRequest, own: URL) -> dict[str, object]:
        return {}

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        if (after := request.query().get("after", "")) and not NAME.fullmatch(after):
            raise InvalidParams("after: expected an agent's name; follow `next` from the first page")
        own = URL(window.site.base_url(request.headers) + path)
        async with window.turns.taken():
            found = await window.first(PAGE + 1, after)
            following = str(own % {"after": found[PAGE - 1].record.name}) if len(found) > PAGE else ""
            sheet = Sheet(found[:PAGE], own % present({"after": after}), following)
            document = self.write(sheet, window, request.headers)
        links = self.links(request, own) | present({"next": following})
        headers = [(b"link", f'<{url}>; rel="{relation}"'.encode()) for relation, url in links.items()]
        await serve_document(request, document, self.media_type(path), headers)


class AiCatalog(Catalog):
    """One document serves as both an AI Catalog and an ARD manifest."""

    paths = ("/.well-known/ard.json", "/.well-known/ai-catalog.json")

    def media_type(self, path: str) -> str:
        return ai_catalog.MEDIA_TYPE if path == self.paths[1] else "application/json"

    def write(self, sheet: Sheet, window: Window, headers: Mapping[str, str]) -> Object:
        base, entries = window.site.base_url(headers), list[Object]()
        host, urn = host_of(base), f"urn:air:{publisher(sheet.url)}"
        for listing in sheet.listings:
            entries += entries_for(window, listing, headers)
        if sheet.next:
            last = sheet.listings[-1].record.name
            named = {"identifier": f"{urn}:catalog:{last.replace('@', '_')}", "displayName": f"Agents after {last}"}
            entries.append(named | {"type": ai_catalog.MEDIA_TYPE, "url": sheet.next})
        if "ard" in window.serving:
            named = {"identifier": f"{urn}:registry:agents", "displayName": f"Agents at {host}"}
            about = "Searches all the public agents of this gateway."
            entries.append(named | {"type": REGISTRY, "url": f"{base}/ard", "description": about})
        return {"specVersion": "1.0", "host": {"displayName": host}, "entries": entries}


class ApiCatalog(Catalog):
    paths = ("/.well-known/api-catalog",)

    def media_type(self, path: str) -> str:
        return f'{LINKSET}; profile="{_PROFILE}"'

    def links(self, request: HttpRequest, own: URL) -> dict[str, object]:
        return {"api-catalog": own} if request.method == "HEAD" else {}

    def write(self, sheet: Sheet, window: Window, headers: Mapping[str, str]) -> Object:
        apis = [
            {
                "anchor": window.site.agent_url(it.record.name, headers),
                "service-desc": [
                    {"href": card.url, "type": card.media_type, "title": _title(it)}
                    for card in _cards(window, it, headers)
                ],
            }
            for it in sheet.listings
            if it.callable
        ]
        rest = [{"anchor": str(sheet.url), "api-catalog": [{"href": sheet.next}]}] if sheet.next else []
        return {"linkset": [*apis, *rest]}


class AgentDescriptions(Catalog):
    paths = ("/.well-known/agent-descriptions",)

    def media_type(self, path: str) -> str:
        return "application/ld+json"

    def write(self, sheet: Sheet, window: Window, headers: Mapping[str, str]) -> Object:
        items = [
            {
                "@type": "ad:AgentDescription",
                "name": _title(it),
                "@id": window.description_url(it.record.name, "anp", headers),
            }
            for it in sheet.listings
        ]
        page = {"@context": _ANP_CONTEXT, "@type": "CollectionPage", "url": str(sheet.url), "items": items}
        return page | present({"next": sheet.next})


class Adp(Catalog):
    paths = ("/.well-known/agent-discovery.json",)

    def write(self, sheet: Sheet, window: Window, headers: Mapping[str, str]) -> Object:
        """ADP has neither pages nor nesting, so a person who reads it is told in words."""
        offers = (window.offered(it, headers) for it in sheet.listings if it.callable)
        services = [it | {"description": clipped(it["description"], MAX_TEXT)} for it in map(adp.service, offers)]
        note = sheet.next and f"This list is not whole. It goes on at {sheet.next}"
        return adp.catalog(host_of(window.site.base_url(headers)), services) | present({"note": note})
