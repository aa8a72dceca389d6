"""The documents that list a node's public agents. ANP's is paged; the others have no pages, and list the first few."""

from collections.abc import Iterator, Mapping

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


class AiCatalog(WellKnown):
    """One document serves as both an AI Catalog and an ARD manifest."""

    paths = ("/.well-known/ard.json", "/.well-known/ai-catalog.json")

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        base = window.site.base_url(request.headers)
        host = host_of(base)
        entries = [it for listing in await window.first() for it in _entries(window, listing, host, request.headers)]
        if "ard" in window.serving:
            about = "Searches all the public agents of this gateway."
            registry = {
                "displayName": f"Agents at {host}",
                "type": REGISTRY,
                "url": f"{base}/ard",
                "description": about,
            }
            entries.append({"identifier": f"urn:air:{host}:registry:agents"} | registry)
        document = {"specVersion": "1.0", "host": {"displayName": host}, "entries": entries}
        await serve_document(request, document, ai_catalog.MEDIA_TYPE if path == self.paths[1] else "application/json")


def _entries(window: Window, listing: Listing, host: str, headers: Mapping[str, str]) -> Iterator[Object]:
    about, name = listing.description, listing.record.name.replace("@", "_")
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


class ApiCatalog(WellKnown):
    paths = ("/.well-known/api-catalog",)

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        headers, own = request.headers, window.site.base_url(request.headers) + path
        apis = [
            {
                "anchor": window.site.agent_url(it.record.name, headers),
                "service-desc": [
                    {"href": card.url, "type": card.media_type, "title": _title(it)}
                    for card in _cards(window, it, headers)
                ],
            }
            for it in await window.first()
            if it.callable
        ]
        links = [(b"link", f'<{URL(own)}>; rel="api-catalog"'.encode())] if request.method == "HEAD" else []
        await serve_document(request, {"linkset": apis}, f'{LINKSET}; profile="{_PROFILE}"', links)


class AgentDescriptions(WellKnown):
    paths = ("/.well-known/agent-descriptions",)

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        if (after := request.query().get("after", "")) and not NAME.fullmatch(after):
            raise InvalidParams("after: expected an agent's name; follow `next` from the first page")
        own, found = URL(window.site.base_url(request.headers) + path), await window.first(PAGE + 1, after)
        items = [
            {
                "@type": "ad:AgentDescription",
                "name": _title(it),
                "@id": window.description_url(it.record.name, "anp", request.headers),
            }
            for it in found[:PAGE]
        ]
        page = {"@context": _ANP_CONTEXT, "@type": "CollectionPage", "url": str(own % present({"after": after}))}
        following = {"next": str(own % {"after": found[PAGE - 1].record.name})} if len(found) > PAGE else {}
        await serve_document(request, page | {"items": items} | following, "application/ld+json")


class Adp(WellKnown):
    paths = ("/.well-known/agent-discovery.json",)

    async def show(self, request: HttpRequest, path: str, window: Window, access: Access) -> None:
        offers = (window.offered(it, request.headers) for it in await window.first() if it.callable)
        services = [it | {"description": clipped(it["description"], MAX_TEXT)} for it in map(adp.service, offers)]
        host = host_of(window.site.base_url(request.headers))
        await serve_document(request, adp.catalog(host, services), "application/json")
